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

func pending(a *approvals.Approval) bool { return a.State == approvals.Pending }

// waiting returns the approvals that wait for a person, oldest first.
func (c *console) waiting(v *visit) ([]*approvals.Approval, error) {
	open, err := approvals.Open(v.Context(), c.Store)
	return slices.DeleteFunc(open, func(a *approvals.Approval) bool { return !pending(a) }), err
}

func (c *console) approvals(v *visit) error {
	waiting, err := c.waiting(v)
	if err != nil {
		return err
	}
	decided, err := approvals.Recent(v.Context(), c.Store, len(waiting)+pageSize)
	if err != nil {
		return err
	}
	decided = slices.DeleteFunc(decided, pending)
	slices.Reverse(decided)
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
