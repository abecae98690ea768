// Package taint tracks whose output a model may have read, and so whose words it
// may be acting on. A source is the name of an agent, a server or a tool (SERVER/TOOL).
// Taint is kept on
//
//   - a memory: one context of one agent, for good;
//   - a starter: an agent (or none) and a subject for whom it starts chains, until it has read nothing for an hour.
package taint

import (
	"cmp"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/sources"
)

const starterLife = time.Hour

// anyCaller is a starter that stands for all agents which could come back as a plain user, by leaving their identity off.
const anyCaller = "*"

// A Tracker says what calls are tainted by, and what they taint.
type Tracker struct {
	name     call.Namer
	standing func(*config.Agent) call.Key
	agents   map[string]*config.Agent
	unseen   map[string]sources.Set // by agent
}

// New returns a Tracker. standing gives the subject of an agent's calls for no user.
func New(agents map[string]*config.Agent, name call.Namer, standing func(*config.Agent) call.Key) *Tracker {
	return &Tracker{name, standing, agents, unseenSources(agents)}
}

// unseenSources lists what each agent could read with no trace. An anonymous
// agent can be called with no credential, and then hopguard cannot tell who read
// its reply. So an agent that may call one is always tainted by it, and by all that
// it may call in turn. An agent with a listener is known by the address that it calls.
func unseenSources(agents map[string]*config.Agent) map[string]sources.Set {
	callable := func(a *config.Agent) (targets []*config.Agent) {
		for _, b := range agents {
			if b != a && b.URL != "" && a.Calls(b.Name) {
				targets = append(targets, b)
			}
		}
		return targets
	}
	unseen := map[string]sources.Set{}
	for _, a := range agents {
		if a.Identity.Listener != "" || len(a.MayCall) == 0 {
			continue
		}
		queue := slices.DeleteFunc(callable(a), func(b *config.Agent) bool { return !b.Anonymous })
		for ; len(queue) > 0; queue = queue[1:] {
			if b := queue[0]; b != a && !unseen[a.Name].Has(b.Name) {
				unseen[a.Name] = unseen[a.Name].Union(sources.Set(b.Name))
				queue = append(queue, callable(b)...)
			}
		}
	}
	return unseen
}

// A Reader is a caller, as one who is given output.
type Reader struct {
	Agent string
	Model bool
	// Memory is that of the calling agent's task; nil for whoever starts a chain.
	Memory *call.Key
	// Starters are tainted by what it is told, besides its memory.
	Starters []call.Key

	knows []call.Key // hold what it knows as it calls
}

// Holders returns the keys whose marks say what the reader knows.
func (r Reader) Holders() []call.Key {
	holders := slices.Concat(r.knows, r.Starters)
	if r.Memory != nil {
		holders = append(holders, *r.Memory)
	}
	return holders
}

// Starter returns the key of an agent (or "" for none) that starts chains for a subject.
func (t *Tracker) Starter(agent string, subject call.Key) call.Key {
	return t.name("starter", agent, subject.Raw())
}

// unlinked holds what an agent has read in chains that it started itself, perhaps for a task in another.
func (t *Tracker) unlinked(a *config.Agent, subject call.Key) call.Key {
	return t.name("unlinked", a.Name, subject.Raw())
}

// starters lists every way in which an agent could start a chain, taking along what it has read for this caller's subject.
func (t *Tracker) starters(a *config.Agent, c call.Caller, hasUsersToken bool) (keys []call.Key) {
	if a.Identity != (config.Identity{}) {
		keys = append(keys, t.Starter(a.Name, c.Subject))
	}
	if a.StandingScopes != nil {
		keys = append(keys, t.Starter(a.Name, t.standing(a)))
	}
	if hasUsersToken || a.Credential.Mode == config.Forward {
		keys = append(keys, t.Starter(cmp.Or(c.Origin.Client, anyCaller), c.Subject))
	}
	return keys
}

// Reader says where a caller's taint is kept. An agent may show one credential
// when it reads and another when it acts, such as its key and then only the user's
// token. So what it reads in any of those ways taints it in all the others.
func (t *Tracker) Reader(c call.Caller) Reader {
	r, a := Reader{Agent: c.Name(), Model: c.Model()}, c.Agent
	switch {
	case a == nil:
		r.knows = []call.Key{t.Starter("", c.Subject), t.Starter(anyCaller, c.Subject)}
		r.Starters = r.knows[:1:1]
	case c.Ticket != nil:
		r.Memory, r.knows, r.Starters = &c.Ticket.Memory, []call.Key{c.Ticket.Memory}, t.starters(a, c, false)
		if a.Identity != (config.Identity{}) {
			r.knows = append(r.knows, t.unlinked(a, c.Subject), t.unlinked(a, t.standing(a)))
		}
		if a.Credential.Mode == config.Forward {
			r.knows = append(r.knows, t.Starter(c.Origin.Client, c.Subject))
		}
	default:
		// A client_id is part of the token. Any other identity can be shown for one call and left off the next.
		optional := c.Origin.Token != "" && c.Origin.Client != a.Name
		r.knows, r.Starters = []call.Key{t.Starter(a.Name, c.Subject)}, t.starters(a, c, optional)
		if optional && a.Model {
			r.knows = append(r.knows, t.Starter(c.Origin.Client, c.Subject))
		}
		if a.URL != "" {
			r.Starters = append(r.Starters, t.unlinked(a, c.Subject))
		}
	}
	return r
}

// Of returns the sources that a call to target may be acting on: those of its
// caller, and those of the tasks that it names.
func (t *Tracker) Of(r Reader, target string, named []call.Task, facts *call.Facts) sources.Set {
	all := taintOf(facts, markTaint, r.knows...)
	if r.Model {
		all = all.Union(t.unseen[r.Agent])
	}
	for _, task := range named {
		all = all.Union(taintOf(facts, markTaint, task.Memory))
	}
	if !t.remembers(target) {
		return all
	}
	return all.Without(sources.Set(target)) // an agent's own words cannot steer a call back to it
}

// remembers reports whether a target has a model and a memory of its own. A server
// has neither: its callers do not taint it, and its words are outsiders', which can steer a call back to it.
func (t *Tracker) remembers(target string) bool { return t.agents[target].MCP == nil }

// Down returns the marks that taint a target with what a request may carry.
func (t *Tracker) Down(c call.Caller, target *config.Agent, task call.Task, named []call.Task, taint sources.Set, facts *call.Facts, now time.Time) (marks []call.Mark) {
	switch {
	case !t.remembers(target.Name):
		return nil
	case c.Approval != nil:
		// A person has read this very request, so what reached its caller stops here.
		// What a task that it names has read since is new to that person.
		taint = t.Of(Reader{}, target.Name, named, facts).Without(c.Approval.Sources)
	case c.Ticket != nil && !c.Agent.Model:
		taint = taint.Union(taintOf(facts, markRelayed, c.Ticket.Memory)).Union(t.unseen[c.Name()]).Without(sources.Set(target.Name))
	}
	if taint != "" {
		marks = add(facts, markTaint, task.Memory, taint, call.ForGood)
	}
	if target.Model {
		taint = taint.Union(t.unseen[target.Name])
	}
	if taint == "" {
		return marks
	}
	return append(marks, onStarters(facts, t.starters(target, c, false), taint, now)...)
}

// Up returns the marks that taint a reader with a source's output, which carries
// all that has reached the source's memory. It also returns the sources that a
// model gains by it. given is the latest time at which the reader gets the output.
func (t *Tracker) Up(r Reader, source string, memory call.Key, facts *call.Facts, given time.Time) (marks []call.Mark, gained sources.Set) {
	if !r.Model && r.Memory == nil {
		return nil, ""
	}
	all := taintOf(facts, markTaint, memory).Union(taintOf(facts, markRelayed, memory)).Union(t.unseen[source]).Union(sources.Set(source))
	all = all.Without(sources.Set(r.Agent)) // its own words cannot steer it
	switch {
	case all == "":
		return nil, ""
	case !r.Model: // a program is not steered, but may hand the output to a model that is
		return add(facts, markRelayed, *r.Memory, all, call.ForGood), ""
	case r.Memory != nil:
		marks = add(facts, markTaint, *r.Memory, all, call.ForGood)
	}
	return append(marks, onStarters(facts, r.Starters, all, given)...), all
}

func onStarters(facts *call.Facts, starters []call.Key, taint sources.Set, now time.Time) (marks []call.Mark) {
	for _, starter := range starters {
		marks = append(marks, add(facts, markTaint, starter, taint, now.Add(starterLife))...)
	}
	return marks
}
