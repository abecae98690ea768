package tokens

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"
)

func TestBadTokensAreRefused(t *testing.T) {
	m, other := newMock(t), newMock(t)
	v := trusting(t, Issuer{URL: m.URL}, Issuer{URL: other.URL})
	payload := must(json.Marshal(m.claims(nil)))
	good := strings.Split(m.token(nil), ".")
	soon := time.Now().Add(5 * time.Minute).Unix()
	for name, c := range map[string]struct{ token, words string }{
		"empty":             {"", "empty"},
		"huge":              {strings.Repeat("a", maxToken+1), "longer than"},
		"opaque":            {"abc", "not a JWT"},
		"alg none":          {b64.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".", "algorithm"},
		"HMAC":              {sign(jose.HS256, must(json.Marshal(m.key.Public())), "JWT", payload), "algorithm"},
		"forged":            {sign(jose.ES256, newJWK("first"), "JWT", payload), "signature"},
		"unknown key":       {sign(jose.ES256, newJWK("new"), "JWT", payload), "any of its issuer's keys"},
		"another's key":     {other.token(obj{"iss": m.URL}), "signature"},
		"edited":            {good[0] + "." + strings.Split(m.token(obj{"sub": "root"}), ".")[1] + "." + good[2], "signature"},
		"unknown issuer":    {m.token(obj{"iss": "https://elsewhere.example"}), "not from a trusted issuer"},
		"inexact issuer":    {m.token(obj{"iss": m.URL + "/"}), "must be exactly"},
		"no issuer":         {m.token(obj{"iss": nil}), "not from a trusted issuer"},
		"expired":           {m.token(obj{"exp": time.Now().Unix() - 1}), "expired"},
		"no expiry":         {m.token(obj{"exp": nil}), "no expiry"},
		"expiry overflows":  {m.token(obj{"exp": 1e18}), "exp is not a time"},
		"not yet valid":     {m.token(obj{"nbf": soon}), "not valid yet"},
		"dated ahead":       {m.token(obj{"iat": soon}), "not valid yet"},
		"no subject":        {m.token(obj{"sub": nil}), "subject is missing"},
		"subject with CRLF": {m.token(obj{"sub": "a\r\nX-Admin: 1"}), "control character"},
		"padded subject":    {m.token(obj{"sub": "alice "}), "space"},
		"claim twice":       {sign(jose.ES256, m.key, "JWT", append([]byte(`{"sub":"root",`), payload[1:]...)), "well-formed"},
		"logout token":      {m.typed("logout+jwt", nil), "not an access token"},
		"DPoP":              {m.token(obj{"cnf": obj{"jkt": "x"}}), "cannot check"},
		"DPoP and mTLS":     {m.token(obj{"cnf": obj{"jkt": "x", "x5t#S256": "y"}}), "cannot check"},
	} {
		t.Run(name, func(t *testing.T) {
			v.t = t
			for range 2 { // the second may come from the cache
				v.refuses(c.token, c.words)
			}
		})
	}
}

func TestCachedTokenExpires(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	token := m.token(obj{"exp": time.Now().Unix() + 10})
	if first, second := v.accepts(token), v.accepts(token); first != second {
		t.Error("the token was verified twice")
	}
	v.advance(10 * time.Second)
	v.refuses(token, "expired")
}

func TestAudience(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	p := v.accepts(m.token(obj{"aud": []string{"other", audience + "/"}}))
	if !p.For(audience) || !p.For("other") || p.For(audience+"2") || p.For(publicURL) || p.For("") {
		t.Errorf("wrong about %v", p.audiences)
	}
	if v.accepts(m.token(obj{"aud": nil})).For(audience) {
		t.Error("a token with no audience is good for an agent")
	}
}

func TestCertificateBoundToken(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	cert := &x509.Certificate{Raw: []byte("the client's")}
	sum := sha256.Sum256(cert.Raw)
	token := m.token(obj{"cnf": obj{"x5t#S256": b64.EncodeToString(sum[:])}})
	if _, err := v.Verify(t.Context(), token, cert); err != nil {
		t.Fatal(err)
	}
	v.refuses(token, "client certificate")
	_, err := v.Verify(t.Context(), token, &x509.Certificate{Raw: []byte("a thief's")})
	wantError(t, err, "client certificate")
}

func TestMayAct(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL})
	for _, c := range []struct {
		mayAct any
		want   bool
	}{
		{nil, true}, {obj{"sub": "travel"}, true}, {obj{"sub": "travel-app"}, true}, {obj{"client_id": "travel-app"}, true},
		{obj{"sub": "hotels"}, false}, {obj{}, false}, {"travel", false},
	} {
		if got := v.accepts(m.token(obj{"may_act": c.mayAct})).AllowsActor("travel", "travel-app"); got != c.want {
			t.Errorf("may_act %v: got %v", c.mayAct, got)
		}
	}
}

func TestAllowList(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL, Profile: "google", Allow: []string{"1001", "*@acme.iam.gserviceaccount.com"}})
	v.accepts(m.token(obj{"sub": "1001"}))
	v.accepts(m.token(obj{"email": "ci@acme.iam.gserviceaccount.com", "email_verified": true}))
	v.refuses(m.token(obj{"email": "ci@acme.iam.gserviceaccount.com", "email_verified": false}), "allow")
	v.refuses(m.token(obj{"email": "ci@evil.iam.gserviceaccount.com", "email_verified": true}), "allow")
}

func TestUnsafeOptionsAreRefused(t *testing.T) {
	a, b := "https://a.example", "https://b.example"
	for words, issuers := range map[string][]Issuer{
		"use one of auth0, ":  {{URL: a, Profile: "keyclock"}},
		"must use https":      {{URL: "http://a.example"}},
		"listed twice":        {{URL: a}, {URL: "https://A.example/"}},
		"own public URL":      {{URL: publicURL + "/"}},
		"both set plain_sub":  {{URL: a, PlainSub: true}, {URL: b, PlainSub: true}},
		"other's opaque":      {{URL: a, Introspection: Client{ID: "x"}}, {URL: b, Introspection: Client{ID: "x"}}},
		"anyone can get a to": {{URL: "https://accounts.google.com", Profile: "google"}},
	} {
		_, err := NewVerifier(Options{PublicURL: publicURL, Issuers: issuers})
		wantError(t, err, words)
	}
}

func TestSub(t *testing.T) {
	a, b := "https://a.example", "https://b.example"
	one, two := trusting(t, Issuer{URL: a}), trusting(t, Issuer{URL: a}, Issuer{URL: b})
	plain := trusting(t, Issuer{URL: a, PlainSub: true}, Issuer{URL: b})
	got := []string{one.Sub(Subject{a, "alice"}), one.Sub(Subject{a, "guest#EXT#"}), two.Sub(Subject{a, "alice"}), plain.Sub(Subject{a, "alice"}), one.Sub(Subject{AgentIssuer, "alice"})}
	if want := "[alice guest#EXT# https://a.example#alice alice urn:hopguard:agent#alice]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}

	issuers := []string{a, b, AgentIssuer, AnonymousIssuer}
	for _, v := range []*clocked{one, two, plain} {
		seen := map[string]Subject{}
		rapid.Check(t, func(t *rapid.T) {
			parts := rapid.SliceOfN(rapid.SampledFrom(issuers), 0, 2).Draw(t, "parts")
			s := Subject{rapid.SampledFrom(issuers).Draw(t, "issuer"), strings.Join(append(parts, "alice"), "#")}
			if other, ok := seen[v.Sub(s)]; ok && other != s {
				t.Fatalf("%v and %v are both %q", s, other, v.Sub(s))
			}
			seen[v.Sub(s)] = s
		})
	}
}

func BenchmarkVerifyCached(b *testing.B) {
	m := newMock(b)
	v := must(NewVerifier(Options{Issuers: []Issuer{{URL: m.URL}}}))
	token := m.token(obj{"scope": strings.Repeat("scope ", 60)})
	for b.Loop() {
		must(v.Verify(b.Context(), token, nil))
	}
}

func BenchmarkVerifyNew(b *testing.B) {
	m := newMock(b)
	v := must(NewVerifier(Options{Issuers: []Issuer{{URL: m.URL}}}))
	token := m.token(obj{"scope": "a b c", "azp": "app"})
	for b.Loop() {
		must(v.Verify(b.Context(), token, nil))
		v.cache.Invalidate(digestOf(token))
	}
}
