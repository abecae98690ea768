package confirm

import (
	"bytes"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/subjects"
)

// pageSize is in holds.
const pageSize = 20

// Options is what the user's pages work on.
type Options struct {
	Desk
	Subjects    *subjects.Keys
	Revocations *revoke.List
	Log         *slog.Logger
}

type site struct {
	Options
	base string // the path of the list, which a hold's id is added to
}

// Pages returns the pages at which users decide their own holds. Strip the
// public URL's path and "/confirm" from requests first.
func Pages(o Options) http.Handler {
	gate := signInSite(o.Config, o.Holds.Store)
	s := &site{o, gate.Path() + "/"}
	gate.Admit, gate.Prompt, gate.Log = s.admit, s.prompt, o.Log

	pages := http.NewServeMux()
	pages.Handle("GET /{$}", s.serve(s.list))
	pages.Handle("GET /"+rememberedPath, s.serve(s.remembered))
	pages.Handle("POST /"+rememberedPath+"/{choice}/forget", s.serve(s.forget))
	pages.Handle("GET /{id...}", s.serve(s.show))
	pages.Handle("POST /{id}/{verdict}", s.serve(s.decide))
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(Static))
	mux.Handle("/", gate.Handler(pages))
	return mux
}

// A visit is one request of a user who has signed in.
type visit struct {
	*http.Request
	w    http.ResponseWriter
	user approvals.Decider
}

func (s *site) serve(handle func(visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user, err := s.decider(r.Context(), signin.Who(r))
		if err == nil {
			err = handle(visit{r, w, user})
		}
		f := frame{Name: signin.Who(r).Name()}
		switch {
		case err == nil || r.Context().Err() != nil:
		case errors.Is(err, approvals.ErrNotFound):
			f.Title, f.NotFound = "No such request", true
			s.render(w, http.StatusNotFound, f)
		default:
			s.Log.Error("the confirmation page failed", "page", r.Pattern, "error", err)
			f.Title, f.Failed = "That did not work", true
			s.render(w, http.StatusServiceUnavailable, f)
		}
	}
}

func (s *site) show(v visit) error {
	// A model often ends its sentence right after the link, and chat apps take that for part of it.
	h, err := s.ownHold(v.Context(), strings.TrimRight(v.PathValue("id"), `/.,;:!)>"'*`), v.user)
	if err != nil {
		return err
	}
	html, err := s.Page(v.Request, s.base, h, v.user)
	if err == nil {
		s.render(v.w, http.StatusOK, frame{Title: "Request to " + h.Target(), Name: v.user.Name, Hold: html})
	}
	return err
}

func (s *site) decide(v visit) error {
	h, err := s.ownHold(v.Context(), v.PathValue("id"), v.user)
	if err != nil {
		return err
	}
	return s.Submit(v.w, v.Request, s.base, h, v.user)
}

func (s *site) list(v visit) error {
	holds, err := s.holdsOf(v.Context(), v.user)
	if err != nil {
		return err
	}
	pages := slices.Collect(slices.Chunk(holds, pageSize))
	number, _ := strconv.Atoi(v.FormValue("page")) // anything else is the first
	number = max(1, min(number, len(pages)))
	shown := &holdList{}
	if len(pages) > 0 {
		shown.Rows = s.Rows(pages[number-1], v.user)
	}
	if number < len(pages) {
		shown.Next = number + 1
	}
	s.render(v.w, http.StatusOK, frame{Title: "Your requests", Name: v.user.Name, List: shown})
	return nil
}

// A frame is what templates/site.html draws: the header, and one of the things that follow Base.
type frame struct {
	Title string
	Name  string // of who is signed in
	Base  string

	Hold             template.HTML
	List             *holdList
	Remembered       *[]rememberedRow
	SignIn           *signInPage
	NotFound, Failed bool
}

type holdList struct {
	Rows []Row
	Next int // the number of the next page, or 0
}

func (s *site) render(w http.ResponseWriter, status int, f frame) {
	f.Base = s.base
	var html bytes.Buffer
	if err := templates().ExecuteTemplate(&html, "site.html", f); err != nil {
		s.Log.Error("the confirmation page failed", "error", err)
		http.Error(w, "That did not work.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser may have left
}
