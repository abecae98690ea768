package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

// Restored reports whether an approval came out of a backup. It may have been sent since the backup was made.
func (b Book) Restored(ctx context.Context, h *Hold) (bool, error) {
	witness, err := b.Store.Witness(ctx, h.ID)
	return witness != h.Witness, err
}

// AskAgain makes an approved hold pending, because its approval cannot be relied on.
func (b Book) AskAgain(ctx context.Context, h *Hold, why string, operatorOnly bool) error {
	again := *h
	again.askAgain(why)
	again.OperatorOnly = h.OperatorOnly || operatorOnly
	return b.put(ctx, &again, edit{})
}

// Claim moves an approved hold to `sending`. Of any number of replicas one wins. The rest get
// store.ErrConflict, and so does one that has read the hold before it was denied or cancelled.
func (b Book) Claim(ctx context.Context, h *Hold) error {
	now := b.Now()
	sending := *h.asOf(now)
	if sending.State != call.HoldApproved {
		return store.ErrConflict
	}
	sending.State, sending.Sent, sending.Lease = call.HoldSending, now, now.Add(Lease)
	if err := b.put(ctx, &sending, edit{}); err != nil {
		return err
	}
	b.Store.DropWitness(h.ID)
	return nil
}

// Refuse ends an approved hold that failed the checks before sending, and stores the record of that.
func (b Book) Refuse(ctx context.Context, h *Hold, state call.HoldState, why string, record *audit.Record) error {
	refused := *h
	refused.State, refused.Settled, refused.Detail = state, b.Now(), why
	return b.put(ctx, &refused, edit{records: []*audit.Record{record}})
}

// Renew shows that the replica which sends a hold is still alive.
func (b Book) Renew(ctx context.Context, id string) error {
	_, err := b.update(ctx, id, func(h *Hold) (edit, error) {
		h.Lease = b.Now().Add(Lease)
		return edit{}, closed(h, call.HoldSending)
	})
	return err
}

const answerKind = "hold-answer"

// An Answer is what the target said to a held request. It is kept for the caller to collect.
type Answer struct {
	Stored  []byte    `json:"stored"`  // as it came; it is cleaned for whoever collects it
	Secrets []string  `json:"secrets"` // that must be redacted from it
	Task    call.Task `json:"task"`    // whose memory says what else it carries
	Text    string    `json:"text"`    // cleaned, for the approver
}

// An Outcome is what came of sending.
type Outcome struct {
	State    call.HoldState
	Detail   string
	Task     string // the target's, if it made one
	TaskOver bool
	Answer   *Answer // nil if it gave none
	Next     string  // the hold that takes its place, if it was not sent after all
}

// Settle stores the outcome. It also corrects `unknown`, which a slow store can cause while the sender lives.
func (b Book) Settle(ctx context.Context, id string, o Outcome) error {
	_, err := b.update(ctx, id, func(h *Hold) (edit, error) {
		if err := closed(h, call.HoldSending, call.HoldUnknown); err != nil {
			return edit{}, err
		}
		h.State, h.Detail, h.Task, h.Settled, h.Answered = o.State, o.Detail, o.Task, b.Now(), o.Answer != nil
		h.TaskOver, h.Told, h.Repeated = o.TaskOver, false, false
		if o.Next != "" {
			h.Next, h.Sent = o.Next, time.Time{}
		}
		if o.Answer == nil {
			return edit{}, nil
		}
		value, err := json.Marshal(o.Answer)
		// It is kept as long as the hold could have waited: the caller may come back late.
		expires := h.Settled.Add(max(Aftermath, h.Expires.Sub(h.Created)))
		return edit{docs: []store.Doc{{Kind: answerKind, Key: id, Value: value, Expires: expires}}}, err
	})
	if errors.Is(err, ErrClosed) { // an earlier try was stored after all
		return nil
	}
	return err
}

// Answer returns the target's answer, or nil if there was none or it is no longer kept.
func (b Book) Answer(ctx context.Context, h *Hold) (*Answer, error) {
	if !h.Answered {
		return nil, nil
	}
	doc, err := b.Store.Get(ctx, answerKind, h.ID)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	answer := new(Answer)
	return answer, json.Unmarshal(doc.Value, answer)
}

// Tell notes that a hold's caller has been given its outcome. With repeat set,
// it was given to a repeat of the request, and the next repeat is a new request.
func (b Book) Tell(ctx context.Context, h *Hold, repeat bool) error {
	if !h.State.Settled() || h.Told && (h.Repeated || !repeat) {
		return nil
	}
	_, err := b.update(ctx, h.ID, func(now *Hold) (edit, error) {
		if now.State == h.State {
			now.Told, now.Repeated = true, now.Repeated || repeat
		}
		return edit{}, nil
	})
	return err
}
