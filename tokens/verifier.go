package tokens

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxToken = 64 << 10
	// The memory for verified tokens, and what one costs beyond its claims.
	verifiedBytes    = 256 << 20
	verifiedOverhead = 512
)

var errUntrusted = errors.New("the token is not from a trusted issuer")

// An ExpiredError is [ErrExpired] for a token whose signature is sound.
type ExpiredError struct {
	// Principal says whose token it was. It is for the record, and must admit nobody.
	Principal *Principal
}

func (ExpiredError) Error() string { return ErrExpired.Error() }
func (ExpiredError) Unwrap() error { return ErrExpired }

// Options say whom a [Verifier] believes.
type Options struct {
	Issuers []Issuer
	// Keyring verifies the tokens that hopguard signed as PublicURL: those made
	// for agents, and, only if Issuers is empty, those of [Keyring.Issue]. It may
	// be nil.
	Keyring   *Keyring
	PublicURL string
	// HandlesOutlast takes a token that was minted with a Handle after it has
	// expired. Set it only if the authority that the handle names is checked, which
	// a task's owner can renew while the agent still has its first token.
	HandlesOutlast bool
}

// A Verifier checks access tokens. It is safe for concurrent use.
type Verifier struct {
	keyring        *Keyring
	publicURL      string
	handlesOutlast bool
	issuers        map[string]*issuer // by issuerKey
	opaque         *issuer            // the one that is asked about opaque tokens
	names          []string           // of the issuers of users' tokens
	plain          string             // the issuer whose subjects go unqualified
	cache          *otter.Cache[digest, *verified]
	now            func() time.Time
}

// verified is the outcome of checking one token.
type verified struct {
	principal *Principal
	refusal   error
	until     time.Time
	// For a JWT from an issuer, the key that signed it. Once the issuer stops
	// publishing that key, the token is checked again.
	keys *keyCache
	key  digest
	// own is set for a token that hopguard signed. Withdrawing its key voids the outcome.
	own bool
}

// NewVerifier returns a Verifier. It asks an issuer for its keys when they are
// first needed, so one that is down stops only its own users.
func NewVerifier(o Options) (*Verifier, error) {
	v := &Verifier{keyring: o.Keyring, publicURL: o.PublicURL, handlesOutlast: o.HandlesOutlast, issuers: map[string]*issuer{}, now: time.Now}
	for _, config := range o.Issuers {
		if err := v.add(config); err != nil {
			return nil, err
		}
	}
	if len(o.Issuers) == 0 && o.Keyring != nil {
		v.names = []string{o.PublicURL}
	}
	if len(v.names) == 1 {
		v.plain = v.names[0]
	}
	v.cache = otter.Must(&otter.Options[digest, *verified]{
		MaximumWeight: verifiedBytes,
		Weigher: func(_ digest, e *verified) uint32 {
			if e.principal == nil {
				return verifiedOverhead
			}
			return verifiedOverhead + uint32(min(len(e.principal.Claims), maxAnswer))
		},
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[digest, *verified]) time.Duration {
			return min(max(e.Value.until.Sub(v.now()), time.Second), MaxHopLife)
		}),
	})
	return v, nil
}

func (v *Verifier) add(config Issuer) error {
	i, err := newIssuer(config)
	switch {
	case err != nil:
		return err
	case v.issuers[issuerKey(i.URL)] != nil:
		return fmt.Errorf("issuer %s is listed twice", i.URL)
	case SameIssuer(i.URL, v.publicURL):
		return fmt.Errorf("issuer %s is hopguard's own public URL: to use the embedded issuer, list none", i.URL)
	case i.PlainSub && v.plain != "":
		return fmt.Errorf("issuers %s and %s both set plain_sub, so agents could not tell their users apart: keep one", v.plain, i.URL)
	case i.Introspection.ID != "" && v.opaque != nil:
		return fmt.Errorf("issuers %s and %s both set introspection, so one would be shown the other's opaque tokens: keep one", v.opaque.URL, i.URL)
	}
	if i.PlainSub {
		v.plain = i.URL
	}
	if i.Introspection.ID != "" {
		v.opaque = i
	}
	v.issuers[issuerKey(i.URL)] = i
	v.names = append(v.names, i.URL)
	return nil
}

// Issuers returns the URLs of the issuers whose users are believed.
func (v *Verifier) Issuers() []string { return slices.Clone(v.names) }

// Check reports why tokens from one of v's issuers could not be verified now.
func (v *Verifier) Check(ctx context.Context, issuerURL string) error {
	i := v.issuers[issuerKey(issuerURL)]
	if i == nil {
		return fmt.Errorf("%s is not among the issuers", issuerURL)
	}
	p, err := i.keys.get(ctx, v.now())
	switch {
	case err != nil:
		return err
	case i == v.opaque:
		_, _, err = i.introspect(ctx, "hopguard-check", v.now())
		return err
	case len(p.keys) == 0:
		return fmt.Errorf("%s has no signing key that hopguard can use", p.JWKSURL)
	}
	return nil
}

// Sub returns the sub that agents see for s: its id if there is one issuer, or
// its issuer has PlainSub, and otherwise "issuer#id". No two subjects share one.
func (v *Verifier) Sub(s Subject) string {
	// A user who could choose the name "https://other.example#alice" would
	// otherwise be that issuer's alice.
	prefix, _, cut := strings.Cut(s.ID, "#")
	looksQualified := cut && strings.Contains(prefix, ":")
	if s.Issuer == v.plain && !looksQualified {
		return s.ID
	}
	return strings.TrimSuffix(s.Issuer, "/") + "#" + s.ID
}

// Verify checks everything about an access token but its audience, which is
// for [Principal.For]. cert is the connection's client certificate, or nil.
//
// An error that is [ErrUnavailable] means that the issuer could not be asked.
// Any other means that the token is bad. Errors are for the operator.
func (v *Verifier) Verify(ctx context.Context, raw string, cert *x509.Certificate) (*Principal, error) {
	if raw == "" || len(raw) > maxToken {
		return nil, fmt.Errorf("the token is empty, or longer than %d bytes", maxToken)
	}
	now := v.now()
	e, err := v.outcome(ctx, raw, now)
	if err != nil {
		return nil, err
	}
	if e.refusal != nil {
		return nil, e.refusal
	}
	outlasts := v.handlesOutlast && e.principal.Hop != nil && e.principal.Hop.Handle != ""
	if !now.Before(e.principal.Expiry) && !outlasts {
		return nil, ExpiredError{e.principal}
	}
	if err := e.principal.checkBinding(cert); err != nil {
		return nil, err
	}
	return e.principal, nil
}

// outcome returns what is remembered about a token if that still stands, and
// otherwise checks it.
func (v *Verifier) outcome(ctx context.Context, raw string, now time.Time) (*verified, error) {
	d := digestOf(raw)
	if e, ok := v.cache.GetIfPresent(d); ok {
		withdrawn := e.own && v.keyring.tokenKey(raw) == nil
		stands, err := e.stands(ctx, now)
		if stands && !withdrawn || err != nil {
			return e, err
		}
		v.cache.Invalidate(d)
	}
	return v.check(ctx, raw, d, now)
}

func (e *verified) stands(ctx context.Context, now time.Time) (bool, error) {
	if current := now.Before(e.until); !current || e.keys == nil {
		return current, nil
	}
	return e.keys.publishes(ctx, e.key, now)
}

// check verifies a token that is not in the cache.
func (v *Verifier) check(ctx context.Context, raw string, d digest, now time.Time) (*verified, error) {
	t, isJWT := splitJWT(raw)
	if !isJWT && v.opaque == nil {
		return nil, errors.New("the token is not a JWT, and no issuer has introspection configured")
	}
	if !isJWT {
		// Get asks the issuer once, however many calls show this token at the same time.
		return v.cache.Get(ctx, d, otter.LoaderFunc[digest, *verified](func(ctx context.Context, _ digest) (*verified, error) {
			return v.opaque.verifyOpaque(ctx, raw, now)
		}))
	}
	e, err := v.checkJWT(ctx, raw, t, d, now)
	// Tokens minted for agents are not cached. Each call may bring a new one,
	// and they would push users' tokens out of the cache.
	if err == nil && e.principal.Hop == nil {
		v.cache.Set(d, e)
	}
	return e, err
}

func (v *Verifier) checkJWT(ctx context.Context, raw string, t jwt, d digest, now time.Time) (*verified, error) {
	if v.keyring != nil && v.keyring.signedToken(raw, d) {
		return v.checkOwn(t.payload, now)
	}
	if v.keyring != nil && strings.HasPrefix(raw, MintedPrefix) && v.keyring.tokenKey(raw) == nil && SameIssuer(object(t.payload).first("iss"), v.publicURL) {
		return nil, fmt.Errorf("%w: its key has been withdrawn, or belongs to another store", errUntrusted)
	}
	c, err := parseClaims(t.payload)
	if err != nil {
		return nil, err
	}
	// The claim only picks whose keys must verify the token. Google and SAP may
	// leave the scheme out of it.
	iss := c.first("iss")
	i := cmp.Or(v.issuers[issuerKey(iss)], v.issuers[issuerKey("https://"+iss)], v.issuers[issuerKey("http://"+iss)])
	if i == nil {
		return nil, fmt.Errorf("%w: its iss is %.200q", errUntrusted, iss)
	}
	return i.verifyJWT(ctx, raw, t, c, now)
}

func (v *Verifier) checkOwn(payload []byte, now time.Time) (*verified, error) {
	p, err := ownPrincipal(payload)
	switch {
	case err != nil:
		return nil, err
	case p.Subject.Issuer != v.publicURL:
		return nil, fmt.Errorf("hopguard signed the token as %s, but its public URL is %s", p.Subject.Issuer, v.publicURL)
	case p.Hop == nil && len(v.issuers) > 0:
		// A token left over from a trial must not get round the company's issuer.
		return nil, errors.New("the token is from the embedded issuer, which is off because issuers are configured")
	}
	// A thief of the key could date a token ahead, so that what it starts would
	// look newer than the revocation that comes with the key's withdrawal.
	p.IssuedAt = earlier(p.IssuedAt, now)
	return &verified{principal: p, until: p.Expiry, own: true}, nil
}
