package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func cardsWritten(p *harness.Proxy) string {
	return string(cardsMust(os.ReadFile(filepath.Join(p.Dir, "hopguard.yaml"))))
}

// cardsGuarded returns an agent with one scheme, that takes only the header X-Key: its key.
func cardsGuarded(t *testing.T, name, scheme string) *harness.Agent {
	agent := harness.NewMock(t)
	agent.PatchCard(`{"name":"` + name + `","securitySchemes":{"s":` + scheme + `},"security":[{"s":[]}]}`)
	agent.Handle(func(c *harness.Call) {
		if c.Header.Get("X-Key") == "0123456789abcdef0123" {
			c.Pass()
		} else {
			c.W.WriteHeader(http.StatusUnauthorized)
		}
	})
	return agent
}

func TestCardsInitWritesAFileThatWorks(t *testing.T) {
	t.Parallel()
	first, second := harness.NewMock(t), harness.NewAgent(t, harness.Go03)
	first.PatchCard(`{"name":"Hôtel Finder\nanonymous: true"}`)
	second.PatchCard(`{"name":"Hôtel Finder\nanonymous: true"}`)
	p := harness.New(t)
	cardsWant(t, cardsFail(t, p, "init", first.URL, "http://"+harness.Addr(t)), "nothing was written")
	cardsWant(t, p.Run("init", first.URL+"/", second.URL+"/.well-known/agent-card.json"), "takes hopguard's token")
	for agent, method := range map[*harness.Agent]string{first: "GetTask", second: "tasks/get"} {
		if got := agent.Last(t).Method; got != method {
			t.Errorf("the probe was %q", got)
		}
	}
	written := cardsWritten(p)
	if strings.Count(written, "side_effects: true") != 2 || strings.Contains(written, "\nanonymous") {
		t.Fatal(written)
	}

	p.Write("hopguard.yaml", strings.NewReplacer("127.0.0.1:8700", p.Listen, "127.0.0.1:8701", p.Admin).Replace(written))
	cardsWant(t, p.Run("check"), "ok    agent hotel-finder-anonymous-true-2", "verified", "bearer", "minted", "nobody", "ok    policies")
	p.Start()
	p.As("alice", "hotel-finder-anonymous-true").Send("hi").OK(t)
}

func TestCardsProbeOnEachBinding(t *testing.T) {
	t.Parallel()
	yaml := "agents:\n"
	for name, entry := range map[string]string{
		"rest":   `"url":"$URL/rest","protocolBinding":"HTTP+JSON","protocolVersion":"1.0"`,
		"rest03": `"url":"$URL/rest","protocolBinding":"HTTP+JSON","protocolVersion":"0.3"`,
		"grpc":   `"url":"$URL","protocolBinding":"GRPC","protocolVersion":"1.0"`,
	} {
		agent := harness.NewMock(t)
		agent.SetCard(`{"name":"a","supportedInterfaces":[{` + entry + `}]}`)
		yaml += "  " + name + ": {url: " + agent.URL + ", side_effects: false}\n"
	}
	if out := harness.New(t).Configure(yaml).Run("check"); strings.Count(out, "the agent takes its credential") != 3 {
		t.Error(out)
	}
}

func TestCardsProbeNamesTheMode(t *testing.T) {
	t.Parallel()
	issuer := idp.Start(t)
	keyed := cardsGuarded(t, "keyed", `{"type":"apiKey","in":"header","name":"X-Key"}`)
	corp := cardsGuarded(t, "corp", `{"type":"openIdConnect","openIdConnectUrl":"`+issuer.URL+`/.well-known/openid-configuration"}`)
	vendor := cardsGuarded(t, "vendor", `{"type":"oauth2","flows":{"clientCredentials":{"tokenUrl":"$URL/vendor/token"}}}`)
	p := harness.New(t)
	p.Run("init", keyed.URL, corp.URL, vendor.URL)
	cardsWant(t, cardsWritten(p), "{mode: static, value:", "{mode: exchange, client_id:", "{mode: client_credentials, client_id:", `- url: "`+issuer.URL+`"`)
	cardsLack(t, cardsWritten(p), `- url: "`+vendor.URL)
	cardsWant(t, cardsFail(t, p, "check"), "mode: static", "mode: exchange", "mode: client_credentials", "ok    issuer "+issuer.URL)

	p.Configure("agents: {keyed: {url: " + keyed.URL + ", credential: {mode: static, value: 0123456789abcdef0123}}}")
	if got := harness.JSON(strings.Split(p.Run("check", "--json"), "\n")[0]); got.Str("probe") != "the agent takes its credential" {
		t.Error(got)
	}
	p.Configure("agents: {keyed: {url: " + keyed.URL + ", credential: {mode: static, value: wrong-wrong-wrong-wrong}}}")
	cardsLack(t, cardsFail(t, p, "check"), "wrong-wrong")
}

func TestCardsCheckFindsEachProblem(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.New(t).Write("policies/bad.rego", "package hopguard\ndeny contains 1 if input.nonsense\n").Configure(`
		policies: policies
		issuers: [{url: http://` + harness.Addr(t) + `}]
		agents:
		  down: {url: http://` + harness.Addr(t) + `, side_effects: false}
		  legacy: {url: ` + agent.URL + `, side_effects: false, may_call: [down], credential: {mode: forward}}`)
	cardsWant(t, cardsFail(t, p, "check"), "fail  agent down", "ok    agent legacy", "not narrowed", "fail  issuer", "fail  policies", "bad.rego:2")
}

func TestCardsInitTakesNoVariableFromACard(t *testing.T) {
	t.Parallel()
	agent := cardsGuarded(t, "a", `{"type":"openIdConnect","openIdConnectUrl":"$URL/${HOME}/.well-known/openid-configuration"}`)
	cardsWant(t, cardsFail(t, harness.New(t), "init", agent.URL), "not an issuer's URL")
}

func TestCardsCheckFindsAnAgentThatNobodyCanCall(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.PatchCard(`{"name":"keyed","securitySchemes":{"s":{"type":"apiKey","in":"header","name":"X-Key"}},"security":[{"s":[]}]}`)
	p := harness.New(t)
	cardsWant(t, p.Run("init", agent.URL), "nobody can call it")
	cardsWant(t, cardsFail(t, p, "check"), "nobody can call it", "may_call", "mode: static")

	p.Env = append(p.Env, "AGENT_KEYED_CLIENT_SECRET=short")
	p.Write("hopguard.yaml", strings.Replace(cardsWritten(p), "# keyed-client:", "keyed-client:", 1))
	cardsWant(t, p.Run("check"), "ok    agent keyed", "could be guessed")
}

func TestCardsCheckWarnsOfAnAnonymousTarget(t *testing.T) {
	t.Parallel()
	out := harness.New(t).Configure(`
		agents:
		  open: {url: ` + harness.NewMock(t).URL + `, anonymous: true}
		  keyed: {identity: {api_key: 0123456789abcdef}, may_call: ["*"]}
		  sidecar: {identity: {listener: "` + harness.Addr(t) + `"}, may_call: [open]}`).Run("check")
	cardsWant(t, out, "a call from keyed with no credential")
	cardsLack(t, out, "a call from sidecar", "could be guessed")
}
