// Package console serves the web pages in which people read the audit log,
// accept cards and decide on held calls.
package console

import (
	"embed"
	"errors"
	"log/slog"
	"net/http"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

//go:embed static templates
var files embed.FS

// Options is what the console works on.
type Options struct {
	Config *config.Config
	Store  *store.Store
	Agents *targets.Set
	// Verifier says which user an operator is.
	Verifier *tokens.Verifier
	Log      *slog.Logger
	// LinkCommand is what the sign-in page tells people to run for a link.
	// Default: "hopguard console".
	LinkCommand string
}

type console struct {
	Options
	desk confirm.Desk
}

// New returns the console, to be mounted at the root of the admin address. It
// keeps its state in the store, so any replica can serve any request.
func New(o Options) http.Handler {
	c := &console{o, confirm.Desk{Config: o.Config, Holds: approvals.NewBook(o.Store, o.Config.Audit.Retention), Verifier: o.Verifier}}
	pages := http.NewServeMux()
	for pattern, h := range map[string]handler{
		"GET /{$}":                       c.home,
		"GET /calls":                     needs(reads, c.calls),
		"GET /chains/{id}":               needs(reads, c.chain),
		"GET /agents":                    needs(manages, c.agents),
		"GET /agents/{name}/accepted":    needs(manages, c.accepted),
		"POST /agents/{name}/accept":     needs(manages, c.acceptCard),
		"GET /approvals":                 needs(decides, c.approvals),
		"GET /approvals/{id}":            needs(decides, c.approval),
		"POST /approvals/{id}/{verdict}": needs(decides, c.decide),
		"/":                              func(*visit) error { return problem{Status: http.StatusNotFound, Message: "There is no such page."} },
	} {
		pages.Handle(pattern, c.serve(h))
	}
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /confirm/static/{file}", http.StripPrefix("/confirm", http.FileServerFS(confirm.Static)))
	mux.Handle("/", c.site().Handler(pages))
	return mux
}

// A visit is one request of a person who has signed in.
type visit struct {
	*http.Request
	w        http.ResponseWriter
	person   signin.Person
	rights   rights
	observed observed
}

type handler func(*visit) error

func (c *console) home(v *visit) error {
	if !v.rights.Reads() {
		return v.redirect("/approvals")
	}
	return c.overview(v)
}

// A problem is an error whose words are meant for the page.
type problem struct {
	Status  int
	Message string
	Back    string // the page to go on from; the first if empty
}

func (p problem) Error() string { return p.Message }

// serve runs a handler, and shows a problem page if it fails.
func (c *console) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{r, w, signin.Who(r), c.rightsOf(signin.Who(r)), observedIn(c.Config)}
		err := h(v)
		if err == nil || r.Context().Err() != nil {
			return
		}
		p, ok := errors.AsType[problem](err)
		if !ok {
			c.Log.Error("the console failed", "page", r.Pattern, "error", err)
			p = problem{Status: http.StatusServiceUnavailable, Message: "That did not work. The cause is in hopguard's log."}
		}
		if err := render(w, p.Status, v.layout("problem", http.StatusText(p.Status), p)); err != nil {
			http.Error(w, p.Message, p.Status)
		}
	}
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.Request, to, http.StatusSeeOther)
	return nil
}
