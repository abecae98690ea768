package targets

import (
	"context"
	"errors"
	"fmt"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
)

// A Review is what AcceptAll found of one agent or server.
type Review struct {
	Name   string
	Before Status
	// Refusal says why the change was left waiting. It is nil for one that was taken.
	Refusal error
}

// AcceptAll puts in force, in one transaction, each proposed change that Accept would take.
// It returns a Review of each change that was waiting.
func (s *Set) AcceptAll(ctx context.Context, by string) (reviews []Review, err error) {
	var docs []store.Doc
	var records []*audit.Record
	for _, a := range s.all {
		if a.URL == "" {
			continue
		}
		if err := a.update(ctx, nil, nil); err != nil {
			return nil, err
		}
		review, p := Review{Name: a.Name, Before: a.Status()}, a.state.Load().pin
		if p.Proposed == nil {
			continue
		}
		record, accept := a.acceptance(Acceptance{By: by})
		review.Refusal = accept(&p)
		reviews = append(reviews, review)
		if review.Refusal != nil {
			continue
		}
		doc, err := a.pinDoc(p)
		if err != nil {
			return nil, err
		}
		docs, records = append(docs, doc), append(records, record)
	}
	if len(docs) == 0 {
		return reviews, nil
	}
	err = s.store.PutAll(ctx, docs, records...)
	if errors.Is(err, store.ErrConflict) {
		return nil, errors.New("a card changed meanwhile, so none was accepted; try again")
	}
	if err != nil {
		return nil, fmt.Errorf("pinning the cards: %w", err)
	}
	return reviews, s.ReadPins(ctx)
}
