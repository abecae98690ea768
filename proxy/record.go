package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
)

// record stores the call, and all that the agent's own calls will be judged by, before the agent sees any of it.
func (c *Call) record() error {
	c.rec.Decision, c.rec.Reason, c.rec.Detail, c.rec.Status = audit.Allow, "", "", 0
	c.rec.ScopesGranted = c.grant.Scopes().List()
	c.rec.Credential = c.agent.Credential.Mode
	c.rec.Unnarrowed = c.agent.Credential.Mode == config.Forward
	if c.out.Op.Acts() {
		for _, scope := range c.decision.DropScopes {
			c.mark(c.task.Handle, markDropped+scope, nil, forGood)
		}
		c.passTaintDown()
		c.noteUsersValues()
	}
	c.giveAuthority()
	if err := c.commit(true); err != nil {
		c.rec.Decision = ""
		return err
	}
	return nil
}

// recordOutcome stores how the call went, before the caller is told.
func (c *Call) recordOutcome(status int) error {
	if c.handle != "" && !c.hasTask() { // a plain message, a failure, or a caller that left
		c.endAuthority(c.gives)
	}
	c.rec.Status = status
	c.rec.DurationMS = float64(time.Since(c.rec.Time).Microseconds()) / 1000
	return c.commit(true)
}

// recordRefusal counts, past a rate, those of callers with no valid credential: they could fill the disk.
func (c *Call) recordRefusal(status int) error {
	c.rec.Status = status
	if stranger := c.caller == nil && c.token == nil; stranger && c.rec.Decision != audit.Allow && !c.p.limits.strangers.Allow() {
		c.p.limits.counted.Add(1)
		c.p.Metrics.Unrecorded(c.rec.Reason)
		return nil
	}
	c.tasks = nil
	return errors.Join(c.recordOutcome(status), c.settle())
}

// recordCounted writes one record for the refusals that were only counted.
func (p *Proxy) recordCounted(ctx context.Context) {
	n := p.limits.counted.Swap(0)
	if n == 0 {
		return
	}
	now := time.Now()
	err := p.Store.Commit(context.WithoutCancel(ctx), store.Change{Record: &audit.Record{
		Call: audit.NewID(now), Time: now, Kind: audit.KindCall, Operation: "CountedRefusals", Decision: audit.Deny, Reason: unauthenticated, Status: http.StatusUnauthorized,
		Detail: fmt.Sprintf("%d refusals of callers with no valid credential were counted, and not recorded one by one", n),
	}})
	if err != nil {
		p.limits.counted.Add(n)
	}
}

// commit makes what the call has gathered durable. It goes on if the caller leaves.
func (c *Call) commit(withRecord bool) error {
	change := store.Change{Tasks: c.tasks, Marks: c.marks}
	if withRecord {
		c.describe()
		change.Record = &c.rec
	} else if len(c.tasks) == 0 && len(c.marks) == 0 {
		return nil
	}
	c.tasks, c.marks = nil, nil
	err := c.p.Store.Commit(context.WithoutCancel(c.ctx), change)
	if errors.Is(err, store.ErrForeignTask) {
		c.task.ID = ""
		return errForeign
	} else if err != nil {
		c.marks = change.Marks // c.known lists them, so nothing would add them to the refusal's commit
	}
	return err
}

// describe fills in the record from as far as the call has come.
func (c *Call) describe() {
	r := &c.rec
	r.Agent, r.Caller, r.Path = c.agentName(), c.callerName(), c.from.Path
	r.Operation, r.Binding = c.operation(), c.in.Binding.String()
	r.Kind, r.Protocol = audit.KindCall, "a2a"
	if r.Operation == string(notification) {
		r.Kind = audit.KindNotification
	}
	if c.share != nil || !c.anonymous() {
		r.Subject, r.Issuer = cmp.Or(c.from.Subject.ID, r.Subject), c.from.Subject.Issuer
	}
	r.Chain = cmp.Or(r.Chain, r.Call)
	if c.card != nil {
		r.Card = c.card.Digest
	}
	r.Task, r.Context = c.task.ID, c.task.Context
	if r.Task == "" && c.message != nil {
		r.Task = c.in.TaskID
	}
	if a := c.approval; a != nil && c.permit == nil {
		r.Task, r.Context = a.ID, a.Context
	}
}

func (c *Call) agentName() string {
	if c.agent == nil {
		return ""
	}
	return c.agent.Name
}

// operation leaves out a method that the caller made up: it could be any text, of any length.
func (c *Call) operation() string {
	op := cmp.Or(c.message, c.in).Op
	if op != notification && op.Extension() && (c.agent == nil || !slices.Contains(c.agent.Methods, string(op))) {
		return ""
	}
	return string(op)
}
