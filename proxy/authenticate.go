package proxy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

var (
	errNoCredential = refuse(unauthenticated, "this agent needs a credential of a kind that its card names; a calling agent's key may also be sent as a bearer token")
	errBadKey       = refuse(invalidToken, "the key or password is not valid")
	errBadToken     = refuse(invalidToken, "the token is not valid for this agent; get a new one from an issuer that its card names")
	errTwoCallers   = refuse(invalidToken, "the call's credentials belong to different agents or users")
	errNoChain      = refuse(delegationDenied, "the call acts for nobody: forward the token or the baggage header that came with the task, or ask the operator for standing_scopes")
)

// authenticate finds out who is calling, and for whom, from the headers alone: a stranger's body is never read.
func (c *Call) authenticate() error {
	if c.agent != nil {
		if c.card = c.agent.Card(); c.card == nil {
			return errNoCard
		}
	}
	if err := c.identify(); err != nil {
		return err
	}
	if err := c.findSubject(); err != nil {
		return err
	}
	if c.agent != nil {
		if err := c.admit(); err != nil {
			return err
		}
	}
	return c.takeShare()
}

// identify checks every credential that was shown. A bad one is never outweighed by a good one.
func (c *Call) identify() error {
	if c.caller = c.entry.only; c.caller != nil {
		// A listener needs no credential, so any web page open on that host could otherwise post to it.
		if origin := c.r.Header.Get("Origin"); origin != "" && !slices.Contains(c.p.Config.CORS.Origins, origin) {
			return errNoCredential.because(errors.New("a web page called an agent's listener"))
		}
	}
	var cert *x509.Certificate
	if state := c.r.TLS; state != nil && len(state.PeerCertificates) > 0 {
		cert = state.PeerCertificates[0]
		if a := c.p.identities.byCertificate(cert); a != nil && len(state.VerifiedChains) > 0 {
			c.shown.Certificate = true
			if err := c.knownAs(a); err != nil {
				return err
			}
		}
	}
	for _, place := range c.keyPlaces() {
		// Another agent's card must not turn a header that all calls have into a bad key.
		if key := apiKey(c.r, place); key != "" && (c.card != nil || c.p.identities.byKey(key) != nil) {
			if err := c.showKey(key); err != nil {
				return err
			}
		}
	}

	headers := c.r.Header["Authorization"]
	if len(headers) == 0 {
		return nil
	}
	scheme, credential, _ := strings.Cut(headers[0], " ")
	switch credential = strings.TrimSpace(credential); {
	case len(headers) > 1:
		return errTwoCallers
	case c.p.identities.byKey(headers[0]) != nil: // some cards name Authorization as the key's header
		return c.showKey(headers[0])
	case strings.EqualFold(scheme, "basic"):
		_, password, _ := c.r.BasicAuth()
		c.shown.Basic = true
		return c.showKey(password)
	case !strings.EqualFold(scheme, "bearer"):
		return errNoCredential
	case c.p.identities.byKey(credential) != nil:
		return c.showKey(credential)
	}
	return c.showToken(credential, cert)
}

// keyPlaces are those of the agent's card, or of every card while gRPC's tenant is still unread.
func (c *Call) keyPlaces() []targets.KeyPlace {
	var places []targets.KeyPlace
	if c.card != nil {
		places = slices.Clone(c.card.KeyPlaces())
	} else if len(c.p.identities.keys) > 0 {
		for _, a := range c.p.served {
			if card := a.Card(); card != nil {
				places = append(places, card.KeyPlaces()...)
			}
		}
	}
	return slices.DeleteFunc(places, func(p targets.KeyPlace) bool { return strings.EqualFold(p.Name, "Authorization") })
}

func (c *Call) showKey(key string) error {
	a := c.p.identities.byKey(key)
	if a == nil {
		return errBadKey
	}
	c.shown.APIKey = true
	return c.knownAs(a)
}

func (c *Call) knownAs(a *targets.Agent) error {
	if c.caller != nil && c.caller != a {
		return errTwoCallers.because(fmt.Errorf("the call has credentials of both %s and %s", c.caller.Name, a.Name))
	}
	c.caller = a
	return nil
}

func (c *Call) showToken(raw string, cert *x509.Certificate) error {
	if known, err := c.showExchanged(raw); known || err != nil {
		return err
	}
	token, err := c.p.Verifier.Verify(c.ctx, raw, cert)
	if errors.Is(err, tokens.ErrUnavailable) {
		return refuse(unavailable, "the token's issuer cannot be reached; try again later").because(err)
	} else if err != nil {
		return errBadToken.because(err)
	}
	if clients := c.p.exchangeClients; token.Opaque && len(clients) > 0 && (token.ClientID == "" || slices.Contains(clients, token.ClientID)) {
		// Only the issuer can tell whether two opaque tokens are the same, so this may be an exchanged one, respelt.
		return errBadToken.because(errors.New("with an agent in exchange mode, introspection must give a client_id, and not hopguard's own"))
	}
	c.token = token
	if token.Hop != nil {
		c.rec.Subject = token.Subject.ID
		return c.showHop(token.Hop)
	}
	c.from.Token = raw
	issuer := token.Subject.Issuer
	inherited, err := c.p.Subjects.Inherited(c.ctx, token.Subject, token.FormerID)
	if err != nil {
		return err
	}
	c.bySubject = cmp.Or(byClaim(c.p.identities.subs, issuer, token.Subject.ID), byClaim(c.p.identities.subs, issuer, inherited))
	if c.bySubject != nil {
		return c.knownAs(c.bySubject)
	}
	// A user's token names the client that fetched it, which may have handed it on. So it decides only if nothing else does.
	if a := byClaim(c.p.identities.clients, issuer, token.ClientID); a != nil {
		if c.from.Client = a.Name; c.caller == nil || token.Machine {
			return c.knownAs(a)
		}
	}
	return nil
}

// showHop takes a token that was made for an agent. It can only ever continue that agent's chain.
func (c *Call) showHop(hop *tokens.Hop) error {
	a := c.p.Agents.Get(hop.Agent)
	if a == nil {
		return errBadToken.because(errors.New("the token was made for an agent that is no longer configured"))
	}
	if err := c.knownAs(a); err != nil {
		return err
	}
	if len(a.MayCall) == 0 {
		return refuse(delegationDenied, a.Name+" may not call other agents: it has no may_call")
	}
	if c.ticket = c.p.openHandle(hop.Handle); c.ticket == nil {
		return errEnded
	}
	return nil
}

// findSubject settles whom the call acts for: the chain that it joins, the user whose token it shows, the calling agent itself, or nobody.
func (c *Call) findSubject() (err error) {
	if c.ticket == nil {
		if c.ticket, err = c.ticketInBaggage(); err != nil {
			return err
		}
	}
	user := c.token != nil && c.token.Hop == nil && !c.callersOwnToken()
	if c.ticket != nil {
		if user {
			key, err := c.p.Subjects.Of(c.ctx, c.token.Subject, c.token.FormerID)
			if err != nil {
				return err
			}
			if key != c.ticket.Subject {
				return errTwoCallers
			}
		}
		c.subject, c.rec.Chain = c.ticket.Subject, c.ticket.Chain
		return nil
	}

	// With no token to take an expiry from, it moves in steps, so that minted tokens can be reused.
	until := c.rec.Time.Truncate(10 * time.Minute).Add(time.Hour)
	switch {
	case user:
		c.from.FormerID, c.from.Claims, c.from.IssuedAt = c.token.FormerID, c.token.Claims, c.token.IssuedAt
		c.holds = tokens.NewGrant(c.token.Subject, c.token.Scopes, c.token.Expiry)
	case c.caller == nil:
		c.holds = tokens.NewGrant(tokens.Subject{Issuer: tokens.AnonymousIssuer, ID: "anonymous"}, tokens.Scopes{}, until)
	case c.caller.StandingScopes != nil:
		if c.token != nil && c.token.Expiry.Before(until) {
			until = c.token.Expiry
		}
		c.from = origin{IssuedAt: c.rec.Time}
		c.holds = tokens.NewGrant(standing(c.caller), tokens.NewScopes(c.caller.StandingScopes...), until)
	default:
		return errNoChain
	}
	c.from.Subject = c.holds.Subject()
	if c.caller != nil {
		c.from.Path = []string{c.caller.Name}
	}
	c.subject, err = c.p.Subjects.Of(c.ctx, c.from.Subject, c.from.FormerID)
	return err
}

// callersOwnToken reports whether the token stands for the calling agent, and for no user.
func (c *Call) callersOwnToken() bool {
	if c.caller == nil {
		return false
	}
	return c.bySubject == c.caller ||
		c.token.Machine && byClaim(c.p.identities.clients, c.token.Subject.Issuer, c.token.ClientID) == c.caller
}

func standing(a *targets.Agent) tokens.Subject {
	return tokens.Subject{Issuer: tokens.AgentIssuer, ID: a.Name}
}
