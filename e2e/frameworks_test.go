package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

// These tests replay what real frameworks and clients send.

func TestARelayedAnswerShowsNoFenceAndHasNoFinding(t *testing.T) {
	t.Parallel()
	hotels, travel := harness.NewMock(t), harness.NewMock(t)
	p := harness.New(t).Write("policies/rules.rego", "package hopguard\nhold contains \"ask first\" if input.message.text == \"book\"").Configure(`
		policies: ./policies
		agents:
		  hotels: {url: ` + hotels.URL + `, side_effects: false}
		  travel: {url: ` + travel.URL + `, side_effects: false, may_call: [hotels]}
	`).Start()
	travel.Handle(func(c *harness.Call) {
		var parts []string
		for _, part := range p.Caller("hotels", c.Token).Send(strings.TrimPrefix(c.Text, "please ")).Parts {
			parts = append(parts, string(part))
		}
		c.Result(outputMessage(strings.Join(parts, ",")))
	})
	for text, want := range map[string]string{"please hello": "echo: hello", "please book": "Nothing has been done"} {
		r := p.As("alice", "travel").Send(text).OK(t)
		label := r.Parts[0].Get("metadata")
		if !strings.HasPrefix(r.Text, want) || strings.Contains(r.Text, "untrusted-") || len(p.Record(r.Call).Findings) > 0 ||
			string(label) != `{"`+harness.Label+`":{"level":"untrusted","source":"travel","findings":[]}}` {
			t.Errorf("got %s", r)
		}
	}
}

func TestARuleOnDataSeesATextThatIsJSON(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.New(t).Write("policies/rules.rego", "package hopguard\ndeny contains \"too much\" if input.message.data[_].amount > 1000")
	alice := p.Configure("policies: ./policies\nagents: {echo: {url: "+agent.URL+"}}").Start().As("alice", "echo")
	for _, text := range []string{`{"amount": 5000}`, `{"amount":1,"amount":5000}`, `{"amount":5000,"amount":1}`} {
		alice.Send(text).Refused(t, 403, "policy_denied")
	}
	alice.Send(`{"amount":1,"amount":5000,"amount":1}`).Refused(t, 200, "bad_request")
	agent.NeverReached(t)
	if r := alice.Send(`{"amount":1, "amount":2}`).OK(t); r.Text != `echo: {"amount":1, "amount":2}` {
		t.Errorf("got %s", r)
	}
}

func TestLangGraph(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	var thread string
	agent.Handle(func(c *harness.Call) {
		if c.Method == "message/send" {
			thread = c.ContextID
		} else if got := c.Params.Str("contextId"); got != thread {
			t.Errorf("%s named the thread %q, not %q", c.Method, got, thread)
		}
		c.Result(`{"kind":"task","id":"t","contextId":"` + thread + `","status":{"state":"input-required"},"metadata":{"thread_id":"` + thread + `"},
			"artifacts":[{"artifactId":"a","parts":[{"kind":"text","text":[{"type":"text","text":"x` + "\U000E0041" + `"}]}]}]}`)
	})
	p := bindingProxy(t, agent, "")
	alice := p.As("alice", "echo")
	for _, r := range []*harness.Reply{
		alice.RPC("message/send", harness.Message03("hi", `"contextId":"mine"`)),
		alice.RPC("tasks/get", `{"id":"t","contextId":"mine"}`), alice.RPC("tasks/cancel", `{"id":"t","context_id":"mine"}`),
	} {
		if r.OK(t); r.Body.Str("result.artifacts.0.parts.0.text.0.text") != "x" || thread == "mine" || strings.Contains(string(r.Body), thread) {
			t.Errorf("got %s", r)
		}
	}
	agent.Reset()
	alice.RPC("tasks/get", `{"id":"t","contextId":"another's"}`).Refused(t, 200, "bad_request")
	agent.NeverReached(t)
}

func TestAPlainErrorToAStreamCallStaysPlain(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.Handle(func(c *harness.Call) {
		c.W.Header().Set("Content-Type", "application/json")
		fmt.Fprint(c.W, `{"jsonrpc":"2.0","id":1,"error":{"code":-32004,"message":"no streams"}}`)
	})
	alice := bindingProxy(t, agent, "").As("alice", "echo").With("Accept", "text/event-stream")
	for _, d := range bindingDialects[:2] {
		if r := d.open(alice, d.stream, d.message("hi")); r.Header.Get("Content-Type") != "application/json" || r.Body.Str("error.code") != "-32004" {
			t.Errorf("%s: got %s with %v", d.name, r, r.Header)
		}
	}
}

func TestClientsThatPostJSONRPCElsewhere(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.PatchCard(`{"supportedInterfaces":[{"url":"` + agent.URL + `/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0","tenant":"acme"}]}`)
	alice := bindingProxy(t, agent, "").As("alice", "echo")
	call := func(method, params string) string {
		return `{"jsonrpc":"2.0","id":"1","method":"` + method + `","params":` + params + `}`
	}
	alice.Do(http.MethodPost, "/other", call("SendMessage", harness.Message("hi"))).Refused(t, 200, "bad_request")
	agent.NeverReached(t)
	for path, body := range map[string]string{
		"/acme":              call("SendMessage", harness.Message("hi")),    // Java
		"/v1/message:stream": call("message/send", harness.Message03("hi")), // Copilot Studio
	} {
		if r := alice.Do(http.MethodPost, path, body).OK(t); r.Text != "echo: hi" || r.Body.Str("id") != "1" || agent.Last(t).R.URL.Path != "/rpc" {
			t.Errorf("%s: got %s", path, r)
		}
	}
}

func TestTheExtendedCardOverREST03(t *testing.T) {
	t.Parallel()
	agent := harness.NewAgent(t, harness.Go1)
	p := harness.Start(t, "agents: {echo: {url: "+agent.URL+", requires: [read]}}")
	p.Caller("echo", "").Do(http.MethodGet, "/agent/authenticatedExtendedCard", "").Refused(t, 401, "unauthenticated")
	agent.NeverReached(t)
	python := p.As("alice", "echo", "read").With("A2A-Version", "")
	for _, path := range []string{"/agent/authenticatedExtendedCard", "/v1/card"} {
		if card := python.Do(http.MethodGet, path, "").OK(t).Body; card.Str("security.0.bearer.0") != "read" || !strings.HasPrefix(card.Str("url"), python.URL) {
			t.Errorf("%s: got %s", path, card)
		}
	}
	if card := python.With("Sec-Fetch-Mode", "cors").Do(http.MethodGet, "/v1/card", "").OK(t).Body; card.Str("security.0.schemes.bearer.list.0") != "read" {
		t.Errorf("the JS SDK gets %s", card)
	}
}

func TestDotNETsPushConfiguration(t *testing.T) {
	t.Parallel()
	dotNET := func(c *harness.Call) {
		if c.Params.Get("config") == "" || c.Params.Get("configId") == "" {
			t.Errorf("a .NET agent would refuse %s", c.Params)
		}
		c.Result(`{"id":"hook","taskId":` + string(c.Params.Get("taskId")) + `,"pushNotificationConfig":` + string(c.Params.Get("config")) + `}`)
	}
	for _, handle := range []func(*harness.Call){dotNET, nil} {
		agent, hook := harness.NewMock(t), harness.NewWebhook(t)
		alice := bindingProxy(t, agent, pushAllow).As("alice", "echo")
		task := alice.Send("ask").OK(t).TaskID
		agent.Handle(handle)
		r := alice.RPC("CreateTaskPushNotificationConfig", `{"taskId":"`+task+`","configId":"hook","config":{"url":"`+hook.URL+`"}}`).OK(t)
		if r.Body.Str("result.pushNotificationConfig.url") != hook.URL || r.Body.Str("result.id") != "hook" || strings.Contains(string(agent.Last(t).Body), hook.URL) {
			t.Errorf("got %s, and the agent %s", r, agent.Last(t).Body)
		}
	}
}
