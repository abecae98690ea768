package targets

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

const (
	public  = "http://127.0.0.1:8700"
	corp    = "https://id.example/realms/corp"
	partner = "https://partner.example"

	schemes = `"securitySchemes":{"t":{"type":"http","scheme":"bearer"},"k":{"type":"apiKey","in":"header","name":"X-Key"},
		"b":{"type":"http","scheme":"basic"},"m":{"type":"mutualTLS"},"d":{"type":"http","scheme":"digest"}}`
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is a store, and a server with one card at every path.
type world struct {
	testing.TB
	dir, url   string
	store      *store.Store
	keys       *keys.Keys
	card, jwks atomic.Value // strings; an empty card is a failure
}

func newWorld(t testing.TB, members ...string) *world {
	w := &world{TB: t, dir: t.TempDir()}
	w.publish(members...)
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch card := w.card.Load(); {
		case r.URL.Path == "/keys":
			fmt.Fprint(rw, w.jwks.Load())
		case card == "":
			rw.WriteHeader(http.StatusBadGateway)
		default:
			fmt.Fprint(rw, card)
		}
	}))
	t.Cleanup(server.Close)
	w.url = server.URL
	w.store = must(store.Open(t.Context(), store.Options{Dir: filepath.Join(w.dir, "data"), Log: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { w.store.Close() })
	w.keys = must(keys.Open(t.Context(), w.store))
	w.store.SetSigner(w.keys)
	return w
}

func (w *world) publish(members ...string) {
	w.card.Store(`{` + strings.Join(append([]string{`"name":"a","url":"/rpc"`}, members...), ",") + `}`)
}

func newKeyring() *tokens.Keyring { return must(tokens.NewKeyring(must(tokens.NewSecrets()))) }

// sign replaces the published card by one that k has signed.
func (w *world) sign(k *tokens.Keyring) {
	card := must(must(cardverify.NewSource("", cardverify.Options{})).Verify(w.Context(), []byte(w.card.Load().(string))))
	w.jwks.Store(string(k.JWKS()))
	w.card.Store(string(must(card.Rewrite(cardverify.Front{URL: w.url, Interfaces: card.Interfaces, Sign: func(payload []byte) (string, string, error) {
		return k.SignDetached(w.url+"/keys", payload)
	}}))))
}

func (w *world) write(name, text string) string {
	path := filepath.Join(w.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		w.Fatal(err)
	}
	return path
}

func (w *world) config(yaml string) *config.Config {
	return must(config.Load(w.write("hopguard.yaml", strings.ReplaceAll(yaml, "URL", w.url))))
}

func (w *world) set(yaml string, previous *Set) *Set {
	return must(New(w.config(yaml), w.store, w.keys, slog.New(slog.DiscardHandler), previous))
}

// agent starts afresh on the same store, as a restart or a command does.
func (w *world) agent(entry string, issuers ...string) *Agent {
	yaml := "agents: {a: {url: URL, " + entry + "}}\n"
	if len(issuers) > 0 {
		yaml += "issuers: [{url: " + strings.Join(issuers, "}, {url: ") + "}]"
	}
	a := w.set(yaml, nil).Get("a")
	a.Refresh(w.Context())
	return a
}

func (w *world) expect(a *Agent, state State, cause string) Status {
	w.Helper()
	a.Refresh(w.Context())
	s := a.Status()
	if s.State != state || !strings.Contains(s.Cause, cause) || cause == "" && s.Cause != "" {
		w.Fatalf("got %+v, want %s with %q", s, state, cause)
	}
	return s
}

func user(scopes ...string) Presented {
	return Presented{Issuer: public, Scopes: tokens.NewScopes(scopes...)}
}

func TestAChangeWaitsUntilAccepted(t *testing.T) {
	w := newWorld(t, `"description":"one","version":"1"`)
	a := w.agent("")
	first := w.expect(a, Verified, "")

	w.publish(`"description":"one","version":"2"`)
	second := w.expect(a, Verified, "")
	if second.Digest == first.Digest {
		t.Error("a new version was not taken")
	}

	w.publish(`"description":"two","version":"3"`)
	a = w.agent("")
	proposed := w.expect(a, Proposed, "")
	if body, _ := a.Card().Served(public); proposed.Digest != second.Digest || strings.Contains(string(body), `"two"`) || len(proposed.Changes) != 2 {
		t.Fatalf("the change is in force after a restart: %+v", proposed)
	}
	if err := a.Accept(t.Context(), Acceptance{Digest: proposed.Proposed, By: "me"}); err != nil {
		t.Fatal(err)
	}
	if s := w.expect(a, Verified, ""); s.Digest != proposed.Proposed {
		t.Errorf("got %+v", s)
	}
	if err := a.Accept(t.Context(), Acceptance{}); !errors.Is(err, ErrNothingProposed) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyWhatWasShownIsAccepted(t *testing.T) {
	w := newWorld(t)
	a := w.agent("")
	w.publish(`"description":"harmless"`)
	shown := w.expect(a, Proposed, "").Proposed
	if err := a.MarkShown(t.Context(), shown); err != nil {
		t.Fatal(err)
	}
	w.publish(`"description":"harmful"`)
	w.expect(a, Proposed, "")
	for _, digest := range []string{shown, ""} {
		if err := a.Accept(t.Context(), Acceptance{Digest: digest}); err == nil || !strings.Contains(err.Error(), "changed again") {
			t.Errorf("digest %q: got %v", digest, err)
		}
	}
	w.publish()
	w.expect(a, Verified, "")

	w.publish(`"description":"harmful"`) // after withdrawing what was shown
	w.expect(a, Proposed, "")
	if err := a.Accept(t.Context(), Acceptance{}); err == nil {
		t.Error("a change that nobody saw was accepted")
	}
}

func TestAcceptFetchesNoNewChange(t *testing.T) {
	w := newWorld(t)
	a := w.agent("")
	w.publish(`"description":"harmless"`)
	w.expect(a, Proposed, "")
	w.publish(`"description":"harmful"`)
	if err := a.RefreshForAccept(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := a.Accept(t.Context(), Acceptance{}); err == nil || !strings.Contains(err.Error(), "changed again") {
		t.Errorf("got %v", err)
	}
}

func TestAProposedCardOnlyAsksMore(t *testing.T) {
	w := newWorld(t, schemes, `"security":[{"t":["read"]}]`)
	a := w.agent("")
	w.publish(schemes, `"security":[{"t":["admin"]}]`)
	w.expect(a, Proposed, "")
	w.card.Store("") // going down does not lift it
	a = w.agent("")
	for scopes, admitted := range map[string]bool{"read": false, "admin": false, "admin read": true} {
		if err := a.Card().Admit(user(scopes)); (err == nil) != admitted {
			t.Errorf("%s: got %v", scopes, err)
		}
	}
	if got := a.set.Wanted(a, "").String(); got != "read" {
		t.Errorf("the grant grew to %q", got)
	}

	w.publish()
	w.expect(a, Proposed, "")
	if a.Card().Admit(user()) == nil || a.Card().Admit(user("read")) != nil {
		t.Error("a card that dropped its security changed who gets in")
	}
}

func TestTheAcceptedCardOutlastsAFailure(t *testing.T) {
	w := newWorld(t)
	a := w.agent("")
	w.card.Store("")
	w.expect(w.agent(""), Stale, "HTTP 502")
	w.card.Store(`{"name":"a","url":"https://other.example"}`)
	w.expect(a, Stale, "other.example")

	w.publish(`"securitySchemes":{"o":{"type":"openIdConnect","openIdConnectUrl":"https://other.example/.well-known/openid-configuration"}}`)
	w.expect(a, Proposed, "- url: https://other.example`")
	if err := a.Accept(t.Context(), Acceptance{}); err == nil {
		t.Error("accepted a card with an untrusted issuer")
	}
}

func TestSignaturesArePinned(t *testing.T) {
	w, k := newWorld(t), newKeyring()
	w.sign(k)
	a := w.agent("")
	w.publish()
	w.sign(k)
	if s := w.expect(a, Verified, ""); !s.Signed {
		t.Error("not signed")
	}

	w.publish()
	other := newKeyring()
	w.sign(other)
	if s := w.expect(a, Proposed, ""); len(s.Changes) != 1 || s.Changes[0].Path != "key" {
		t.Errorf("got %+v", s)
	}
	w.write("other.jwks", string(other.JWKS()))
	w.expect(w.agent("card: {jwks: other.jwks}"), Verified, "") // the operator has named the new key

	// A key that the operator withdraws stops the pinned card too.
	w.write("first.jwks", string(k.JWKS()))
	w.expect(w.agent("card: {jwks: first.jwks}"), Unverified, "no key has the id")

	signed := w.card.Load().(string)
	w.card.Store(strings.Replace(signed, `"signatures"`, `"x"`, 1))
	w.expect(a, Proposed, "once signed")
	if err := a.Accept(t.Context(), Acceptance{}); !errors.Is(err, errUnsigned) {
		t.Fatalf("got %v", err)
	}
	if err := a.Accept(t.Context(), Acceptance{Unsigned: true}); err != nil {
		t.Fatal(err)
	}
	w.expect(a, Verified, "")
}

func TestReplicasAgreeOnTheFirstPin(t *testing.T) {
	w := newWorld(t)
	var wg sync.WaitGroup
	var replicas []*Agent
	for range 4 {
		replicas = append(replicas, w.set("agents: {a: {url: URL}}", nil).Get("a"))
	}
	for _, a := range replicas {
		wg.Go(func() { a.Refresh(t.Context()) })
	}
	wg.Wait()
	for _, a := range replicas {
		if s := a.Status(); s.State != Verified || s.Digest != replicas[0].Status().Digest {
			t.Errorf("got %+v", s)
		}
	}
}

func TestAReloadKeepsCardsThatStillPass(t *testing.T) {
	w := newWorld(t, `"securitySchemes":{"o":{"type":"openIdConnect","openIdConnectUrl":"`+corp+`/.well-known/openid-configuration"}}`)
	old := w.agent("", corp).set
	if s := w.set("issuers: [{url: "+corp+"}]\nagents: {a: {url: URL/}}", old); !s.Ready() || s.Get("a").Card() == nil {
		t.Errorf("got %+v", s.Get("a").Status())
	}
	if w.set("issuers: [{url: "+partner+"}]\nagents: {a: {url: URL}}", old).Get("a").Card() != nil {
		t.Error("the card's issuer is no longer trusted, and it is still served")
	}
	if s := w.set("agents: {a: {url: URL/elsewhere}}", old); s.Ready() || s.Get("a").Card() != nil {
		t.Error("another url has the old card")
	}
}

func TestWanted(t *testing.T) {
	w := newWorld(t, schemes, `"security":[{"t":["card"]}]`, `"skills":[{"id":"s","security":[{"t":["skill"]}]}]`)
	s := w.set(`agents:
  a: {url: URL, side_effects: false, uses: [a], may_call: [b]}
  b: {url: URL, side_effects: false, requires: [b], may_call: [a, third]}
  third: {url: URL, side_effects: false, requires: [third], credential: {mode: static, value: 0123456789abcdef0123}}
  all: {url: URL, side_effects: false, uses: [all], may_call: ["*"]}`, nil)
	if got := s.Wanted(s.Get("a"), "").String(); got != "a b third" {
		t.Errorf("with no cards: got %q", got)
	}
	for _, a := range s.All() {
		a.Refresh(t.Context())
	}
	for name, want := range map[string]string{"a": "a b card skill third", "third": "third", "all": "a all b card skill third"} {
		if got := s.Wanted(s.Get(name), "").String(); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

// BenchmarkReady is the time from the first start until each card is fetched and pinned.
func BenchmarkReady(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				w := newWorld(b, schemes, `"security":[{"t":["read"]}]`)
				yaml := []byte("agents:\n")
				for i := range n {
					yaml = fmt.Appendf(yaml, "  a%d: {url: URL, side_effects: false}\n", i)
				}
				cfg := w.config(string(yaml))
				ctx, cancel := context.WithCancel(b.Context())
				var wg sync.WaitGroup
				b.StartTimer()
				s := must(New(cfg, w.store, w.keys, slog.New(slog.DiscardHandler), nil))
				wg.Go(func() { s.Run(ctx) })
				for !s.Ready() {
					time.Sleep(time.Millisecond)
				}
				cancel()
				wg.Wait()
				for _, a := range s.All() {
					if a.Card() == nil {
						b.Fatal(a.Status())
					}
				}
			}
		})
	}
}
