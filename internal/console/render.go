package console

import (
	"bytes"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/termtext"
)

func (v *visit) render(page, title string, data any) error {
	return v.renderStatus(http.StatusOK, page, title, data)
}

func (v *visit) renderStatus(status int, page, title string, data any) error {
	var html bytes.Buffer
	err := pages()[page].Execute(&html, struct {
		Page, Title string
		Session     *session
		Data        any
	}{page, title, v.session, data})
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = html.WriteTo(v.w) // the browser may have left
	return nil
}

var pages = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		// html/template stops markup; these show what would be invisible.
		"safe":   termtext.Safe,
		"lines":  termtext.Lines,
		"json":   termtext.JSON,
		"number": number,
		"utc":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"value": func(derived string) string {
			kind, source, _ := strings.Cut(derived, ":")
			return kind + " from " + source
		},
	}).ParseFS(files, "templates/layout.html"))
	all := map[string]*template.Template{}
	for _, name := range []string{"overview", "calls", "chain", "agents", "approvals", "approval", "signin", "problem"} {
		all[name] = template.Must(template.Must(layout.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return all
})

// number writes a count with commas.
func number(n int) string {
	s := strconv.Itoa(n)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
