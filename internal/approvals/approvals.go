// Package approvals keeps held messages and the decisions that people make on them.
//
// An approval moves from Pending to Approved and then to Used, or ends as
// Denied, Canceled or Expired. Each move is a compare-and-swap in the store,
// which is what makes a permit good at most once, on any number of replicas.
package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
)

// State is where an approval stands.
type State string

// The states of an approval.
const (
	Pending  State = "pending"
	Approved State = "approved"
	Used     State = "used"
	Denied   State = "denied"
	Canceled State = "canceled"
	Expired  State = "expired"
)

// Open reports whether the held message can still be sent.
func (s State) Open() bool { return s == Pending || s == Approved }

const (
	idPrefix  = "hold-"
	kind      = "approval"
	openGroup = "open"
	// How long an approval that led to no task can still be looked up after it expires.
	keep = 30 * 24 * time.Hour
)

var (
	// ErrNotFound means that no approval has that id.
	ErrNotFound = errors.New("no such approval")
	// ErrClosed means that the approval is no longer in the state that the action needs.
	ErrClosed = errors.New("the approval is closed")
)

// An Approval is one held message and what became of it. To the caller it is a task with the same ID.
type Approval struct {
	ID      string    `json:"id"`
	State   State     `json:"state"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`

	Call    string   `json:"call"`
	Chain   string   `json:"chain"`
	Path    []string `json:"path"` // the agents so far, first to last
	Subject string   `json:"subject"`
	Issuer  string   `json:"issuer"`
	Caller  string   `json:"caller"`
	Agent   string   `json:"agent"`
	Context string   `json:"context"`

	Reasons []string `json:"reasons"` // the messages of the rules that held it
	Sources []string `json:"sources"` // whose output had reached the caller
	Derived []string `json:"derived"` // "kind:source" for values that came from them

	DecidedBy string    `json:"decided_by,omitempty"`
	Decided   time.Time `json:"decided,omitzero"`

	// Task is the agent's own task, once the message has been sent.
	Task string `json:"task,omitempty"`
	// Outcome is the task state in which sending ended, if the agent made no task.
	Outcome string `json:"outcome,omitempty"`

	Owner  string `json:"owner"`  // keyed hash of agent, subject and caller
	Digest string `json:"digest"` // keyed hash of owner and message

	version int64
}

// IsID reports whether a task id has the form of an approval's.
func IsID(id string) bool { return strings.HasPrefix(id, idPrefix) }

// Get returns one approval, or ErrNotFound.
func Get(ctx context.Context, s *store.Store, id string) (*Approval, error) {
	doc, err := s.Get(ctx, kind, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return decode(doc)
}

// List returns every approval that is still kept, oldest first.
func List(ctx context.Context, s *store.Store) ([]*Approval, error) {
	docs, err := s.Docs(ctx, store.DocFilter{Kind: kind})
	if err != nil {
		return nil, err
	}
	return decodeAll(docs)
}

func decodeAll(docs []store.Doc) (all []*Approval, err error) {
	all = make([]*Approval, len(docs))
	for i, doc := range docs {
		if all[i], err = decode(doc); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b *Approval) int { return a.Created.Compare(b.Created) })
	return all, nil
}

// Waiting returns the approvals that wait for a person, oldest first. Unlike List it reads only open ones.
func Waiting(ctx context.Context, s *store.Store) ([]*Approval, error) {
	docs, err := s.Docs(ctx, store.DocFilter{Kind: kind, Group: openGroup})
	if err != nil {
		return nil, err
	}
	all, err := decodeAll(docs)
	return slices.DeleteFunc(all, func(a *Approval) bool { return a.State != Pending }), err
}

// Recent returns the newest n approvals, oldest first.
func Recent(ctx context.Context, s *store.Store, n int) ([]*Approval, error) {
	docs, err := s.Docs(ctx, store.DocFilter{Kind: kind, KeysOnly: true})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(docs, func(a, b store.Doc) int { return strings.Compare(a.Key, b.Key) }) // ids begin with the time
	var recent []*Approval
	for _, doc := range docs[max(0, len(docs)-n):] {
		if a, err := Get(ctx, s, doc.Key); err == nil {
			recent = append(recent, a)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return recent, nil
}

// Decide approves or denies a pending approval, and records who did.
// An approval that has not been used yet can still be denied.
func Decide(ctx context.Context, s *store.Store, id string, approve bool, by string) error {
	from, to, operation, decision := []State{Pending, Approved}, Denied, "Deny", audit.Deny
	if approve {
		from, to, operation, decision = []State{Pending}, Approved, "Approve", audit.Allow
	}
	_, err := update(ctx, s, id, from, func(a *Approval) []*audit.Record {
		now := time.Now()
		a.State, a.DecidedBy, a.Decided = to, by, now
		return []*audit.Record{{
			Call: audit.NewID(now), Chain: a.Chain, Parent: a.Call, Time: now,
			Subject: a.Subject, Issuer: a.Issuer, Caller: a.Caller, Agent: a.Agent,
			Kind: audit.KindAction, Operation: operation, Decision: decision, Task: a.ID, Approval: a.ID, DecidedBy: by,
		}}
	})
	return err
}

// Use spends the permit. Of any number of callers one succeeds; the rest get ErrClosed.
func Use(ctx context.Context, s *store.Store, id string) (*Approval, error) {
	return update(ctx, s, id, []State{Approved}, moveTo(Used))
}

// Cancel discards a message that has not been sent.
func Cancel(ctx context.Context, s *store.Store, id string) (*Approval, error) {
	return update(ctx, s, id, []State{Pending, Approved}, moveTo(Canceled))
}

// Settle notes what came of a used permit: the agent's task, or else the state in which the call ended.
func Settle(ctx context.Context, s *store.Store, id, task, outcome string) error {
	_, err := update(ctx, s, id, []State{Used}, func(a *Approval) []*audit.Record {
		a.Task, a.Outcome = task, outcome
		return nil
	})
	return err
}

func moveTo(state State) func(*Approval) []*audit.Record {
	return func(a *Approval) []*audit.Record {
		a.State = state
		return nil
	}
}

// update applies change if the approval is in one of the given states. With ErrClosed it returns the approval as it stands.
func update(ctx context.Context, s *store.Store, id string, from []State, change func(*Approval) []*audit.Record) (*Approval, error) {
	for {
		a, err := Get(ctx, s, id)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(from, a.State) {
			return a, fmt.Errorf("%w: it is already %s", ErrClosed, a.State)
		}
		err = a.put(ctx, s, change(a)...)
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if err == nil && !a.State.Open() {
			// The move has happened and must be reported as such. A message
			// left behind cannot be sent or shown, and goes when it expires.
			_ = a.deleteMessage(ctx, s)
		}
		return a, err
	}
}

func (a *Approval) put(ctx context.Context, s *store.Store, records ...*audit.Record) error {
	value, err := json.Marshal(a)
	if err != nil {
		return err
	}
	doc := store.Doc{Kind: kind, Key: a.ID, Value: value, Version: a.version}
	if a.State.Open() {
		doc.Group = openGroup
	}
	if a.Task == "" { // once it stands for a task, the id lasts as the task does
		doc.Expires = a.Expires.Add(keep)
	}
	return s.Put(ctx, doc, records...)
}

func decode(doc store.Doc) (*Approval, error) {
	a := &Approval{version: doc.Version}
	if err := json.Unmarshal(doc.Value, a); err != nil {
		return nil, fmt.Errorf("approval %s: %w", doc.Key, err)
	}
	if a.State.Open() && !time.Now().Before(a.Expires) {
		a.State = Expired
	}
	return a, nil
}
