package proxy

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// An exchanged token looks like a user's. Taken for one, it would start a fresh chain,
// free of its limits. So hopguard remembers each, as one that can only continue its agent's.
type exchanged struct {
	Handle string    `json:"handle"`
	Sum    call.Key  `json:"sum"` // of the whole token
	Expiry time.Time `json:"expiry"`
	agent  string
}

const (
	markIssued = "issued:" // on the keyed hash of the token; + the agent that it is for

	// An issuer may take a token for longer than it said.
	exchangedLife = 24 * time.Hour
	// An agent may go on forwarding its first token for as long as its task's owner renews the authority.
	delegatedLife = 7 * 24 * time.Hour
)

// exchange trades the user's token for one that is narrowed to the target.
func (p *Proxy) exchange(ctx context.Context, pm *permit) (tokens.Issued, error) {
	from, exchanger := pm.caller.Origin, p.exchangers[pm.target.Name]
	request, life := tokens.Exchange{SubjectToken: from.Token, Issuer: from.Subject.Issuer, Grant: pm.verdict.grant}, exchangedLife
	if pm.handle != "" {
		request.Share, life = pm.verdict.Authority.Hex(), delegatedLife
	}
	issued, err := exchanger.Exchange(ctx, request)
	if err != nil {
		return issued, err
	}
	key := p.issuedKey(issued.Token)
	if key == p.issuedKey(from.Token) {
		return issued, errors.New("the issuer gave back the caller's own token")
	}
	known, err := p.findExchanged(ctx, key)
	if err != nil {
		return issued, err
	}
	if known != nil {
		// Some issuers answer from a cache. With one token for two tasks, the agent's calls could join the wrong one.
		if t := p.authorities.Open(known.Handle); known.agent != pm.target.Name || pm.handle != "" && (t == nil || t.ID != pm.verdict.Authority) {
			exchanger.Forget(issued.Token)
			return issued, errors.New("the issuer gave the same token for two tasks; link this agent by `identity` and baggage, with another credential.mode")
		}
		return issued, nil
	}
	value, err := json.Marshal(exchanged{Handle: pm.handle, Sum: p.key("token", issued.Token), Expiry: issued.Expiry})
	if err != nil {
		return issued, err
	}
	mark := call.Mark{Holder: key, Name: markIssued + pm.target.Name, Value: value, Expires: issued.Expiry.Add(life)}
	return issued, p.store(ctx, pm.facts.Facts, store.Change{Marks: []call.Mark{mark}})
}

// issuedKey is of a JWT's claims alone: an agent could spell the rest another way that its issuer still accepts.
func (p *Proxy) issuedKey(token string) call.Key {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		if claims, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")); err == nil && strings.HasPrefix(string(claims), `{"`) {
			return p.key("issued", string(claims))
		}
	}
	return p.key("issued", token)
}

func (p *Proxy) findExchanged(ctx context.Context, key call.Key) (*exchanged, error) {
	found, err := p.Store.Lookup(ctx, store.Query{Holders: []call.Key{key}})
	if err != nil || len(found.Marks) == 0 {
		return nil, err
	}
	x := &exchanged{agent: strings.TrimPrefix(found.Marks[0].Name, markIssued)}
	return x, json.Unmarshal(found.Marks[0].Value, x)
}

// verify is the Verifier's, but it knows the tokens that hopguard got for agents by exchange.
func (p *Proxy) verify(ctx context.Context, raw string, cert *x509.Certificate) (*tokens.Principal, error) {
	if len(p.exchangeClients) == 0 {
		return p.Verifier.Verify(ctx, raw, cert)
	}
	switch x, err := p.findExchanged(ctx, p.issuedKey(raw)); {
	case err != nil:
		return nil, call.ErrCheck.Because(err)
	case x == nil:
	case x.Sum != p.key("token", raw) || x.Handle == "" && time.Now().After(x.Expiry):
		return nil, errors.New("an exchanged token has been altered, or has expired")
	default:
		return &tokens.Principal{Hop: &tokens.Hop{Agent: x.agent, Handle: x.Handle, Exchanged: true}}, nil
	}
	token, err := p.Verifier.Verify(ctx, raw, cert)
	if err == nil && token.Opaque && (token.ClientID == "" || slices.Contains(p.exchangeClients, token.ClientID)) {
		// Only the issuer can tell whether two opaque tokens are the same, so this may be an exchanged one, respelt.
		return nil, errors.New("with an agent in exchange mode, introspection must give a client_id, and not hopguard's own")
	}
	return token, err
}
