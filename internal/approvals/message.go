package approvals

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
)

// A held message is stored apart from its approval, so that it can go while the
// approval stays. Its key is the digest, so that identical retries meet there.
const messageKind = "held-message"

type heldMessage struct {
	ID      string `json:"id"`
	Request []byte `json:"request"`
}

// ErrTooMany means that the subject has as many open holds as it may.
var ErrTooMany = errors.New("too many open holds")

// Hold stores request under a new pending approval made from draft, unless an open
// approval has the same Digest: then it returns that one, and created is false.
// group names the subject, which may have limit holds open.
func Hold(ctx context.Context, s *store.Store, draft Approval, request *wire.Request, group string, limit int) (a *Approval, created bool, err error) {
	for {
		a, version, err := find(ctx, s, draft.Digest)
		if a != nil || err != nil {
			return a, false, err
		}
		open, err := s.Docs(ctx, store.DocFilter{Kind: messageKind, Group: group, Limit: limit, KeysOnly: true})
		if err != nil {
			return nil, false, err
		}
		if len(open) >= limit {
			return nil, false, ErrTooMany
		}
		a, err = create(ctx, s, draft, request, store.Doc{Group: group, Version: version})
		if !errors.Is(err, store.ErrConflict) {
			return a, err == nil, err
		}
	}
}

// Find returns the open approval with that Digest, or nil.
func Find(ctx context.Context, s *store.Store, digest string) (*Approval, error) {
	a, _, err := find(ctx, s, digest)
	return a, err
}

func find(ctx context.Context, s *store.Store, digest string) (open *Approval, messageVersion int64, err error) {
	doc, held, err := message(ctx, s, digest)
	if err != nil || held.ID == "" {
		return nil, doc.Version, err
	}
	if open, err = Get(ctx, s, held.ID); err != nil || !open.State.Open() {
		return nil, doc.Version, err
	}
	return open, doc.Version, nil
}

func create(ctx context.Context, s *store.Store, a Approval, request *wire.Request, doc store.Doc) (*Approval, error) {
	a.ID, a.State = idPrefix+audit.NewID(a.Created), Pending
	raw, err := request.MarshalBinary()
	if err != nil {
		return nil, err
	}
	doc.Kind, doc.Key, doc.Expires = messageKind, a.Digest, a.Expires
	if doc.Value, err = json.Marshal(heldMessage{a.ID, raw}); err != nil {
		return nil, err
	}
	if err := a.put(ctx, s); err != nil {
		return nil, err
	}
	if err := s.Put(ctx, doc); err != nil {
		if undo := s.Delete(ctx, kind, a.ID); undo != nil {
			return nil, undo
		}
		return nil, err
	}
	return &a, nil
}

// Message returns the held request, or ErrClosed once it has been deleted.
func (a *Approval) Message(ctx context.Context, s *store.Store) (*wire.Request, error) {
	_, held, err := message(ctx, s, a.Digest)
	if err != nil {
		return nil, err
	}
	if held.ID != a.ID || !a.State.Open() {
		return nil, ErrClosed
	}
	return wire.UnmarshalRequest(held.Request)
}

// deleteMessage overwrites by version: a plain delete could take a newer hold of the same message with it.
func (a *Approval) deleteMessage(ctx context.Context, s *store.Store) error {
	doc, held, err := message(ctx, s, a.Digest)
	if err != nil || held.ID != a.ID {
		return err
	}
	doc.Value, doc.Expires = []byte("{}"), time.Now().Add(-time.Minute)
	return s.Put(ctx, doc)
}

// message returns zero values if nothing is held under the digest.
func message(ctx context.Context, s *store.Store, digest string) (doc store.Doc, held heldMessage, err error) {
	doc, err = s.Get(ctx, messageKind, digest)
	if errors.Is(err, store.ErrNotFound) {
		return store.Doc{}, held, nil
	}
	if err == nil {
		err = json.Unmarshal(doc.Value, &held)
	}
	return doc, held, err
}
