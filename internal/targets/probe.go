package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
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
	return a.probe(ctx, card.interfaces[0], func(r *http.Request) { card.Present(r, secret) })
}

func (a *Agent) mint() tokens.Mint {
	return tokens.Mint{Issuer: a.set.cfg.PublicURL, Audience: a.URL, Agent: a.Name}
}

// ownToken mints a token with the issuer, audience and agent of m. Unless m names one it is for no
// user, and it belongs to no chain, so the agent cannot call others with it.
func ownToken(k *tokens.Keyring, m tokens.Mint, scopes []string) (string, error) {
	subject := tokens.Subject{Issuer: tokens.AgentIssuer, ID: "hopguard.probe"}
	m.Sub = cmp.Or(m.Sub, subject.Issuer+"#"+subject.ID)
	m.Grant = tokens.NewGrant(subject, tokens.NewScopes(scopes...), time.Now().Add(time.Minute))
	return k.Mint(m)
}

// MintedCredential presents a token of hopguard's own, with the issuer, audience and agent of m.
func MintedCredential(k *tokens.Keyring, m tokens.Mint) (cardverify.Credential, error) {
	token, err := ownToken(k, m, nil)
	return func(r *http.Request) { present(r, cardverify.Scheme{}, token) }, err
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
	f := formOf(i)
	q := wire.NewProbe(wire.Endpoint{Binding: f.binding, Dialect: f.dialect, Tenant: i.Tenant})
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
