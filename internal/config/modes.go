package config

import "cmp"

// The values of Config.Mode and Agent.Mode.
const (
	Enforce = "enforce"
	Observe = "observe"
)

// Observed reports whether calls to a are only observed.
func (a *Agent) Observed() bool { return a.Mode == Observe }

// Observed returns the names of the agents and servers that are only observed, in order.
func (c *Config) Observed() (names []string) {
	for _, name := range c.Names() {
		if c.Agents[name].Observed() {
			names = append(names, name)
		}
	}
	return names
}

// Delegates reports whether a may call onward, and so is given an authority with each task.
func (a *Agent) Delegates() bool { return len(a.MayCall) > 0 || a.besideObserved }

// UsesOwnCredential reports whether a is called with the same credential whoever the user is.
// A server on stdio is: it has its credentials in its environment.
func (a *Agent) UsesOwnCredential() bool {
	mode := a.Credential.Mode
	return mode == Static || mode == ClientCredentials || mode == NoCredential
}

func (c *checker) modes() {
	c.cfg.Mode = cmp.Or(c.cfg.Mode, Enforce)
	for name, a := range c.cfg.Agents {
		if a.URL == "" {
			c.without("agents."+name, "is about calls to an agent, and this one has no url", "mode", "capture")
		} else {
			a.Mode = cmp.Or(a.Mode, c.cfg.Mode)
		}
	}
	observed := c.cfg.Observed()
	for name, a := range c.cfg.Agents {
		a.besideObserved = a.MCP == nil && (len(observed) > 1 || len(observed) == 1 && observed[0] != name)
	}
}
