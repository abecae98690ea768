package identity

import (
	"context"
	"errors"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

var (
	errTwoChains = call.Refuse(call.DelegationDenied, "the token is for one task, and the handle in the request's baggage is for another")
	errFrozen    = call.Refuse(call.DelegationDenied, "the baggage header has the handle that this session was opened with, which may be another user's: "+
		"send the handle in params._meta.baggage, or, if the calling agent opens a session for each task, ask the operator to set `own_sessions: true` on it")
)

// ForWhomLate is ForWhom for a request whose body has a say. c is as Who returned
// it, and header has the handles in the baggage header.
func (id *Identifier) ForWhomLate(ctx context.Context, c call.Caller, join call.Join, header []string, now time.Time) (call.Caller, error) {
	handles, err := id.handlesOf(c, join, header)
	mayBeAlone := join.Need != call.NeedsChain && c.Agent != nil
	if err != nil && !mayBeAlone {
		return c, err
	}
	// An agent that is called lists tools for all its users. Its standing scopes say nothing about theirs.
	if join.Need == call.IgnoresChain && c.Agent != nil && c.Agent.URL != "" && c.Ticket == nil && !c.ShowsUser() {
		return id.Alone(ctx, c, now)
	}
	joined, err := id.ForWhom(ctx, c, handles, now)
	if mayBeAlone && errors.Is(err, errNoChain) {
		return id.Alone(ctx, c, now)
	}
	return joined, err
}

// handlesOf returns the handles that may be believed.
func (id *Identifier) handlesOf(c call.Caller, join call.Join, header []string) ([]string, error) {
	switch {
	case join.Need == call.IgnoresChain && c.Agent != nil:
		return nil, nil
	case c.Ticket != nil:
		for _, handle := range join.Handles {
			if t := id.Open(handle); t != nil && t.ID != c.Ticket.ID {
				return nil, errTwoChains
			}
		}
		return nil, nil
	case len(join.Handles) > 0:
		return join.Handles, nil
	case join.Frozen && c.Agent != nil && !c.Agent.OwnSessions:
		// Some clients send, for ever, the headers that they opened the session with.
		// Believed, that would run each user's calls on the first user's grant.
		return nil, errFrozen
	}
	return header, nil
}

// Alone returns a configured agent as one that acts for nobody, and holds no scope.
func (id *Identifier) Alone(ctx context.Context, c call.Caller, now time.Time) (call.Caller, error) {
	self := Standing(c.Agent)
	subject, err := id.Subjects.Of(ctx, self, "")
	return call.Caller{
		Agent: c.Agent, Shown: c.Shown, Token: c.Token, Alone: true, Subject: subject,
		Origin: call.Origin{Subject: self, IssuedAt: now, Path: []string{c.Agent.Name}},
		Grant:  tokens.NewGrant(self, tokens.Scopes{}, now.Add(time.Hour)),
	}, err
}
