package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// This file is the path of an approved request, which hopguard sends whether or not any caller waits.

const (
	pollApproved = 250 * time.Millisecond
	// maxAnswerText bounds what the approver is shown of the target's answer, in bytes.
	maxAnswerText = 16 << 10
)

// sendApproved attends to the holds that are due, until ctx ends.
func (p *Proxy) sendApproved(ctx context.Context) {
	for tick := time.Tick(pollApproved); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		due, _ := p.holds.Due(ctx) // while the store is down calls fail and say so; this just tries again
		for _, id := range due {
			p.attend(id)
		}
	}
}

func (p *Proxy) attend(id string) {
	p.Process.attend(id, func(ctx context.Context) {
		_, err := p.recovering(ctx, id, func(ctx context.Context) (outcome, error) {
			h, err := p.holds.Tidy(ctx, id)
			if err != nil || h.State != call.HoldApproved || h.NeedsOwner(time.Now()) {
				return outcome{}, err
			}
			return outcome{}, p.release(ctx, h)
		})
		// With a conflict, another replica was first or a person has changed their mind.
		if err != nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, approvals.ErrClosed) && p.failures.Allow() {
			p.Log.Warn("an approved request could not be sent yet", "approval", id, "error", cmp.Or(call.AsRefusal(err).Cause, err))
		}
	})
}

// release checks an approved request again, and sends it. After an error the hold is still approved, and is tried again.
func (p *Proxy) release(ctx context.Context, h *approvals.Hold) error {
	restored, err := p.holds.Restored(ctx, h)
	if err != nil {
		return err
	}
	if restored {
		return p.holds.AskAgain(ctx, h, "It was approved before the store was restored or restarted, and may have been sent since. Check before you approve it again.", false)
	}
	kept, err := p.holds.Request(ctx, h)
	if err != nil {
		return err
	}
	t := trail{arrival: entry{p: p, base: p.Config.PublicURL}.arrive(kept.Sender.Headers), target: targetOf(p.Agents.Get(h.Agent)), caller: p.approvedCaller(h, kept)}
	t.action = call.Action{Protocol: h.Protocol, Tool: h.Tool} // for the record, should the request no longer be readable
	ctx, span := p.startSpan(ctx, t.headers)
	t.trace, t.slot = traceID(ctx), p.limits.Resume(p.share(t.caller))
	defer p.leave(t.slot)

	request, facts, err := p.checkApproved(ctx, &t, h, kept.Stored)
	switch r := call.AsRefusal(err); {
	case err == nil && needsOperator(h, &t.verdict) && !t.verdict.use.ChangedSince(kept.Purchase):
		return p.holds.AskAgain(ctx, h, "Its user has confirmed it, but the policy now asks for an operator.", true)
	case err == nil:
	case r.Reason == call.Unavailable || r.Reason == call.CardUnverified:
		return err
	default:
		state, result := call.HoldFailed, outcome{}.refused(r, cmp.Or(r.Status, http.StatusBadRequest))
		if errors.Is(r, authority.ErrCanceled) {
			state = call.HoldCanceled
		}
		p.report(span, &t, result)
		return p.holds.Refuse(ctx, h, state, "hopguard refused it: "+r.Reason+".", t.record(result))
	}

	if err := p.holds.Claim(ctx, h); err != nil {
		return err
	}
	defer p.keepLease(ctx, h.ID)()
	var result outcome
	var settled approvals.Outcome
	if t.verdict.use.PaysCheckout() {
		result, settled = p.sendIfUnchanged(ctx, t, h, kept, request)
	} else {
		result, settled = p.sendHeld(ctx, &t, facts, request)
	}
	p.report(span, &t, result)
	return p.settle(ctx, h.ID, settled)
}

// needsOperator reports whether a hold that its user confirmed is now an operator's to decide.
func needsOperator(h *approvals.Hold, v *verdict) bool { return h.ByUser && len(v.decision.Hold) > 0 }

// approvedCaller returns the hold's caller, with the approval as its authority.
func (p *Proxy) approvedCaller(h *approvals.Hold, kept approvals.Request) call.Caller {
	s := kept.Sender
	s.Origin.Subject = p.Subjects.Current(s.Origin.Subject)
	return call.Caller{
		Agent: p.Config.Agents[h.Caller], Shown: s.Shown, Ticket: s.Ticket, Subject: s.Subject, Origin: s.Origin, Parent: h.Call,
		Grant: tokens.NewGrant(s.Origin.Subject, tokens.NewScopes(s.Scopes...), time.Now().Add(authority.MaxLife)),
		Approval: &call.Approval{
			Hold: h.ID, By: h.DecidedBy, Chain: h.Chain, Context: h.Context, Sources: sources.Of(h.Sources...), Derived: kept.Derived, Targets: kept.Targets, Cancels: h.Cancels,
		},
	}
}

// checkApproved is the path from decode to decide. Scopes, `deny` and revocation may all have changed since the request was held.
func (p *Proxy) checkApproved(ctx context.Context, t *trail, h *approvals.Hold, stored []byte) (request call.Request, facts *loaded, err error) {
	switch {
	case t.target.Agent == nil || t.caller.Name() != h.Caller:
		t.caller.Ticket = nil
		return nil, facts, errNoAgent.Because(errors.New("its agent or its caller is no longer configured"))
	case t.target.card == nil:
		return nil, facts, call.ErrNoCard
	}
	// The list may be a moment old, and an operator who revokes and then approves must not be overtaken.
	if err := p.Revocations.Refresh(ctx, p.Store); err != nil {
		return nil, facts, err
	}
	request, err = p.restore(h.Protocol, stored, t.target, t.id)
	if err != nil {
		return nil, facts, err
	}
	t.action = request.Action()
	t.digest = p.digest(t.target, t.action)
	facts, err = p.load(ctx, &t.caller, t)
	if err != nil {
		return nil, facts, err
	}
	t.verdict, err = p.decide(ctx, t, facts)
	return request, facts, err
}

// restore has the target's adapter read a held request.
func (p *Proxy) restore(protocol string, stored []byte, to target, callID string) (call.Request, error) {
	switch {
	case protocol == mcp.Protocol && to.MCP != nil:
		return p.mcp.Restore(stored, to.Agent.Agent, callID)
	case protocol == a2a.Protocol && to.MCP == nil:
		return p.a2a.Restore(stored, to.Agent.Agent, callID)
	}
	return nil, errNoAgent.Because(errors.New("its target's name has been given to another kind of target"))
}

// keepLease shows the other replicas that this one is still sending, until stop is called.
func (p *Proxy) keepLease(ctx context.Context, id string) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for tick := time.Tick(approvals.Lease / 4); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-tick:
				_ = p.holds.Renew(ctx, id) // at worst it is `unknown` until it is settled
			}
		}
	}()
	return stop
}

// sendHeld is the path from commit on. It returns what came of the request, for the record and for its hold.
func (p *Proxy) sendHeld(ctx context.Context, t *trail, facts *loaded, request call.Request) (outcome, approvals.Outcome) {
	pm, err := p.commit(ctx, t, facts)
	if err != nil {
		return p.unanswered(ctx, t, outcome{}, err)
	}
	var text transcript
	var last call.Output
	var answer approvals.Answer
	s := p.newPassage(pm, &text)
	s.keep = func(out call.Output) { last, answer.Stored = out, out.Piece.Store() }
	result, err := s.run(ctx, request)
	if err != nil {
		return p.unanswered(ctx, t, result, err)
	}

	answer.Secrets, answer.Task, answer.Text = s.secrets, s.follower.Task, approvals.Excerpt(text.String(), maxAnswerText)
	settled := approvals.Outcome{State: call.HoldDone, Answer: &answer, TaskOver: last.State.Ended}
	if s.follower.HasTask() {
		settled.Task = s.follower.Task.ID
	}
	if last.Kind == call.Failure || last.State.Failed || last.State.Canceled {
		settled.State = call.HoldFailed
	}
	return result, settled
}

// unanswered records a sending that gave no usable answer. It has failed only if it is certain that nothing was done.
func (p *Proxy) unanswered(ctx context.Context, t *trail, sofar outcome, err error) (outcome, approvals.Outcome) {
	r := call.AsRefusal(err)
	result := sofar.refused(r, cmp.Or(r.Status, http.StatusBadGateway))
	_ = p.recordRefusal(ctx, t, result) // the hold says the same
	detail := "The operator finds the cause under the call " + t.id + "."
	if result.state != "" {
		return result, approvals.Outcome{State: call.HoldUnknown, Detail: detail}
	}
	return result, approvals.Outcome{State: call.HoldFailed, Detail: "Its target did not take it. " + detail}
}

// settle stores the outcome. It tries for a while, since only this replica knows it.
func (p *Proxy) settle(ctx context.Context, id string, o approvals.Outcome) (err error) {
	for range 60 {
		err = p.holds.Settle(context.WithoutCancel(ctx), id, o)
		if err == nil || ctx.Err() != nil {
			break
		}
		time.Sleep(time.Second)
	}
	return err
}

// A transcript is the audience of an approved request: the cleaned text, for the approver.
type transcript struct{ strings.Builder }

func (t *transcript) begin(http.Header, bool) {}

func (t *transcript) send(pieces ...call.Piece) error {
	for _, p := range pieces {
		t.WriteString(p.Text())
	}
	return nil
}
