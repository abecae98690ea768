package console

import (
	"bytes"
	"html/template"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/termtext"
)

// A layout is what templates/layout.html puts around each page.
type layout struct {
	Page, Title string
	Name        string // of who is signed in; empty on the sign-in page
	May         rights
	Observed    observed
	Data        any // each template has a type of its own
}

// observed is what hopguard only observes. Every page says so, lest anyone take it for guarded.
type observed struct {
	Names []string
	All   bool
}

func observedIn(cfg *config.Config) observed {
	enforced := func(name string) bool { return cfg.Agents[name].URL != "" && !cfg.Agents[name].Observed() }
	return observed{cfg.Observed(), !slices.ContainsFunc(cfg.Names(), enforced)}
}

func (v *visit) layout(page, title string, data any) layout {
	return layout{page, title, v.person.Name(), v.rights, v.observed, data}
}

func (v *visit) render(page, title string, data any) error {
	return render(v.w, http.StatusOK, v.layout(page, title, data))
}

// render writes nothing if the template fails, so that an error page can follow.
func render(w http.ResponseWriter, status int, l layout) error {
	var html bytes.Buffer
	if err := pages()[l.Page].Execute(&html, l); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser may have left
	return nil
}

var pages = sync.OnceValue(func() map[string]*template.Template {
	base := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		// html/template escapes markup. This also shows invisible characters, with
		// which an agent could hide text from the person who approves it.
		"safe":   termtext.Safe,
		"number": number,
		"done":   func(decision string) string { return decisionWords[decision] },
		"utc":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"value": func(derived string) string {
			kind, source, _ := strings.Cut(derived, ":")
			return kind + " from " + source
		},
	}).ParseFS(files, "templates/layout.html", "templates/parts.html"))
	all := map[string]*template.Template{}
	for _, name := range []string{"overview", "calls", "chain", "agents", "accepted", "approvals", "approval", "signin", "problem"} {
		all[name] = template.Must(template.Must(base.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return all
})

var decisionWords = map[string]string{audit.Allow: "allowed", audit.Deny: "refused", audit.Hold: "held"}

// number writes a count with commas.
func number(n int) string {
	s := strconv.Itoa(n)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
