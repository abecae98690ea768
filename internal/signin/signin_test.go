package signin_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hopguard/hopguard/e2e/idp"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const base = "http://127.0.0.1:1/a2a/confirm"

// A site is under a path, admits anyone but mallory, and has one page, which
// says who is there. Its methods make the requests that signin.js makes.
type site struct {
	*signin.Site
	served atomic.Int32
}

func newSite(t *testing.T, issuers ...*idp.Provider) *site {
	log := slog.New(slog.DiscardHandler)
	st := must(store.Open(t.Context(), store.Options{Dir: t.TempDir(), Log: log}))
	t.Cleanup(func() { st.Close() })
	s := &site{Site: &signin.Site{Name: "confirm", URL: base, Store: st, Log: log}}
	s.Admit = func(p signin.Person) error {
		if p.Subject == "mallory" {
			return errors.New("not you")
		}
		return nil
	}
	s.Prompt = func(w http.ResponseWriter, p signin.Prompt) {
		http.Error(w, fmt.Sprint(p.Message, p.Choices), p.Status)
	}
	for _, issuer := range issuers {
		s.Providers = append(s.Providers, signin.Provider{Issuer: issuer.URL, ClientID: "pages", ClientSecret: idp.Secret})
	}
	return s
}

// do takes pairs of a header's name and value.
func (s *site) do(method, target string, form url.Values, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, strings.NewReader(form.Encode())), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	http.StripPrefix(s.Path(), s.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.served.Add(1)
		p := signin.Who(r)
		fmt.Fprintln(w, p.Issuer, p.Subject, p.Email, p.ByLink, p.Claims)
	}))).ServeHTTP(w, r)
	if len(w.Result().Cookies()) > 0 {
		panic("a cookie was set")
	}
	return w
}

func (s *site) link(t *testing.T, subject string) string {
	return must(s.Link(t.Context(), signin.Person{Issuer: "embedded", Subject: subject}))
}

func (s *site) redeem(link string) string { return s.do("POST", link, nil).Header().Get(signin.Header) }

func (s *site) page(secret string) *httptest.ResponseRecorder {
	return s.do("GET", base+"/hold-1", nil, signin.Header, secret)
}

// visitProvider starts a sign-in, and returns its attempt and where the provider sends the browser back to.
func (s *site) visitProvider(t *testing.T, issuer string) (attempt, callback string) {
	started := s.do("POST", base+"/oidc/start?issuer="+url.QueryEscape(issuer), nil)
	browser := http.Client{CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(r.URL.String(), base) {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	answer, err := browser.Get(started.Header().Get("Location"))
	if err != nil {
		t.Fatal(err)
	}
	answer.Body.Close()
	return started.Header().Get(signin.AttemptHeader), answer.Header.Get("Location")
}

func TestALinkWorksOnceAndNotForAPreview(t *testing.T) {
	s := newSite(t)
	link := s.link(t, "alice")
	for _, method := range []string{"HEAD", "GET"} {
		if w := s.do(method, link, nil); w.Code != http.StatusOK || w.Header().Get(signin.Header) != "" {
			t.Errorf("%s: %d %v", method, w.Code, w.Header())
		}
	}
	var admitted atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			if strings.HasPrefix(s.page(s.redeem(link)).Body.String(), "embedded alice  true") {
				admitted.Add(1)
			}
		})
	}
	racers.Wait()
	if w := s.do("GET", link, nil); admitted.Load() != 1 || w.Code != http.StatusUnauthorized {
		t.Errorf("%d got in, and the used link gives %d", admitted.Load(), w.Code)
	}
}

func TestOnlyASessionOfThisSiteOpensAPage(t *testing.T) {
	s := newSite(t)
	other := &site{Site: new(*s.Site)}
	other.Name = "console"
	secret, unusedCode := s.redeem(s.link(t, "alice")), must(url.Parse(s.link(t, "alice"))).Query().Get("code")
	for name, w := range map[string]*httptest.ResponseRecorder{
		"nothing":                s.page(""),
		"a guess":                s.page("none"),
		"a link's code":          s.page(unusedCode),
		"another site's session": s.page(other.redeem(other.link(t, "alice"))),
		"another site's link":    s.page(s.redeem(other.link(t, "alice"))),
		"someone not admitted":   s.page(s.redeem(s.link(t, "mallory"))),
		"in a cookie":            s.do("GET", base+"/", nil, "Cookie", "hopguard_session="+secret),
		"in the query":           s.do("POST", base+"/?hopguard_session="+secret, nil),
		"as a bearer token":      s.do("GET", base+"/", nil, "Authorization", "Bearer "+secret),
	} {
		if w.Code != http.StatusUnauthorized || !strings.Contains(w.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s: %d %v", name, w.Code, w.Header())
		}
	}
	if s.served.Load() != 0 || s.page(secret).Code != http.StatusOK {
		t.Errorf("%d pages were served to strangers, or none to alice", s.served.Load())
	}
	if loader := s.page("").Body.String(); !strings.Contains(loader, `src="/a2a/confirm/signin.js"`) {
		t.Errorf("the loader is %s", loader)
	}
}

func TestFormsNeedTheSecretAndTheOrigin(t *testing.T) {
	s := newSite(t)
	secret := s.redeem(s.link(t, "alice"))
	form := url.Values{"hopguard_session": {secret}}
	s.do("POST", base+"/hold-1", nil)
	s.do("POST", base+"/hold-1", form, "Sec-Fetch-Site", "same-site")
	s.do("POST", base+"/hold-1", form, "Origin", "http://127.0.0.1:9999")
	if s.served.Load() != 0 || s.do("POST", base+"/hold-1", form).Code != http.StatusOK {
		t.Errorf("%d forged forms were served, or the real one was not", s.served.Load())
	}
	if out := s.do("POST", base+"/logout", form); out.Header().Get("Location") != "/a2a/confirm/" || s.page(secret).Code != http.StatusUnauthorized {
		t.Errorf("the session outlived signing out: %v", out.Header())
	}
}

func TestEachProviderVouchesForItsOwn(t *testing.T) {
	first, second := idp.Start(t), idp.Start(t)
	s := newSite(t, first, second)
	second.Set(idp.Behaviour{User: "bob", Unverified: true})
	for issuer, want := range map[string]string{first.URL: " alice alice@example.com false {", second.URL: " bob  false {"} {
		attempt, callback := s.visitProvider(t, issuer)
		secret := s.do("POST", callback, nil, signin.AttemptHeader, attempt).Header().Get(signin.Header)
		if got := s.page(secret).Body.String(); !strings.HasPrefix(got, issuer+want) || !strings.Contains(got, `"nonce":`) {
			t.Errorf("the page was told %s", got)
		}
	}
	if prompt := s.page("none").Body.String(); strings.Count(prompt, "/a2a/confirm/oidc/start?issuer=") != 2 {
		t.Errorf("the prompt is %s", prompt)
	}
	if w := s.do("POST", base+"/oidc/start?issuer=http://127.0.0.1:2", nil); w.Code != http.StatusNotFound {
		t.Errorf("an issuer that is not listed: %d", w.Code)
	}
}

func TestASignInEndsOnlyWhereItBegan(t *testing.T) {
	first, second := idp.Start(t), idp.Start(t)
	s := newSite(t, first, second)
	attempt, callback := s.visitProvider(t, first.URL)
	another, _ := s.visitProvider(t, first.URL)
	for name, w := range map[string]*httptest.ResponseRecorder{
		"no attempt":              s.do("POST", callback, nil),
		"another browser's":       s.do("POST", callback, nil, signin.AttemptHeader, another),
		"another issuer's":        s.do("POST", callback, nil, signin.AttemptHeader, strings.Replace(attempt, first.URL, second.URL, 1)),
		"answered by another one": s.do("POST", strings.Replace(callback, "?", "?iss="+second.URL+"&", 1), nil, signin.AttemptHeader, attempt),
	} {
		if w.Code != http.StatusUnauthorized {
			t.Errorf("%s: %d", name, w.Code)
		}
	}
	if n := first.Requests(idp.TokenPath) + second.Requests(idp.TokenPath); n != 0 {
		t.Errorf("the code was sent to a provider %d times", n)
	}
	if w := s.do("POST", callback, nil, signin.AttemptHeader, attempt); w.Header().Get(signin.Header) == "" {
		t.Errorf("the right browser: %d %s", w.Code, w.Body)
	}
}
