package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// This file is the path of a call that must wait for a person, or that asks after
// one that had to. Nothing in it reaches a target: release.go sends what is approved.

const (
	pollHold = 100 * time.Millisecond
	// patience is how long a call waits for the answer to an approved request, unless its protocol says.
	// Some frameworks give up after 30 seconds.
	patience = 25 * time.Second
)

// errNowATask says that the hold which a call named has become a task while it waited.
var errNowATask = errors.New("the hold is now a task")

// hold answers a call with how its hold stands, or with what came of it.
func (p *Proxy) hold(ctx context.Context, judged *trail, f *loaded, request call.Request, a *answer) (outcome, error) {
	t := *judged // what is noted here must not stay, should the call be judged again
	h, err := p.holdFor(ctx, &t, f, request)
	if err != nil {
		return outcome{}, err
	}
	t.slot.GiveRequestMemory()
	result, repeat := heldOutcome(&t, h), t.verdict.match.Repeats != nil && h.State != call.HoldPending
	h, err = p.await(ctx, &t, h, a)
	if err != nil {
		return result, err
	}
	if f.answering != nil && t.action.Effect == call.Follows && standsForTask(h, call.Follows) {
		return result, errNowATask
	}

	t.verdict.hold = h
	answer, err := p.holds.Answer(ctx, h)
	switch {
	case err != nil:
		return result, err
	case answer != nil && answer.Stored != nil:
		result, err = p.collect(ctx, t, f, request, a, answer, repeat)
	default:
		result, err = p.answerHeld(ctx, &t, f, a)
	}
	if err != nil || ctx.Err() != nil { // a caller that has left has not been told
		return result, err
	}
	return result, p.holds.Tell(ctx, h, repeat)
}

// holdFor returns the hold that answers for a call: a new one, or the one that it names or repeats.
func (p *Proxy) holdFor(ctx context.Context, t *trail, f *loaded, request call.Request) (*approvals.Hold, error) {
	h := t.verdict.hold
	switch effect := t.action.Effect; {
	case h == nil:
		return p.openHold(ctx, t, f, request)
	case effect == call.Stops:
		canceled, err := p.holds.Cancel(ctx, h.ID)
		if errors.Is(err, approvals.ErrClosed) {
			return nil, call.Invalid(call.NotCancelable, "the held request has been sent, refused or discarded already")
		}
		return canceled, err
	case effect != call.Works && effect != call.Reads && effect != call.Follows:
		return nil, call.Invalid(call.Unsupported, "the agent has not been given this task; until then it can be fetched, subscribed to and cancelled")
	}
	sender, until := p.senderOf(t), tokenUntil(t)
	if !h.NeedsOwner(t.time.Add(time.Minute)) || t.verdict.closed || !until.IsZero() && !until.After(h.TokenUntil) {
		return h, nil
	}
	supplied, err := p.holds.Supply(ctx, h.ID, sender, until)
	if errors.Is(err, approvals.ErrClosed) {
		return supplied, nil
	}
	return supplied, err
}

func (p *Proxy) openHold(ctx context.Context, t *trail, f *loaded, request call.Request) (*approvals.Hold, error) {
	c, v := t.caller, t.verdict
	attempt := p.attempt(&t.action, v.Task, f)
	unknown, _ := taint.TargetLabels(v.targets)
	draft := approvals.Hold{
		Shown: approvals.Shown{
			ID: approvals.NewID(t.time), Created: t.time, Expires: t.time.Add(p.Config.Approvals.Expire),
			Call: t.id, Chain: v.chain, Path: c.Origin.Path, Subject: c.Origin.Subject.ID, Issuer: c.Origin.Subject.Issuer,
			Starter: c.Origin.Starter, Caller: c.Name(), Protocol: t.action.Protocol, Agent: t.target.Name, Tool: t.action.Tool,
			Context:      cmp.Or(v.Task.Context, call.NewHolder(t.time).UUID()),
			OperatorOnly: len(v.decision.Hold) > 0 || v.match.OperatorOnly(),
			Reasons:      v.holdReasons(),
			Sources:      v.taint.List(), Derived: taint.Labels(v.derived), Unknown: unknown, OverLimit: v.overLimit,
		},
		Internal: approvals.Internal{
			Summary: v.use.Purchase.Gist() + approvals.Summarize(t.action.Body), Owner: attempt.Owner.Hex(), SubjectKey: c.Subject.Hex(),
			Conversation: attempt.Conversation, Invented: v.Task.Context == "", Identity: attempt.Identity,
			Digest:  p.key("hold", attempt.Owner.Raw(), attempt.Conversation.Raw(), attempt.Context, attempt.Identity).Hex(),
			Cancels: authority.Cancels(c, v.Task), TokenUntil: tokenUntil(t),
			Rules: slices.Concat(v.decision.Hold, v.decision.OwnConfirm), Names: approvals.NamesIn(c.Origin.Subject.Issuer, c.Origin.Claims),
		},
	}
	draft.Replace(v.replaces)
	stored, err := request.Store()
	if err != nil {
		return nil, err
	}
	if err := p.store(ctx, f.Facts, store.Change{Marks: draft.Marks(f.callerKey, c.Ticket != nil), Capture: t.capture()}); err != nil {
		return nil, err
	}
	kept := approvals.Request{Stored: stored, Sender: new(p.senderOf(t)), Derived: v.derived, Targets: v.targets, Earlier: v.match.Shown(), Purchase: v.use.Purchase}
	h, created, err := p.holds.Open(context.WithoutCancel(ctx), draft, kept, p.Config.Limits.Holds)
	if errors.Is(err, approvals.ErrTooMany) {
		return nil, call.Refuse(call.RateLimited, "too many of this subject's requests wait for approval; cancel some, or wait for a decision").After(time.Minute)
	}
	if created {
		p.Log.Info("a request waits for approval", "agent", h.Agent, "see", "hopguard approvals show "+h.ID)
		go p.notify(*h)
	}
	return h, err
}

// senderOf returns what it takes to send a request later, in its caller's name.
func (p *Proxy) senderOf(t *trail) approvals.Sender {
	c := t.caller
	sender := approvals.Sender{Shown: c.Shown, Ticket: c.Ticket, Subject: c.Subject, Origin: c.Origin, Scopes: t.verdict.grant.Scopes().List(), Headers: http.Header{}}
	if !p.keepsToken {
		sender.Origin.Token = ""
	}
	passHeaders(sender.Headers, t.headers, t.target)
	for _, name := range []string{"Baggage", "Traceparent", "Tracestate"} {
		if values := t.headers[name]; len(values) > 0 {
			sender.Headers[name] = values
		}
	}
	return sender
}

// tokenUntil returns when the token that the target's credential needs expires, or zero if it needs none.
func tokenUntil(t *trail) time.Time {
	if !needsUsersToken(t.target.Agent.Agent) {
		return time.Time{}
	}
	return t.caller.Origin.TokenExpiry
}

func (p *Proxy) notify(h approvals.Hold) {
	if webhook := p.Config.Approvals.Webhook; webhook != "" {
		if err := approvals.Notify(context.Background(), webhook, &h, p.Config.PublicURL, p.Config.Console.URL); err != nil {
			p.Log.Warn("approvals.webhook failed", "approval", h.ID, "error", err)
		}
	}
}

// await keeps a call open while there is a reason to: a message for approvals.wait, a
// subscription until there is news, and any call for the answer to an approved request.
func (p *Proxy) await(ctx context.Context, t *trail, h *approvals.Hold, a *answer) (*approvals.Hold, error) {
	can := t.action.Patience
	decision, answer := t.time, t.time.Add(cmp.Or(can.Answer, patience))
	showsLink := can.ShowsLink && h.State == call.HoldPending && h.AsksUser()
	switch wait := p.Config.Approvals.Wait; {
	case h.State.Settled():
		return h, nil
	case t.action.Effect == call.Follows:
		decision, answer = call.ForGood, call.ForGood
		if err := a.held(h.Held(p.Config.PublicURL), true); err != nil {
			return nil, err
		}
	case showsLink && can.Person == 0: // it comes back once it has shown the link
		return h, nil
	case showsLink:
		decision = t.time.Add(max(can.Person, wait))
		answer = decision.Add(p.Config.Limits.FirstByte)
		if err := a.held(h.Held(p.Config.PublicURL), true); err != nil {
			return nil, err
		}
	case t.action.Effect == call.Works && wait > 0:
		decision, answer = t.time.Add(wait), t.time.Add(wait+p.Config.Limits.FirstByte)
	case h.State == call.HoldPending:
		return h, nil
	}
	if err := p.Store.Commit(ctx, store.Change{Record: t.record(heldOutcome(t, h))}); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if t.action.Streams || showsLink {
		a.stayAlive()
		defer p.watch(t, stop)()
	}
	for {
		now := time.Now()
		waitsForPerson := h.State == call.HoldPending || h.NeedsOwner(now)
		if h.State.Settled() || now.After(answer) || waitsForPerson && now.After(decision) {
			return h, nil
		}
		if h.State == call.HoldApproved {
			p.attend(h.ID) // sooner than the next look at the store
		}
		select {
		case <-ctx.Done():
			return nil, call.AsRefusal(context.Cause(ctx))
		case <-can.GivenUp:
			return h, nil
		case <-time.After(pollHold):
		}
		latest, err := p.holds.Get(ctx, h.ID)
		if err != nil && ctx.Err() == nil {
			return nil, err
		}
		h = cmp.Or(latest, h)
	}
}

// heldOutcome is that of a call which hopguard answers for a hold.
func heldOutcome(t *trail, h *approvals.Hold) outcome {
	o := outcome{decision: audit.Allow, hold: h}
	if t.action.Effect == call.Works {
		o.decision, o.reason, o.detail = audit.Hold, call.ApprovalRequired, strings.Join(h.Reasons, "; ")
	}
	return o
}

const notPassedOn = "The message that you have just sent was not passed on."

// answerHeld speaks for the hold, since its target has said nothing.
func (p *Proxy) answerHeld(ctx context.Context, t *trail, f *loaded, a *answer) (outcome, error) {
	h := t.verdict.hold
	result := heldOutcome(t, h)
	result.status, result.state = http.StatusOK, string(h.State)
	if err := p.Store.Commit(context.WithoutCancel(ctx), store.Change{Record: t.record(result)}); err != nil {
		return outcome{}, err
	}
	result.onRecord = true
	held := h.Held(p.Config.PublicURL)
	if f.answering != nil && t.action.Effect == call.Works {
		held.Text = notPassedOn + " " + held.Text
	}
	return result, a.held(held, false)
}

// collect passes on the answer that a hold has kept, as if the target had just given it.
func (p *Proxy) collect(ctx context.Context, t trail, f *loaded, request call.Request, a *answer, kept *approvals.Answer, repeat bool) (outcome, error) {
	h := t.verdict.hold
	if p.revoked(t.verdict.chain, t.caller.Origin) && !t.verdict.closed {
		return outcome{}, call.ErrRevoked
	}
	out, err := request.Replay(kept.Stored)
	if err != nil {
		return outcome{}, err
	}
	if err := p.loadMarks(ctx, f.Facts, kept.Task.Memory); err != nil {
		return outcome{}, err
	}
	madeTask := t.verdict.Task.ID == "" // else the caller has named the task by its own id
	t.verdict.Task = kept.Task
	s := p.newPassage(&permit{trail: &t, facts: f}, a)
	s.outcome, s.status, s.stored = heldOutcome(&t, h), http.StatusOK, true
	s.outcome.reason, s.outcome.detail = "", "nothing was sent: the caller was given the answer that its hold had kept"
	if madeTask && h.Task != "" {
		s.addAlias(h.Task, h.ID)
	}
	switch {
	case repeat:
		s.notices.first = "hopguard: " + h.Sentence(p.Config.PublicURL) + " This is the answer to it. Nothing was sent again."
	case f.answering != nil && t.action.Effect == call.Works:
		s.notices.first = "hopguard: " + notPassedOn + " " + h.Sentence(p.Config.PublicURL) + " This is the answer to it."
	}
	s.clean(request.Cleaner, kept.Secrets...)
	pieces, err := s.receive(ctx, out, 0)
	if err != nil {
		return s.result(), asTargets(err)
	}
	s.outcome.state = out.State.Name
	a.begin(nil, false)
	err = s.deliver(ctx, append(pieces, s.flush()...), true)
	return s.result(), err
}
