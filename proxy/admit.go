package proxy

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

// admit checks that the call has the kind of credential that this agent takes. Scopes wait for decide.
func (c *Call) admit() error {
	// With baggage too, or any service that an agent calls with both could replay them here.
	// Only an agent in forward mode joins its chain with a user's token, which was for itself.
	forwarded := c.ticket != nil && c.caller.Credential.Mode == config.Forward && c.token != nil && c.token.For(c.caller.Audience)
	if c.token != nil && c.token.Hop == nil && !forwarded && !c.token.For(c.agent.Audience) {
		return errBadToken.because(fmt.Errorf("the token's audience is not %s", c.agent.Audience))
	}
	if c.ticket != nil {
		return nil
	}
	if c.token != nil && c.caller != nil && !c.token.AllowsActor(c.caller.Name, c.caller.Identity.ClientID) {
		return refuse(delegationDenied, "the token's may_act does not name the calling agent")
	}
	if r, ok := errors.AsType[refusal](c.meetsCard(c.holds.Scopes())); ok && r.fault.Status == http.StatusUnauthorized {
		return r
	}
	return nil
}

// meetsCard enforces the card's security requirements, and the operator's.
func (c *Call) meetsCard(scopes tokens.Scopes) error {
	c.shown.Configured, c.shown.Scopes = c.caller != nil, scopes
	if !c.anonymous() {
		c.shown.Issuer = c.from.Subject.Issuer
	}
	err := c.card.Admit(c.shown)
	if lack, ok := errors.AsType[*targets.ScopeError](err); ok {
		r := refuse(insufficientScope, "this agent needs the scopes: "+lack.Needed.String())
		r.scopes = lack.Needed
		return r
	}
	switch {
	case err == nil:
		return nil
	case c.token == nil && c.caller == nil:
		return errNoCredential
	case errors.Is(err, targets.ErrIssuer) && c.ticket != nil:
		return refuse(delegationDenied, "this agent does not take users of the chain's issuer").because(err)
	case errors.Is(err, targets.ErrIssuer):
		return errBadToken.because(err)
	}
	return errNoCredential.because(err)
}
