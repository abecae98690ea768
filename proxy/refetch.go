package proxy

import (
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/acp"
	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/store"
)

// This file is the path of an approved request that completes a checkout. Such a request
// names no amount, and the checkout may have changed while it waited.

var errNotFetched = call.ErrTarget.Because(errors.New("the checkout could not be fetched again, or was being changed, so its completion was not sent"))

// sendIfUnchanged is sendHeld if the checkout is still what the approver was shown. Otherwise it holds the request anew.
func (p *Proxy) sendIfUnchanged(ctx context.Context, t trail, h *approvals.Hold, kept approvals.Request, completion call.Request) (outcome, approvals.Outcome) {
	fetched, err := p.fetchCheckout(ctx, t, completion)
	if err != nil {
		return p.unanswered(ctx, &t, outcome{}, errNotFetched.Because(errors.Join(errNotFetched.Cause, call.AsRefusal(err).Cause)))
	}
	// Policy judges the total that has just been stored.
	request, facts, err := p.checkApproved(ctx, &t, h, kept.Stored)
	switch {
	case err != nil:
		return p.unanswered(ctx, &t, outcome{}, err)
	case !t.verdict.use.Purchase.Cart.Same(fetched):
		return p.unanswered(ctx, &t, outcome{}, errNotFetched)
	case !t.verdict.use.ChangedSince(kept.Purchase) && !needsOperator(h, &t.verdict):
		return p.sendHeld(ctx, &t, facts, request)
	}

	t.verdict.replaces = h
	next, err := p.openHold(ctx, &t, facts, request)
	if err != nil {
		return p.unanswered(ctx, &t, outcome{}, err)
	}
	result := heldOutcome(&t, next)
	result.status, result.state = http.StatusOK, string(next.State)
	_ = p.Store.Commit(context.WithoutCancel(ctx), store.Change{Record: t.record(result)}) // nothing is sent, and the two holds say the same
	detail := "The checkout changed after it was approved, so it is held anew as " + next.ID + "."
	return result, approvals.Outcome{State: call.HoldCanceled, Detail: detail, Next: next.ID}
}

// fetchCheckout asks the merchant, on the completion's authority and with a record of its own. It returns nil if the answer has no cart.
func (p *Proxy) fetchCheckout(ctx context.Context, t trail, completion call.Request) (cart *acp.Cart, err error) {
	arguments, err := acp.ReadArguments(t.action.Body.Content().Arguments)
	if err != nil {
		return nil, err
	}
	t.arrival = entry{p: p, base: t.base}.arrive(t.headers)
	t.trace = traceID(ctx)
	get, err := completion.(call.ToolCall).Beside(acp.Get, arguments.ForGet(), t.id)
	if err != nil {
		return nil, err
	}
	t.action, t.digest = get.Action(), ""
	facts, err := p.load(ctx, &t.caller, &t)
	if err != nil {
		return nil, err
	}
	t.verdict.use, err = facts.commerce.Check(t.verdict.Task, facts.Facts, t.time)
	if err != nil {
		return nil, err
	}
	pm, err := p.commit(ctx, &t, facts)
	if err != nil {
		return nil, err
	}
	s := p.newPassage(pm, &transcript{})
	s.keep = func(out call.Output) { _, cart = commerce.CartIn(out) }
	result, err := s.run(ctx, get)
	if err != nil {
		p.unanswered(ctx, &t, result, err)
	}
	return cart, err
}
