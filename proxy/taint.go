package proxy

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/targets"
)

// Taint is the set of agents whose output a model may remember. It is kept on
//
//   - a memory: one context of one agent, for good;
//   - a starter: an agent (or none) and a subject for whom it starts chains, for an hour.
const starterLife = time.Hour

// anyCaller is a starter that stands for all agents which could come back as a plain user, by leaving their identity off.
const anyCaller = "*"

// holders says where the caller's marks are.
type holders struct {
	read     []call.Key // what it knows as it calls
	starters []call.Key // what its reply is added to, besides its memory
	holds    call.Key   // says whether it has messages waiting
}

func (p *Proxy) starter(agent string, subject call.Key) call.Key {
	return p.key("starter", agent, string(subject[:]))
}

// starters lists all under which an agent could start a chain, taking along what it has read for this subject.
func (c *Call) starters(a *targets.Agent, holdsUsersToken bool) (keys []call.Key) {
	if a.Identity != (config.Identity{}) {
		keys = append(keys, c.p.starter(a.Name, c.subject))
	}
	if a.StandingScopes != nil {
		keys = append(keys, c.p.starter(a.Name, c.p.Subjects.OfPlain(standing(a))))
	}
	if holdsUsersToken || a.Credential.Mode == config.Forward {
		keys = append(keys, c.p.starter(cmp.Or(c.from.Client, anyCaller), c.subject))
	}
	return keys
}

// findTaintHolders sets c.holders, and returns the keys to read. However an
// agent is known as it reads, and however as it acts, the one must taint the other.
func (c *Call) findTaintHolders() []call.Key {
	h, a := &c.holders, c.caller
	h.holds = c.p.starter(c.callerName(), c.subject)
	switch {
	case a == nil:
		h.read = []call.Key{h.holds, c.p.starter(anyCaller, c.subject)}
		h.starters = h.read[:1]
		return slices.Clone(h.read)
	case c.ticket != nil:
		h.read, h.starters = []call.Key{c.ticket.Memory}, c.starters(a, false)
		if a.Identity != (config.Identity{}) {
			h.read = append(h.read, c.unlinked(c.subject), c.unlinked(c.p.Subjects.OfPlain(standing(a))))
		}
		if a.Credential.Mode == config.Forward {
			h.read = append(h.read, c.p.starter(c.from.Client, c.subject))
		}
	default:
		// A client_id is part of the token. Any other identity can be shown for one call and left off the next.
		optional := c.from.Token != "" && c.from.Client != a.Name
		h.read, h.starters = []call.Key{h.holds}, c.starters(a, optional)
		if optional && a.Model {
			h.read = append(h.read, c.p.starter(c.from.Client, c.subject))
		}
		if a.URL != "" {
			h.starters = append(h.starters, c.unlinked(c.subject))
		}
	}
	return slices.Concat(h.read, h.starters, []call.Key{h.holds})
}

// unlinked holds what the calling agent has read in chains that it started, perhaps for a task in another.
func (c *Call) unlinked(subject call.Key) call.Key {
	return c.p.key("unlinked", c.caller.Name, string(subject[:]))
}

// sources returns the agents that the holders are tainted by, sorted.
func (c *Call) sources(kind string, holders ...call.Key) (names []string) {
	for _, holder := range holders {
		names = slices.Grow(names, len(c.known[holder]))
		for name, value := range c.marked(holder, kind) {
			if name == string(value) { // a starter's
				names = append(names, name)
			} else {
				names = slices.Grow(names, 1+bytes.Count(value, []byte(" ")))
				names = slices.AppendSeq(names, strings.SplitSeq(string(value), " "))
			}
		}
	}
	return sorted(names)
}

// findTaint works out whose output this call may be acting on.
func (c *Call) findTaint() {
	holders := slices.Clip(c.holders.read)
	for _, task := range c.named {
		holders = append(holders, task.Memory)
	}
	approved := c.markNames(c.task.Handle, markApproved)
	c.rec.Taint = slices.DeleteFunc(c.sources(markTaint, holders...), func(source string) bool {
		return source == c.agent.Name || slices.Contains(approved, source)
	})
	c.findDerived()
}

// passTaintDown marks the agent with what the message may carry. Sources that a person has approved stop here.
func (c *Call) passTaintDown() {
	sources := c.rec.Taint
	if c.ticket != nil && !c.caller.Model {
		relayed := slices.DeleteFunc(c.sources(markRelayed, c.ticket.Memory), func(s string) bool { return s == c.agent.Name })
		sources = sorted(slices.Concat(sources, relayed))
	}
	if c.permit != nil {
		sources = slices.DeleteFunc(slices.Clone(sources), func(s string) bool { return slices.Contains(c.permit.Sources, s) })
		for _, source := range c.permit.Sources {
			c.mark(c.task.Handle, markApproved+source, nil, forGood)
		}
	}
	if len(sources) > 0 {
		c.taintMemory(c.task.Memory, markTaint, sources)
		c.taintStarters(c.starters(c.agent, false), sources, 0)
	}
}

// passTaintUp marks the caller with the agent, and with all that has reached the agent.
// delay is how much later than now the caller may be given the output.
func (c *Call) passTaintUp(delay time.Duration) {
	sources := c.sources(markTaint, c.task.Memory)
	if relayed := c.sources(markRelayed, c.task.Memory); len(relayed) > 0 {
		sources = sorted(append(sources, relayed...))
	}
	sources = slices.DeleteFunc(with(sources, c.agent.Name), func(s string) bool { return s == c.callerName() })
	if c.caller != nil && !c.caller.Model {
		if c.ticket != nil { // a program is not steered, but may hand the output to a model that is
			c.taintMemory(c.ticket.Memory, markRelayed, sources)
		}
		return
	}
	for _, source := range without(sources, c.rec.Taint) {
		c.rec.Gained = with(c.rec.Gained, source)
	}
	if c.ticket != nil {
		c.taintMemory(c.ticket.Memory, markTaint, sources)
	}
	c.taintStarters(c.holders.starters, sources, delay)
}

// taintMemory writes one mark however many the sources are, since they never expire apart.
func (c *Call) taintMemory(memory call.Key, kind string, sources []string) {
	value := strings.Join(sources, " ")
	c.mark(memory, kind+c.p.hexKey("sources", value), []byte(value), forGood)
}

// taintStarters takes sorted sources.
func (c *Call) taintStarters(starters []call.Key, sources []string, delay time.Duration) {
	until := time.Now().Add(starterLife + delay)
	for _, starter := range starters {
		for _, source := range without(sources, c.lasting(starter, markTaint, until)) {
			c.mark(starter, markTaint+source, []byte(source), until)
		}
	}
}
