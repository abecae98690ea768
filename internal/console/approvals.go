package console

import (
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

var errNoApproval = problem{http.StatusNotFound, "There is no approval with that id."}

func (c *console) approvals(v *visit) error {
	waiting, err := approvals.Waiting(v.Context(), c.Store)
	if err != nil {
		return err
	}
	decided, err := approvals.Recent(v.Context(), c.Store, len(waiting)+pageSize)
	if err != nil {
		return err
	}
	decided = slices.DeleteFunc(decided, func(a *approvals.Approval) bool { return a.State == approvals.Pending })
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
