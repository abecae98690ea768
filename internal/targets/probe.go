package targets

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/tokens"
)

// A probe returns one of these, nil for success, or the error of an agent that cannot be reached.
var (
	ErrRejected     = errors.New("the agent rejects hopguard's credential")
	ErrInconclusive = errors.New("inconclusive")
)

// Probe tries the agent's configured credential. The agent must have a card.
func (a *Agent) Probe(ctx context.Context) error {
	card, secret := a.Card(), a.Credential.Value
	switch a.Credential.Mode {
	case config.Minted:
		return a.ProbeMinted(ctx, card.source, a.set.keys.Keyring, a.mint())
	case config.Exchange, config.Forward:
		return fmt.Errorf("%w: this mode needs a user's token", ErrInconclusive)
	case config.ClientCredentials:
		token, err := a.clientToken(ctx)
		if err != nil {
			return err
		}
		secret = token
	}
	return a.probe(ctx, card.source.Interfaces[0], func(r *http.Request) { card.Present(r, secret) })
}

func (a *Agent) mint() tokens.Mint {
	return tokens.Mint{Issuer: a.set.cfg.PublicURL, Audience: a.URL, Agent: a.Name}
}

// ownToken mints a token with the issuer, audience and agent of m. It is for no
// user and belongs to no chain, so the agent cannot call others with it.
func ownToken(k *tokens.Keyring, m tokens.Mint, scopes []string) (string, error) {
	subject := tokens.Subject{Issuer: tokens.AgentIssuer, ID: "hopguard.probe"}
	m.Sub = subject.Issuer + "#" + subject.ID
	m.Grant = tokens.NewGrant(subject, tokens.NewScopes(scopes...), time.Now().Add(time.Minute))
	return k.Mint(m)
}

// ProbeMinted tries a minted token with the issuer, audience and agent of m.
func (u *Upstream) ProbeMinted(ctx context.Context, card *cardverify.Card, k *tokens.Keyring, m tokens.Mint) error {
	token, err := ownToken(k, m, scopesOf(card))
	if err != nil {
		return err
	}
	return u.probe(ctx, card.Interfaces[0], func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) })
}

// probe asks for a task that does not exist. Any answer in A2A's terms shows
// that the agent took the credential.
func (u *Upstream) probe(ctx context.Context, i cardverify.Interface, present func(*http.Request)) error {
	ctx, cancel := context.WithTimeout(ctx, FetchTimeout)
	defer cancel()
	q, err := probeRequest(i)
	if err != nil {
		return err
	}
	req, err := q.Upstream(ctx, i.URL)
	if err != nil {
		return err
	}
	present(req)
	resp, err := u.Transport(a2a.Lane(q)).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := wire.ReadReply(q, resp, wire.Limits{Body: u.limits.Body, Event: u.limits.Event, Depth: u.limits.JSONDepth})
	if err == nil {
		_, err = reply.Next()
	}
	switch {
	case errors.Is(err, wire.ErrCredential):
		return ErrRejected
	case err != nil:
		return fmt.Errorf("%w: the answer to GetTask is not A2A: %w", ErrInconclusive, err)
	}
	return nil
}

func probeRequest(i cardverify.Interface) (*wire.Request, error) {
	r := &http.Request{Method: http.MethodPost, URL: &url.URL{}, Header: http.Header{"Content-Type": {"application/json"}}}
	q := wire.Detect(r, "")
	body := `{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"hopguard-probe-` + rand.Text() + `"}}`
	if err := q.Decode(r, []byte(body), config.DefaultLimits().JSONDepth); err != nil {
		return nil, err
	}
	q.Binding = map[string]wire.Binding{cardverify.JSONRPC: wire.JSONRPC, cardverify.REST: wire.REST, cardverify.GRPC: wire.GRPC}[i.Binding]
	switch {
	case i.Version == wire.V1.Version():
		q.Tenant = i.Tenant
	case q.Binding == wire.REST:
		q.Dialect = wire.REST03
	default:
		q.Dialect = wire.JSONRPC03
	}
	return q, nil
}
