// Package console serves the web pages in which people read the audit log,
// accept cards and decide on held calls.
package console

import (
	"embed"
	"errors"
	"log/slog"
	"net/http"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
)

//go:embed static templates
var files embed.FS

// Options is what the console works on.
type Options struct {
	Config *config.Config
	Store  *store.Store
	Agents *targets.Set
	Log    *slog.Logger
}

type console struct{ Options }

// Should escaping ever fail, an agent's text could still run no script, load
// nothing and post nowhere; and no other page can frame the Approve button.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// New returns the console, to be mounted at the root of the admin address. It
// keeps its state in the store, so any replica can serve any request.
func New(o Options) http.Handler {
	c := &console{o}
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /login", c.public(c.redeemLink))
	if o.Config.Console.Issuer != "" {
		mux.Handle("GET /oidc/start", c.public(c.startSignIn))
		mux.Handle("GET /oidc/callback", c.public(c.finishSignIn))
	}
	for pattern, h := range map[string]handler{
		"GET /{$}":                     c.overview,
		"GET /calls":                   c.calls,
		"GET /chains/{id}":             c.chain,
		"GET /agents":                  c.agents,
		"POST /agents/{name}/accept":   c.acceptCard,
		"GET /approvals":               c.approvals,
		"GET /approvals/{id}":          c.approval,
		"POST /approvals/{id}/approve": c.decide(true),
		"POST /approvals/{id}/deny":    c.decide(false),
		"POST /logout":                 c.signOut,
		"/":                            func(*visit) error { return problem{http.StatusNotFound, "There is no such page."} },
	} {
		mux.Handle(pattern, c.public(c.signedIn(h)))
	}
	sameOrigin := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
		sameOrigin.ServeHTTP(w, r)
	})
}

// A visit is one request, and the session that it belongs to, if any.
type visit struct {
	*http.Request
	w       http.ResponseWriter
	session *session
}

type handler func(*visit) error

// A problem is an error whose words are meant for the page.
type problem struct {
	Status  int
	Message string
}

func (p problem) Error() string { return p.Message }

func (c *console) public(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Request: r, w: w}
		err := h(v)
		if err == nil || r.Context().Err() != nil {
			return
		}
		p, ok := errors.AsType[problem](err)
		if !ok {
			c.Log.Error("the console failed", "page", r.Pattern, "error", err)
			p = problem{http.StatusServiceUnavailable, "That did not work. The cause is in hopguard's log."}
		}
		page, title, data := "problem", http.StatusText(p.Status), any(p)
		if v.session == nil {
			page, title, data = "signin", "Sign in", struct {
				Message string
				OIDC    bool
			}{p.Message, c.Config.Console.Issuer != ""}
		}
		if err := v.renderStatus(p.Status, page, title, data); err != nil {
			http.Error(w, p.Message, p.Status)
		}
	}
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.Request, to, http.StatusSeeOther)
	return nil
}
