package tokens

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// MaxHopLife bounds the life of a token that is made for an agent.
	MaxHopLife = time.Hour
	// A cached token is used again if it has this long to live, or if a new one
	// would expire no later.
	minReuse = 10 * time.Minute
	// The size of each cache of tokens. It is more than the users that a replica
	// sees during one token's life.
	cachedTokens = 200_000
)

// ErrExpired means that a token or a grant has run out.
var ErrExpired = errors.New("the token has expired")

// A Mint describes the token for one hop.
type Mint struct {
	Issuer   string   // hopguard's public URL
	Audience string   // the URL of the agent that gets the token
	Agent    string   // that agent's name
	Sub      string   // the subject as agents see it: see [Verifier.Sub]
	Handle   string   // links the agent's onward calls to this one; "" if it makes none
	Actors   []string // the agents that have called so far, first to last
	Grant    Grant
}

// ownClaims are the claims of RFC 9068, and one of hopguard's.
type ownClaims struct {
	Issuer   string `json:"iss"`
	Subject  string `json:"sub"`
	Audience string `json:"aud"`
	ClientID string `json:"client_id"`
	Scope    string `json:"scope"`
	Act      *actor `json:"act,omitzero"`
	IssuedAt int64  `json:"iat"`
	Expiry   int64  `json:"exp"`
	ID       string `json:"jti"`
	Use      use    `json:"hopguard"`
}

type actor struct {
	Subject string `json:"sub"`
	Act     *actor `json:"act,omitzero"`
}

// use says whether a token was made for an agent or for a user. The audience
// cannot say so, since the operator may give an agent any audience.
type use struct {
	Agent    string `json:"agent,omitempty"`
	Handle   string `json:"handle,omitempty"`
	User     bool   `json:"user,omitzero"`
	AnyAgent bool   `json:"any_agent,omitzero"`
}

// key returns the cache key of m's token: a hash of all that goes into it. A hash
// has no pointers, so a large cache costs the garbage collector nothing.
func (m *Mint) key(kid string) digest {
	b := make([]byte, 0, 512)
	for _, parts := range [...][]string{{kid, m.Issuer, m.Audience, m.Agent, m.Sub}, m.Actors, m.Grant.scopes.sorted} {
		b = appendParts(protowire.AppendVarint(b, uint64(len(parts))), parts...)
	}
	return sha256.Sum256(b)
}

type minted struct {
	token  string
	expiry int64
}

// Mint returns an RFC 9068 access token for one agent, with the scopes of
// m.Grant. It expires no later than the grant, and within [MaxHopLife]. Tokens
// with no Handle are shared between calls that differ in nothing.
func (k *Keyring) Mint(m Mint) (string, error) {
	now, own := time.Now(), k.keys.Load()
	expiry := earlier(m.Grant.Expiry(), now.Add(MaxHopLife)).Unix()
	if expiry <= now.Unix() {
		return "", ErrExpired
	}
	var key digest
	if m.Handle == "" {
		key = m.key(own.kid)
		if t, ok := k.minted.GetIfPresent(key); ok && t.expiry <= expiry && t.expiry >= min(expiry, now.Add(minReuse).Unix()) {
			return t.token, nil
		}
	}
	claims := ownClaims{
		Issuer: m.Issuer, Subject: m.Sub, Audience: m.Audience, Scope: m.Grant.scopes.String(),
		IssuedAt: now.Unix(), Expiry: expiry, Use: use{Agent: m.Agent, Handle: m.Handle},
	}
	for _, name := range m.Actors {
		claims.Act = &actor{name, claims.Act}
	}
	token, err := own.token(&claims)
	if err != nil {
		return "", err
	}
	if m.Handle == "" {
		k.minted.Set(key, minted{token, expiry})
	} else {
		k.signed.Set(digestOf(token), struct{}{})
	}
	return token, nil
}

// Issue returns a user's token for g, whose subject's issuer is hopguard's
// public URL. With no audience, it is good for every agent.
func (k *Keyring) Issue(g Grant, audience string) (string, error) {
	if err := CheckSubject(g.subject.ID); err != nil {
		return "", err
	}
	return k.keys.Load().token(&ownClaims{
		Issuer: g.subject.Issuer, Subject: g.subject.ID, Audience: cmp.Or(audience, g.subject.Issuer), Scope: g.scopes.String(),
		IssuedAt: time.Now().Unix(), Expiry: g.expiry.Unix(), Use: use{User: true, AnyAgent: audience == ""},
	})
}

func (o *ownKeys) token(c *ownClaims) (string, error) {
	c.ClientID, c.ID = "hopguard", rand.Text()
	payload, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	return o.sign(o.header, payload)
}

// ownPrincipal reads the payload of a token that a Keyring signed.
func ownPrincipal(payload []byte) (*Principal, error) {
	var c ownClaims
	if err := json.Unmarshal(payload, &c); err != nil {
		return nil, err
	}
	p := &Principal{
		Subject: Subject{c.Issuer, c.Subject}, Scopes: NewScopes(c.Scope), Claims: payload,
		Expiry: time.Unix(c.Expiry, 0), IssuedAt: time.Unix(c.IssuedAt, 0),
	}
	if c.Use.User {
		p.audiences, p.anyAudience = []string{c.Audience}, c.Use.AnyAgent
	} else {
		p.Hop = &Hop{Agent: c.Use.Agent, Handle: c.Use.Handle}
	}
	return p, nil
}
