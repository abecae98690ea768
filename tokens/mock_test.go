package tokens

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
)

const (
	publicURL = "https://guard.example"
	audience  = publicURL + "/agents/travel"
)

type obj = map[string]any

// mock is an issuer that signs whatever a test asks, which a real one would not.
type mock struct {
	*httptest.Server
	t   testing.TB
	mux *http.ServeMux

	mu        sync.Mutex
	key       jose.JSONWebKey // signs
	published []any
	discovery obj

	down    atomic.Bool
	fetches atomic.Int32
}

func newMock(t testing.TB) *mock {
	m := &mock{t: t, mux: http.NewServeMux()}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.down.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		m.mux.ServeHTTP(w, r)
	}))
	t.Cleanup(m.Close)
	m.discovery = obj{"issuer": m.URL, "jwks_uri": m.URL + "/keys", "token_endpoint": m.URL + "/token", "introspection_endpoint": m.URL + "/introspect"}
	m.mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) { reply(w, m.discovery) })
	m.mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		m.fetches.Add(1)
		m.mu.Lock()
		defer m.mu.Unlock()
		reply(w, obj{"keys": m.published})
	})
	m.replaceKey("first")
	return m
}

func reply(w http.ResponseWriter, v obj) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, v) // the client reports a broken answer
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newJWK(kid string) jose.JSONWebKey {
	return jose.JSONWebKey{KeyID: kid, Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
}

func (m *mock) replaceKey(kid string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.key = newJWK(kid)
	m.published = []any{m.key.Public()}
}

// claims returns a good token's claims with changes. A nil value removes one.
func (m *mock) claims(changes obj) obj {
	c := obj{"iss": m.URL, "sub": "alice", "aud": audience, "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, v any) bool { return v == nil })
	return c
}

func (m *mock) token(changes obj) string { return m.typed("JWT", changes) }

func (m *mock) typed(typ string, changes obj) string {
	return sign(jose.ES256, m.key, typ, must(json.Marshal(m.claims(changes))))
}

func sign(alg jose.SignatureAlgorithm, key any, typ string, payload []byte) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: alg, Key: key}, new(jose.SignerOptions).WithType(jose.ContentType(typ))))
	return must(must(signer.Sign(payload)).CompactSerialize())
}

// clocked is a Verifier whose time a test can move.
type clocked struct {
	*Verifier
	t     testing.TB
	ahead atomic.Int64
}

func newClocked(t testing.TB, o Options) *clocked {
	v := &clocked{Verifier: must(NewVerifier(o)), t: t}
	v.now = func() time.Time { return time.Now().Add(time.Duration(v.ahead.Load())) }
	return v
}

func trusting(t testing.TB, issuers ...Issuer) *clocked {
	return newClocked(t, Options{Issuers: issuers})
}

func (v *clocked) advance(d time.Duration) { v.ahead.Add(int64(d)) }

func (v *clocked) accepts(token string) *Principal {
	v.t.Helper()
	p, err := v.Verify(v.t.Context(), token, nil)
	if err != nil {
		v.t.Fatalf("a good token was refused: %v", err)
	}
	return p
}

// refuses wants an error that has the words, and blames the token.
func (v *clocked) refuses(token, words string) {
	v.t.Helper()
	v.fails(token, words, false)
}

// cannotTell wants an error that has the words, and blames the issuer.
func (v *clocked) cannotTell(token, words string) {
	v.t.Helper()
	v.fails(token, words, true)
}

func (v *clocked) fails(token, words string, unavailable bool) {
	v.t.Helper()
	p, err := v.Verify(v.t.Context(), token, nil)
	wantError(v.t, err, words)
	if p != nil || errors.Is(err, ErrUnavailable) != unavailable {
		v.t.Fatalf("got %+v and %v; want ErrUnavailable to be %v", p, err, unavailable)
	}
}

func wantError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want one that says %q", err, words)
	}
}

func newRing() (*Keyring, Secrets) {
	s := must(NewSecrets())
	return must(NewKeyring(s)), s
}

func grantOf(issuer, scope string, life time.Duration) Grant {
	return NewGrant(Subject{issuer, "alice"}, NewScopes(scope), time.Now().Add(life))
}
