package proxy

import (
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/policy"
)

const (
	valueLife = 30 * 24 * time.Hour
	// maxValues bounds the work for one call. Padding must not hide a planted value,
	// so past it every value that the user did not give counts as derived.
	maxValues = 2000
	overflow  = "" // stands for the values that were not kept
)

// A value is a URL, address, account number or long identifier, known by its keyed hash.
type value struct {
	kind  string
	key   call.Key
	fresh bool // no source of this call has said it
}

// tracksValues reports whether anything could use them.
func (p *Proxy) tracksValues() bool { return p.sideEffects || p.Policy().ReadsTaint() }

func (p *Proxy) valueKey(subject call.Key, text string) call.Key {
	return p.key("value", string(subject[:]), text)
}

// findValues lists those in the outgoing message, after the overflow mark.
func (c *Call) findValues() {
	c.values = nil
	if !c.out.Op.Acts() || !c.p.tracksValues() {
		return
	}
	seen := map[string]bool{}
	inspect.Values(c.out, func(kind, text string) {
		if len(c.values) == 0 {
			c.values = append(c.values, value{key: c.p.valueKey(c.subject, overflow)})
		}
		if !seen[text] && len(c.values) <= maxValues+1 {
			seen[text] = true
			c.values = append(c.values, value{kind: kind, key: c.p.valueKey(c.subject, text)})
		}
	})
}

// findDerived lists the values that came from one of the call's sources, and not from the user.
func (c *Call) findDerived() {
	c.derived, c.rec.Derived = nil, nil
	if len(c.values) == 0 {
		return
	}
	flooders := c.markNames(c.values[0].key, markSaid)
	for i, v := range c.values[1:] {
		said := c.markNames(v.key, markSaid)
		if i == maxValues {
			said = c.rec.Taint
		} else if slices.Contains(said, "") {
			continue
		}
		before := len(c.derived)
		for _, source := range c.rec.Taint {
			if slices.Contains(said, source) || slices.Contains(flooders, source) {
				c.derived = append(c.derived, policy.Derived{Kind: v.kind, Source: source})
				c.rec.Derived = append(c.rec.Derived, v.kind+":"+source)
			}
		}
		c.values[i+1].fresh = len(c.derived) == before
	}
	c.rec.Derived = sorted(c.rec.Derived)
}

// noteUsersValues remembers what the start of a chain says of its own accord.
func (c *Call) noteUsersValues() {
	if c.ticket != nil {
		return
	}
	person := c.caller != nil && !c.caller.Model
	for _, v := range c.values {
		// A model that repeats an agent's value does not make it the user's, not even in a call back to that agent.
		if v.fresh && (person || len(c.markNames(v.key, markSaid)) == 0) {
			c.mark(v.key, markSaid, nil, time.Now().Add(valueLife))
		}
	}
}

// noteAgentsValue remembers a value in the agent's output.
func (c *Call) noteAgentsValue(_, text string) {
	if len(c.valued) >= maxValues && !c.valued[text] {
		text = overflow
	}
	if c.valued[text] {
		return
	}
	if c.valued == nil {
		c.valued = map[string]bool{}
	}
	c.valued[strings.Clone(text)] = true // or it would keep its whole event in memory
	until := time.Now().Add(valueLife)
	if text == overflow {
		until = time.Now().Add(24 * time.Hour)
	}
	c.mark(c.p.valueKey(c.subject, text), markSaid+c.agent.Name, nil, until)
	if c.caller != nil && c.caller.StandingScopes != nil {
		c.mark(c.p.valueKey(c.p.Subjects.OfPlain(standing(c.caller)), text), markSaid+c.agent.Name, nil, until)
	}
}
