package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/limits"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// An outcome is how a call went. The zero outcome is of one that was refused before it had any.
type outcome struct {
	decision             string
	status               int // 0 while the call is under way
	reason, detail       string
	failed               bool // hopguard or the target did, whatever status the caller is given
	task, context, state string
	findings             []string
	gained               sources.Set
	// hold is set if hopguard answered for a hold, and sent nothing.
	hold *approvals.Hold
	// onRecord says that the call has been recorded as ended, so that any further record amends that one.
	onRecord bool
}

// forwarded returns the outcome of a call that is about to be sent.
func forwarded(t *trail) outcome {
	return outcome{decision: audit.Allow, task: t.verdict.Task.ID, context: t.verdict.Task.Context}
}

func (o outcome) forwarded() bool { return o.decision == audit.Allow && o.hold == nil }

// refused returns o, ended by a refusal. A call that was forwarded stays allowed.
func (o outcome) refused(r call.Refusal, status int) outcome {
	if o.decision == "" || o.decision == audit.Hold && r.Reason != "" {
		o.decision = audit.Deny
	}
	o.status, o.reason, o.detail = status, r.Reason, detailOf(r)
	o.failed = max(status, r.Status) >= http.StatusInternalServerError
	return o
}

func detailOf(r call.Refusal) string {
	if r.Cause == nil {
		return r.Message
	}
	return fmt.Sprintf("%.500s", strings.ToValidUTF8(r.Cause.Error(), "?"))
}

// A ruling is a verdict in the words of the record.
type ruling struct {
	decision, reason, detail string
	heldAnyway               bool // by no rule
}

// rulingOf describes a verdict, and the refusal that came with it, if any.
func rulingOf(v *verdict, refusal error) ruling {
	switch {
	case refusal != nil:
		r := call.AsRefusal(refusal)
		return ruling{decision: audit.Deny, reason: r.Reason, detail: detailOf(r)}
	case v.held() && v.hold == nil:
		return ruling{audit.Hold, call.ApprovalRequired, strings.Join(v.holdReasons(), "; "), v.decision.Verdict() == audit.Allow}
	}
	return ruling{decision: audit.Allow}
}

// record builds the audit record of a call from as far as it has come.
func (t *trail) record(o outcome) *audit.Record {
	c, v := &t.caller, &t.verdict
	r := &audit.Record{
		Kind: t.kind, Call: t.id, Chain: cmp.Or(v.chain, chainOf(c), t.id), Parent: c.Parent, Time: t.time, Trace: t.trace,
		Caller: c.Name(), Path: c.Origin.Path, Agent: t.target.name(),
		Protocol: t.action.Protocol, Binding: t.action.Binding, Operation: t.action.Operation, Tool: t.action.Tool,
		ScopesHeld: c.Grant.Scopes().List(), ScopesOffered: v.offered, Policy: v.policy, Claims: v.claims,
		Sources: v.taint, Derived: taint.Labels(v.derived), Gained: o.gained.List(),
		Decision: o.decision, Reason: o.reason, Detail: o.detail, Status: o.status, Findings: t.action.Findings,
		Task: cmp.Or(o.task, v.Task.ID, t.action.Names.Task), Context: cmp.Or(o.context, v.Task.Context), State: o.state, Amends: o.onRecord,
	}
	r.Subject, r.Issuer = t.subject()
	r.Judged, r.HeldAnyway = v.judged, o.decision == audit.Hold && v.decision.Verdict() == audit.Allow
	r.Unknown, r.Known = taint.TargetLabels(v.targets)
	r.Digest, r.Draft, r.DraftDetail = t.digest, v.draft.decision, v.draft.detail
	if o.decision == audit.Allow {
		r.Would, r.WouldReason, r.Detail = v.would.decision, v.would.reason, cmp.Or(o.detail, v.would.detail)
		r.HeldAnyway = v.would.heldAnyway
	}
	if t.target.card != nil {
		r.Card = t.target.card.Digest
	}
	if o.status != 0 {
		r.DurationMS = float64(time.Since(t.time).Microseconds()) / 1000
	}
	for _, finding := range o.findings {
		if !slices.Contains(r.Findings, finding) {
			r.Findings = append(slices.Clip(r.Findings), finding)
		}
	}
	if o.forwarded() && t.kind == audit.KindCall && !c.Alone {
		r.ScopesGranted, r.Credential = v.grant.Scopes().List(), t.target.Credential.Mode
		r.Unnarrowed = r.Credential == config.Forward
	}
	if hashes := v.use.Hashes; len(hashes) > 0 {
		r.Mandate, r.Checkout, r.StoodIn = hashes[0], strings.Join(hashes[1:], ""), v.use.StandsIn
	}
	if pays := v.use.Payment(); pays != nil {
		r.Amount, r.Currency, r.Payee = pays.Amount, pays.Currency, pays.Payee
	}
	if a := c.Approval; a != nil {
		r.Approval, r.DecidedBy = a.Hold, a.By
	}
	if h := o.hold; h != nil {
		r.Approval, r.DecidedBy, r.Task, r.Context = h.ID, h.DecidedBy, h.ID, h.Context
	}
	return r
}

// subject returns whom the call was for, as far as that is known.
func (t *trail) subject() (id, issuer string) {
	c := &t.caller
	switch token := cmp.Or(c.Token, c.Expired); {
	case c.Anonymous() && t.slot == nil: // a stranger who was not let in
		return "", ""
	case c.Origin.Subject.ID != "" || token == nil:
		return c.Origin.Subject.ID, c.Origin.Subject.Issuer
	case token.Hop != nil: // its authority has not been read, and hopguard's token does not name the user's issuer
		return token.Subject.ID, ""
	default:
		return token.Subject.ID, token.Subject.Issuer
	}
}

// recordRefusal only counts, past a rate, those that no share has paid for: they could fill the disk.
func (p *Proxy) recordRefusal(ctx context.Context, t *trail, o outcome) error {
	r := t.record(o)
	if o.failed && p.failures.Allow() {
		p.Log.Warn("a call failed", "call", r.Call, "agent", r.Agent, "reason", r.Reason, "cause", r.Detail)
	}
	if !t.slot.Paid() || t.caller.Stranger() && !o.forwarded() && t.kind == audit.KindCall {
		counted := limits.Refusal{Protocol: r.Protocol, Agent: r.Agent, Reason: r.Reason, Status: r.Status}
		if c := t.caller; !c.Stranger() || c.Expired != nil {
			counted.Subject, counted.Issuer, counted.Caller = r.Subject, r.Issuer, r.Caller
		}
		if !p.limits.Records(counted, t.time) {
			p.Metrics.Unrecorded(r.Reason)
			return nil
		}
	}
	return p.Store.Commit(context.WithoutCancel(ctx), store.Change{Record: r})
}

// recordCounted writes one record for each kind of refusal that was only counted.
func (p *Proxy) recordCounted(ctx context.Context) {
	for r, n := range p.limits.TakeCounted() {
		now := time.Now()
		err := p.Store.Commit(context.WithoutCancel(ctx), store.Change{Record: &audit.Record{
			Kind: audit.KindCall, Call: audit.NewID(now), Time: now, Operation: "CountedRefusals", Decision: audit.Deny,
			Subject: r.Subject, Issuer: r.Issuer, Caller: r.Caller, Protocol: r.Protocol, Agent: r.Agent, Reason: r.Reason, Status: r.Status, Count: n,
			Detail: fmt.Sprintf("%d refusals were counted, and not recorded one by one", n),
		}})
		if err != nil {
			p.limits.Count(r, n)
		}
	}
}
