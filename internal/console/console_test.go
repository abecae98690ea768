package console

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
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
	cookie *http.Cookie
	csrf   string
}

func newSite(t testing.TB) *site {
	log := slog.New(slog.DiscardHandler)
	cfg := &config.Config{Console: config.Console{URL: "https://console.example.com"}, Agents: map[string]*config.Agent{"travel": {Name: "travel"}}}
	st := must(store.Open(t.Context(), store.Options{Dir: t.TempDir(), Serving: true, Log: log}))
	t.Cleanup(func() { _ = st.Close() })
	k := must(keys.Open(t.Context(), st))
	st.SetSigner(k)
	s := &site{Options: Options{cfg, st, must(targets.New(cfg, st, k, log, nil)), log}}
	s.Handler = New(s.Options)
	login := s.do("GET", must(Link(t.Context(), cfg, st, "olga")), nil)
	s.cookie, s.csrf = login.Result().Cookies()[0], strings.TrimPrefix(login.Header().Get("Location"), "/#csrf=")
	return s
}

func (s *site) do(method, target string, form url.Values, header ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if len(header) == 2 {
		r.Header.Set(header[0], header[1])
	}
	if s.cookie != nil {
		r.AddCookie(s.cookie)
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

func (s *site) page(t testing.TB, target string) string {
	t.Helper()
	w := s.do("GET", target, nil)
	if w.Code != http.StatusOK {
		t.Fatalf("%s: %d\n%s", target, w.Code, w.Body)
	}
	return w.Body.String()
}

func (s *site) record(t testing.TB, r audit.Record) string {
	r.Call = audit.NewID(r.Time)
	r.Chain = r.Call
	if err := s.Store.Commit(t.Context(), store.Change{Record: &r}); err != nil {
		t.Fatal(err)
	}
	return r.Call
}

func TestEveryPageNeedsASession(t *testing.T) {
	s := newSite(t)
	if c := s.cookie; !c.HttpOnly || !c.Secure || c.SameSite != http.SameSiteLaxMode {
		t.Errorf("cookie: %v", c)
	}
	unusedLink := must(url.Parse(must(Link(t.Context(), s.Config, s.Store, "olga")))).Query().Get("code")
	for _, value := range []string{"", "guess", hashed(s.cookie.Value), unusedLink} {
		s.cookie = &http.Cookie{Name: sessionCookie, Value: value}
		for _, route := range []string{"GET /", "GET /calls", "GET /chains/x", "GET /agents", "GET /approvals", "GET /approvals/x", "POST /approvals/x/approve", "POST /agents/travel/accept"} {
			method, path, _ := strings.Cut(route, " ")
			w := s.do(method, path, nil)
			if w.Code != http.StatusUnauthorized || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
				t.Errorf("%s with %q: %d", route, value, w.Code)
			}
		}
	}
}

func TestALinkWorksOnce(t *testing.T) {
	s := newSite(t)
	link := must(Link(t.Context(), s.Config, s.Store, "olga"))
	var admitted atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() { admitted.Add(int32(len(s.do("GET", link, nil).Result().Cookies()))) })
	}
	if racers.Wait(); admitted.Load() != 1 {
		t.Errorf("%d got in", admitted.Load())
	}
}

func TestFormsNeedTheirTokenAndOrigin(t *testing.T) {
	s := newSite(t)
	if strings.Contains(s.page(t, "/"), s.csrf) {
		t.Error("the cookie alone leads to the token")
	}
	form := url.Values{"csrf": {s.csrf}}
	for name, w := range map[string]*httptest.ResponseRecorder{
		"no token":     s.do("POST", "/logout", nil),
		"wrong token":  s.do("POST", "/logout", url.Values{"csrf": {"x"}}),
		"another port": s.do("POST", "/logout", form, "Sec-Fetch-Site", "same-site"),
		"other origin": s.do("POST", "/logout", form, "Origin", "https://agent.example.net"),
	} {
		if w.Code != http.StatusForbidden {
			t.Errorf("%s: %d", name, w.Code)
		}
	}
	s.page(t, "/")
	if s.do("POST", "/logout", form); s.do("GET", "/", nil).Code != http.StatusUnauthorized {
		t.Error("the session outlived signing out")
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
		Time: time.Now(), Subject: text, Issuer: text, Caller: "a" + text, Agent: text, Operation: text, Decision: audit.Allow, State: text,
		Task: text, Context: text, Detail: text, Trace: text, ScopesHeld: []string{text}, Taint: []string{text}, Derived: []string{text},
	})
	for _, target := range []string{"/", "/calls", "/chains/" + id} {
		if page := s.page(t, target); strings.Contains(page, "<script>") || strings.ContainsAny(page, "\u202e\U000e0041") || !strings.Contains(page, `&lt;script&gt;\u202e\U000e0041`) {
			t.Errorf("%s:\n%s", target, page)
		}
	}
}

func TestPagesListEachCallOnce(t *testing.T) {
	s := newSite(t)
	unseen, start := map[string]bool{}, time.Now().Add(-time.Minute)
	for i := range 2*pageSize + 7 {
		unseen[s.record(t, audit.Record{Time: start.Add(time.Duration(i/7) * time.Millisecond), Agent: "travel", Operation: "GetTask", Decision: audit.Allow})] = true
	}
	s.record(t, audit.Record{Time: start, Agent: "hotels", Operation: "GetTask", Decision: audit.Allow})
	for next := []string{"", "/calls?agent=travel"}; next != nil; {
		page := s.page(t, strings.ReplaceAll(next[1], "&amp;", "&"))
		for _, call := range regexp.MustCompile(`#call-(\w+)`).FindAllStringSubmatch(page, -1) {
			if !unseen[call[1]] {
				t.Fatalf("%s is listed twice, or against the filter", call[1])
			}
			delete(unseen, call[1])
		}
		next = regexp.MustCompile(`rel="next" href="(.+?)"`).FindStringSubmatch(page)
	}
	if len(unseen) > 0 {
		t.Errorf("%d calls were never listed", len(unseen))
	}
}
