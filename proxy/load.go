package proxy

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// loaded is all that the checks may know of the past.
type loaded struct {
	*call.Facts
	caller call.Caller // with its chain's authority
	// callerKey names the caller and its subject, whatever the target.
	callerKey call.Key
	owner     ownership.Owner
	reader    taint.Reader
	values    taint.Values
	// judged says that the call is to a tool whose arguments the operator has described.
	judged  bool
	targets []call.Target
	resolved
	holds []*approvals.Hold // the subject's live ones, if they could bear on this call

	commerce commerce.Loaded
}

// load reads the facts about a call. That is one trip to the store, unless the
// call has to do with a hold, a mandate, a checkout or a new target, or shows a handle from an earlier turn.
func (p *Proxy) load(ctx context.Context, c *call.Caller, t *trail) (f *loaded, err error) {
	to, action, now := t.target, &t.action, time.Now()
	f = &loaded{Facts: call.NewFacts(call.NewHolder(now)), caller: *c, callerKey: p.taint.Starter(c.Name(), c.Subject), owner: ownership.Of(*c, to.Name, p.key)}
	f.resolved, err = p.resolveHolds(ctx, f.owner.Key, action)
	if err != nil {
		return f, err
	}
	if action.Body != nil && p.tracksValues() {
		f.values = p.taint.Values(c.Subject, action.Body)
	}
	if rule := p.known.Rule(to.Name, action.Tool); rule != nil && action.Effect == call.Works && c.Approval == nil {
		f.judged, f.targets = true, rule.Targets(action.Body.Content().Arguments)
	}
	for moved := true; moved; {
		f.reader = p.taint.Reader(f.caller)
		if err := p.lookup(ctx, f.Facts, p.query(f, to, action.Effect)); err != nil {
			return f, err
		}
		f.caller, moved, err = p.authorities.Join(f.caller, f.Facts, time.Now())
		if err != nil {
			return f, err
		}
	}
	f.caller.Origin.Subject = p.Subjects.Current(f.caller.Origin.Subject)
	if f.caller.Origin.Client != c.Origin.Client { // only the authority says whose client the user's token was for
		f.reader = p.taint.Reader(f.caller)
	}

	// PostgreSQL has sent most of these along, and SQLite needs no round trip for them.
	rest := slices.DeleteFunc(append(f.owner.Holders(f.names, f.Facts), f.reader.Holders()...), f.Loaded)
	if err := p.loadMarks(ctx, f.Facts, rest...); err != nil {
		return f, err
	}
	f.targets, err = p.judgeTargets(ctx, f, to)
	if err != nil {
		return f, err
	}
	f.commerce, err = p.commerce.Load(ctx, f.caller, f.owner.Key, to.Agent.Agent, *action, now)
	if err != nil {
		return f, err
	}
	if action.Effect.Acts() && c.Approval == nil && approvals.MayHave(f.callerKey, to.Name, f.Facts) {
		f.holds, err = p.holds.OfSubject(ctx, c.Subject)
	}
	return f, err
}

func (p *Proxy) query(f *loaded, to target, effect call.Effect) store.Query {
	c, names := &f.caller, f.names
	q := store.Query{
		Agent: to.Name, Owner: f.owner.Key, Tasks: names.Tasks(), Context: names.Context,
		Holders: slices.Concat(f.reader.Holders(), f.values.Holders(), authority.Holders(*c), []call.Key{f.callerKey}),
	}
	if names.Context != "" && names.Task == "" {
		q.Holders = append(q.Holders, f.owner.Chosen("memory", names.Context, time.Time{}))
	}
	if p.known.Judges() {
		q.Holders = append(q.Holders, p.known.Holders(*c, f.targets)...)
	}
	if effect == call.Stops {
		q.Holders = append(q.Holders, p.authorities.TaskHolder(call.Task{Owner: f.owner.Key, ID: names.Task}))
	}
	if c.Ticket != nil && c.Approval == nil && effect.Acts() {
		q.Count = p.key("messages", c.Ticket.Turn)
	}
	return q
}

// tracksValues reports whether anything could use them.
func (p *Proxy) tracksValues() bool {
	if p.sideEffects || p.Policy().ReadsTaint() {
		return true
	}
	draft := p.Draft()
	return draft != nil && draft.ReadsTaint()
}

// lookup asks the store, and adds its answer to facts.
func (p *Proxy) lookup(ctx context.Context, facts *call.Facts, q store.Query) error {
	slices.SortFunc(q.Holders, func(a, b call.Key) int { return bytes.Compare(a[:], b[:]) })
	q.Holders = slices.Compact(q.Holders)
	found, err := p.Store.Lookup(ctx, q)
	if err != nil {
		return err
	}
	facts.LoadTasks(q.Tasks, found.Tasks)
	facts.LoadMarks(append(q.Holders, found.Also...), found.Marks)
	if q.Context != "" {
		facts.Context = found.Context
	}
	if q.Context != "" || len(q.Tasks) > 0 {
		facts.Pruned = found.Pruned
	}
	if q.Count != (call.Key{}) {
		facts.Messages = found.Count
	}
	return nil
}

func (p *Proxy) loadMarks(ctx context.Context, facts *call.Facts, holders ...call.Key) error {
	if len(holders) == 0 {
		return nil
	}
	return p.lookup(ctx, facts, store.Query{Holders: holders})
}

// resolved is a request's names, with each hold's id replaced by the task that it stands for.
type resolved struct {
	names   call.Names
	aliases map[string]string // by real id, the hold's id that the request used
	// answering is the hold that the request names, if hopguard answers for it.
	// Otherwise through is that hold, and its task is the call's.
	answering, through *approvals.Hold
}

func (p *Proxy) resolveHolds(ctx context.Context, owner call.Key, action *call.Action) (resolved, error) {
	r := resolved{names: action.Names}
	if !slices.ContainsFunc(action.Names.Tasks(), approvals.IsID) {
		return r, nil
	}
	r.names.References, r.aliases = nil, map[string]string{}
	for _, id := range action.Names.References {
		switch h, err := p.ownHold(ctx, owner, id); {
		case err != nil:
			return r, err
		case h == nil:
			r.names.References = append(r.names.References, id)
		case h.Task != "": // of a task that is still held, the agent knows nothing to refer to
			r.names.References, r.aliases[h.Task] = append(r.names.References, h.Task), id
		}
	}
	switch h, err := p.ownHold(ctx, owner, action.Names.Task); {
	case err != nil:
		return r, err
	case h == nil:
	case standsForTask(h, action.Effect):
		r.names.Task, r.aliases[h.Task], r.through = h.Task, h.ID, h
	default:
		r.names, r.answering = call.Names{}, h
	}
	return r, nil
}

// standsForTask reports whether a request that names a hold is about the task that came of it.
// If its owner has not had the outcome yet, it gets that first: a message that was
// written without it must not reach the agent.
func standsForTask(h *approvals.Hold, effect call.Effect) bool {
	switch {
	case h.Task == "":
		return false
	case h.Told:
		return true
	case effect == call.Reads || effect == call.Follows:
		return !h.TaskOver
	}
	return effect != call.Works
}

// ownHold returns the owner's hold of that id, or nil. Another's is not found
// later either, unless the agent has such ids too.
func (p *Proxy) ownHold(ctx context.Context, owner call.Key, id string) (*approvals.Hold, error) {
	if !approvals.IsID(id) {
		return nil, nil
	}
	h, err := p.holds.Get(ctx, id)
	if errors.Is(err, approvals.ErrNotFound) || err == nil && h.Owner != owner.Hex() {
		return nil, nil
	}
	return h, err
}
