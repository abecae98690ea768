// Package identity finds out who is calling, and for whom. It reads only
// headers, so a stranger's body is never parsed.
package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// The refusals of a credential.
var (
	ErrNoCredential = call.Refuse(call.Unauthenticated, "this agent needs a credential of a kind that its card names; a calling agent's key may also be sent as a bearer token")
	ErrBadToken     = call.Refuse(call.InvalidToken, "the token is not valid for this agent; get a new one from an issuer that its card names")
	errBadKey       = call.Refuse(call.InvalidToken, "the key or password is not valid")
	errTwoCallers   = call.Refuse(call.InvalidToken, "the call's credentials belong to different agents or users")
)

// An Identifier checks the credentials of calls.
type Identifier struct {
	Agents Directory
	// Verify checks a token but for its audience. Its error is a Refusal, or the cause of ErrBadToken.
	Verify func(ctx context.Context, token string, cert *x509.Certificate) (*tokens.Principal, error)
	// Open returns the ticket in a handle, or nil.
	Open     func(handle string) *call.Ticket
	Subjects Subjects
	// Origins are the web origins whose pages may call.
	Origins []string
}

// Subjects keeps track of subjects whose ids have changed. See package subjects.
type Subjects interface {
	Of(ctx context.Context, s tokens.Subject, formerID string) (call.Key, error)
	Inherited(ctx context.Context, s tokens.Subject, formerID string) (string, error)
}

// A Door is the way by which a request came in.
type Door struct {
	Listener  *config.Agent // whose identity.listener it is; nil for the public address
	KeyPlaces []KeyPlace    // where the target's card asks for a key
	// AnyTarget is set while the target is not known, so that KeyPlaces are those of every card.
	AnyTarget bool
}

// A KeyPlace is where an API key goes.
type KeyPlace struct {
	In   string // "header", "query" or "cookie"
	Name string
}

func (place KeyPlace) read(r *http.Request) string {
	switch place.In {
	case "query":
		return r.URL.Query().Get(place.Name)
	case "cookie":
		if cookie, err := r.Cookie(place.Name); err == nil {
			return cookie.Value
		}
		return ""
	}
	return r.Header.Get(place.Name)
}

// Who checks every credential that a request shows. A bad one is never outweighed
// by a good one. With an error it returns as much as it had found, for the record.
func (id *Identifier) Who(r *http.Request, door Door) (c call.Caller, err error) {
	c.Agent = door.Listener
	// A listener needs no credential, so any web page open on that host could otherwise post to it.
	if origin := r.Header.Get("Origin"); c.Agent != nil && origin != "" && !slices.Contains(id.Origins, origin) {
		return c, ErrNoCredential.Because(errors.New("a web page called an agent's listener"))
	}
	var cert *x509.Certificate
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		cert = r.TLS.PeerCertificates[0]
		if a := id.Agents.byCertificate(cert); a != nil && len(r.TLS.VerifiedChains) > 0 {
			c.Shown.Certificate = true
			if err := knownAs(&c, a); err != nil {
				return c, err
			}
		}
	}
	for _, place := range door.KeyPlaces {
		key := place.read(r)
		// Another agent's card must not turn a header that all calls have into a bad key.
		if key == "" || strings.EqualFold(place.Name, "Authorization") || door.AnyTarget && id.Agents.byKey(key) == nil {
			continue
		}
		if err := id.withKey(&c, key); err != nil {
			return c, err
		}
	}
	// A user's token takes the Authorization header, and most cards name no other place for a key.
	// Any other value here is ignored, since it may be for a gateway or for the agent.
	if key := r.Header.Get("X-Api-Key"); key != "" && id.Agents.byKey(key) != nil {
		if err := id.withKey(&c, key); err != nil {
			return c, err
		}
	}
	err = id.withAuthorization(&c, r, cert)
	return c, err
}

// withAuthorization and the functions below it add to c what one credential shows.
func (id *Identifier) withAuthorization(c *call.Caller, r *http.Request, cert *x509.Certificate) error {
	headers := r.Header["Authorization"]
	if len(headers) == 0 {
		return nil
	}
	scheme, credential, _ := strings.Cut(headers[0], " ")
	credential = strings.TrimSpace(credential)
	switch {
	case len(headers) > 1:
		return errTwoCallers
	case id.Agents.byKey(headers[0]) != nil: // some cards name Authorization as the key's header
		return id.withKey(c, headers[0])
	case strings.EqualFold(scheme, "basic"):
		_, password, _ := r.BasicAuth()
		c.Shown.Basic = true
		return id.withKey(c, password)
	case !strings.EqualFold(scheme, "bearer"):
		return ErrNoCredential
	case id.Agents.byKey(credential) != nil:
		return id.withKey(c, credential)
	}
	return id.withToken(r.Context(), c, credential, cert)
}

func (id *Identifier) withKey(c *call.Caller, key string) error {
	a := id.Agents.byKey(key)
	if a == nil {
		return errBadKey
	}
	c.Shown.APIKey = true
	return knownAs(c, a)
}

func knownAs(c *call.Caller, a *config.Agent) error {
	if c.Agent != nil && c.Agent != a {
		return errTwoCallers.Because(fmt.Errorf("the call has credentials of both %s and %s", c.Agent.Name, a.Name))
	}
	c.Agent = a
	return nil
}

func (id *Identifier) withToken(ctx context.Context, c *call.Caller, raw string, cert *x509.Certificate) error {
	token, err := id.Verify(ctx, raw, cert)
	if r, ok := errors.AsType[call.Refusal](err); ok {
		return r
	}
	if errors.Is(err, tokens.ErrUnavailable) {
		return call.Refuse(call.Unavailable, "the token's issuer cannot be reached; try again later").Because(err)
	}
	if expired, ok := errors.AsType[tokens.ExpiredError](err); ok {
		c.Expired = expired.Principal
	}
	if err != nil {
		return ErrBadToken.Because(err)
	}
	c.Token = token
	if token.Hop != nil {
		return id.withHop(c, token.Hop)
	}
	c.Origin.Token, c.Origin.TokenExpiry = raw, token.Expiry
	inherited, err := id.Subjects.Inherited(ctx, token.Subject, token.FormerID)
	if err != nil {
		return err
	}
	if a := id.Agents.bySubject(token.Subject, inherited); a != nil {
		c.Shown.OwnToken = true
		return knownAs(c, a)
	}
	client := id.Agents.byClient(token)
	if client == nil {
		return nil
	}
	c.Origin.Client = client.Name
	if c.Agent != nil && !token.Machine {
		return nil // the client that fetched a user's token may have handed it on to this agent
	}
	c.Shown.OwnToken = token.Machine
	return knownAs(c, client)
}

// withHop takes a token that was made for an agent. It can only ever continue that agent's chain.
func (id *Identifier) withHop(c *call.Caller, hop *tokens.Hop) error {
	a := id.Agents.names[hop.Agent]
	if a == nil {
		return ErrBadToken.Because(errors.New("the token was made for an agent that is no longer configured"))
	}
	if err := knownAs(c, a); err != nil {
		return err
	}
	if !a.Delegates() {
		return call.Refuse(call.DelegationDenied, a.Name+" may not call other agents: it has no may_call")
	}
	c.Ticket = id.Open(hop.Handle)
	if c.Ticket == nil {
		return call.ErrEnded
	}
	return nil
}
