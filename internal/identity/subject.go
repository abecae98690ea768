package identity

import (
	"context"
	"fmt"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

var errNoChain = call.Refuse(call.DelegationDenied, "the call acts for nobody: forward the token or the baggage header that came with the task, or ask the operator for standing_scopes")

// ForWhom settles whom a caller acts for: the chain that it joins, the user whose
// token it shows, the calling agent itself, or nobody. handles are those in its baggage.
func (id *Identifier) ForWhom(ctx context.Context, c call.Caller, handles []string, now time.Time) (call.Caller, error) {
	if c.Ticket == nil {
		ticket, err := id.ticketAmong(handles, c)
		if err != nil {
			return c, err
		}
		c.Ticket = ticket
	}
	user := c.ShowsUser()
	if c.Ticket != nil {
		c.Subject = c.Ticket.Subject
		if !user {
			return c, nil
		}
		shown, err := id.Subjects.Of(ctx, c.Token.Subject, c.Token.FormerID)
		if err == nil && shown != c.Subject {
			return c, errTwoCallers
		}
		return c, err
	}

	// With no token to take an expiry from, it moves in steps, so that minted tokens can be reused.
	until := now.Truncate(10 * time.Minute).Add(time.Hour)
	switch {
	case user:
		c.Origin.Claims, c.Origin.IssuedAt, c.Origin.FormerID = c.Token.Claims, c.Token.IssuedAt, c.Token.FormerID
		c.Grant = tokens.NewGrant(c.Token.Subject, c.Token.Scopes, c.Token.Expiry)
	case c.Agent == nil:
		c.Grant = tokens.NewGrant(tokens.Subject{Issuer: tokens.AnonymousIssuer, ID: "anonymous"}, tokens.Scopes{}, until)
	case c.Agent.StandingScopes != nil:
		if c.Token != nil && c.Token.Expiry.Before(until) {
			until = c.Token.Expiry
		}
		c.Origin = call.Origin{IssuedAt: now}
		c.Grant = tokens.NewGrant(Standing(c.Agent), tokens.NewScopes(c.Agent.StandingScopes...), until)
	default:
		return c, errNoChain
	}
	c.Origin.Subject = c.Grant.Subject()
	if c.Agent != nil {
		c.Origin.Starter, c.Origin.Path = c.Agent.Name, []string{c.Agent.Name}
	}
	subject, err := id.Subjects.Of(ctx, c.Origin.Subject, c.Origin.FormerID)
	c.Subject = subject
	return c, err
}

// Standing returns the subject of an agent's calls for no user.
func Standing(a *config.Agent) tokens.Subject {
	return tokens.Subject{Issuer: tokens.AgentIssuer, ID: a.Name}
}

// ticketAmong returns the ticket of the calling agent's own handle, if it sent one.
func (id *Identifier) ticketAmong(handles []string, c call.Caller) (found *call.Ticket, err error) {
	for _, handle := range handles {
		t := id.Open(handle)
		if t != nil && c.Stranger() {
			// Served as anonymous, the agent would read the reply unfenced and stay untainted.
			return nil, call.Refuse(call.Unauthenticated, "baggage alone does not say who is calling: forward the token too, or use the calling agent's `identity`")
		}
		if t == nil || t.Agent != c.Name() {
			continue
		}
		if found != nil && found.ID != t.ID {
			return nil, call.Refuse(call.DelegationDenied, "the baggage has the handles of two tasks; send the one that this call is for")
		}
		found = t
	}
	return found, nil
}

// CheckToken refuses a user's token that is not meant for this target, or for this calling agent.
func CheckToken(c call.Caller, target *config.Agent) error {
	if c.Token == nil || c.Token.Hop != nil {
		return nil
	}
	// The audience counts inside a chain too, or any service that an agent calls with
	// its token and its baggage could replay both here. The exception is an agent in
	// forward mode, which was given the user's token for itself.
	forwarded := c.Ticket != nil && c.Agent.Credential.Mode == config.Forward && c.Token.For(c.Agent.Audience)
	if !forwarded && !c.Token.For(target.Audience) {
		return ErrBadToken.Because(fmt.Errorf("the token's audience is not %s", target.Audience))
	}
	if c.Ticket == nil && c.Agent != nil && !c.Token.AllowsActor(c.Agent.Name, c.Agent.Identity.ClientID) {
		return call.Refuse(call.DelegationDenied, "the token's may_act does not name the calling agent")
	}
	return nil
}
