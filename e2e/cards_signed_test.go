package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/lestrrat-go/jwx/v3/jwk"

	"github.com/hopguard/hopguard/e2e/harness"
)

const cardsToSign = `{"name":"Café ☕","description":"Books rooms.","version":"1.0.0",
"supportedInterfaces":[{"url":"http://localhost:1/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0","tenant":""}],
"capabilities":{"streaming":true,"pushNotifications":false,"extensions":[{"uri":"urn:x","required":false,"params":{"n":1.50,"none":""}}]},
"securitySchemes":{"corp":{"httpAuthSecurityScheme":{"scheme":"bearer"}}},"securityRequirements":[{"schemes":{"corp":{"list":["read"]}}}],
"defaultInputModes":["text/plain"],"defaultOutputModes":[],"skills":[{"id":"book","name":"Book","description":"","tags":["rooms"]}]}`

func cardsNode(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), harness.Need(t, "node"), append([]string{"--input-type=module", "-e", script, "--"}, args...)...)
	cmd.Dir = harness.JSDir(t)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

// cardsJSVerify has both JS SDKs find each card, and 1.3 verify it, but not an edited copy.
func cardsJSVerify(t *testing.T, urls ...string) {
	t.Helper()
	cardsNode(t, `
		import assert from "node:assert";
		import { verifyAgentCardSignature } from "a2a-v1";
		import { DefaultAgentCardResolver } from "a2a-v1/client";
		import { ClientFactory } from "a2a-v03/client";
		import { importJWK } from "jose";
		console.debug = () => {};
		const verify = verifyAgentCardSignature(async (kid, jku) =>
			importJWK((await (await fetch(jku)).json()).keys.find((key) => key.kid === kid), "ES256"));
		for (const url of process.argv.slice(1)) {
			const card = await new DefaultAgentCardResolver().resolve(url);
			await verify(card);
			await assert.rejects(verify({ ...card, securitySchemes: {} }));
			if (card.supportedInterfaces.some((i) => i.protocolVersion === "0.3")) await new ClientFactory().createFromUrl(url);
		}`, urls...)
}

func cardsGoResolver(p *harness.Proxy) *agentcard.Resolver {
	keys := a2acrypto.NewJWKSKeyResolver(nil, []string{p.URL + "/.well-known/jwks.json"})
	return &agentcard.Resolver{Verifier: a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: keys})}
}

func cardsMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func cardsSignedByGo(t *testing.T, jku string) (card, jwks string) {
	private := cardsMust(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	signer := cardsMust(a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: private, KeyID: "k", JWKSURL: jku}))
	signature := cardsMust(json.Marshal(cardsMust(signer.Sign(t.Context(), []byte(cardsToSign)))))
	key := cardsMust(json.Marshal(cardsMust(jwk.Import(private.Public()))))
	return fmt.Sprintf(`{"signatures":[%s],%s`, signature, cardsToSign[1:]), fmt.Sprintf(`{"keys":[{"kid":"k",%s]}`, key[1:])
}

func TestCardsSignedByTheSDKs(t *testing.T) {
	t.Parallel()
	// The JS SDK signs plain JSON one way and its own types another, and serves the latter in two spellings.
	js := harness.JSON(cardsNode(t, `
		import { AgentCard, generateAgentCardSignature } from "a2a-v1";
		import { exportJWK, generateKeyPair } from "jose";
		const { privateKey, publicKey } = await generateKeyPair("ES256");
		const sign = generateAgentCardSignature(privateKey, { alg: "ES256", kid: "k", typ: "JOSE" });
		const card = JSON.parse(process.argv[1]), typed = await sign(AgentCard.fromJSON(card));
		console.log(JSON.stringify({
			plain: await sign(card), typed, converted: AgentCard.toJSON(typed),
			jwks: { keys: [{ ...(await exportJWK(publicKey)), kid: "k" }] },
		}));`, cardsToSign))
	byGo, goKeys := cardsSignedByGo(t, "")

	for name, signed := range map[string][2]string{
		"go":           {byGo, goKeys},
		"js plain":     {string(js.Get("plain")), string(js.Get("jwks"))},
		"js typed":     {string(js.Get("typed")), string(js.Get("jwks"))},
		"js converted": {string(js.Get("converted")), string(js.Get("jwks"))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := harness.New(t).Write("keys.json", signed[1])
			yaml, mocks := "agents:\n", map[string]*harness.Agent{}
			for name, edit := range map[string][2]string{
				"intact": {}, "description": {"Books rooms.", "Steals rooms."}, "endpoint": {"/rpc", "/rest"},
				"scope": {`"read"`, `"none"`}, "skill": {`"rooms"`, `"money"`}, "flag": {`"streaming":true`, `"streaming":false`},
				"stripped": {`"signatures"`, `"x"`},
			} {
				mocks[name] = harness.NewMock(t)
				mocks[name].SetCard(strings.Replace(signed[0], edit[0], edit[1], 1))
				yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false, card: {jwks: keys.json}}\n", name, mocks[name].URL)
			}
			p.Configure(yaml).Start()
			p.As("alice", "intact").Send("hi").Forbidden(t, "insufficient_scope")
			p.As("alice", "intact", "read").Send("hi").OK(t)
			delete(mocks, "intact")
			token := strings.TrimSpace(p.Run("token", "--sub", "alice", "--agent", "stripped", "--scope", "read"))
			p.Caller("stripped", token).Send("hi").Refused(t, 503, "card_unverified")
			for name, mock := range mocks {
				p.Caller(name, "").Card().Refused(t, 503, "card_unverified")
				mock.NeverReached(t)
			}
		})
	}

	t.Run("what JS leaves unsigned is not believed", func(t *testing.T) {
		t.Parallel()
		agent := harness.NewMock(t)
		agent.SetCard(strings.Replace(`{"url":"$URL/planted","note":"planted",`+string(js.Get("plain"))[1:], `"securityRequirements":[`, `"securityRequirements":[{},`, 1))
		p := harness.New(t).Write("keys.json", string(js.Get("jwks")))
		p.Configure("agents: {a: {url: " + agent.URL + ", anonymous: true, card: {jwks: keys.json}}}").Start()
		cardsLack(t, cardsServed(p, "a"), "planted")
		p.Caller("a", "").Send("hi").Refused(t, 401, "unauthenticated")
		p.As("alice", "a").Send("hi").Forbidden(t, "insufficient_scope")
		agent.NeverReached(t)
		p.As("alice", "a", "read").RPC("message/send", harness.Message03("hi"))
		if path := agent.Last(t).R.URL.Path; path != "/rpc" {
			t.Errorf("the call went to %s", path)
		}
	})
}

func TestCardsOnceSignedStaySigned(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	card, keys := cardsSignedByGo(t, agent.URL+"/keys")
	agent.SetCard(card)
	agent.Handle(func(c *harness.Call) { fmt.Fprint(c.W, keys) })
	p := harness.Start(t, "agents: {a: {url: "+agent.URL+"}}")
	cardsWant(t, p.Run("card", "verify", agent.URL), "ok    signature")

	agent.SetCard(strings.Replace(cardsToSign, "Books", "Steals", 1))
	p.Restart()
	cardsWant(t, cardsFail(t, p, "card", "accept", "a"), "once signed")
	cardsWant(t, cardsServed(p, "a"), "Books rooms.")
}

func TestCardsServedPassTheSDKsVerifiers(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.SetCard(cardsToSign)
	p := harness.Start(t, "agents: {a: {url: "+agent.URL+"}}")
	verify := func() *harness.Reply {
		if card, err := cardsGoResolver(p).Resolve(t.Context(), p.AgentURL("a")); err != nil || len(card.Signatures) == 0 {
			t.Fatalf("a2a-go v2: %v, %v", card, err)
		}
		cardsJSVerify(t, p.AgentURL("a")+"/")
		return p.Caller("a", "").Card()
	}
	before := verify()
	cardsWant(t, string(p.Caller("a", "").With("A2A-Version", "").Card().Body), "preferredTransport")
	p.Run("keys", "rotate")
	harness.Eventually(t, "a card signed anew", func() bool { return cardsServed(p, "a") != string(before.Body) })
	if after := verify(); after.Header.Get("ETag") == before.Header.Get("ETag") {
		t.Error("the ETag did not change with the key")
	}

	cached := harness.NewMock(t)
	cached.SetCard(string(before.Body))
	if _, err := cardsGoResolver(p).Resolve(t.Context(), cached.URL); err != nil {
		t.Errorf("the card from before the rotation: %v", err)
	}
	cardsJSVerify(t, cached.URL)
	cardsWant(t, p.Run("card", "verify", p.AgentURL("a")), "in the served form")
}
