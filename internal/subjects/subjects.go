// Package subjects gives each subject the key under which the store keeps its
// tasks, contexts and taint.
//
// The key is a keyed hash of the subject's issuer and id. It stays the same
// when either is renamed: when the embedded issuer gets another public URL
// (embedded.go), and when a profile takes the id from a more stable claim than
// an earlier release did (former.go).
package subjects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// cachedSubjects is more than the users that one replica sees in a working day.
const cachedSubjects = 200_000

// Keys gives the keys of subjects under one configuration. It is safe for concurrent use.
type Keys struct {
	store     *store.Store
	keys      *keys.Keys
	publicURL string
	embedded  embeddedIssuer
	// ownURLs are the embedded issuer's URLs, less any that now names a listed issuer.
	ownURLs []string
	// inherited caches what Inherited has read. That never changes in the store.
	inherited *otter.Cache[tokens.Subject, string]
}

// Open notes cfg's public URL in the store. Call it again when cfg is reloaded.
func Open(ctx context.Context, st *store.Store, k *keys.Keys, cfg *config.Config) (*Keys, error) {
	embedded, err := openEmbedded(ctx, st, cfg)
	if err != nil {
		return nil, fmt.Errorf("note the public URL in the store: %w", err)
	}
	ownURLs := slices.DeleteFunc(slices.Clone(embedded.URLs), func(url string) bool {
		_, listed := cfg.ListedIssuer(url)
		return listed
	})
	return &Keys{
		store: st, keys: k, publicURL: cfg.PublicURL, embedded: embedded, ownURLs: ownURLs,
		inherited: otter.Must(&otter.Options[tokens.Subject, string]{MaximumSize: cachedSubjects}),
	}, nil
}

// Of returns the key of s. formerID is the [tokens.Principal.FormerID] of the
// token that named s, so whatever stores a subject must store that beside it.
//
// With no formerID, Of is [Keys.OfPlain] and cannot fail. With one, it goes to
// the store the first time that this process sees s.
func (k *Keys) Of(ctx context.Context, s tokens.Subject, formerID string) (call.Key, error) {
	if formerID == "" {
		return k.OfPlain(s), nil
	}
	inherited, err := k.Inherited(ctx, s, formerID)
	if err != nil {
		return call.Key{}, err
	}
	return k.ofStable(s, inherited), nil
}

// OfSignedIn returns the key under which s has called. It is for a user who
// shows no access token, and so it lets nobody inherit a former id.
func (k *Keys) OfSignedIn(ctx context.Context, s tokens.Subject, formerID string) (call.Key, error) {
	if formerID == "" {
		return k.OfPlain(s), nil
	}
	settled, err := k.store.Get(ctx, stableKind, k.hash(stableKind, s.Issuer, s.ID).Hex())
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return call.Key{}, err
	}
	return k.ofStable(s, string(settled.Value)), nil
}

func (k *Keys) ofStable(s tokens.Subject, inherited string) call.Key {
	if inherited != "" {
		return k.OfPlain(tokens.Subject{Issuer: s.Issuer, ID: inherited})
	}
	// The purpose differs, or a user whose login is spelt like this id would share its key.
	return k.hash("subject with a stable id", s.Issuer, s.ID)
}

// OfPlain returns the key of a subject that has no former id, such as an agent
// on standing scopes.
func (k *Keys) OfPlain(s tokens.Subject) call.Key {
	first := k.embedded.URLs[0]
	switch {
	case k.isEmbedded(s.Issuer):
		return k.hash("subject", first, s.ID)
	case withoutSlash(s.Issuer) == first && !k.embedded.FirstFromLog:
		// A listed issuer has taken over hopguard's first URL. Its alice must not
		// get the tasks of the embedded issuer's alice.
		return k.hash("subject of a listed issuer", first, s.ID)
	}
	return k.hash("subject", s.Issuer, s.ID)
}

// Current returns a stored subject as a token would name it today: a user of
// the embedded issuer gets the present public URL.
func (k *Keys) Current(s tokens.Subject) tokens.Subject {
	if k.isEmbedded(s.Issuer) {
		s.Issuer = k.publicURL
	}
	return s
}

// Revoked is [revoke.List.Revoked] under every name that s goes by.
//
// A former id counts whoever has inherited it, since operators revoke users by
// their login. Whoever gets that login later has newer tokens, and is not affected.
func (k *Keys) Revoked(list *revoke.List, chain string, s tokens.Subject, formerID string, issuedAt time.Time) bool {
	if k.isEmbedded(s.Issuer) {
		return slices.ContainsFunc(k.ownURLs, func(url string) bool {
			return list.Revoked(chain, tokens.Subject{Issuer: url, ID: s.ID}, issuedAt)
		})
	}
	return list.Revoked(chain, s, issuedAt) ||
		formerID != "" && list.Revoked(chain, tokens.Subject{Issuer: s.Issuer, ID: formerID}, issuedAt)
}

func (k *Keys) isEmbedded(issuer string) bool {
	return slices.Contains(k.ownURLs, withoutSlash(issuer))
}

func (k *Keys) hash(purpose, issuer, id string) call.Key {
	sum := k.keys.Sum(purpose, withoutSlash(issuer), id)
	return call.Key(sum[:])
}

// withoutSlash keeps keys the same when the operator adds or drops the slash after an issuer's URL.
func withoutSlash(issuer string) string { return strings.TrimSuffix(issuer, "/") }
