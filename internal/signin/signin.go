// Package signin lets people sign in to hopguard's web pages, by OpenID Connect
// or by a one-time link, and tells each page who they are.
//
// It sets no cookie. A browser sends a cookie to every port of a host, and
// agents often listen on the same host as hopguard. The session's secret is kept
// in the browser's storage, which is closed to other ports, and signin.js sends
// it: in a header when it fetches a page, and in a field when a form is posted.
// Since a browser never sends the secret by itself, no other site can post a
// form in a person's name.
//
// A plain GET therefore has no session. It is answered with a loader, a page
// with only signin.js in it, which fetches the real page from the same URL.
//
// Every page must load the script, from [Site.Path] + "/signin.js", and its own
// scripts must call signIn.fetch in place of fetch. A form that posts to
// /logout signs out.
package signin

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"html/template"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/store"
)

// A Person is someone who has signed in.
type Person struct {
	// Issuer and Subject are the ID token's, or what was given to [Site.Link].
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
	// Email is set only if the provider has verified it, since anyone can type
	// an address into their profile.
	Email  string         `json:"email"`
	Claims jsontext.Value `json:"claims,omitzero"` // of the ID token
	ByLink bool           `json:"by_link"`
	// Since is when the provider vouched for the person, or when their link was made.
	Since time.Time `json:"since"`
}

// Name is what to call the person on a page and in the record.
func (p Person) Name() string { return cmp.Or(p.Email, p.Subject) }

// A Site is a set of pages with one sign-in. Its state is in the store, so any
// replica can serve any request.
type Site struct {
	// Name keeps sites apart: a link or a session of one is no good at another.
	Name string
	// URL is where browsers reach the site. It may have a path, but no slash at the end.
	URL       string
	Providers []Provider
	// Admit returns nil for those who may see the site, and for others an error
	// to show them. It is asked at each request, so that a change of rule ends sessions.
	Admit func(Person) error
	// Prompt writes the sign-in page.
	Prompt func(http.ResponseWriter, Prompt)
	Store  *store.Store
	Log    *slog.Logger
}

// A Prompt is what the sign-in page must show.
type Prompt struct {
	Status  int
	Message string // what went wrong, if anything did
	Choices []Choice
}

// A Choice is a link that starts a sign-in at one provider.
type Choice struct{ Issuer, URL string }

type personKey struct{}

// Who returns whose request it is. It panics unless the request came through
// [Site.Handler], so that a page which was mounted without one serves nobody.
func Who(r *http.Request) Person { return r.Context().Value(personKey{}).(Person) }

const (
	// Header carries the session's secret: from the server once, when a person
	// signs in, and back with each request that signin.js makes.
	Header = "Hopguard-Session"
	// field carries it in a form, which cannot set a header.
	field = "hopguard_session"

	maxForm = 16 << 10
)

// If escaping ever failed, an agent's text could still run no script, load
// nothing and post nowhere. And no other page can frame a button, to trick a
// person into pressing it.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

//go:embed signin.js
var script []byte

var loader = template.Must(template.New("loader").Parse(`<!doctype html>
<meta charset="utf-8">
<noscript>This page needs JavaScript to sign you in.</noscript>
<script src="{{.Path}}/signin.js" data-step="{{.Step}}"></script>
`))

// Path returns the path of the site's URL, which is empty at the root of a host.
func (s *Site) Path() string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return ""
	}
	return u.EscapedPath()
}

// Handler serves /signin.js, /login, /logout and /oidc/, and gives every other
// request to pages once it has a session. Strip [Site.Path] from requests first.
// Providers must allow the redirect URI [Site.URL] + "/oidc/callback".
func (s *Site) Handler(pages http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /signin.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
		_, _ = w.Write(script) // the browser may have left
	})
	// A GET changes nothing, so that a link preview or a scanner uses nothing up.
	// It gets the loader, which posts to the same URL.
	mux.Handle("GET /login", s.handle(s.offerLink))
	mux.Handle("POST /login", s.handle(s.redeemLink))
	mux.Handle("GET /oidc/start", s.loader(http.StatusOK, "start"))
	mux.Handle("POST /oidc/start", s.handle(s.startOIDC))
	mux.Handle("GET /oidc/callback", s.loader(http.StatusOK, "finish"))
	mux.Handle("POST /oidc/callback", s.handle(s.finishOIDC))
	mux.Handle("POST /logout", s.handle(s.signOut))
	mux.Handle("/", s.handle(func(w http.ResponseWriter, r *http.Request) error { return s.servePage(w, r, pages) }))

	sameOrigin := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		// Not http.MaxBytesReader, which can crash a server (CVE-2026-97054).
		r.Body = io.NopCloser(io.LimitReader(r.Body, maxForm))
		sameOrigin.ServeHTTP(w, r)
	})
}

func (s *Site) servePage(w http.ResponseWriter, r *http.Request, pages http.Handler) error {
	secret := secretOf(r)
	if secret == "" && r.Method != http.MethodPost {
		s.loader(http.StatusUnauthorized, "page").ServeHTTP(w, r)
		return nil
	}
	person, err := s.resume(r.Context(), secret)
	switch {
	case errors.Is(err, errNoSession) && r.Method == http.MethodPost:
		return refusal{http.StatusUnauthorized, "Your session has ended, and nothing was changed."}
	case errors.Is(err, errNoSession):
		return refusal{Status: http.StatusUnauthorized}
	case err != nil:
		return err
	}
	pages.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), personKey{}, person)))
	return nil
}

// loader serves the page in which signin.js takes a step: see its list of steps.
func (s *Site) loader(status int, step string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_ = loader.Execute(w, struct{ Path, Step string }{s.Path(), step}) // the browser may have left
	}
}

// A refusal is an error whose words are meant for the sign-in page.
type refusal struct {
	Status  int
	Message string
}

func (r refusal) Error() string { return r.Message }

// handle shows the sign-in page if serve fails.
func (s *Site) handle(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := serve(w, r)
		if err == nil || r.Context().Err() != nil {
			return
		}
		refused, ok := errors.AsType[refusal](err)
		if !ok {
			s.Log.Error("sign-in failed", "site", s.Name, "error", err)
			refused = refusal{http.StatusServiceUnavailable, "That did not work. The cause is in hopguard's log."}
		}
		prompt := Prompt{Status: refused.Status, Message: refused.Message}
		for _, p := range s.Providers {
			prompt.Choices = append(prompt.Choices, Choice{p.Issuer, s.Path() + "/oidc/start?issuer=" + url.QueryEscape(p.Issuer)})
		}
		s.Prompt(w, prompt)
	}
}
