package server

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/store"
)

const (
	lockKind = "acme-lock"
	// lockLife is how long a lock stays taken after its replica has died.
	lockLife = time.Minute
)

var errLockLost = errors.New("the lock expired, and another replica may have taken it")

// A locker lets one replica at a time order a certificate. certmagic holds a
// lock through all the retries of an order, which can take days, so the lock is
// renewed for as long as it is held. If it expired, every replica would place
// orders, and together they would use up the authority's rate limit.
type locker struct {
	store *store.Store
	log   *slog.Logger
	life  time.Duration

	mu   sync.Mutex
	held map[string]*lock // by name
}

// A lock is a document in the store that expires unless it is renewed.
type lock struct {
	name  string
	owner string // random, and stored as the document's value
	// stopRenewing returns once no renewal is under way.
	stopRenewing func()
}

func newLocker(st *store.Store, log *slog.Logger, life time.Duration) *locker {
	return &locker{store: st, log: log, life: life, held: map[string]*lock{}}
}

// Lock waits until the lock is free, takes it, and keeps it until Unlock.
func (l *locker) Lock(ctx context.Context, name string) error {
	taken := &lock{name: name, owner: rand.Text()}
	for {
		err := l.store.Put(ctx, store.Doc{Kind: lockKind, Key: name, Value: []byte(taken.owner), Expires: time.Now().Add(l.life)})
		if err == nil {
			break
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		if !pause(ctx, 500*time.Millisecond) {
			return ctx.Err()
		}
	}

	// ctx may bound only the wait for the lock, so the renewals do not end with it.
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewals sync.WaitGroup
	renewals.Go(func() { l.renew(renewing, taken) })
	taken.stopRenewing = func() {
		stop()
		renewals.Wait()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held[name] = taken
	return nil
}

// renew tries several times in each life of the lock, so that one failure of
// the store does not lose it.
func (l *locker) renew(ctx context.Context, taken *lock) {
	for pause(ctx, l.life/6) {
		err := l.setExpiry(ctx, taken, time.Now().Add(l.life))
		if err != nil && ctx.Err() == nil {
			l.log.Warn("cannot renew the ACME lock", "lock", taken.name, "error", err)
		}
		if errors.Is(err, errLockLost) {
			return
		}
	}
}

// Unlock frees a lock, unless it is another replica's by now.
func (l *locker) Unlock(ctx context.Context, name string) error {
	l.mu.Lock()
	taken := l.held[name]
	delete(l.held, name)
	l.mu.Unlock()
	if taken == nil {
		return nil
	}
	taken.stopRenewing()
	err := l.setExpiry(context.WithoutCancel(ctx), taken, time.Now().Add(-l.life))
	if errors.Is(err, errLockLost) {
		return nil
	}
	return err
}

// setExpiry changes when the lock ends, if this replica still owns it.
func (l *locker) setExpiry(ctx context.Context, taken *lock, expires time.Time) error {
	doc, err := l.store.Get(ctx, lockKind, taken.name)
	if errors.Is(err, store.ErrNotFound) || err == nil && string(doc.Value) != taken.owner {
		return errLockLost
	}
	if err != nil {
		return err
	}
	doc.Expires = expires
	return l.store.Put(ctx, doc)
}
