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
	"github.com/hopguard/hopguard/internal/taint"
)

const (
	choicesKind = "remembered" // one document for each subject
	// maxChoices bounds one subject's. Past it the oldest is forgotten, and is asked about again.
	maxChoices = 1000
)

// Choices are the targets that people have chosen to remember for one subject, when they approved a hold.
type Choices struct {
	Subject string   `json:"subject"`
	Issuer  string   `json:"issuer"`
	Values  []Choice `json:"values"` // the oldest first

	key     string
	version int64
}

// A Choice is one remembered target.
type Choice struct {
	Kind  string    `json:"kind"`
	Value string    `json:"value"`
	By    string    `json:"by"`
	Since time.Time `json:"since"`
}

// Target returns the choice as a target, to compare it with others.
func (c Choice) Target() call.Target { return call.Target{Kind: c.Kind, Value: c.Value} }

// Targets returns all that is remembered.
func (cs Choices) Targets() (targets []call.Target) {
	for _, c := range cs.Values {
		targets = append(targets, c.Target())
	}
	return targets
}

// Choices returns those of a subject, which may be none.
func (b Book) Choices(ctx context.Context, subject call.Key) (Choices, error) {
	return b.choices(ctx, subject.Hex())
}

func (b Book) choices(ctx context.Context, key string) (Choices, error) {
	doc, err := b.Store.Get(ctx, choicesKind, key)
	if errors.Is(err, store.ErrNotFound) {
		return Choices{key: key}, nil
	}
	if err != nil {
		return Choices{}, err
	}
	return decodeChoices(doc)
}

func decodeChoices(doc store.Doc) (Choices, error) {
	cs := Choices{key: doc.Key, version: doc.Version}
	err := json.Unmarshal(doc.Value, &cs)
	return cs, err
}

// AllChoices returns those of every subject.
func (b Book) AllChoices(ctx context.Context) (all []Choices, err error) {
	docs, err := b.Store.Docs(ctx, store.DocFilter{Kind: choicesKind})
	for _, doc := range docs {
		cs, err := decodeChoices(doc)
		if err != nil {
			return nil, err
		}
		all = append(all, cs)
	}
	return all, err
}

func (cs Choices) doc() (store.Doc, error) {
	value, err := json.Marshal(cs)
	return store.Doc{Kind: choicesKind, Key: cs.key, Version: cs.version, Value: value}, err
}

// Rememberable returns the values that approving with "always allow this" would remember.
func (r Request) Rememberable() []call.Target { return taint.Rememberable(r.Targets) }

// remember returns the document that adds a hold's unknown targets to its subject's choices.
func (b Book) remember(ctx context.Context, h *Hold) (docs []store.Doc, err error) {
	r, err := b.Request(ctx, h)
	targets := r.Rememberable()
	if err != nil || len(targets) == 0 {
		return nil, err
	}
	cs, err := b.choices(ctx, h.SubjectKey)
	if err != nil {
		return nil, err
	}
	cs.Subject, cs.Issuer, h.Remembered = h.Subject, h.Issuer, len(targets)
	for _, t := range targets {
		cs.Values = slices.DeleteFunc(cs.Values, func(c Choice) bool { return taint.Same(c.Target(), t) })
		cs.Values = append(cs.Values, Choice{t.Kind, t.Value, h.DecidedBy, h.Decided})
	}
	cs.Values = cs.Values[max(0, len(cs.Values)-maxChoices):]
	doc, err := cs.doc()
	return []store.Doc{doc}, err
}

// Forget takes the matching values out of a subject's choices, records who did, and returns how many they were.
func (b Book) Forget(ctx context.Context, of Choices, matches func(Choice) bool, by string) (int, error) {
	for {
		cs, err := b.choices(ctx, of.key)
		if err != nil {
			return 0, err
		}
		before := len(cs.Values)
		cs.Values = slices.DeleteFunc(cs.Values, matches)
		doc, err := cs.doc()
		if err != nil || len(cs.Values) == before {
			return 0, err
		}
		now := b.Now()
		id := audit.NewID(now)
		err = b.Store.Put(ctx, doc, &audit.Record{
			Kind: audit.KindAction, Call: id, Chain: id, Time: now, Subject: cs.Subject, Issuer: cs.Issuer,
			Operation: "Forget", Decision: audit.Allow, DecidedBy: by, Detail: fmt.Sprintf("%d remembered targets were forgotten", before-len(cs.Values)),
		})
		if !errors.Is(err, store.ErrConflict) {
			return before - len(cs.Values), err
		}
	}
}
