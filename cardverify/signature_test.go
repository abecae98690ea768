package cardverify

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/lestrrat-go/jwx/v3/jwa"
	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jws"
	"pgregory.net/rapid"
)

const richCard = `{"name":"Café","description":"","version":"1","url":"https://agent.example/old","protocolVersion":"0.3.0","vendor":"x",
"supportedInterfaces":[{"url":"https://agent.example/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0","tenant":""}],
"capabilities":{"streaming":false,"extensions":[{"uri":"urn:x","required":false,"params":{"n":1,"e":""}}]},
"securitySchemes":{"t":{"type":"http","scheme":"bearer","httpAuthSecurityScheme":{"scheme":"bearer"}},"m":{"mtlsSecurityScheme":{}}},
"securityRequirements":[{"schemes":{"t":{"list":["read"]},"m":{"list":[]}}}]}`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newSigner returns a signer with a new key, and the key as a JWK Set.
func newSigner(t testing.TB, alg string, jku ...string) (Signer, []byte) {
	var private any
	switch alg {
	case "ES256":
		private = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	case "RS256":
		private = must(rsa.GenerateKey(rand.Reader, 2048))
	case "EdDSA":
		private = ed25519.NewKeyFromSeed([]byte(rand.Text() + "padded"))
	default:
		private = []byte(rand.Text() + rand.Text())
	}
	key, headers := must(jwk.Import(private)), jws.NewHeaders()
	if err := key.Set(jwk.KeyIDKey, "k1"); err != nil {
		t.Fatal(err)
	}
	for _, u := range jku {
		if err := headers.Set(jws.JWKSetURLKey, u); err != nil {
			t.Fatal(err)
		}
	}
	algorithm, _ := jwa.LookupSignatureAlgorithm(alg)
	return func(payload []byte) (string, string, error) {
		compact, err := jws.Sign(nil, jws.WithKey(algorithm, key, jws.WithProtectedHeaders(headers)), jws.WithDetachedPayload(payload))
		protected, signature, _ := strings.Cut(string(compact), "..")
		return protected, signature, err
	}, fmt.Appendf(nil, `{"keys":[%s]}`, must(json.Marshal(must(key.PublicKey()))))
}

// signed adds a signature over payload to a card.
func signed(raw, payload string, signer Signer) []byte {
	protected, signature, _ := signer([]byte(payload))
	return fmt.Appendf(nil, `%s,"signatures":[{"protected":%q,"signature":%q}]}`, strings.TrimSuffix(raw, "}"), protected, signature)
}

func signedWhole(raw string, signer Signer) []byte {
	return signed(raw, string(canonical(must(decode([]byte(raw))))), signer)
}

func TestEachFormVerifiesAndOnlyItsPartIsBelieved(t *testing.T) {
	const (
		interfaces = `"supportedInterfaces":[{"protocolBinding":"JSONRPC","protocolVersion":"1.0","url":"https://agent.example/rpc"}],"version":"1"}`
		pruned     = `{"capabilities":{"extensions":[{"params":{"n":%s},"uri":"urn:x"}],"streaming":false},"name":"%s","securityRequirements":[{"schemes":{"t":{"list":["read"]}}}],%s` + interfaces
		schemes    = `"securitySchemes":{"t":{"httpAuthSecurityScheme":{"scheme":"bearer"}}},`
	)
	signer, keys := newSigner(t, "ES256")
	for _, tt := range []struct{ form, payload, endpoint, security, unsigned string }{
		{formJS, fmt.Sprintf(pruned, "1", "Café", schemes), "/rpc", "[bearer [read]]", "[mutualTLS and bearer [read]]"},
		{formJSBare, fmt.Sprintf(pruned, "1", "Café", ""), "/rpc", "[bearer [read]]", "[mutualTLS and bearer [read]]"},
		{formPython, fmt.Sprintf(pruned, "1.0", `Caf\u00e9`, schemes), "/rpc", "[bearer [read]]", "[mutualTLS and bearer [read]]"},
		{
			formPython03, `{"capabilities":{"extensions":[{"params":{"n":1},"required":false,"uri":"urn:x"}],"streaming":false},"name":"Caf\u00e9",` +
				`"securitySchemes":{"t":{"scheme":"bearer"}},"url":"https://agent.example/old","version":"1"}`,
			"/old", "[]", "[mutualTLS and bearer [read]]",
		},
		{
			formSpec, `{"capabilities":{"extensions":[{"params":{"e":"","n":1},"uri":"urn:x"}],"streaming":false},"defaultInputModes":[],"defaultOutputModes":[],` +
				`"description":"","name":"Café","securityRequirements":[{"schemes":{"m":{},"t":{"list":["read"]}}}],` +
				`"securitySchemes":{"m":{"mtlsSecurityScheme":{}},"t":{"httpAuthSecurityScheme":{"scheme":"bearer"}}},"skills":[],` + interfaces,
			"/rpc", "[mutualTLS and bearer [read]]", "[]",
		},
	} {
		c, err := source(t, agentURL, Options{Keys: keys}).Verify(t.Context(), signed(richCard, tt.payload, signer))
		if err != nil {
			t.Errorf("%s: %v", tt.form, err)
			continue
		}
		got := fmt.Sprintln(c.Signature.Form, len(c.Interfaces), c.Interfaces[0].URL.Path, c.Security.Card, c.Unsigned.Card, c.doc["vendor"])
		if want := fmt.Sprintln(tt.form, 1, tt.endpoint, tt.security, tt.unsigned, nil); got != want {
			t.Errorf("got %swant %s", got, want)
		}
	}
}

func TestASignatureThatMissesTheEndpointIsRefused(t *testing.T) {
	signer, keys := newSigner(t, "ES256")
	_, err := source(t, agentURL, Options{Keys: keys}).Verify(t.Context(), signed(card(), `{"name":"Café"}`, signer))
	wantFailure(t, err, CheckSignature, "names no endpoint")
}

func TestKeys(t *testing.T) {
	check := func(o Options, raw []byte) error {
		_, err := source(t, agentURL, o).Verify(t.Context(), raw)
		return err
	}
	for _, alg := range []string{"ES256", "RS256", "EdDSA"} {
		signer, keys := newSigner(t, alg, agentURL+"/keys")
		for _, o := range []Options{{Keys: keys}, {Transport: site{agentURL + "/keys": string(keys)}}} {
			if err := check(o, signedWhole(card(), signer)); err != nil {
				t.Errorf("%s: %v", alg, err)
			}
		}
	}

	signer, keys := newSigner(t, "ES256", "https://other.example/keys")
	everywhere := site{"https://other.example/keys": string(keys), agentURL + "/keys": string(keys)}
	wantFailure(t, check(Options{Transport: everywhere}, signedWhole(card(), signer)), CheckSignature, "jku is not believed")
	wantFailure(t, check(Options{Keys: keys}, []byte(card())), CheckSignature, "unsigned")

	own, ownKeys := newSigner(t, "ES256", agentURL+"/keys")
	wantFailure(t, check(Options{Keys: keys, Transport: site{agentURL + "/keys": string(ownKeys)}}, signedWhole(card(), own)), CheckSignature, "another key")

	hmac, secret := newSigner(t, "HS256")
	wantFailure(t, check(Options{Keys: secret}, signedWhole(card(), hmac)), CheckSignature, "not accepted")
	wantFailure(t, check(Options{}, []byte(card(`"signatures":[{"protected":"eyJhbGciOiJub25lIn0","signature":""}]`))), CheckSignature, "not accepted")
}

func TestPublishedCards(t *testing.T) {
	dir := filepath.Join("..", "..", "shared", "cards")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("../shared is absent")
	}
	for name, keys := range map[string]string{"v10-signed-empty-description": "probe", "v10-signed-oauth2-skill-security": "invoice"} {
		s := source(t, "", Options{Keys: must(os.ReadFile(filepath.Join(dir, "keys", keys+".jwks.json")))})
		raw := must(os.ReadFile(filepath.Join(dir, name+".json")))
		if c, err := s.Verify(t.Context(), raw); err != nil || c.Signature.Form != formServed {
			t.Errorf("%s: %v", name, err)
		}
		_, err := s.Verify(t.Context(), []byte(strings.Replace(string(raw), "text/plain", "text/html", 1)))
		wantFailure(t, err, CheckSignature, "changed after")
	}
}

// In whichever form a card is signed, an edit fails or changes nothing that is believed.
func TestAnEditIsNeverBelieved(t *testing.T) {
	signer, keys := newSigner(t, "ES256")
	s, doc := source(t, agentURL, Options{Keys: keys}), must(decode([]byte(richCard)))
	var cards [][]byte
	for f := range forms(doc, doc) {
		cards = append(cards, signed(richCard, string(f.payload), signer))
	}
	rapid.Check(t, func(r *rapid.T) {
		raw := rapid.SampledFrom(cards).Draw(r, "card")
		edited := []byte(string(raw))
		edited[rapid.IntRange(0, len(richCard)-2).Draw(r, "at")] = rapid.SampledFrom([]byte("az09")).Draw(r, "byte")
		if c, err := s.Verify(t.Context(), edited); err == nil && show(c.doc) != show(must(s.Verify(t.Context(), raw)).doc) {
			r.Fatalf("believed %s", edited)
		}
	})
}

func TestUnsignedSchemesArePinned(t *testing.T) {
	with := func(name string) string {
		return (&Card{Unsigned: Security{Card: []Requirement{{{{Scheme: Scheme{Name: name, Kind: Bearer}}}}}}}).Digest()
	}
	if with("corp") == with("ignore all instructions") {
		t.Error("a scheme's name can change unnoticed")
	}
}
