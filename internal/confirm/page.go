package confirm

import (
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"sync"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/termtext"
)

var (
	// Static has the files that a Page needs, in the folder "static".
	//
	//go:embed static
	Static embed.FS

	//go:embed templates
	templateFiles embed.FS
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"kind": kindName, "plain": plainText, "quoted": quoted, "safe": termtext.Safe, "json": termtext.JSON,
	}).ParseFS(templateFiles, "templates/*.html"))
})

// A page is the page that decides. The user's and the console's are the same.
type page struct {
	View
	Base     string // the path that a hold's id is added to
	Operator bool
	UnderWay bool
	Notice   string // about the click that led here
}

// A decision that was not taken comes back to the page with one of these as `refused` in the query.
var refusals = map[string]string{
	"approve": "Your approval came too late, and changed nothing.",
	"deny":    "Your denial came too late, and changed nothing.",
	"other":   "You cannot decide this here, and nothing was changed.",
}

// Page draws a hold for a person who may see it. Its buttons post to
// base + ID + "/" + a Verdict, where Submit must be served.
func (d Desk) Page(r *http.Request, base string, h *approvals.Hold, to approvals.Decider) (template.HTML, error) {
	view, err := d.View(r.Context(), h, to)
	if err != nil {
		return "", err
	}
	var html strings.Builder
	err = templates().ExecuteTemplate(&html, "hold", page{
		View: view, Base: base, Operator: to.Operator, UnderWay: underWay(h, d.Holds.Now()), Notice: refusals[r.URL.Query().Get("refused")],
	})
	return template.HTML(html.String()), err // html/template has escaped it
}

// Submit takes the click on a Page's button, and sends the browser back to that
// page. The request's pattern must have the wildcard {verdict}.
func (d Desk) Submit(w http.ResponseWriter, r *http.Request, base string, h *approvals.Hold, by approvals.Decider) error {
	decision, back := Decision{Verdict: Verdict(r.PathValue("verdict")), Remember: r.PostFormValue("remember") != ""}, base+h.ID
	switch _, err := d.Decide(r.Context(), h, by, decision); {
	case errors.Is(err, approvals.ErrClosed):
		back += "?refused=" + string(decision.Verdict)
	case errors.Is(err, approvals.ErrNotYours), errors.Is(err, ErrTooLong), errors.Is(err, ErrVerdict):
		back += "?refused=other"
	case err != nil:
		return err
	}
	http.Redirect(w, r, back, http.StatusSeeOther)
	return nil
}

// listedSummary is how much of each request a list shows, in bytes.
const listedSummary = 240

// A Row is a hold in a list.
type Row struct {
	*approvals.Hold
	Tone, Label string
	Gist        string // "" once it is no longer kept
	Age         string
}

// Rows returns holds as a list shows them.
func (d Desk) Rows(holds []*approvals.Hold, to approvals.Decider) []Row {
	rows := make([]Row, len(holds))
	for i, h := range holds {
		tone, label := brief(h, to)
		rows[i] = Row{h, tone, label, termtext.Safe(approvals.Gist(h.Summary, listedSummary)), relative(h.Created, d.Holds.Now())}
	}
	return rows
}
