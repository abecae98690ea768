package tokens

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"golang.org/x/time/rate"
)

const (
	// Keys older than this are fetched again in the background, and stay in use meanwhile.
	keysFresh = 30 * time.Second
	// Keys older than this verify nothing: the issuer may have withdrawn them.
	keysMaxAge = 10 * time.Minute
	// The issuer is asked no more often than this, so that forged tokens with
	// made-up key ids cannot flood it.
	refetchEvery = 2 * time.Second
	refetchBurst = 3
	minRSABits   = 2048
)

// algorithms has no "none", and no HMAC, whose secret a forger would set to the
// issuer's public key.
var algorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

var errUnknownKey = errors.New("the token is not signed with any of its issuer's keys")

// A keyCache keeps what an issuer publishes. go-oidc's own key set never
// expires, and goes to the issuer for every bad token.
type keyCache struct {
	url     string
	client  *http.Client
	current atomic.Pointer[published]

	mu       sync.Mutex
	limit    *rate.Limiter
	fetching chan struct{} // closed when the fetch in flight ends; nil if none is
	failure  error         // of the last fetch
}

// published is an issuer's discovery document and keys, at one time.
type published struct {
	Issuer        string `json:"issuer"`
	JWKSURL       string `json:"jwks_uri"`
	TokenURL      string `json:"token_endpoint"`
	IntrospectURL string `json:"introspection_endpoint"`

	keys    []publicKey
	fetched time.Time
}

type publicKey struct {
	kid      string
	digest   digest // of its JWK: a kid may be reused for another key
	verifier *oidc.IDTokenVerifier
}

func newKeyCache(url string, client *http.Client) *keyCache {
	return &keyCache{url: url, client: client, limit: rate.NewLimiter(rate.Every(refetchEvery), refetchBurst)}
}

// get returns keys that are younger than keysMaxAge.
func (k *keyCache) get(ctx context.Context, now time.Time) (*published, error) {
	if p := k.current.Load(); p.youngerThan(keysMaxAge, now) {
		if !p.youngerThan(keysFresh, now) {
			k.startFetch(now)
		}
		return p, nil
	}
	return k.refetch(ctx, now)
}

func (p *published) youngerThan(age time.Duration, now time.Time) bool {
	return p != nil && now.Sub(p.fetched) < age
}

// refetch asks the issuer if the limit allows, and returns the newest answer.
func (k *keyCache) refetch(ctx context.Context, now time.Time) (*published, error) {
	if done := k.startFetch(now); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, k.failure)
	}
	return k.current.Load(), nil
}

// startFetch returns the fetch in flight, a new one, or nil past the limit.
func (k *keyCache) startFetch(now time.Time) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fetching != nil || !k.limit.AllowN(now, 1) {
		return k.fetching
	}
	k.fetching = make(chan struct{})
	go func() {
		// The fetch serves many callers, so none of them may cancel it.
		ctx, cancel := context.WithTimeout(context.Background(), issuerTimeout)
		defer cancel()
		p, err := k.discover(ctx)
		k.mu.Lock()
		defer k.mu.Unlock()
		k.failure = err
		if err == nil {
			p.fetched = now
			k.current.Store(p)
		}
		close(k.fetching)
		k.fetching = nil
	}()
	return k.fetching
}

func (k *keyCache) discover(ctx context.Context) (*published, error) {
	p := new(published)
	if err := k.getJSON(ctx, strings.TrimSuffix(k.url, "/")+"/.well-known/openid-configuration", p); err != nil {
		return nil, err
	}
	if !namesIssuer(p.Issuer, k.url) {
		return nil, fmt.Errorf("%s calls itself %.200q: an issuer's url must be its tokens' iss", k.url, p.Issuer)
	}
	if err := checkEndpoint(p.JWKSURL); err != nil {
		return nil, fmt.Errorf("the jwks_uri of %s: %w", k.url, err)
	}
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if err := k.getJSON(ctx, p.JWKSURL, &set); err != nil {
		return nil, err
	}
	for _, raw := range set.Keys {
		// Keys for encryption, and those of unknown kinds, are skipped.
		if key, ok := parsePublicKey(p.Issuer, raw); ok {
			p.keys = append(p.keys, key)
		}
	}
	return p, nil
}

func (k *keyCache) getJSON(ctx context.Context, url string, into any) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	body, err := fetch(k.client, r)
	if err != nil {
		return err
	}
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), into) != nil {
		return fmt.Errorf("%s did not answer with the JSON that OpenID discovery describes", url)
	}
	return nil
}

func parsePublicKey(issuer string, raw jsontext.Value) (publicKey, bool) {
	members := object(raw)
	key, err := jwk.ParseKey(raw)
	if err != nil || cmp.Or(members.first("use"), "sig") != "sig" {
		return publicKey{}, false
	}
	public, err := jwk.PublicRawKeyOf(key)
	if r, ok := public.(*rsa.PublicKey); err != nil || ok && r.N.BitLen() < minRSABits {
		return publicKey{}, false
	}
	// The audience is checked for each call, and the times with the other claims.
	config := &oidc.Config{SupportedSigningAlgs: algorithms, SkipClientIDCheck: true, SkipExpiryCheck: true}
	if alg := members.first("alg"); slices.Contains(algorithms, alg) {
		config.SupportedSigningAlgs = []string{alg}
	}
	set := &oidc.StaticKeySet{PublicKeys: []crypto.PublicKey{public}}
	return publicKey{members.first("kid"), sha256.Sum256(raw), oidc.NewVerifier(issuer, set, config)}, true
}

// verify checks a JWT's signature and issuer, and returns the key that signed it.
func (k *keyCache) verify(ctx context.Context, raw, kid string, now time.Time) (digest, error) {
	p, err := k.get(ctx, now)
	if err != nil {
		return digest{}, err
	}
	key, err := p.verify(ctx, raw, kid)
	if err == nil {
		return key, nil
	}
	// The issuer may have a new key, even under an old id.
	switch newer, unavailable := k.refetch(ctx, now); {
	case unavailable != nil && errors.Is(err, errUnknownKey):
		return digest{}, unavailable
	case unavailable != nil || newer == p:
		return digest{}, err
	default:
		return newer.verify(ctx, raw, kid)
	}
}

func (p *published) verify(ctx context.Context, raw, kid string) (digest, error) {
	failure := errUnknownKey
	for _, key := range p.keys {
		if kid != "" && key.kid != "" && kid != key.kid {
			continue
		}
		_, err := key.verifier.Verify(ctx, raw)
		if err == nil {
			return key.digest, nil
		}
		failure = err
	}
	return digest{}, failure
}

// publishes reports whether the issuer still publishes a key.
func (k *keyCache) publishes(ctx context.Context, key digest, now time.Time) (bool, error) {
	p, err := k.get(ctx, now)
	return err == nil && slices.ContainsFunc(p.keys, func(have publicKey) bool { return have.digest == key }), err
}
