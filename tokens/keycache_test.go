package tokens

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
)

func TestNewKeyWorksAndRemovedKeyStops(t *testing.T) {
	for _, kid := range []string{"second", "first"} {
		m := newMock(t)
		v := trusting(t, Issuer{URL: m.URL})
		old := m.token(nil)
		v.accepts(old)
		m.replaceKey(kid)
		v.accepts(m.token(nil))
		v.refuses(old, "sign") // although it is in the cache
	}
}

func TestRemovedKeyStopsWithNoNewToken(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	token := m.token(nil)
	v.accepts(token)
	m.replaceKey("second")
	v.advance(keysFresh)
	v.accepts(token) // and fetches behind the call
	keys := v.issuers[issuerKey(m.URL)].keys
	keys.mu.Lock()
	fetching := keys.fetching
	keys.mu.Unlock()
	if fetching != nil {
		<-fetching
	}
	v.refuses(token, "any of its issuer's keys")
}

func TestFloodOfUnknownKeysSparesTheIssuer(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	frozen := time.Now()
	v.now = func() time.Time { return frozen }
	var wg sync.WaitGroup
	for g := range 10 {
		wg.Go(func() {
			for i := range 30 {
				forged := sign(jose.ES256, newJWK(fmt.Sprint(g, i)), "JWT", must(json.Marshal(m.claims(nil))))
				if _, err := v.Verify(t.Context(), forged, nil); !errors.Is(err, errUnknownKey) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
	wg.Wait()
	if n := m.fetches.Load(); n > refetchBurst {
		t.Errorf("the issuer was asked %d times", n)
	}
	m.replaceKey("second")
	later := frozen.Add(refetchEvery)
	v.now = func() time.Time { return later }
	v.accepts(m.token(nil))
}

func TestIssuerDown(t *testing.T) {
	m, healthy := newMock(t), newMock(t)
	v := trusting(t, Issuer{URL: m.URL}, Issuer{URL: healthy.URL})
	token := m.token(nil)

	m.down.Store(true)
	v.cannotTell(token, "HTTP 502")
	v.accepts(healthy.token(nil))
	m.down.Store(false)
	v.accepts(token)

	m.down.Store(true)
	v.accepts(m.token(obj{"sub": "bob"})) // the keys are still young
	v.cannotTell(sign(jose.ES256, newJWK("new"), "JWT", must(json.Marshal(m.claims(nil)))), "HTTP 502")
	v.advance(keysMaxAge)
	v.cannotTell(token, "HTTP 502")
	m.down.Store(false)
	v.accepts(token)
}

type hangingTransport struct{}

func (hangingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestHangingIssuerTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := newKeyCache("https://id.example", &http.Client{Transport: hangingTransport{}}).get(t.Context(), start)
		if !errors.Is(err, ErrUnavailable) || time.Since(start) != issuerTimeout {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestBadDiscovery(t *testing.T) {
	for words, change := range map[string]func(*mock){
		"calls itself":        func(m *mock) { m.discovery["issuer"] = "https://login.example/{tenantid}" },
		"not an absolute URL": func(m *mock) { m.discovery["jwks_uri"] = "/keys" },
		"more than":           func(m *mock) { m.discovery["padding"] = strings.Repeat("x", maxAnswer) },
		"no signing key":      func(m *mock) { m.published = nil },
		"HTTP 302": func(m *mock) {
			m.mux.Handle("/moved", http.RedirectHandler("/keys", http.StatusFound))
			m.discovery["jwks_uri"] = m.URL + "/moved"
		},
	} {
		m := newMock(t)
		change(m)
		wantError(t, trusting(t, Issuer{URL: m.URL}).Check(t.Context(), m.URL), words)
	}
}

func TestIssuerNeedsVerifiedTLS(t *testing.T) {
	m := newMock(t)
	secure := httptest.NewUnstartedServer(m.mux)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	m.discovery["issuer"] = secure.URL
	token := m.token(obj{"iss": secure.URL})
	trusting(t, Issuer{URL: secure.URL}).cannotTell(token, "certificate")
	roots := x509.NewCertPool()
	roots.AddCert(secure.Certificate())
	trusting(t, Issuer{URL: secure.URL, Roots: roots}).accepts(token)
}

func TestIssuerAsPeopleWriteIt(t *testing.T) {
	m := newMock(t)
	trusting(t, Issuer{URL: m.URL + "/"}).accepts(m.token(nil))
	m.discovery["issuer"] = m.URL + "/" // as Auth0's
	trusting(t, Issuer{URL: m.URL}).accepts(m.token(obj{"iss": m.URL + "/"}))
}

func TestWhichPublishedKeysSign(t *testing.T) {
	m := newMock(t)
	strong, weak := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 1024))
	edwards := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	cases := []struct {
		key  jose.JSONWebKey
		alg  jose.SignatureAlgorithm
		good bool
	}{
		{jose.JSONWebKey{KeyID: "no alg", Key: strong}, jose.RS256, true},
		{jose.JSONWebKey{KeyID: "pss", Key: strong, Algorithm: "PS256"}, jose.PS256, true},
		{jose.JSONWebKey{KeyID: "edwards", Key: edwards}, jose.EdDSA, true},
		{jose.JSONWebKey{KeyID: "other alg", Key: strong, Algorithm: "PS256"}, jose.RS256, false},
		{jose.JSONWebKey{KeyID: "encrypts", Key: strong, Use: "enc"}, jose.RS256, false},
		{jose.JSONWebKey{KeyID: "weak", Key: weak}, jose.RS256, false},
	}
	m.published = []any{obj{"kty": "future"}}
	for _, c := range cases {
		m.published = append(m.published, c.key.Public())
	}
	v := trusting(t, Issuer{URL: m.URL})
	for _, c := range cases {
		_, err := v.Verify(t.Context(), sign(c.alg, c.key, "JWT", must(json.Marshal(m.claims(nil)))), nil)
		if (err == nil) != c.good {
			t.Errorf("key %q: %v", c.key.KeyID, err)
		}
	}
}
