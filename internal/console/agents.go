package console

import (
	"net/http"

	"github.com/hopguard/hopguard/internal/targets"
)

func (c *console) agents(v *visit) error {
	type row struct {
		*targets.Agent
		Status targets.Status
		Needs  string
		Tools  []targets.Tool
	}
	var proposed, all []row
	for _, a := range c.Agents.All() {
		r := row{Agent: a, Status: a.Status()}
		if card := a.Card(); card != nil {
			r.Needs, r.Tools = card.Describe(), card.Tools()
		}
		all = append(all, r)
		if r.Status.Proposed != "" {
			proposed = append(proposed, r)
		}
	}
	return v.render("agents", "Agents", struct{ Proposed, All []row }{proposed, all})
}

func (c *console) acceptCard(v *visit) error {
	a, shown := c.Agents.Get(v.PathValue("name")), v.PostFormValue("digest")
	// The digest ties the click to the change that was on the page: the agent
	// may have made another since.
	if a == nil || shown == "" {
		return problem{Status: http.StatusNotFound, Message: "There is no such agent or change."}
	}
	if err := a.Accept(v.Context(), targets.Acceptance{Digest: shown, By: v.person.Name()}); err != nil {
		return problem{Status: http.StatusConflict, Message: "The card was not accepted: " + err.Error() + ".", Back: "/agents"}
	}
	return v.redirect("/agents")
}
