package console

import (
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/internal/wire"
)

var errNoApproval = problem{http.StatusNotFound, "There is no approval with that id."}

// listApprovals returns those that wait, oldest first, and the newest of the rest.
func (c *console) listApprovals(v *visit) (waiting, decided []*approvals.Approval, err error) {
	all, err := approvals.List(v.Context(), c.Store)
	for _, a := range all {
		if a.State == approvals.Pending {
			waiting = append(waiting, a)
		} else {
			decided = append(decided, a)
		}
	}
	slices.Reverse(decided)
	return waiting, decided[:min(len(decided), pageSize)], err
}

func (c *console) approvals(v *visit) error {
	waiting, decided, err := c.listApprovals(v)
	if err != nil {
		return err
	}
	return v.render("approvals", "Approvals", struct{ Waiting, Decided []*approvals.Approval }{waiting, decided})
}

func (c *console) approval(v *visit) error {
	a, err := approvals.Get(v.Context(), c.Store, v.PathValue("id"))
	if errors.Is(err, approvals.ErrNotFound) {
		return errNoApproval
	}
	if err != nil {
		return err
	}
	page := struct {
		*approvals.Approval
		Content wire.Content
		JSON    jsontext.Value // empty once the message is deleted
	}{Approval: a}
	switch held, err := a.Message(v.Context(), c.Store); {
	case err == nil:
		page.Content, page.JSON = held.Content(), held.MessageJSON()
	case !errors.Is(err, approvals.ErrClosed):
		return err
	}
	return v.render("approval", "Held message", page)
}

func (c *console) decide(approve bool) handler {
	return func(v *visit) error {
		id := v.PathValue("id")
		switch err := approvals.Decide(v.Context(), c.Store, id, approve, v.session.Name); {
		case errors.Is(err, approvals.ErrNotFound):
			return errNoApproval
		case errors.Is(err, approvals.ErrClosed):
			return problem{http.StatusConflict, "Nothing was changed: " + err.Error() + "."}
		case err != nil:
			return err
		}
		return v.redirect("/approvals/" + id)
	}
}

// Readable lays JSON out for the person who must judge it. Hidden characters
// become escapes, and needless escapes become characters: "\u0070ay" reads "pay".
func Readable(v jsontext.Value) string {
	v = v.Clone()
	_ = v.Indent(jsontext.WithIndent("  "), jsontext.PreserveRawStrings(false)) // left as it is on an error
	return termtext.Lines(string(v))
}
