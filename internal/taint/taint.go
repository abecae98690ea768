// Package taint tracks whose output a model may have read, and so whose words it
// may be acting on. A source is the name of an agent, a server or a tool (SERVER/TOOL).
// Taint is kept on
//
//   - a memory: one context of one agent, for good;
//   - a starter: an agent (or none) and a subject for whom it starts chains, for an hour.
package taint

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

const starterLife = time.Hour

// anyCaller is a starter that stands for all agents which could come back as a plain user, by leaving their identity off.
const anyCaller = "*"

const (
	markTaint = "taint:" // + a name for the sources, which are the value
	// Likewise, on a program: the sources pass through it, and hold none of its own calls.
	markRelayed = "relayed:"
)

// A Tracker says what calls are tainted by, and what they taint.
type Tracker struct {
	name     call.Namer
	standing func(*config.Agent) call.Key
	agents   map[string]*config.Agent
	unseen   map[string][]string // by agent
}

// New returns a Tracker. standing gives the subject of an agent's calls for no user.
func New(agents map[string]*config.Agent, name call.Namer, standing func(*config.Agent) call.Key) *Tracker {
	return &Tracker{name, standing, agents, unseenSources(agents)}
}

// unseenSources lists what each agent could read with no trace. An anonymous
// agent can be called with no credential, and then hopguard cannot tell who read
// its reply. So an agent that may call one is always tainted by it, and by all that
// it may call in turn. An agent with a listener is known by the address that it calls.
func unseenSources(agents map[string]*config.Agent) map[string][]string {
	callable := func(a *config.Agent) (targets []*config.Agent) {
		for _, b := range agents {
			if b != a && b.URL != "" && a.Calls(b.Name) {
				targets = append(targets, b)
			}
		}
		return targets
	}
	unseen := map[string][]string{}
	for _, a := range agents {
		if a.Identity.Listener != "" || len(a.MayCall) == 0 {
			continue
		}
		queue := slices.DeleteFunc(callable(a), func(b *config.Agent) bool { return !b.Anonymous })
		for ; len(queue) > 0; queue = queue[1:] {
			if b := queue[0]; b != a && !slices.Contains(unseen[a.Name], b.Name) {
				unseen[a.Name] = with(unseen[a.Name], b.Name)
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

// sources returns what the holders are tainted by, in no order and with repeats.
func sources(facts *call.Facts, kind string, holders ...call.Key) (names []string) {
	for _, holder := range holders {
		for name, value := range facts.Marks(holder, kind) {
			if name == string(value) { // a starter has a mark for each source
				names = append(names, name)
			} else {
				names = slices.AppendSeq(names, strings.SplitSeq(string(value), " "))
			}
		}
	}
	return names
}

// except sorts sources, and takes out an agent: its own words cannot steer it or a call back to it.
func except(agent string, sources []string) []string {
	return slices.DeleteFunc(sorted(sources), func(s string) bool { return s == agent })
}

// Of returns the sources that a call to target may be acting on: those of its
// caller, and those of the tasks that it names.
func (t *Tracker) Of(r Reader, target string, named []call.Task, facts *call.Facts) []string {
	all := sources(facts, markTaint, r.knows...)
	if r.Model {
		all = append(all, t.unseen[r.Agent]...)
	}
	for _, task := range named {
		all = append(all, sources(facts, markTaint, task.Memory)...)
	}
	if !t.remembers(target) {
		return sorted(all)
	}
	return except(target, all)
}

// remembers reports whether a target has a model and a memory of its own. A server
// has neither: its callers do not taint it, and its words are outsiders', which can steer a call back to it.
func (t *Tracker) remembers(target string) bool { return t.agents[target].MCP == nil }

// Down returns the marks that taint a target with what a request may carry.
func (t *Tracker) Down(c call.Caller, target *config.Agent, task call.Task, named []call.Task, taint []string, facts *call.Facts, now time.Time) []call.Mark {
	switch {
	case !t.remembers(target.Name):
		return nil
	case c.Approval != nil:
		// A person has read this very request, so what reached its caller stops here.
		// What a task that it names has read since is new to that person.
		taint = without(t.Of(Reader{}, target.Name, named, facts), c.Approval.Sources)
	case c.Ticket != nil && !c.Agent.Model:
		taint = except(target.Name, slices.Concat(taint, sources(facts, markRelayed, c.Ticket.Memory), t.unseen[c.Name()]))
	}
	var marks []call.Mark
	if len(taint) > 0 {
		marks = append(marks, t.onMemory(task.Memory, markTaint, taint))
	}
	if target.Model {
		taint = append(slices.Clip(taint), t.unseen[target.Name]...)
	}
	if len(taint) == 0 {
		return marks
	}
	return onStarters(marks, t.starters(target, c, false), taint, now.Add(starterLife))
}

// Up returns the marks that taint a reader with a source's output, which carries
// all that has reached the source's memory. It also returns the sources that a
// model gains by it. given is the latest time at which the reader gets the output.
func (t *Tracker) Up(r Reader, source string, memory call.Key, facts *call.Facts, given time.Time) (marks []call.Mark, gained []string) {
	all := append(sources(facts, markTaint, memory), source)
	all = except(r.Agent, slices.Concat(all, sources(facts, markRelayed, memory), t.unseen[source]))
	switch {
	case len(all) == 0, !r.Model && r.Memory == nil:
		return nil, nil
	case !r.Model: // a program is not steered, but may hand the output to a model that is
		return []call.Mark{t.onMemory(*r.Memory, markRelayed, all)}, nil
	case r.Memory != nil:
		marks = append(marks, t.onMemory(*r.Memory, markTaint, all))
	}
	return onStarters(marks, r.Starters, all, given.Add(starterLife)), all
}

// Kept returns the marks that store a memory's taint again, should pruning have
// taken it since it was loaded. They outlast the stored ones, so that a commit does not leave them out.
func Kept(memory call.Key, facts *call.Facts) (marks []call.Mark) {
	for _, m := range facts.All(memory) {
		if strings.HasPrefix(m.Name, markTaint) || strings.HasPrefix(m.Name, markRelayed) {
			m.Expires = m.Expires.Add(time.Microsecond)
			marks = append(marks, m)
		}
	}
	return marks
}

// onMemory makes one mark however many the sources are, since they never expire apart.
func (t *Tracker) onMemory(memory call.Key, kind string, sources []string) call.Mark {
	value := strings.Join(sources, " ")
	return call.Mark{Holder: memory, Name: kind + t.name("sources", value).Hex(), Value: []byte(value), Expires: call.ForGood}
}

func onStarters(marks []call.Mark, starters []call.Key, sources []string, until time.Time) []call.Mark {
	for _, starter := range starters {
		for _, source := range sources {
			marks = append(marks, call.Mark{Holder: starter, Name: markTaint + source, Value: []byte(source), Expires: until})
		}
	}
	return marks
}

// Gained adds to a sorted list those of sources that were not in had.
func Gained(list, sources, had []string) []string {
	for _, source := range without(sources, had) {
		list = with(list, source)
	}
	return list
}
