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

// Notify tells the operator's webhook that a message waits. It sends no part of
// the message, and no subject's or rule's words in `text`, which chat tools render.
func Notify(ctx context.Context, webhook string, a *Approval) error {
	body, err := json.Marshal(struct {
		Text    string    `json:"text"`
		ID      string    `json:"id"`
		Agent   string    `json:"agent"`
		Caller  string    `json:"caller"`
		Subject string    `json:"subject"`
		Sources []string  `json:"sources"`
		Expires time.Time `json:"expires"`
	}{
		fmt.Sprintf("A message to %s waits for approval: hopguard approvals show %s", a.Agent, a.ID),
		a.ID, a.Agent, a.Caller, a.Subject, a.Sources, a.Expires,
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
