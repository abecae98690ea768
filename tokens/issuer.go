package tokens

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// An Issuer is an identity provider whose access tokens are believed.
type Issuer struct {
	// URL is its iss. OpenID discovery finds the rest from there.
	URL string
	// Profile is one of [Profiles], or "" for RFC 9068 and what is like it.
	Profile string
	Claims  Mapping
	// Roots verify its TLS certificate. Nil means the system's.
	Roots *x509.CertPool
	// PlainSub has [Verifier.Sub] leave its subjects unqualified among several
	// issuers. One issuer at most may have it.
	PlainSub bool
	// Allow, if not empty, lists the only subjects or verified e-mail addresses
	// that are believed. In an entry, "*" stands for any text.
	Allow []string
	// Audiences are those of the services that take its tokens. The profiles
	// sap-ias and zitadel need them to tell these from others at the same issuer.
	Audiences []string
	// Introspection, if set, is the credential for asking about opaque tokens.
	// One issuer at most may have it.
	Introspection Client
}

// A Client is hopguard's own credential at an issuer.
type Client struct {
	ID, Secret string
}

// publicIssuers sign a token with any audience for anyone who signs up, so
// their signature alone says nothing.
var publicIssuers = []string{"https://accounts.google.com", "https://token.actions.githubusercontent.com"}

type issuer struct {
	Issuer
	profile *profile
	client  *http.Client
	keys    *keyCache
	tenants *tenantChecker // nil unless the profile has one
	// asking has one entry for each introspection in flight, and so bounds them.
	asking chan struct{}
}

func newIssuer(config Issuer) (*issuer, error) {
	p, err := newProfile(config.Profile, config.Claims)
	if err == nil {
		err = checkEndpoint(config.URL)
	}
	if err == nil && len(config.Allow) == 0 && slices.ContainsFunc(publicIssuers, func(u string) bool { return SameIssuer(u, config.URL) }) {
		err = errors.New("anyone can get a token from it: list the subjects or e-mail addresses to believe under allow")
	}
	if err != nil {
		return nil, fmt.Errorf("issuer %s: %w", config.URL, err)
	}
	client := newClient(config.Roots)
	i := &issuer{
		Issuer: config, profile: p, client: client,
		keys: newKeyCache(config.URL, client), asking: make(chan struct{}, maxIntrospections),
	}
	if p.tenantCheck {
		i.tenants = newTenantChecker(i.keys)
	}
	return i, nil
}

// verifyJWT checks a token whose unverified claims c name this issuer.
func (i *issuer) verifyJWT(ctx context.Context, raw string, t jwt, c claims, now time.Time) (*verified, error) {
	header := object(t.header)
	if !slices.Contains(algorithms, header.first("alg")) {
		return nil, errors.New("the token is not signed with a public-key algorithm that hopguard knows")
	}
	if c.find("exp") == nil {
		return nil, errors.New("the token has no expiry")
	}
	key, err := i.keys.verify(ctx, raw, header.first("kid"), now)
	if err != nil {
		if iss, p := c.first("iss"), i.keys.current.Load(); p != nil && iss != p.Issuer && !errors.Is(err, ErrUnavailable) {
			err = fmt.Errorf("the token's iss is %.200q, and must be exactly %q, as the issuer's discovery document has it", iss, p.Issuer)
		}
		return nil, err
	}
	if err := i.profile.checkAccess(header.first("typ"), c); err != nil {
		return nil, err
	}
	p, err := i.principal(c, t.payload, now)
	if err != nil {
		return nil, err
	}
	until := p.Expiry
	if i.tenants != nil {
		accepting, answerEnds, err := i.tenants.accepting(ctx, ourAudiences(p.audiences, i.Audiences), c, now)
		if err != nil {
			return nil, err
		}
		p.audiences, until = accepting, earlier(until, answerEnds)
	}
	return &verified{principal: p, until: until, keys: i.keys, key: key}, nil
}

func (i *issuer) principal(c claims, raw []byte, now time.Time) (*Principal, error) {
	p, err := i.profile.principal(&i.Issuer, c, raw, now)
	if err != nil {
		return nil, err
	}
	if !i.allows(p, c) {
		return nil, errors.New("the token's subject is not among those that the issuer's allow lists")
	}
	return p, nil
}

func (i *issuer) allows(p *Principal, c claims) bool {
	return len(i.Allow) == 0 || slices.ContainsFunc(i.Allow, func(pattern string) bool {
		// Anyone can type an address into their profile; only a verified one counts.
		byEmail := c.fits(i.profile.verifiedEmail) && match(pattern, c.first("email"))
		return byEmail || match(pattern, p.Subject.ID) || p.FormerID != "" && match(pattern, p.FormerID)
	})
}
