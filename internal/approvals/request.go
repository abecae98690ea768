package approvals

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/store"
)

// A request is stored apart from its hold, so that it can go while the hold
// stays. Its key is the hold's Digest, so that identical retries meet there.
const requestKind = "held-message"

// A Request is what a hold keeps only while it may still be sent.
type Request struct {
	ID     string `json:"id"`
	Stored []byte `json:"request"` // as its adapter wrote it
	// Sender is nil in a hold from format 1, until its owner's next call.
	Sender *Sender `json:"sender,omitzero"`

	// What the approver is shown, besides the request and Sender.Origin.Asked.
	Derived  []call.Derived     `json:"derived,omitzero"`
	Purchase *commerce.Purchase `json:"purchase,omitzero"`
	Earlier  []Earlier          `json:"earlier,omitzero"`
	Targets  []call.Target      `json:"targets,omitzero"`
}

// A Sender is the caller of a held request, as it stood when the request was held.
type Sender struct {
	Shown   call.Shown   `json:"shown"`
	Ticket  *call.Ticket `json:"ticket"`
	Subject call.Key     `json:"subject"`
	Origin  call.Origin  `json:"origin"`
	Scopes  []string     `json:"scopes"` // that the target would have been granted
	// Headers are those of the caller's that the target gets.
	Headers map[string][]string `json:"headers"`
}

// An Earlier hold is one that a request may repeat in other words.
type Earlier struct {
	ID      string `json:"id"`
	Summary string `json:"summary"`
}

// A Predecessor is an Earlier hold as it now stands. One that has been sent since would make the request a duplicate.
type Predecessor struct {
	Earlier
	Now *Hold
}

// Predecessors returns those of a request's earlier holds that are still kept.
func (b Book) Predecessors(ctx context.Context, r Request) (found []Predecessor, err error) {
	for _, earlier := range r.Earlier {
		h, err := b.Get(ctx, earlier.ID)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found = append(found, Predecessor{earlier, h})
	}
	return found, nil
}

// ErrTooMany means that the subject has as many open holds as it may.
var ErrTooMany = errors.New("too many open holds")

// NewID returns the id for a new hold.
func NewID(now time.Time) string { return idPrefix + audit.NewID(now) }

// Open stores a request under a new pending hold. If another call has just held
// the same request, it returns that hold, and created is false. A subject may have limit holds open.
func (b Book) Open(ctx context.Context, h Hold, r Request, limit int) (_ *Hold, created bool, err error) {
	h.State, r.ID = call.HoldPending, h.ID
	value, err := json.Marshal(r)
	if err != nil {
		return nil, false, err
	}
	for {
		doc := store.Doc{Kind: requestKind, Key: h.Digest, Group: h.SubjectKey, Value: value, Expires: h.Expires}
		open, err := b.Store.Docs(ctx, store.DocFilter{Kind: requestKind, Group: h.SubjectKey, KeysOnly: true})
		if err != nil {
			return nil, false, err
		}
		switch {
		case slices.ContainsFunc(open, func(d store.Doc) bool { return d.Key == h.Digest }):
			twin, err := b.holdAt(ctx, h.Digest)
			if !errors.Is(err, store.ErrNotFound) {
				return twin, false, err
			}
		case len(open) >= limit:
			return nil, false, ErrTooMany
		default:
			err := b.put(ctx, &h, edit{docs: []store.Doc{doc}})
			if !errors.Is(err, store.ErrConflict) {
				return &h, err == nil, err
			}
		}
	}
}

type requestHead struct {
	ID string `json:"id"`
}

func (b Book) holdAt(ctx context.Context, digest string) (*Hold, error) {
	doc, err := b.Store.Get(ctx, requestKind, digest)
	if err != nil {
		return nil, err
	}
	var head requestHead
	if err := json.Unmarshal(doc.Value, &head); err != nil {
		return nil, err
	}
	return b.Get(ctx, head.ID)
}

// requestDoc returns ErrClosed if the request is gone. A newer hold of the same request may have taken its place.
func (b Book) requestDoc(ctx context.Context, h *Hold) (store.Doc, error) {
	doc, err := b.Store.Get(ctx, requestKind, h.Digest)
	var head requestHead
	if err == nil {
		err = json.Unmarshal(doc.Value, &head)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && head.ID != h.ID {
		return doc, ErrClosed
	}
	return doc, err
}

// Request returns the held request, or ErrClosed once it has been deleted.
func (b Book) Request(ctx context.Context, h *Hold) (r Request, err error) {
	if !h.State.Open() {
		return r, ErrClosed
	}
	doc, err := b.requestDoc(ctx, h)
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(doc.Value, &r)
	return r, err
}

// Supply gives an open hold the user's token from its owner's latest call.
// tokenUntil is what the hold's TokenUntil becomes.
func (b Book) Supply(ctx context.Context, id string, latest Sender, tokenUntil time.Time) (*Hold, error) {
	return b.update(ctx, id, func(h *Hold) (edit, error) {
		if err := closed(h, call.HoldPending, call.HoldApproved); err != nil {
			return edit{}, err
		}
		doc, err := b.requestDoc(ctx, h)
		if err != nil {
			return edit{}, err
		}
		var r Request
		if err := json.Unmarshal(doc.Value, &r); err != nil {
			return edit{}, err
		}
		if r.Sender == nil {
			first := latest
			first.Origin.IssuedAt = h.Created // so that a revocation since then counts
			r.Sender = &first
		}
		// Nothing else is taken: a new token must not widen the scopes, nor undo a revocation.
		r.Sender.Origin.Token, r.Sender.Origin.TokenExpiry = latest.Origin.Token, latest.Origin.TokenExpiry
		h.TokenUntil = tokenUntil
		doc.Value, err = json.Marshal(r)
		return edit{docs: []store.Doc{doc}}, err
	})
}
