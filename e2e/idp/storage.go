package idp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

var errUnknown = errors.New("not known")

// storage is what zitadel/oidc asks of its host. Refresh tokens, revocation and
// logout are left to the nil interface: no test gets there.
type storage struct {
	op.Storage
	*Provider
}

// issued is what introspection says about an access token.
type issued struct {
	op.TokenRequest
	at, expiry time.Time
}

func (s storage) GetClientByClientID(_ context.Context, id string) (op.Client, error) {
	return client{s.Provider, id, s.current().Opaque}, nil
}

func (storage) AuthorizeClientIDSecret(_ context.Context, _, secret string) error {
	if secret != Secret {
		return errors.New("wrong secret")
	}
	return nil
}

func (s storage) SigningKey(context.Context) (key op.SigningKey, _ error) {
	s.locked(func() { key = s.keys[len(s.keys)-1] })
	return key, nil
}

func (storage) SignatureAlgorithms(context.Context) ([]jose.SignatureAlgorithm, error) {
	return []jose.SignatureAlgorithm{jose.RS256}, nil
}

func (s storage) KeySet(context.Context) (set []op.Key, _ error) {
	s.locked(func() {
		for _, key := range s.keys {
			set = append(set, publicKey{key})
		}
	})
	return set, nil
}

func (s storage) CreateAccessToken(_ context.Context, r op.TokenRequest) (string, time.Time, error) {
	id, now, ttl := rand.Text(), time.Now(), time.Hour
	if own, ok := r.(request); ok {
		ttl = cmp.Or(own.TTL, ttl)
	}
	s.locked(func() { s.issued[id] = issued{r, now, now.Add(ttl)} })
	return id, now.Add(ttl), nil
}

func (s storage) GetPrivateClaimsFromRequest(_ context.Context, r op.TokenRequest, _ []string) (map[string]any, error) {
	claims := s.rights(r.GetScopes())
	if own, ok := r.(request); ok {
		maps.Copy(claims, own.Claims)
	}
	return claims, nil
}

// rights returns the claims that say what a token with the scopes allows.
func (p *Provider) rights(scopes []string) map[string]any {
	if p.project == "" {
		return map[string]any{"scope": strings.Join(scopes, " ")}
	}
	roles := map[string]map[string]string{}
	for _, scope := range scopes {
		if role, ok := strings.CutPrefix(scope, RoleScope); ok {
			roles[role] = map[string]string{"176965177878577409": "acme.example"} // the organisation that granted it
		}
	}
	if len(roles) == 0 {
		return map[string]any{}
	}
	return map[string]any{"urn:zitadel:iam:org:project:roles": roles, "urn:zitadel:iam:org:project:" + p.project + ":roles": roles}
}

func (s storage) SetIntrospectionFromToken(_ context.Context, answer *oidc.IntrospectionResponse, id, _, _ string) error {
	var t issued
	s.locked(func() { t = s.issued[id] })
	if time.Now().After(t.expiry) {
		return errUnknown
	}
	answer.Issuer, answer.Subject, answer.Audience, answer.Scope = s.URL, t.GetSubject(), t.GetAudience(), t.GetScopes()
	answer.IssuedAt, answer.Expiration, answer.TokenType = oidc.FromTime(t.at), oidc.FromTime(t.expiry), oidc.BearerToken
	if own, ok := t.TokenRequest.(request); ok {
		answer.ClientID, answer.Claims = own.GetClientID(), own.Claims
	}
	return nil
}

// Client credentials.

func (s storage) ClientCredentials(ctx context.Context, id, secret string) (op.Client, error) {
	return client{s.Provider, id, s.current().Opaque}, s.AuthorizeClientIDSecret(ctx, id, secret)
}

func (s storage) ClientCredentialsTokenRequest(_ context.Context, id string, scopes []string) (op.TokenRequest, error) {
	return request{Token{Subject: id, ClientID: id, Audience: []string{cmp.Or(s.current().Audience, id)}, Scope: strings.Join(scopes, " ")}}, nil
}

// RFC 8693. The library has verified the subject token by now.

func (s storage) ValidateTokenExchangeRequest(_ context.Context, r op.TokenExchangeRequest) error {
	var subject issued
	s.locked(func() { subject = s.issued[r.GetExchangeSubjectTokenIDOrToken()] })
	if time.Now().After(subject.expiry) {
		return oidc.ErrInvalidRequest()
	}
	for _, scope := range r.GetScopes() {
		if !slices.Contains(subject.GetScopes(), scope) {
			return oidc.ErrInvalidScope()
		}
	}
	r.SetCurrentScopes(append(r.GetScopes(), strings.Fields(s.current().ExtraScope)...))
	return nil
}

func (storage) CreateTokenExchangeRequest(context.Context, op.TokenExchangeRequest) error { return nil }

func (s storage) GetPrivateClaimsFromTokenExchangeRequest(ctx context.Context, r op.TokenExchangeRequest) (map[string]any, error) {
	return s.GetPrivateClaimsFromRequest(ctx, r, nil)
}

func (storage) SetUserinfoFromTokenExchangeRequest(context.Context, *oidc.UserInfo, op.TokenExchangeRequest) error {
	return nil
}

// Authorization code.

func (s storage) CreateAuthRequest(_ context.Context, r *oidc.AuthRequest, _ string) (op.AuthRequest, error) {
	l := &login{id: rand.Text(), auth: r, request: request{Token{
		Subject: cmp.Or(s.current().User, "alice"), ClientID: r.ClientID, Audience: []string{r.ClientID}, Scope: strings.Join(r.Scopes, " "),
	}}}
	s.locked(func() { s.logins[l.id] = l })
	return l, nil
}

func (s storage) AuthRequestByID(_ context.Context, id string) (op.AuthRequest, error) {
	var l *login
	s.locked(func() { l = s.logins[id] })
	if l == nil {
		return nil, errUnknown
	}
	return l, nil
}

func (s storage) AuthRequestByCode(ctx context.Context, code string) (op.AuthRequest, error) {
	return s.AuthRequestByID(ctx, code)
}

func (s storage) SaveAuthCode(_ context.Context, id, code string) error {
	s.locked(func() { s.logins[code] = s.logins[id] })
	return nil
}

func (s storage) DeleteAuthRequest(_ context.Context, id string) error {
	s.locked(func() { maps.DeleteFunc(s.logins, func(_ string, l *login) bool { return l.id == id }) })
	return nil
}

func (s storage) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, user, _ string, _ []string) error {
	info.Subject, info.Email, info.EmailVerified = user, user+"@example.com", oidc.Bool(!s.current().Unverified)
	return nil
}

func (s storage) SetUserinfoFromToken(ctx context.Context, info *oidc.UserInfo, _, user, _ string) error {
	return s.SetUserinfoFromScopes(ctx, info, user, "", nil)
}
