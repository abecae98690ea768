package proxy

import (
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/limits"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

// identify finds out who is calling, and for whom. With an error it returns as much as it had found.
func (p *Proxy) identify(r *http.Request, in arrival, to target, action call.Action) (call.Caller, error) {
	if to.Agent != nil && to.card == nil {
		return call.Caller{}, call.ErrNoCard
	}
	caller, err := p.identifier.Who(r, p.door(in, to))
	if err != nil || unsettled(caller, action) {
		return caller, err
	}
	handles, _ := identity.SplitBaggage(r.Header["Baggage"])
	caller, err = p.identifier.ForWhom(r.Context(), caller, handles, in.time)
	if err != nil || to.Agent == nil {
		return caller, err
	}
	return caller, admit(caller, to)
}

// noteLost notes as much as can be known of a call that is refused for its address, for the record.
func (p *Proxy) noteLost(ctx context.Context, r *http.Request, t *trail, exchange call.Exchange) {
	t.action = exchange.Action()
	if t.target.Agent != nil {
		return
	}
	c, err := p.identify(r, t.arrival, target{}, call.Action{})
	facts := call.NewFacts(call.Key{})
	if err == nil && c.Ticket != nil && p.loadMarks(ctx, facts, authority.Holders(c)...) == nil {
		c, _, _ = p.authorities.Join(c, facts, t.time) // even an authority that has ended says whom it was for
	}
	t.caller = c
}

func (p *Proxy) door(in arrival, to target) identity.Door {
	if to.card != nil {
		return identity.Door{Listener: in.listener, KeyPlaces: to.card.KeyPlaces()}
	}
	door := identity.Door{Listener: in.listener, AnyTarget: true}
	if p.identifier.Agents.HasKeys() {
		for _, a := range p.served {
			if card := a.Card(); card != nil {
				door.KeyPlaces = append(door.KeyPlaces, card.KeyPlaces()...)
			}
		}
	}
	return door
}

// admit checks that the call has the kind of credential that its target takes. Scopes wait for decide.
func admit(c call.Caller, to target) error {
	if err := identity.CheckToken(c, to.Agent.Agent); err != nil || c.Ticket != nil {
		return err
	}
	if r, ok := errors.AsType[call.Refusal](meetsCard(&c, to, "", c.Grant.Scopes())); ok && r.Status == http.StatusUnauthorized {
		return r
	}
	return nil
}

// admitLate is admit for a call whose target is named only in its body, as on gRPC.
func (p *Proxy) admitLate(c call.Caller, to target, action call.Action) (target, error) {
	if to.Agent != nil || action.Target == "" {
		return to, nil
	}
	to = targetOf(p.Agents.Get(action.Target))
	if to.card == nil {
		return to, call.ErrNoCard
	}
	return to, admit(c, to)
}

// meetsCard enforces the card's security requirements, and the operator's, on a caller that has these scopes.
// tool is the one that it calls, or "".
func meetsCard(c *call.Caller, to target, tool string, scopes tokens.Scopes) error {
	if c.Alone { // it reaches no target
		return nil
	}
	shown := targets.Presented{Configured: c.Agent != nil, APIKey: c.Shown.APIKey, Basic: c.Shown.Basic, Certificate: c.Shown.Certificate, Scopes: scopes, Tool: tool}
	if !c.Anonymous() {
		shown.Issuer = c.Origin.Subject.Issuer
	}
	err := to.card.Admit(shown)
	if lack, ok := errors.AsType[*targets.ScopeError](err); ok {
		r := call.Refuse(call.InsufficientScope, "this agent needs the scopes: "+lack.Needed.String())
		r.Scopes = lack.Needed
		return r
	}
	switch {
	case err == nil:
		return nil
	case c.Stranger():
		return identity.ErrNoCredential
	case errors.Is(err, targets.ErrIssuer) && c.Ticket != nil:
		return call.Refuse(call.DelegationDenied, "this agent does not take users of the chain's issuer").Because(err)
	case errors.Is(err, targets.ErrIssuer):
		return identity.ErrBadToken.Because(err)
	}
	return identity.ErrNoCredential.Because(err)
}

// shareOf returns whose share of the limits a call counts against.
func (p *Proxy) shareOf(r *http.Request, c call.Caller) call.Key {
	if c.Ticket == nil && c.Anonymous() {
		return p.key("address", limits.Network(r, p.Config.TrustedProxies).String())
	}
	return p.share(c)
}

func (p *Proxy) share(c call.Caller) call.Key {
	if c.Ticket == nil {
		return c.Subject
	}
	return p.agentsShare(c.Subject, c.Name())
}

// agentsShare is apart from the user's own, or an agent could use up a user's rate,
// long after its task, with what it was once given.
func (p *Proxy) agentsShare(subject call.Key, agent string) call.Key {
	return p.key("share", subject.Raw(), agent)
}

// decode reads and parses the request.
func (p *Proxy) decode(r *http.Request, exchange call.Exchange, slot *limits.Slot) (call.Request, error) {
	body, err := slot.ReadBody(r, p.Config.Limits.Body)
	if err != nil {
		return nil, err
	}
	request, err := exchange.Decode(body)
	if err != nil {
		return nil, err
	}
	if webhook := request.Action().Names.Webhook; webhook != nil {
		return request, p.relays.Check(webhook)
	}
	return request, nil
}

// reserve takes what an action needs of its share, besides memory.
func (p *Proxy) reserve(slot *limits.Slot, action call.Action) error {
	if action.Effect.Acts() {
		if err := slot.MayAct(); err != nil {
			return err
		}
	}
	if action.Streams {
		return p.openStream(slot)
	}
	return nil
}

func (p *Proxy) openStream(slot *limits.Slot) error {
	opened, err := slot.Stream()
	if opened {
		p.Metrics.StreamOpened()
	}
	return err
}

func (p *Proxy) leave(slot *limits.Slot) {
	if slot != nil && slot.Leave() {
		p.Metrics.StreamClosed()
	}
}
