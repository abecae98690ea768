// Package revoke ends chains, and subjects' present tokens, on every replica.
package revoke

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// Revocations are few, since a person makes each, so they are one document and
// a replica need only watch its version. They never lapse: hopguard cannot know
// how long an issuer's tokens live.
const (
	docKind = "revocations"
	docKey  = "all"

	watchEvery = 250 * time.Millisecond
)

// anyIssuer stands for every issuer, including those that are added later.
const anyIssuer = ""

// revocations is the stored document. Its times are in Unix seconds.
type revocations struct {
	Chains map[string]int64 `json:"chains"`
	// Subjects has the time of each revocation by hopguard's own clock.
	Subjects cutoffs `json:"subjects"`
	// Skewed has the latest time that an identity provider's clock could have
	// shown at that moment.
	Skewed cutoffs `json:"skewed"`
	// Everyone is when all users' tokens were last revoked.
	Everyone int64 `json:"everyone"`
}

// cutoffs has the issue time of the newest revoked token, by subject id and
// then by issuer.
type cutoffs map[string]map[string]int64

func (c cutoffs) raise(s tokens.Subject, to int64) {
	if c[s.ID] == nil {
		c[s.ID] = map[string]int64{}
	}
	issuer := issuerKey(s.Issuer)
	c[s.ID][issuer] = max(to, c[s.ID][issuer])
}

// of returns 0 if s was never revoked.
func (c cutoffs) of(s tokens.Subject) int64 {
	return max(c[s.ID][anyIssuer], c[s.ID][issuerKey(s.Issuer)])
}

// Chain ends a chain for good, and records who said so.
func Chain(ctx context.Context, st *store.Store, chain, by string) error {
	return change(ctx, st, &audit.Record{Chain: chain, DecidedBy: by, Detail: "the chain was revoked"}, func(r *revocations, at int64) {
		r.Chains[chain] = at
	})
}

// Subject ends all that the tokens issued to s so far allow, and records who
// said so. With no Issuer, it does so for that id at every issuer.
//
// skew is how far the issuer's clock may run ahead. A token that it issued a
// moment ago may be dated that far in the future, and looks just like one that
// is issued then, so both are revoked. A token that is issued once skew has
// passed since Subject returned is good.
func Subject(ctx context.Context, st *store.Store, s tokens.Subject, skew time.Duration, by string) error {
	record := &audit.Record{Subject: s.ID, Issuer: s.Issuer, DecidedBy: by, Detail: "the subject's tokens were revoked"}
	return changeTokens(ctx, st, record, func(r *revocations, at int64) {
		r.Subjects.raise(s, at)
		r.Skewed.raise(s, at+int64(skew.Seconds()))
	})
}

// Everyone ends all that any user's tokens so far allow, and records who said
// so. It is for the embedded issuer, whose clock is hopguard's own.
func Everyone(ctx context.Context, st *store.Store, by string) error {
	record := &audit.Record{DecidedBy: by, Detail: "every user's tokens were revoked"}
	return changeTokens(ctx, st, record, func(r *revocations, at int64) { r.Everyone = max(r.Everyone, at) })
}

// changeTokens is change, followed by a wait for the next second. A token's iat
// counts whole seconds, so one that was issued during that wait would be revoked.
func changeTokens(ctx context.Context, st *store.Store, record *audit.Record, edit func(r *revocations, at int64)) error {
	if err := change(ctx, st, record, edit); err != nil {
		return err
	}
	time.Sleep(time.Until(time.Unix(record.Time.Unix()+1, 0)))
	return nil
}

// change stores the edit together with its record. It starts again if another
// process changed the revocations meanwhile.
func change(ctx context.Context, st *store.Store, record *audit.Record, edit func(r *revocations, at int64)) error {
	for {
		r, version, err := read(ctx, st)
		if err != nil {
			return err
		}
		record.Time = time.Now()
		record.Call, record.Kind, record.Operation, record.Decision = audit.NewID(record.Time), audit.KindAction, "Revoke", audit.Allow
		edit(r, record.Time.Unix())
		value, err := json.Marshal(r)
		if err != nil {
			return err
		}
		err = st.Put(ctx, store.Doc{Kind: docKind, Key: docKey, Value: value, Version: version}, record)
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func read(ctx context.Context, st *store.Store) (*revocations, int64, error) {
	r := &revocations{Chains: map[string]int64{}, Subjects: cutoffs{}, Skewed: cutoffs{}}
	doc, err := st.Get(ctx, docKind, docKey)
	if errors.Is(err, store.ErrNotFound) {
		return r, 0, nil
	}
	if err == nil {
		err = json.Unmarshal(doc.Value, r)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("read the revocations: %w", err)
	}
	return r, doc.Version, nil
}

// A List is the revocations in memory, kept up to date.
type List struct {
	current    atomic.Pointer[snapshot]
	refreshing sync.Mutex
	followers  sync.Map // of *func()
}

type snapshot struct {
	*revocations
	version int64
}

// Watch reads the revocations, and follows them until ctx ends.
func Watch(ctx context.Context, st *store.Store, log *slog.Logger) (*List, error) {
	r, version, err := read(ctx, st)
	if err != nil {
		return nil, err
	}
	l := new(List)
	l.current.Store(&snapshot{r, version})
	go l.follow(ctx, st, log)
	return l, nil
}

func (l *List) follow(ctx context.Context, st *store.Store, log *slog.Logger) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	var last error
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		// While the store is down the list is stale, but no call can be recorded,
		// so none is forwarded.
		err := l.Refresh(ctx, st)
		if err != nil && last == nil && ctx.Err() == nil {
			log.Warn("cannot follow revocations", "error", err)
		}
		last = err
	}
}

// Refresh reads the revocations now, if they have changed.
func (l *List) Refresh(ctx context.Context, st *store.Store) error {
	l.refreshing.Lock() // or an older reading could replace a newer one
	defer l.refreshing.Unlock()
	// A connection that hangs must not hide every later revocation.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	old := l.current.Load()
	docs, err := st.Docs(ctx, store.DocFilter{Kind: docKind, KeysOnly: true})
	if err != nil || len(docs) == 0 || docs[0].Version == old.version {
		return err
	}
	r, version, err := read(ctx, st)
	if err != nil {
		return err
	}
	l.current.Store(&snapshot{r, version})
	for f := range l.followers.Range {
		(*f.(*func()))()
	}
	return nil
}

// Revoked reports whether a chain has been revoked, or the subject's token that
// was issued at issuedAt. A token that does not say when it was issued counts as old.
func (l *List) Revoked(chain string, s tokens.Subject, issuedAt time.Time) bool {
	r := l.current.Load()
	if _, ok := r.Chains[chain]; ok {
		return true
	}
	var cutoff int64
	switch s.Issuer {
	case tokens.AnonymousIssuer:
		// Anonymous callers have no token to renew, so revoking a user who is
		// called "anonymous" would shut them all out for good.
	case tokens.AgentIssuer:
		// An agent on standing scopes is no user, and hopguard dates its calls.
		cutoff = r.Subjects.of(s)
	default:
		cutoff = max(r.Subjects.of(s), r.Skewed.of(s), r.Everyone)
	}
	return cutoff != 0 && issuedAt.Unix() <= cutoff
}

// issuerKey keeps a revocation in force if the issuer's trailing slash is edited.
func issuerKey(issuer string) string { return strings.TrimSuffix(issuer, "/") }

// Follow calls f now and after each change, until forget is called. f must not
// block. Unlike a channel, this costs an open stream no goroutine.
func (l *List) Follow(f func()) (forget func()) {
	l.followers.Store(&f, nil)
	f()
	return func() { l.followers.Delete(&f) }
}
