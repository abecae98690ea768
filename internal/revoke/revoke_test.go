package revoke_test

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

func openStore(t *testing.T) *store.Store {
	t.Helper()
	st, err := store.Open(t.Context(), store.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func watch(t *testing.T, st *store.Store) *revoke.List {
	t.Helper()
	list, err := revoke.Watch(t.Context(), st, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

// iat is now, as a token says it.
func iat() time.Time { return time.Unix(time.Now().Unix(), 0) }

func TestSubject(t *testing.T) {
	st := openStore(t)
	list := watch(t, st)
	alice := tokens.Subject{Issuer: "https://a.example", ID: "alice"}
	changed, before := make(chan struct{}, 2), iat()
	defer list.Follow(func() { changed <- struct{}{} })()
	<-changed // it is called once at the start
	if err := revoke.Subject(t.Context(), st, alice, 0, "ada"); err != nil {
		t.Fatal(err)
	}
	after := iat()
	select {
	case <-changed:
	case <-time.After(30 * time.Second):
		t.Fatal("the list did not change")
	}
	namesake := tokens.Subject{Issuer: "https://b.example", ID: "alice"}
	for name, c := range map[string]struct {
		subject tokens.Subject
		issued  time.Time
		want    bool
	}{
		"issued just before":     {alice, before, true},
		"issued just after":      {alice, after, false},
		"no iat":                 {alice, time.Time{}, true},
		"issuer with a slash":    {tokens.Subject{Issuer: alice.Issuer + "/", ID: "alice"}, before, true},
		"another issuer's alice": {namesake, before, false},
		"bob, with no iat":       {tokens.Subject{Issuer: alice.Issuer, ID: "bob"}, time.Time{}, false},
	} {
		if got := list.Revoked("", c.subject, c.issued); got != c.want {
			t.Errorf("%s: revoked is %v", name, got)
		}
	}

	if err := revoke.Subject(t.Context(), st, tokens.Subject{ID: "alice"}, 0, "ada"); err != nil {
		t.Fatal(err)
	}
	list = watch(t, st)
	if !list.Revoked("", namesake, after) || !list.Revoked("", alice, after) {
		t.Error("a revocation with no issuer missed one")
	}
	if list.Revoked("", tokens.Subject{Issuer: tokens.AnonymousIssuer, ID: "alice"}, time.Time{}) {
		t.Error("anonymous callers were revoked with a namesake")
	}
}

func TestSubjectWhoseIssuerRunsAhead(t *testing.T) {
	st, before := openStore(t), iat()
	if err := revoke.Subject(t.Context(), st, tokens.Subject{ID: "alice"}, time.Minute, "ada"); err != nil {
		t.Fatal(err)
	}
	list, alice := watch(t, st), tokens.Subject{Issuer: "https://a.example", ID: "alice"}
	if !list.Revoked("", alice, before.Add(time.Minute)) {
		t.Error("a token from a fast clock survived")
	}
	if list.Revoked("", alice, iat().Add(time.Minute)) {
		t.Error("a token from a minute later is revoked")
	}
	if agent := (tokens.Subject{Issuer: tokens.AgentIssuer, ID: "alice"}); !list.Revoked("", agent, before) || list.Revoked("", agent, iat()) {
		t.Error("an agent on standing scopes does not go by hopguard's own clock")
	}
}

func TestEveryone(t *testing.T) {
	st, before := openStore(t), iat()
	if err := revoke.Everyone(t.Context(), st, "ada"); err != nil {
		t.Fatal(err)
	}
	list, bob := watch(t, st), tokens.Subject{Issuer: "https://hopguard.example", ID: "bob"}
	if !list.Revoked("", bob, before) || list.Revoked("", bob, iat()) {
		t.Error("the cut is not at the revocation")
	}
	if list.Revoked("", tokens.Subject{Issuer: tokens.AgentIssuer, ID: "planner"}, before) {
		t.Error("an agent on standing scopes was revoked with the users")
	}
}

func TestConcurrentRevocationsAreAllKept(t *testing.T) {
	st := openStore(t)
	var wg sync.WaitGroup
	const chains = 8
	for i := range chains {
		wg.Go(func() {
			if err := revoke.Chain(t.Context(), st, fmt.Sprint(i), "ada"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	list := watch(t, st)
	for i := range chains + 1 {
		if got := list.Revoked(fmt.Sprint(i), tokens.Subject{}, iat()); got != (i < chains) {
			t.Errorf("chain %d: revoked is %v", i, got)
		}
	}
}
