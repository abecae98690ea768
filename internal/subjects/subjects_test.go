package subjects_test

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/subjects"
	"github.com/hopguard/hopguard/tokens"
)

const (
	oldURL = "https://old.example"
	newURL = "https://new.example"
	okta   = "https://acme.okta.example/oauth2/default"
	login  = "alice@acme.example"
)

type world struct {
	t     *testing.T
	store *store.Store
	keys  *keys.Keys
}

func newWorld(t *testing.T) *world {
	st := must(store.Open(t.Context(), store.Options{Dir: t.TempDir(), Serving: true}))
	t.Cleanup(func() { st.Close() })
	return &world{t, st, must(keys.Open(t.Context(), st))}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func subject(issuer, id string) tokens.Subject { return tokens.Subject{Issuer: issuer, ID: id} }

// open stands for a start of hopguard.
func (w *world) open(publicURL string, issuers ...string) *subjects.Keys {
	cfg := &config.Config{PublicURL: publicURL}
	for _, url := range issuers {
		cfg.Issuers = append(cfg.Issuers, config.Issuer{URL: url})
	}
	return must(subjects.Open(w.t.Context(), w.store, w.keys, cfg))
}

// format1 is the key that the first release gave a subject.
func (w *world) format1(issuer, id string) call.Key {
	sum := w.keys.Sum("subject", issuer, id)
	return call.Key(sum[:])
}

// called records an allowed call of a user of the issuer.
func (w *world) called(issuer string) {
	now := time.Now()
	record := &audit.Record{
		Call: audit.NewID(now), Time: now, Subject: "alice", Issuer: issuer, Agent: "travel", Operation: "SendMessage", Decision: audit.Allow, Status: 200,
	}
	if err := w.store.Commit(w.t.Context(), store.Change{Record: record}); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) of(k *subjects.Keys, issuer, id, formerID string) call.Key {
	return must(k.Of(w.t.Context(), subject(issuer, id), formerID))
}

func TestKeysAreThoseOfFormat1(t *testing.T) {
	w := newWorld(t)
	k := w.open(oldURL)
	for _, issuer := range []string{oldURL, okta, tokens.AgentIssuer, tokens.AnonymousIssuer} {
		if want := w.format1(issuer, "alice"); w.of(k, issuer, "alice", "") != want || w.of(k, issuer+"/", "alice", "") != want {
			t.Errorf("the key at %s has changed", issuer)
		}
	}
}

func TestPublicURLChanges(t *testing.T) {
	w := newWorld(t)
	w.open(oldURL)
	k, want := w.open(newURL), w.format1(oldURL, "alice")
	if w.of(k, newURL, "alice", "") != want || w.of(k, oldURL, "alice", "") != want {
		t.Error("alice's key has changed")
	}
	if got := k.Current(subject(oldURL, "alice")); got != subject(newURL, "alice") {
		t.Errorf("a stored subject is now %v", got)
	}
	k = w.open(newURL, oldURL)
	if w.of(k, oldURL, "alice", "") == want || k.Current(subject(oldURL, "alice")).Issuer != oldURL {
		t.Error("an issuer that took over the old URL got the embedded issuer's alice")
	}
}

func TestEarlierPublicURLComesFromTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		log, listed []string
		want        string
	}{
		"changed with the upgrade": {log: []string{"https://older.example", oldURL, tokens.AgentIssuer, tokens.AnonymousIssuer}, want: oldURL},
		"in use before":            {log: []string{newURL, oldURL}, want: newURL},
		"issuers are listed":       {log: []string{okta}, listed: []string{"https://other.example"}, want: newURL},
		"no user's call":           {log: []string{tokens.AgentIssuer}, want: newURL},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for _, issuer := range c.log {
				w.called(issuer)
			}
			w.open(newURL, c.listed...)
			if w.of(w.open(newURL), newURL, "alice", "") != w.format1(c.want, "alice") {
				t.Errorf("alice's key is not the one at %s", c.want)
			}
			if w.of(w.open(newURL, oldURL), oldURL, "alice", "") != w.format1(oldURL, "alice") {
				t.Error("a listed issuer's keys have changed")
			}
		})
	}
}

func TestLoginIsInheritedOnce(t *testing.T) {
	w := newWorld(t)
	stored := w.format1(okta, login)
	if w.of(w.open(oldURL, okta), okta, "00u1", login) != stored {
		t.Fatal("alice lost what was stored under her login")
	}
	k := w.open(oldURL, okta+"/")
	successor := w.of(k, okta+"/", "00u2", login)
	if successor == stored || must(k.Inherited(t.Context(), subject(okta, "00u2"), login)) != "" {
		t.Error("the login's next holder inherited it")
	}
	if w.of(k, okta+"/", "00u1", "alice.smith@acme.example") != stored {
		t.Error("alice lost her key with her login")
	}
	if w.of(k, okta, "00u3", "00u2") == successor {
		t.Error("a login that is spelt like another's id got that one's key")
	}
	w.store.Close()
	if w.of(k, okta+"/", "00u2", login) != successor {
		t.Error("a known subject's key needs the store")
	}
	if _, err := k.Of(t.Context(), subject(okta, "00u4"), login); err == nil {
		t.Error("a new subject got a key without the store")
	}
}

func TestSigningInFindsTheKeyAndInheritsNothing(t *testing.T) {
	w := newWorld(t)
	k, stored := w.open(oldURL, okta), w.format1(okta, login)
	if must(k.OfSignedIn(t.Context(), subject(okta, "00u2"), login)) == stored {
		t.Error("signing in inherited a login")
	}
	for _, id := range []string{"00u1", "00u2"} {
		if w.of(k, okta, id, login) != must(k.OfSignedIn(t.Context(), subject(okta, id), login)) {
			t.Errorf("%s signs in under another key than it calls with", id)
		}
	}
}

func TestReplicasAgreeOnOneHeir(t *testing.T) {
	w := newWorld(t)
	var got [4][8]call.Key // by replica and subject
	var wg sync.WaitGroup
	for replica := range got {
		k := w.open(oldURL, okta)
		for user := range got[replica] {
			wg.Go(func() { got[replica][user] = w.of(k, okta, fmt.Sprint("00u", user), login) })
		}
	}
	wg.Wait()
	distinct := map[call.Key]bool{}
	for _, key := range got[0] {
		distinct[key] = true
	}
	if got[1] != got[0] || got[2] != got[0] || got[3] != got[0] || len(distinct) != len(got[0]) || !distinct[w.format1(okta, login)] {
		t.Errorf("the keys are %x", got)
	}
}

func TestRevocationFollowsTheSubject(t *testing.T) {
	w := newWorld(t)
	before := time.Now().Add(-time.Minute)
	w.open(oldURL)
	for _, s := range []tokens.Subject{subject(oldURL, "alice"), subject(newURL, "bob"), subject(okta, login)} {
		if err := revoke.Subject(t.Context(), w.store, s, 0, "ada"); err != nil {
			t.Fatal(err)
		}
	}
	k, list := w.open(newURL), must(revoke.Watch(t.Context(), w.store, slog.New(slog.DiscardHandler)))
	for _, c := range []struct {
		subject  tokens.Subject
		formerID string
		issued   time.Time
		want     bool
	}{
		{subject(newURL, "alice"), "", before, true},
		{subject(oldURL, "bob"), "", before, true},
		{subject(okta, "00u1"), login, before, true},
		{subject(okta, "00u2"), login, time.Now().Add(time.Hour), false},
		{subject(okta, "alice"), "", before, false},
		{subject(newURL, "carol"), "", before, false},
	} {
		if got := k.Revoked(list, "", c.subject, c.formerID, c.issued); got != c.want {
			t.Errorf("%+v: revoked is %v", c, got)
		}
	}
}
