package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

// In format 1 an approval was a permit, which the caller's next call spent.
const (
	openGroup1                = "open"
	used1      call.HoldState = "used"
)

func fromFormat1(h Hold, value []byte) (Hold, error) {
	var old struct {
		Outcome string `json:"outcome"`
	}
	err := json.Unmarshal(value, &old)
	h.Protocol, h.Told = "a2a", !h.State.Open()
	// Format 1 did not tell the two kinds apart, and only operators decided.
	h.OperatorOnly = true
	// Nor did it store the caller's authority, so the owner's next call has to bring one.
	h.TokenUntil = time.Unix(1, 0)
	switch {
	case h.State == call.HoldApproved: // it may come from a backup, and have been spent since
		h.askAgain("It was approved before an upgrade, and has not been sent.")
	case h.State == used1 && (h.Task != "" || old.Outcome == "completed"):
		h.State = call.HoldDone
	case h.State == used1:
		h.State = call.HoldUnknown
	}
	return h, err
}

// Migrate brings the open holds of format 1 up to date. describe reads a stored request.
func (b Book) Migrate(ctx context.Context, describe func(protocol string, stored []byte) (call.Action, error)) error {
	holds, err := b.list(ctx, store.DocFilter{Group: openGroup1})
	for _, h := range holds {
		if h.State.Open() {
			if err := b.describeOld(ctx, h, describe); err != nil {
				return err
			}
		}
		if err := b.put(ctx, h, edit{}); err != nil && !errors.Is(err, store.ErrConflict) { // another process was first
			return err
		}
	}
	return err
}

func (b Book) describeOld(ctx context.Context, h *Hold, describe func(string, []byte) (call.Action, error)) error {
	doc, err := b.requestDoc(ctx, h)
	if errors.Is(err, ErrClosed) { // a crash came between storing the two
		h.State, h.Settled = call.HoldCanceled, b.Now()
		return nil
	}
	if err != nil {
		return err
	}
	var r Request
	if err := json.Unmarshal(doc.Value, &r); err != nil {
		return err
	}
	action, err := describe(h.Protocol, r.Stored)
	if err != nil {
		return err
	}
	h.SubjectKey, h.Identity, h.Summary = doc.Group, IdentityOf(action.Body), Summarize(action.Body)
	h.Invented = action.Names.Context == "" && action.Names.Task == ""
	return nil
}
