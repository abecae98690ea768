package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	holdKind = "approval"
	// How long a hold that led to no task can still be looked up after it expires.
	keep = 30 * 24 * time.Hour
)

var (
	// ErrNotFound means that no hold has that id.
	ErrNotFound = errors.New("no such hold")
	// ErrClosed means that the hold is no longer in the state that the action needs.
	ErrClosed = errors.New("the hold is closed")
)

// A Book is the holds in one store.
//
// While a hold is live, its document is in its subject's group, and is due when
// something must next be done about it.
type Book struct {
	Store *store.Store
	Now   func() time.Time
	// Retention is audit.retention. Without one, a hold that stands for a task is kept for good.
	Retention time.Duration
}

// NewBook returns the holds in a store, on the real clock.
func NewBook(s *store.Store, retention time.Duration) Book { return Book{s, time.Now, retention} }

// Get returns one hold, or ErrNotFound.
func (b Book) Get(ctx context.Context, id string) (*Hold, error) {
	doc, err := b.Store.Get(ctx, holdKind, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return b.decode(doc)
}

// OfSubject returns a subject's live holds, oldest first: those that are open, and those that ended lately.
func (b Book) OfSubject(ctx context.Context, subject call.Key) ([]*Hold, error) {
	return b.list(ctx, store.DocFilter{Group: subject.Hex()})
}

// All returns every hold that is still kept, oldest first.
func (b Book) All(ctx context.Context) ([]*Hold, error) { return b.list(ctx, store.DocFilter{}) }

// Waiting returns the holds that wait for a person, oldest first. It reads only live ones.
func (b Book) Waiting(ctx context.Context) ([]*Hold, error) {
	holds, err := b.list(ctx, store.DocFilter{DueBy: call.ForGood})
	return slices.DeleteFunc(holds, func(h *Hold) bool { return h.State != call.HoldPending }), err
}

// Newest returns n holds, newest first. If before is the id of a hold, they are older than that one.
func (b Book) Newest(ctx context.Context, before string, n int) ([]*Hold, error) {
	return b.read(ctx, store.DocFilter{Before: before, Descending: true, Limit: n}) // ids begin with the time
}

// Due returns the ids of the holds that are to be sent, or to be tidied.
func (b Book) Due(ctx context.Context) (ids []string, err error) {
	docs, err := b.Store.Docs(ctx, store.DocFilter{Kind: holdKind, DueBy: b.Now(), KeysOnly: true})
	for _, doc := range docs {
		ids = append(ids, doc.Key)
	}
	return ids, err
}

// list returns the holds that match f, oldest first.
func (b Book) list(ctx context.Context, f store.DocFilter) ([]*Hold, error) {
	holds, err := b.read(ctx, f)
	slices.SortStableFunc(holds, func(a, b *Hold) int { return a.Created.Compare(b.Created) })
	return holds, err
}

func (b Book) read(ctx context.Context, f store.DocFilter) ([]*Hold, error) {
	f.Kind = holdKind
	docs, err := b.Store.Docs(ctx, f)
	if err != nil {
		return nil, err
	}
	holds := make([]*Hold, len(docs))
	for i, doc := range docs {
		holds[i], err = b.decode(doc)
		if err != nil {
			return nil, err
		}
	}
	return holds, nil
}

func (b Book) decode(doc store.Doc) (*Hold, error) {
	h := Hold{version: doc.Version}
	err := json.Unmarshal(doc.Value, &h)
	if err == nil && h.Protocol == "" {
		h, err = fromFormat1(h, doc.Value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doc.Key, err)
	}
	return h.asOf(b.Now()), nil
}

func (b Book) encode(h *Hold) (store.Doc, error) {
	doc := store.Doc{Kind: holdKind, Key: h.ID, Version: h.version}
	if h.live(b.Now()) {
		doc.Group, doc.Due = h.SubjectKey, h.due()
	} else {
		h.Summary = ""
	}
	if !h.State.Open() {
		h.Names = nil
	}
	switch { // once it stands for a task, the id lasts as the task does
	case h.Task == "":
		doc.Expires = h.Expires.Add(keep)
	case b.Retention > 0:
		doc.Expires = h.Expires.Add(max(keep, b.Retention))
	}
	value, err := json.Marshal(h)
	doc.Value = value
	return doc, err
}

// An edit is what goes into the store together with a changed hold.
type edit struct {
	docs    []store.Doc
	records []*audit.Record
}

// update applies change to the hold as it stands, until that wins the race. With an
// error from change it returns the hold as it stands.
func (b Book) update(ctx context.Context, id string, change func(*Hold) (edit, error)) (*Hold, error) {
	for {
		h, err := b.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		before := *h
		e, err := change(h)
		if err != nil {
			return &before, err
		}
		err = b.put(ctx, h, e)
		if !errors.Is(err, store.ErrConflict) {
			return h, err
		}
	}
}

// put stores a hold. The request goes in the same step in which it can no longer be sent.
func (b Book) put(ctx context.Context, h *Hold, e edit) error {
	doc, err := b.encode(h)
	if err != nil {
		return err
	}
	docs := append([]store.Doc{doc}, e.docs...)
	if !h.State.Open() {
		request, err := b.requestDoc(ctx, h)
		if err != nil && !errors.Is(err, ErrClosed) {
			return err
		}
		if err == nil {
			request.Value, request.Expires = nil, time.Unix(1, 0)
			docs = append(docs, request)
		}
	}
	if err := b.Store.PutAll(ctx, docs, e.records...); err != nil {
		return err
	}
	h.version++
	return nil
}

// closed returns the error for a hold that is in none of the given states.
func closed(h *Hold, states ...call.HoldState) error {
	if slices.Contains(states, h.State) {
		return nil
	}
	return fmt.Errorf("%w: it is already %s", ErrClosed, h.State)
}

// Tidy stores what time has done to a hold, and returns it.
func (b Book) Tidy(ctx context.Context, id string) (*Hold, error) {
	h, err := b.update(ctx, id, func(h *Hold) (edit, error) {
		if h.State == call.HoldApproved || h.State == call.HoldSending {
			return edit{}, ErrClosed
		}
		return edit{}, nil
	})
	if errors.Is(err, ErrClosed) {
		return h, nil
	}
	if err == nil {
		b.Store.DropWitness(id)
	}
	return h, err
}
