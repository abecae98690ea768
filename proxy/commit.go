package proxy

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// A permit says that a call has passed every check and is on disk. Only this file makes one.
type permit struct {
	*trail
	facts  *loaded
	handle string // the agent's way back into the chain; "" if it has no authority
}

// commit stores the call's record, and all that the target's own calls will be judged by.
func (p *Proxy) commit(ctx context.Context, t *trail, f *loaded) (*permit, error) {
	change, handle := p.effects(t, f)
	change.Record, change.Capture = t.record(forwarded(t)), t.capture()
	if err := p.storeCall(ctx, t, f.Facts, change); err != nil {
		return nil, err
	}
	if t.action.Effect == call.Stops {
		if err := p.holds.CancelUnder(ctx, t.caller.Subject, p.authorities.Attached(t.verdict.Task, t.verdict.Authority, f.Facts)); err != nil {
			return nil, err
		}
	}
	return &permit{t, f, handle}, nil
}

// storeCall stores what effects returned. The record of a call that spends goes with its charge, and comes last.
func (p *Proxy) storeCall(ctx context.Context, t *trail, facts *call.Facts, change store.Change) error {
	if !t.verdict.use.Reserves() {
		return p.store(ctx, facts, change)
	}
	record := change.Record
	change.Record = nil
	if err := p.store(ctx, facts, change); err != nil {
		return err
	}
	err := p.commerce.Reserve(context.WithoutCancel(ctx), t.verdict.use, record)
	if err != nil { // a commit whose answer was lost may have been stored
		p.endUse(ctx, t, false)
	}
	return err
}

// endUse frees the checkout of a call that is over. Unless its target may have acted, it also gives back what the call was charged.
func (p *Proxy) endUse(ctx context.Context, t *trail, mayHaveActed bool) {
	if err := p.commerce.End(context.WithoutCancel(ctx), t.verdict.use, t.id, mayHaveActed); err != nil {
		p.Log.Warn("a call's mandate may stay charged, or its checkout busy", "call", t.id, "error", err)
	}
}

// effects returns what an allowed call changes before it is sent, and the handle for its target.
func (p *Proxy) effects(t *trail, f *loaded) (change store.Change, handle string) {
	c, v, effect := t.caller, &t.verdict, t.action.Effect
	if effect.Acts() {
		// A context that is in use must not be pruned, and with it its taint.
		if v.Task.Context != "" && p.Config.Audit.Retention > 0 {
			change.Tasks, change.Marks = []call.Task{ownership.ContextRow(v.Task, t.time)}, taint.Kept(v.Task.Memory, f.Facts)
		}
		change.Marks = slices.Concat(
			change.Marks,
			authority.Drop(v.Task, v.decision.DropScopes),
			p.taint.Down(c, t.target.Agent.Agent, v.Task, v.Named, v.taint, f.Facts, t.time),
			f.values.SaidByUser(c, v.taint, f.Facts, t.time),
			p.keepWords(t, f))
	}
	if effect == call.Stops { // even if the agent says that it is too late: its user wants no more done
		change.Marks = p.authorities.Cancel(p.authorities.Attached(v.Task, v.Authority, f.Facts), t.time)
	}

	live := v.Task.ID == "" && effect.Acts() || v.Task.ID != "" && !v.Task.Ended
	if !t.target.Delegates() || !live || v.closed {
		return change, ""
	}
	c.Origin = p.originToKeep(c, t.action)
	marks, handle := p.authorities.Give(authority.Gift{
		Caller: c, Agent: t.target.Name, ID: v.Authority, Task: v.Task, Call: t.id, Chain: v.chain, Grant: v.grant, Poll: effect != call.Works,
	}, f.Facts, t.time)
	change.Marks = append(change.Marks, marks...)
	return change, handle
}

// maxAsked bounds what is kept of the message that began a turn, in bytes.
const maxAsked = 4 << 10

// originToKeep has no more of the user's than some later hop may need.
func (p *Proxy) originToKeep(c call.Caller, action call.Action) call.Origin {
	o := c.Origin
	if !p.keepsToken {
		o.Token = ""
	}
	if c.Ticket == nil && action.Effect == call.Works && (p.sideEffects || p.Policy().Holds()) {
		content := action.Body.Content()
		o.Asked = strings.Join(content.Texts, "\n")
		if o.Asked == "" {
			o.Asked = approvals.Summarize(action.Body)
		}
		o.Asked = approvals.Excerpt(o.Asked, maxAsked)
	}
	return o
}

// store makes a change durable, less the marks that are there already. It goes on if the caller leaves.
func (p *Proxy) store(ctx context.Context, facts *call.Facts, change store.Change) (err error) {
	change.Marks, err = facts.Unstored(change.Marks)
	if err != nil || change.Record == nil && change.Capture == nil && len(change.Tasks)+len(change.Marks) == 0 {
		return err
	}
	err = p.Store.Commit(context.WithoutCancel(ctx), change)
	if errors.Is(err, store.ErrForeignTask) {
		return ownership.ErrForeign
	}
	if err == nil {
		facts.Stored(change.Marks)
	}
	return err
}
