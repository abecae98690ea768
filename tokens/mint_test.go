package tokens

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jws"
)

func hop(handle string, g Grant) Mint {
	return Mint{Issuer: publicURL, Audience: "https://pay.internal", Agent: "pay", Sub: "alice", Handle: handle, Actors: []string{"travel", "expense"}, Grant: g}
}

func claimsOf(token string) claims {
	t, _ := splitJWT(token)
	return object(t.payload)
}

func TestStockLibraryVerifiesMintedToken(t *testing.T) {
	ring, _ := newRing()
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(Discovery(server.URL)) })
	mux.HandleFunc(JWKSPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(ring.JWKS()) })

	m := hop("h", grantOf("i", "b a", 24*time.Hour))
	m.Issuer = server.URL
	token := must(ring.Mint(m))
	got, err := must(oidc.NewProvider(t.Context(), server.URL)).Verifier(&oidc.Config{ClientID: m.Audience}).Verify(t.Context(), token)
	if err != nil {
		t.Fatal(err)
	}
	c := claimsOf(token)
	if got.Subject != "alice" || got.Expiry.Sub(got.IssuedAt) != MaxHopLife || c.first("scope") != "a b" ||
		string(c["act"]) != `{"sub":"expense","act":{"sub":"travel"}}` || c.first("jti") == "" || !strings.HasPrefix(token, MintedPrefix) {
		t.Errorf("got %s", c)
	}
	if bytes.Contains(ring.JWKS(), []byte(`"d"`)) {
		t.Error("the key set holds a private key")
	}
}

func TestMintNeverOutlastsOrExceedsGrant(t *testing.T) {
	ring, _ := newRing()
	for _, c := range []struct {
		scope string
		life  time.Duration
	}{{"a b", time.Hour}, {"a", time.Hour}, {"a b", time.Minute}, {"a b", time.Hour}} {
		g := grantOf("i", c.scope, c.life)
		token := must(ring.Mint(hop("", g)))
		got := claimsOf(token)
		if expiry := must(got.date("exp")); got.first("scope") != c.scope || expiry.After(g.Expiry()) || time.Until(expiry) < c.life/2 {
			t.Errorf("for %v: %s", c, got)
		}
		if must(ring.Mint(hop("", g))) != token {
			t.Error("a token with no handle was not reused")
		}
	}
	for _, g := range []Grant{{}, grantOf("i", "a", -time.Second)} {
		if _, err := ring.Mint(hop("", g)); !errors.Is(err, ErrExpired) {
			t.Errorf("for %v: %v", g, err)
		}
	}
}

func TestMintSharesNothingThatDiffers(t *testing.T) {
	ring, _ := newRing()
	seen := map[string]bool{}
	for i, change := range []func(*Mint){
		func(*Mint) {}, func(m *Mint) { m.Sub = "bob" }, func(m *Mint) { m.Audience = "x" }, func(m *Mint) { m.Agent = "x" },
		func(m *Mint) { m.Issuer = "x" }, func(m *Mint) { m.Actors = nil }, func(m *Mint) { m.Handle = "1" }, func(m *Mint) { m.Handle = "2" },
	} {
		m := hop("", grantOf("i", "a", time.Hour))
		change(&m)
		token := must(ring.Mint(m))
		if seen[token] {
			t.Errorf("change %d got an earlier token", i)
		}
		seen[token] = true
	}
}

func TestOwnTokens(t *testing.T) {
	ring, secrets := newRing()
	stranger, _ := newRing()
	g := grantOf(publicURL, "a", time.Hour)
	for _, verifying := range []*Keyring{ring, must(NewKeyring(secrets))} { // here, and on another replica
		v := newClocked(t, Options{Keyring: verifying, PublicURL: publicURL})
		minted := must(ring.Mint(hop("h", g)))
		if p := v.accepts(minted); *p.Hop != (Hop{Agent: "pay", Handle: "h"}) || p.For("https://pay.internal") || p.ClientID != "" {
			t.Errorf("an agent's token reads as %+v", p)
		}
		if p := v.accepts(must(ring.Issue(g, audience))); p.Hop != nil || p.Subject != g.Subject() || !p.For(audience) || p.For(publicURL) {
			t.Errorf("a user's token reads as %+v", p)
		}
		if !v.accepts(must(ring.Issue(g, ""))).For(audience) {
			t.Error("a token for every agent is not good for one")
		}

		parts := strings.Split(minted, ".")
		userPayload := strings.Split(must(ring.Issue(g, "")), ".")[1]
		v.refuses(parts[0]+"."+userPayload+"."+parts[2], "trusted issuer")
		v.refuses(parts[0]+"."+parts[1]+".", "trusted issuer")
		v.refuses(must(stranger.Issue(g, "")), "trusted issuer")
		v.refuses(must(ring.Issue(grantOf("https://old.example", "a", time.Hour), "")), "public URL")
		// An agent chooses much of the card that hopguard signs.
		protected, signature, _ := ring.SignDetached("", must(b64.DecodeString(userPayload)))
		v.refuses(protected+"."+userPayload+"."+signature, "trusted issuer")
		v.advance(MaxHopLife)
		v.refuses(minted, "expired")
	}
}

func TestEmbeddedIssuerIsOffBesideOthers(t *testing.T) {
	ring, _ := newRing()
	m, g := newMock(t), grantOf(publicURL, "a", time.Hour)
	v := newClocked(t, Options{Keyring: ring, PublicURL: publicURL, Issuers: []Issuer{{URL: m.URL}}})
	v.refuses(must(ring.Issue(g, "")), "embedded issuer")
	v.accepts(must(ring.Mint(hop("h", g))))
	if p := v.accepts(m.token(obj{"hopguard": obj{"agent": "pay", "handle": "h", "any_agent": true}})); p.Hop != nil || p.For("x") {
		t.Errorf("another issuer wrote hopguard's own claim: %+v", p)
	}
}

func TestRotation(t *testing.T) {
	ring, secrets := newRing()
	behind := newClocked(t, Options{Keyring: must(NewKeyring(secrets)), PublicURL: publicURL})
	g := grantOf(publicURL, "a", time.Hour)
	token, checkpoint := must(ring.Mint(hop("", g))), must(ring.Sign("checkpoint", []byte("42")))
	kid, sum := ring.Current(), ring.Sum("p", "x")

	secrets = must(secrets.Rotate())
	if err := ring.Load(secrets); err != nil {
		t.Fatal(err)
	}
	fresh := must(ring.Mint(hop("", g)))
	if ring.Current() == kid || fresh == token {
		t.Error("the old key still signs")
	}
	behind.accepts(fresh)

	restarted := must(NewKeyring(must(secrets.Rotate())))
	newClocked(t, Options{Keyring: restarted, PublicURL: publicURL}).accepts(token)
	if _, err := jws.Verify([]byte(checkpoint), jws.WithKeySet(must(jwk.Parse(restarted.JWKS())))); err != nil {
		t.Error(err)
	}
	if restarted.Sum("p", "x") != sum {
		t.Error("the keyed hash changed")
	}
}

func TestWithdrawal(t *testing.T) {
	ring, first := newRing()
	g := grantOf(publicURL, "a", time.Hour)
	second := must(first.Rotate())
	v := newClocked(t, Options{Keyring: ring, PublicURL: publicURL})
	if err := ring.Load(second); err != nil {
		t.Fatal(err)
	}
	// Whoever has copies of the store has the retired key, the current one and the next.
	var stolen []string
	for _, secrets := range []Secrets{first, second, must(second.Rotate())} {
		thief := must(NewKeyring(secrets))
		stolen = append(stolen, must(thief.Issue(g, "")), must(thief.Mint(hop("h", g))))
	}
	for _, token := range stolen {
		v.accepts(token)
	}
	sum, withdrawn := ring.Sum("p", "x"), must(second.Withdraw())
	for _, secrets := range []Secrets{withdrawn, must(withdrawn.Rotate())} {
		if err := ring.Load(secrets); err != nil {
			t.Fatal(err)
		}
		for _, token := range stolen {
			v.refuses(token, "withdrawn")
		}
		v.accepts(must(ring.Issue(g, "")))
		if must(NewKeyring(secrets)).Sum("p", "x") != sum {
			t.Error("the keyed hash changed, so stored tasks would lose their owners")
		}
	}
}

func TestOwnTokenCannotBeDatedAhead(t *testing.T) {
	ring, _ := newRing()
	ahead := time.Now().Add(time.Hour).Unix()
	token := must(ring.keys.Load().token(&ownClaims{Issuer: publicURL, Subject: "alice", IssuedAt: ahead, Expiry: ahead, Use: use{User: true}}))
	if p := newClocked(t, Options{Keyring: ring, PublicURL: publicURL}).accepts(token); p.IssuedAt.After(time.Now()) {
		t.Errorf("it counts as issued at %v", p.IssuedAt)
	}
}

func TestSignDetached(t *testing.T) {
	ring, _ := newRing()
	protected, signature, err := ring.SignDetached(publicURL+JWKSPath, []byte("card"))
	if err != nil {
		t.Fatal(err)
	}
	for payload, good := range map[string]bool{"card": true, "edited": false} {
		_, err := jws.Verify([]byte(protected+".."+signature), jws.WithKeySet(must(jwk.Parse(ring.JWKS()))), jws.WithDetachedPayload([]byte(payload)))
		if (err == nil) != good {
			t.Errorf("%s: %v", payload, err)
		}
	}
}

// One signature in 128 has a half that starts with a zero byte.
func TestEverySignatureVerifies(t *testing.T) {
	ring, _ := newRing()
	set := must(jwk.Parse(ring.JWKS()))
	for i := range 1000 {
		if _, err := jws.Verify([]byte(must(ring.Sign("test", []byte{byte(i), byte(i >> 8)}))), jws.WithKeySet(set)); err != nil {
			t.Fatalf("payload %d: %v", i, err)
		}
	}
}

func TestSumIsKeyedAndUnambiguous(t *testing.T) {
	ring, _ := newRing()
	other, _ := newRing()
	seen := map[[32]byte]bool{other.Sum("p", "ab", "c"): true}
	for _, in := range [][]string{{"p", "ab", "c"}, {"p", "a", "bc"}, {"p", "abc"}, {"p", "abc", ""}, {"pa", "b", "c"}, {"p", "ab\x01c"}} {
		sum := ring.Sum(in[0], in[1:]...)
		if seen[sum] || sum != ring.Sum(in[0], in[1:]...) {
			t.Errorf("%q collides, or does not repeat", in)
		}
		seen[sum] = true
	}
	_, err := NewKeyring(Secrets{})
	wantError(t, err, "hash key")
}

func BenchmarkMint(b *testing.B) {
	for name, handle := range map[string]string{"shared": "", "signed": "handle"} {
		b.Run(name, func(b *testing.B) {
			ring, _ := newRing()
			m := hop(handle, grantOf("i", "a b c", time.Hour))
			for b.Loop() {
				must(ring.Mint(m))
			}
		})
	}
}

func BenchmarkMintAndVerify(b *testing.B) {
	ring, _ := newRing()
	v := must(NewVerifier(Options{Keyring: ring, PublicURL: publicURL}))
	m := hop("handle", grantOf("i", "a b c", time.Hour))
	for b.Loop() {
		must(v.Verify(b.Context(), must(ring.Mint(m)), nil))
	}
}

func BenchmarkSum(b *testing.B) {
	ring, _ := newRing()
	for b.Loop() {
		ring.Sum("owner", "travel", publicURL, "alice", "portal")
	}
}
