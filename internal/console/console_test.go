package console

import (
	"cmp"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/pgtest"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A site is a console on a real store, and a browser that has signed in to it.
type site struct {
	Options
	http.Handler
	session string
}

func newSite(t testing.TB) *site { return newSiteOn(t, store.Options{Dir: t.TempDir()}) }

var databases = map[string]func(testing.TB) store.Options{
	"sqlite": func(t testing.TB) store.Options { return store.Options{Dir: t.TempDir()} },
	"postgres": func(t testing.TB) store.Options {
		return store.Options{Database: pgtest.URL(t), Secret: "a-secret-of-thirty-two-characters"}
	},
}

func onBothDatabases(t *testing.T, test func(*testing.T, *site)) {
	for name, options := range databases {
		t.Run(name, func(t *testing.T) { test(t, newSiteOn(t, options(t))) })
	}
}

func newSiteOn(t testing.TB, o store.Options) *site {
	log := slog.New(slog.DiscardHandler)
	cfg := &config.Config{Console: config.Console{URL: "https://console.example.com"}, Agents: map[string]*config.Agent{}}
	for _, name := range []string{"travel", "expense", "payments", "mail"} {
		cfg.Agents[name] = &config.Agent{Name: name}
	}
	o.Serving, o.Log = true, log
	st := must(store.Open(t.Context(), o))
	t.Cleanup(func() { _ = st.Close() })
	k := must(keys.Open(t.Context(), st))
	st.SetSigner(k)
	s := &site{Options: Options{Config: cfg, Store: st, Agents: must(targets.New(cfg, st, k, log, nil)), Log: log}}
	s.Handler = New(s.Options)
	s.session = s.do("POST", must(Link(t.Context(), cfg, st, "olga"))).Header().Get(signin.Header)
	return s
}

func (s *site) do(method, target string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	r.Header.Set(signin.Header, s.session)
	s.ServeHTTP(w, r)
	return w
}

func (s *site) page(t testing.TB, target string) string {
	t.Helper()
	w := s.do("GET", target)
	if w.Code != http.StatusOK {
		t.Fatalf("%s: %d\n%s", target, w.Code, w.Body)
	}
	return w.Body.String()
}

// record returns the id of the call, which it makes up unless r has one.
func (s *site) record(t testing.TB, r audit.Record) string {
	r.Call = cmp.Or(r.Call, audit.NewID(r.Time))
	r.Chain = cmp.Or(r.Chain, r.Call)
	if err := s.Store.Commit(t.Context(), store.Change{Record: &r}); err != nil {
		t.Fatal(err)
	}
	return r.Call
}

func TestEveryPageNeedsASession(t *testing.T) {
	s := newSite(t)
	for _, secret := range []string{"", "guess"} {
		s.session = secret
		for _, route := range []string{"GET /", "GET /calls", "GET /chains/x", "GET /agents", "GET /agents/travel/accepted", "GET /approvals", "GET /approvals/x", "POST /approvals/x/approve", "POST /agents/travel/accept"} {
			method, path, _ := strings.Cut(route, " ")
			w := s.do(method, path)
			if w.Code != http.StatusUnauthorized || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
				t.Errorf("%s with %q: %d", route, secret, w.Code)
			}
		}
	}
}

func TestEmptyPagesSayWhatToDo(t *testing.T) {
	s := newSite(t)
	for target, want := range map[string]string{"/": "public URL", "/calls": "public URL", "/calls?agent=x": "Clear the filters", "/approvals": "approvals.webhook"} {
		if !strings.Contains(s.page(t, target), want) {
			t.Errorf("%s does not say %q", target, want)
		}
	}
}

func TestRecordedTextStaysText(t *testing.T) {
	s := newSite(t)
	const text = "\"><script>\u202e\U000e0041"
	id := s.record(t, audit.Record{
		Time: time.Now(), Subject: text, Issuer: text, Caller: "a" + text, Agent: text, Tool: text, Operation: text, Decision: audit.Allow, State: text,
		Task: text, Context: text, Detail: text, Trace: text, ScopesHeld: []string{text}, Taint: []string{text}, Derived: []string{text},
	})
	s.record(t, audit.Record{Time: time.Now(), Caller: text, Agent: "travel", Tool: text, Decision: audit.Deny})
	for _, target := range []string{"/", "/calls", "/chains/" + id} {
		if page := s.page(t, target); strings.Contains(page, "<script>") || strings.ContainsAny(page, "\u202e\U000e0041") || !strings.Contains(page, `&lt;script&gt;\u202e\U000e0041`) {
			t.Errorf("%s:\n%s", target, page)
		}
	}
}

func TestPagesListEachHoldOnce(t *testing.T) {
	s := newSite(t)
	holds, stored := approvals.NewBook(s.Store, 0), must(heldRequest(t).MarshalBinary())
	const count = 4*pageSize + 6
	for i := range count {
		now := time.Now()
		h, _, err := holds.Open(t.Context(), approvals.Hold{
			Shown:    approvals.Shown{ID: approvals.NewID(now), Protocol: "a2a", Agent: "payments", Created: now, Expires: now.Add(time.Hour)},
			Internal: approvals.Internal{Digest: fmt.Sprint(i), SubjectKey: "alice", Summary: fmt.Sprintf("<b>Pay %d EUR", i)},
		}, approvals.Request{Stored: stored}, count)
		if err != nil {
			t.Fatal(err)
		}
		if i%2 == 0 {
			must(holds.Deny(t.Context(), h.ID, approvals.Decider{Operator: true}))
		}
	}
	for first, want := range map[string]int{"/approvals": count / 2, "/approvals?all=1": count} {
		var listed []string
		for next := []string{"", first}; next != nil; {
			page := s.page(t, html.UnescapeString(next[1]))
			rows := regexp.MustCompile(`&lt;b&gt;Pay \d+ EUR`).FindAllString(page, -1)
			if listed = append(listed, rows...); len(rows) > pageSize {
				t.Fatalf("%s has %d holds", next[1], len(rows))
			}
			next = regexp.MustCompile(`rel="next" href="(.+?)"`).FindStringSubmatch(page)
		}
		slices.Sort(listed)
		if all := len(listed); all != want || len(slices.Compact(listed)) != want {
			t.Errorf("%s lists %d holds, want %d different ones", first, all, want)
		}
	}
}
