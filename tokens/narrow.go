package tokens

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

// checkNarrow refuses an exchanged token that allows more than g. Most
// providers go by what the client may have, whatever was asked for, and what
// they say in the response need not be what they put in the token.
func (x *Exchanger) checkNarrow(ctx context.Context, token *oauth2.Token, g Grant) error {
	said, err := responseScopes(token)
	if err != nil {
		return err
	}
	c, err := x.contents(ctx, token.AccessToken)
	if err != nil {
		return err
	}
	// A response with no scope means "as asked". If no scope was asked for, the
	// issuer may have given its defaults, and an opaque token does not show them.
	if c == nil && token.Extra("scope") == nil && g.scopes.Len() == 0 {
		return fmt.Errorf("%w: no scope was asked for, and nothing says which the opaque token has", ErrWider)
	}
	// The standard claims count whatever the mapping is, since the agent may read them.
	granted := said.Union(x.profile.scopesOf(c, c.list("aud")))
	for _, name := range slices.Concat(x.profile.scopes, standard.scopes) {
		granted = granted.Union(NewScopes(c.list(name)...))
	}
	if extra := x.unasked(granted, g.scopes); extra.Len() > 0 {
		return fmt.Errorf("%w: it adds the scopes %.200q; have the issuer narrow, or list harmless ones in credential.ignore_scopes", ErrWider, extra)
	}
	if c == nil {
		return nil
	}
	// With a second audience, the agent could use the token at another service.
	audiences := c.list("aud")
	if len(audiences) == 0 || slices.ContainsFunc(audiences, func(a string) bool { return !x.isAudience(a) }) {
		return fmt.Errorf("%w: its audience is %.100q, and not %q alone", ErrWider, audiences, x.options.Audience)
	}
	// On-behalf-of is exempt, since Entra ID gives a user another sub at each
	// application. A chain that an earlier release began has the former id.
	ids := []string{c.first(x.profile.subject...), c.first(x.profile.formerSubject)}
	forUser := g.subject != Subject{}
	if forUser && !x.options.OnBehalfOf && namesIssuer(c.first("iss"), g.subject.Issuer) && !slices.Contains(ids, g.subject.ID) {
		return fmt.Errorf("%w: it is for another subject", ErrWider)
	}
	return nil
}

func responseScopes(token *oauth2.Token) (Scopes, error) {
	switch scope := token.Extra("scope").(type) {
	case nil:
		return Scopes{}, nil
	case string:
		return NewScopes(scope), nil
	default:
		return Scopes{}, fmt.Errorf("%w: the scope in its response is not a string", ErrRefused)
	}
}

// contents returns the claims of an issued token, and nil if it is opaque and
// the issuer cannot be asked about it. The token came straight from the issuer,
// so its signature would add nothing.
func (x *Exchanger) contents(ctx context.Context, token string) (claims, error) {
	if t, ok := splitJWT(token); ok {
		if c := object(t.payload); c != nil {
			return c, nil
		}
		return nil, fmt.Errorf("%w: it gave a malformed JWT", ErrRefused)
	}
	if x.issuer == nil || x.issuer.Introspection.ID == "" {
		return nil, nil
	}
	c, _, err := x.issuer.introspect(ctx, token, time.Now())
	return c, err
}

// unasked returns the scopes in granted that were neither asked for nor ignored.
func (x *Exchanger) unasked(granted, asked Scopes) Scopes {
	allowed := asked.Union(x.options.IgnoreScopes)
	if x.profile.zitadelRoles {
		return granted.drop(func(scope string) bool {
			return allowed.Has(scope) || allowed.Has(strings.TrimPrefix(scope, zitadelRoleScope))
		})
	}
	if !x.options.OnBehalfOf {
		return granted.Without(allowed)
	}
	// Entra ID spells one scope "api://app/files.read" and "Files.Read".
	name := func(scope string) string {
		return strings.TrimPrefix(strings.ToLower(scope), strings.ToLower(x.resource()))
	}
	return granted.drop(func(scope string) bool {
		return name(scope) == ".default" || slices.ContainsFunc(allowed.sorted, func(a string) bool { return name(a) == name(scope) })
	})
}

func (x *Exchanger) isAudience(aud string) bool {
	// Asked for api://ID, Entra ID v2 writes ID.
	return aud == x.options.Audience || x.options.OnBehalfOf && "api://"+aud == x.options.Audience
}
