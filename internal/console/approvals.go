package console

import (
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol"
)

var errNoApproval = problem{Status: http.StatusNotFound, Message: "There is no approval with that id."}

func (c *console) approvals(v *visit) error {
	waiting, err := c.holds().Waiting(v.Context())
	if err != nil {
		return err
	}
	decided, err := c.holds().Recent(v.Context(), len(waiting)+pageSize)
	if err != nil {
		return err
	}
	decided = slices.DeleteFunc(decided, func(a *approvals.Hold) bool { return a.State == call.HoldPending })
	slices.Reverse(decided)
	return v.render("approvals", "Approvals", struct{ Waiting, Decided []*approvals.Hold }{waiting, decided})
}

func (c *console) approval(v *visit) error {
	a, err := c.holds().Get(v.Context(), v.PathValue("id"))
	if errors.Is(err, approvals.ErrNotFound) {
		return errNoApproval
	}
	if err != nil {
		return err
	}
	page := struct {
		*approvals.Hold
		Content call.Content
		JSON    jsontext.Value // empty once the message is deleted
	}{Hold: a}
	switch held, err := c.holds().Request(v.Context(), a); {
	case err == nil:
		action, err := protocol.Describe(a.Protocol, held.Stored)
		if err != nil {
			return err
		}
		page.Content, page.JSON = action.Body.Content(), action.Body.JSON()
	case !errors.Is(err, approvals.ErrClosed):
		return err
	}
	return v.render("approval", "Held message", page)
}

func (c *console) decide(approve bool) handler {
	return func(v *visit) error {
		id := v.PathValue("id")
		decide := c.holds().Deny
		if approve {
			decide = c.holds().Approve
		}
		switch _, err := decide(v.Context(), id, approvals.Decider{Name: v.person.Name(), Operator: true}); {
		case errors.Is(err, approvals.ErrNotFound):
			return errNoApproval
		case errors.Is(err, approvals.ErrClosed):
			message := "Nothing was changed: " + err.Error() + "."
			if a, err := c.holds().Get(v.Context(), id); err == nil && a.DecidedBy != "" {
				message += " It was decided by " + a.DecidedBy + "."
			}
			return problem{Status: http.StatusConflict, Message: message, Back: "/approvals/" + id}
		case err != nil:
			return err
		}
		return v.redirect("/approvals/" + id)
	}
}

func (c *console) holds() approvals.Book { return approvals.NewBook(c.Store, c.Config.Audit.Retention) }
