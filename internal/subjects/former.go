package subjects

import (
	"context"
	"errors"
	"fmt"

	"github.com/maypok86/otter/v2"

	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// Two kinds of document tie stable ids to former ones. Neither is ever changed.
const (
	// By stable id. Its value is the former id that the subject inherited, or empty.
	stableKind = "stable id"
	// By former id. It has no value, and only says that the id has been inherited.
	formerKind = "former id"
)

// Inherited returns the former id whose tasks are s's own, or "" if there is
// none. A configured identity.subject that names this id means s.
//
// A former id, such as an Okta login, goes to the first subject that shows it,
// for good. So a user who is renamed keeps their tasks, and whoever is given
// their login afterwards gets nothing.
func (k *Keys) Inherited(ctx context.Context, s tokens.Subject, formerID string) (string, error) {
	if formerID == "" {
		return "", nil
	}
	if inherited, ok := k.inherited.GetIfPresent(s); ok {
		return inherited, nil
	}
	return k.inherited.Get(ctx, s, otter.LoaderFunc[tokens.Subject, string](func(ctx context.Context, _ tokens.Subject) (string, error) {
		// Other calls may be waiting for this answer, so one caller may not cancel it.
		inherited, err := k.settle(context.WithoutCancel(ctx), s, formerID)
		if err != nil {
			return "", fmt.Errorf("look up the subject's former id: %w", err)
		}
		return inherited, nil
	}))
}

// settle reads what s inherited, and decides it if no replica has yet.
func (k *Keys) settle(ctx context.Context, s tokens.Subject, formerID string) (string, error) {
	stableKey := k.hash(stableKind, s.Issuer, s.ID).Hex()
	formerKey := k.hash(formerKind, s.Issuer, formerID).Hex()
	for {
		settled, err := k.store.Get(ctx, stableKind, stableKey)
		if !errors.Is(err, store.ErrNotFound) {
			return string(settled.Value), err
		}
		docs := []store.Doc{{Kind: stableKind, Key: stableKey}}
		_, err = k.store.Get(ctx, formerKind, formerKey)
		if errors.Is(err, store.ErrNotFound) {
			docs[0].Value = []byte(formerID)
			docs = append(docs, store.Doc{Kind: formerKind, Key: formerKey})
		} else if err != nil {
			return "", err
		}
		// Both are written or neither, so two subjects can never inherit one id.
		if err := k.store.PutAll(ctx, docs); !errors.Is(err, store.ErrConflict) {
			return string(docs[0].Value), err
		}
	}
}
