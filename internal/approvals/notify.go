package approvals

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
)

// Notify tells the operator's webhook that a request waits. It sends no part of
// the request, and no subject's or rule's words in `text`, which chat tools render.
func Notify(ctx context.Context, webhook string, h *Hold, publicURL, consoleURL string) error {
	console := consoleURL + "/approvals/" + h.ID
	text := fmt.Sprintf("A request to %s waits for approval: see %s or run hopguard approvals show %s", h.Target(), console, h.ID)
	if h.AsksUser() {
		text += ". Its user can confirm it at " + h.Link(publicURL)
	}
	body, err := json.Marshal(struct {
		Text     string    `json:"text"`
		ID       string    `json:"id"`
		Link     string    `json:"link,omitzero"`
		Console  string    `json:"console"`
		Operator bool      `json:"operator_only"`
		Agent    string    `json:"agent"`
		Tool     string    `json:"tool,omitzero"`
		Caller   string    `json:"caller"`
		Subject  string    `json:"subject"`
		Sources  []string  `json:"sources"`
		Expires  time.Time `json:"expires"`
	}{
		text, h.ID, h.Link(publicURL), console, !h.AsksUser(), h.Agent, h.Tool, h.Caller, h.Subject, h.Sources, h.Expires,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook, bytes.NewReader(body))
	if err != nil {
		return errors.New("approvals.webhook is not a URL")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the URL, which is a secret at most chat services
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the webhook answered %d", resp.StatusCode)
	}
	return nil
}
