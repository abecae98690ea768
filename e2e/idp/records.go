package idp

import (
	"cmp"
	"crypto/rsa"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// The records that zitadel/oidc reads through interfaces.

type signingKey struct {
	id      string
	private *rsa.PrivateKey
}

func (k signingKey) ID() string                                { return k.id }
func (k signingKey) Key() any                                  { return k.private }
func (signingKey) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.RS256 }

type publicKey struct{ signingKey }

func (k publicKey) Key() any                         { return &k.private.PublicKey }
func (publicKey) Algorithm() jose.SignatureAlgorithm { return jose.RS256 }
func (publicKey) Use() string                        { return "sig" }

type request struct{ Token }

func (r request) GetSubject() string    { return r.Subject }
func (r request) GetAudience() []string { return r.Audience }
func (r request) GetScopes() []string   { return strings.Fields(r.Scope) }
func (r request) GetClientID() string   { return cmp.Or(r.ClientID, "app") }
func (request) GetAMR() []string        { return nil }
func (request) GetAuthTime() time.Time  { return time.Now() }

type login struct {
	request
	id   string
	auth *oidc.AuthRequest
}

func (l *login) GetID() string                      { return l.id }
func (l *login) GetNonce() string                   { return l.auth.Nonce }
func (l *login) GetRedirectURI() string             { return l.auth.RedirectURI }
func (l *login) GetResponseType() oidc.ResponseType { return l.auth.ResponseType }
func (l *login) GetResponseMode() oidc.ResponseMode { return l.auth.ResponseMode }
func (l *login) GetState() string                   { return l.auth.State }
func (*login) GetACR() string                       { return "" }
func (*login) Done() bool                           { return true }

func (l *login) GetCodeChallenge() *oidc.CodeChallenge {
	if l.auth.CodeChallenge == "" {
		return nil
	}
	return &oidc.CodeChallenge{Challenge: l.auth.CodeChallenge, Method: l.auth.CodeChallengeMethod}
}

// A client may use every grant and scope, and redirect anywhere on loopback.
type client struct {
	provider *Provider
	id       string
	opaque   bool
}

func (c client) GetID() string                      { return c.id }
func (client) RedirectURIs() []string               { return nil }
func (client) RedirectURIGlobs() []string           { return []string{"http://{127.0.0.1,localhost}:*/**"} }
func (client) PostLogoutRedirectURIs() []string     { return nil }
func (client) PostLogoutRedirectURIGlobs() []string { return nil }
func (client) ApplicationType() op.ApplicationType  { return op.ApplicationTypeWeb }
func (client) AuthMethod() oidc.AuthMethod          { return oidc.AuthMethodBasic }
func (client) ResponseTypes() []oidc.ResponseType   { return []oidc.ResponseType{oidc.ResponseTypeCode} }
func (client) IDTokenLifetime() time.Duration       { return time.Hour }
func (client) DevMode() bool                        { return true }
func (client) IsScopeAllowed(string) bool           { return true }
func (client) IDTokenUserinfoClaimsAssertion() bool { return true }
func (client) ClockSkew() time.Duration             { return 0 }

func (client) RestrictAdditionalIdTokenScopes() func([]string) []string     { return slices.Clone }
func (client) RestrictAdditionalAccessTokenScopes() func([]string) []string { return slices.Clone }

func (client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeClientCredentials, oidc.GrantTypeTokenExchange}
}

// LoginURL skips the sign-in form.
func (c client) LoginURL(id string) string {
	return op.AuthCallbackURL(c.provider.op)(c.provider.context(), id)
}

func (c client) AccessTokenType() op.AccessTokenType {
	if c.opaque {
		return op.AccessTokenTypeBearer
	}
	return op.AccessTokenTypeJWT
}
