package console

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/hopguard/hopguard/internal/targets"
)

// An entry is an agent or a server, as its page shows it.
type entry struct {
	*targets.Agent
	Status targets.Status
	Needs  string
	Tools  []targets.Tool
}

func entryOf(a *targets.Agent) entry {
	e := entry{Agent: a, Status: a.Status()}
	if card := a.Card(); card != nil {
		e.Needs, e.Tools = card.Describe(), card.Tools()
	}
	return e
}

// Pinned names what is pinned of it.
func (e entry) Pinned() string {
	if e.MCP != nil {
		return "tools"
	}
	return "card"
}

type roster struct{ Proposed, Agents, Servers []entry }

func (c *console) roster(v *visit) (r roster) {
	c.Agents.Poll(v.Context()) // another replica may have taken the click that led here
	for _, a := range c.Agents.All() {
		e := entryOf(a)
		if e.Status.Proposed != "" {
			r.Proposed = append(r.Proposed, e)
		}
		if a.MCP != nil {
			r.Servers = append(r.Servers, e)
		} else {
			r.Agents = append(r.Agents, e)
		}
	}
	return r
}

func (c *console) agents(v *visit) error { return v.render("agents", "Agents", c.roster(v)) }

// namedChange returns the agent that the path names, and the digest of the change that
// was on the page. The agent may have made another change since.
func (c *console) namedChange(v *visit) (_ *targets.Agent, digest string, _ error) {
	a, digest := c.Agents.Get(v.PathValue("name")), v.FormValue("digest")
	if a == nil || digest == "" {
		return nil, "", problem{Status: http.StatusNotFound, Message: "There is no such agent or change.", Back: "/agents"}
	}
	return a, digest, nil
}

// acceptCard ends on a page with no Accept button. On the list, the next change would
// move under the pointer, and the second half of a double click would accept it unread.
func (c *console) acceptCard(v *visit) error {
	a, shown, err := c.namedChange(v)
	if err != nil {
		return err
	}
	err = a.Accept(v.Context(), targets.Acceptance{Digest: shown, By: v.person.Name()})
	status := a.Status()
	if err == nil || status.Digest == shown && status.Proposed != shown { // an earlier click has accepted it
		return v.redirect("/agents/" + a.Name + "/accepted?digest=" + url.QueryEscape(shown))
	}
	conflict := problem{Status: http.StatusConflict, Back: "/agents"}
	switch {
	case errors.Is(err, targets.ErrNothingProposed):
		conflict.Message = "Nothing was accepted: that change to " + a.Name + " no longer waits." + inForce(status)
	case status.Proposed != shown:
		conflict.Message = "Nothing was accepted: " + a.Name + " has changed again since this page showed it." + inForce(status)
	case status.Obstacle != "":
		conflict.Message = "Nothing was accepted: " + status.Obstacle + "."
	default:
		return err
	}
	return conflict
}

func inForce(s targets.Status) string {
	if s.AcceptedBy == "" {
		return ""
	}
	return " What is in force was accepted by " + s.AcceptedBy + "."
}

func (c *console) accepted(v *visit) error {
	a, digest, err := c.namedChange(v)
	if err != nil {
		return err
	}
	waiting, e := len(c.roster(v).Proposed), entryOf(a)
	if e.Status.Digest != digest {
		return problem{Status: http.StatusConflict, Message: "That change to " + a.Name + " is not the one in force now." + inForce(e.Status), Back: "/agents"}
	}
	return v.render("accepted", "Accepted", struct {
		Entry   entry
		Waiting int
	}{e, waiting})
}
