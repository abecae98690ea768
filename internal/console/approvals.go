package console

import (
	"errors"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/confirm"
)

const approvalsPath = "/approvals/"

// approvals lists the holds that wait, oldest first, or with `all` every hold,
// newest first. A later page starts after the hold that `after` names.
func (c *console) approvals(v *visit) error {
	page := struct {
		Rows    []confirm.Row
		All     bool
		Further bool   // it is not the first page
		Waiting int    // how many wait, on all pages
		Next    string // the next page's `after`
	}{All: v.FormValue("all") != "", Further: v.FormValue("after") != ""}
	after := v.FormValue("after")
	var holds []*approvals.Hold
	var err error
	if page.All {
		holds, err = c.desk.Holds.Newest(v.Context(), after, pageSize+1)
	} else {
		holds, err = c.desk.Holds.Waiting(v.Context())
		page.Waiting = len(holds)
		slices.SortFunc(holds, func(a, b *approvals.Hold) int { return strings.Compare(a.ID, b.ID) }) // ids begin with the time
		holds = slices.DeleteFunc(holds, func(h *approvals.Hold) bool { return h.ID <= after })
	}
	if err != nil {
		return err
	}
	if len(holds) > pageSize {
		holds, page.Next = holds[:pageSize], holds[pageSize-1].ID
	}
	page.Rows = c.desk.Rows(holds, c.desk.Operator(v.person))
	return v.render("approvals", "Approvals", page)
}

func (c *console) hold(v *visit) (*approvals.Hold, error) {
	h, err := c.desk.Holds.Get(v.Context(), v.PathValue("id"))
	if errors.Is(err, approvals.ErrNotFound) {
		return nil, problem{Status: http.StatusNotFound, Message: "There is no hold with that id."}
	}
	return h, err
}

func (c *console) approval(v *visit) error {
	h, err := c.hold(v)
	if err != nil {
		return err
	}
	html, err := c.desk.Page(v.Request, approvalsPath, h, c.desk.Operator(v.person))
	if err != nil {
		return err
	}
	return v.render("approval", "Request to "+h.Target(), struct {
		*approvals.Hold
		Page template.HTML
	}{h, html})
}

func (c *console) decide(v *visit) error {
	h, err := c.hold(v)
	if err != nil {
		return err
	}
	return c.desk.Submit(v.w, v.Request, approvalsPath, h, c.desk.Operator(v.person))
}
