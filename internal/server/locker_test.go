package server

import (
	"context"
	"errors"
	"testing"
	"time"
)

const shortLife = 1200 * time.Millisecond

// takes reports whether l gets the lock within the time.
func takes(t *testing.T, l *locker, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	if l.Lock(ctx, "order") != nil {
		return false
	}
	t.Cleanup(func() { _ = l.Unlock(ctx, "order") })
	return true
}

func TestOneReplicaOrdersAtATime(t *testing.T) {
	t.Parallel()
	st := openStore(t)
	a, b := newLocker(st, quiet, lockLife), newLocker(st, quiet, lockLife)
	if err := errors.Join(a.Lock(t.Context(), "order"), b.Unlock(t.Context(), "order")); err != nil {
		t.Fatal(err)
	}
	if takes(t, b, 100*time.Millisecond) {
		t.Fatal("two replicas hold the lock")
	}
	if err := a.Unlock(t.Context(), "order"); err != nil || !takes(t, b, lockLife/2) {
		t.Fatalf("the lock was not freed: %v", err)
	}
}

func TestLockIsKeptThroughALongOrder(t *testing.T) {
	t.Parallel()
	st := openStore(t)
	a, b := newLocker(st, quiet, 2*shortLife), newLocker(st, quiet, lockLife)
	if !takes(t, a, time.Minute) {
		t.Fatal("a free lock was not taken")
	}
	if takes(t, b, 2*a.life) {
		t.Fatal("the lock expired while it was held")
	}
}

func TestLockOfAStalledReplicaPassesOn(t *testing.T) {
	t.Parallel()
	st := openStore(t)
	stalled, next, third := newLocker(st, quiet, shortLife), newLocker(st, quiet, lockLife), newLocker(st, quiet, lockLife)
	if !takes(t, stalled, time.Minute) {
		t.Fatal("a free lock was not taken")
	}
	stalled.held["order"].stopRenewing()
	if !takes(t, next, time.Minute) {
		t.Fatal("a lock that nobody renews stayed taken")
	}
	if err := stalled.Unlock(t.Context(), "order"); err != nil || takes(t, third, 100*time.Millisecond) {
		t.Fatalf("the stalled replica freed another's lock: %v", err)
	}
}
