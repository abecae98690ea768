package proxy

import (
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/limits"
)

// This file settles whom a call is for where its body has a say, as on a session that an agent shares among its users.

// unsettled reports whether identify has left open whom an agent's call is for.
func unsettled(c call.Caller, action call.Action) bool { return action.Join.InBody && c.Agent != nil }

// enter lets a call in against its share. One that is unsettled pays in join, or all of an agent's users would share one rate.
func (p *Proxy) enter(r *http.Request, t *trail) (*limits.Slot, error) {
	if unsettled(t.caller, t.action) {
		return p.limits.EnterUnpaid(p.key("reading", t.caller.Name())), nil
	}
	return p.limits.Enter(p.shareOf(r, t.caller), t.time)
}

// join returns the caller with the chain that its request names.
func (p *Proxy) join(ctx context.Context, t *trail) (call.Caller, error) {
	c, join := t.caller, t.action.Join
	if !unsettled(c, t.action) && len(join.Handles) == 0 {
		return c, nil
	}
	header, _ := identity.SplitBaggage(t.headers["Baggage"])
	c, err := p.identifier.ForWhomLate(ctx, c, join, header, t.time)
	if err == nil {
		err = admit(c, t.target)
	}
	if err != nil {
		return c, err
	}
	standing := c.Agent != nil && c.Ticket == nil && !c.ShowsUser()
	if standing && join.Need != call.NeedsChain && meetsCard(&c, t.target, "", c.Grant.Scopes()) != nil {
		c, err = p.identifier.Alone(ctx, c, t.time) // its standing scopes are for something else
	}
	if err != nil || t.slot.Paid() {
		return c, err
	}
	return c, t.slot.MoveTo(p.share(c), t.time)
}

// loadOrAlone is load, but a request that needs no chain outlives the one that its baggage names.
// Refused, it could cost an agent the session that all its users share.
func (p *Proxy) loadOrAlone(ctx context.Context, t *trail) (*loaded, error) {
	facts, err := p.load(ctx, &t.caller, t)
	r, _ := errors.AsType[call.Refusal](err)
	byToken := t.caller.Token != nil && t.caller.Token.Hop != nil
	if r.Reason != call.AuthorityEnded || t.action.Join.Need == call.NeedsChain || byToken {
		return facts, err
	}
	alone, err := p.identifier.Alone(ctx, t.caller, t.time)
	if err != nil {
		return facts, err
	}
	return p.load(ctx, &alone, t)
}

// party returns whom a permit's ids and sessions are bound to.
func (pm *permit) party() call.Party {
	c, owner := pm.caller, pm.facts.owner
	return call.Party{Owner: owner.Key, SessionOwner: owner.OfSession(c), Subject: c.Subject, User: pm.p.Verifier.Sub(c.Origin.Subject), Alone: c.Alone}
}
