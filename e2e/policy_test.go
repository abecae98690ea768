package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func startWithPolicy(t *testing.T, rules string, data ...string) (*harness.Proxy, *harness.Agent) {
	agent, p := harness.NewMock(t), harness.New(t)
	for _, yaml := range data {
		p.Write("policies/data.yaml", yaml)
	}
	return p.Write("policies/rules.rego", "package hopguard\n"+rules).Configure(`
		policies: ./policies
		agents:
		  expense: {url: ` + agent.URL + `, uses: [read, write]}
	`).Start(), agent
}

func TestPolicyRestrictsCalls(t *testing.T) {
	t.Parallel()
	p, agent := startWithPolicy(t, `
allow if input.subject.id != "stranger"
deny contains "no passwords" if contains(input.message.text, "password")
deny contains "too much" if { input.subject.id == "counter"; to_number(input.message.text) > 10 }
hold contains "ask first" if input.message.text == "pay"
drop_scopes contains "write" if input.subject.claims.sub == "intern"`)

	p.As("stranger", "expense").Send("hi").Forbidden(t, "policy_denied")
	alice := p.As("alice", "expense", "read", "write")
	if r := alice.Send("my password").Forbidden(t, "policy_denied"); !strings.Contains(string(r.Body), "no passwords") {
		t.Errorf("the refusal lacks the rule's message: %s", r.Body)
	}
	if r := alice.Send("pay", inContext("held")); !r.Held() {
		t.Errorf("not held: %s", r)
	}
	failed := p.As("counter", "expense").Send("confidential").Refused(t, 503, "unavailable")
	if detail := p.Record(failed.Call).Raw.Str("detail"); !strings.Contains(detail, "rules.rego:5") || strings.Contains(p.Run("audit", "export")+p.Log(), "confidential") {
		t.Errorf("a failed rule is recorded as %q", detail)
	}
	agent.NeverReached(t)

	for user, want := range map[string]string{"alice": "read write", "intern": "read"} {
		r := p.As(user, "expense", "read", "write").Send("hi").OK(t)
		if got := agent.Last(t).Claims().Str("scope"); got != want {
			t.Errorf("%s: scope %q", user, got)
		}
		if got := p.Record(r.Call).Raw.Get("claims"); string(got) != `{"sub":"`+user+`"}` {
			t.Errorf("recorded claims: %s", got)
		}
	}
}

func TestPolicyReloads(t *testing.T) {
	t.Parallel()
	p, agent := startWithPolicy(t, `deny contains "blocked" if input.subject.id in data.blocked`, "blocked: []")
	alice := p.As("alice", "expense")
	before := alice.Send("hi").OK(t)

	p.Write("policies/data.yaml", "blocked: [alice]")
	harness.Eventually(t, "the new data is in force", func() bool { return alice.Send("hi").Reason == "policy_denied" })
	agent.Reset()
	p.Write("policies/rules.rego", "package hopguard\ndenny contains \"x\"")
	harness.Eventually(t, "the broken edit is logged", func() bool { return strings.Contains(p.Log(), "rules.rego:2") })
	after := alice.Send("hi").Forbidden(t, "policy_denied")
	agent.NeverReached(t)
	if p.Record(before.Call).Raw.Str("policy") == p.Record(after.Call).Raw.Str("policy") {
		t.Error("the recorded digest did not change")
	}

	p.Kill()
	if _, stderr, status := p.Try("serve"); status != 1 || !strings.Contains(stderr, "did you mean deny?") {
		t.Errorf("serving a broken policy: exit %d, %s", status, stderr)
	}
}

func TestPolicyReplay(t *testing.T) {
	t.Parallel()
	const onText = "\ndeny contains \"text\" if input.message.text == \"bad\""
	p, _ := startWithPolicy(t, `deny contains "no" if input.subject.claims.sub == "mallory"`+onText)
	alice := p.As("alice", "expense", "read", "write")
	sent := alice.Send("hi").OK(t)
	polled := alice.Get(sent.TaskID).OK(t)
	bad := alice.Send("bad")
	mallory := p.As("mallory", "expense").Send("hi")
	p.Caller("expense", "").Send("hi").Refused(t, 401, "unauthenticated")

	for _, c := range []struct {
		rules   string
		changes []string
		summary string
	}{
		{`deny contains "no" if input.subject.claims.sub == "mallory"` + onText, nil, "4 replayed, 0 would change, 1 refused or held"},
		{`deny contains "no" if input.operation == "GetTask"`, []string{polled.Call + " deny", bad.Call + " allow", mallory.Call + " allow"}, "3 would change"},
		{`drop_scopes contains "write"` + onText, []string{sent.Call + ` allow["write"]`, polled.Call + ` allow["write"]`}, "draft/rules.rego:3  deny reads message content"},
	} {
		replayGives(t, p, c.rules, c.summary, c.changes...)
	}
	for rules, lacks := range map[string]string{onText: "deny reads message content", `allow if "staff" in input.subject.claims.groups`: `allow reads the claim "groups"`} {
		p.Write("draft/rules.rego", "package hopguard\n"+rules)
		cardsWant(t, cardsFail(t, p, "policy", "replay", "draft"), lacks, "draft_policies")
	}

	// An observed call is taken as what enforcing would have made of it.
	reconfigure(t, p, "policies:", observing+"\npolicies:")
	observed := p.As("mallory", "expense").Send("hi").OK(t)
	replayGives(t, p, `deny contains "no" if input.subject.id == "nobody"`+onText+`
		deny contains "no" if input.subject.id == "mallory"`, "5 replayed, 0 would change")
	replayGives(t, p, `deny contains "no" if input.subject.id == "nobody"`, "3 would change", bad.Call+" allow", mallory.Call+" allow", observed.Call+" allow")
}

func replayGives(t *testing.T, p *harness.Proxy, rules, summary string, want ...string) {
	t.Helper()
	p.Write("draft/rules.rego", "package hopguard\n"+rules)
	stdout, stderr, status := p.Try("policy", "replay", "--json", "draft")
	var changes []string
	for line := range strings.Lines(stdout) {
		j := harness.JSON(line)
		changes = append(changes, j.Str("call")+" "+j.Str("decision")+string(j.Get("scopes_lost")))
	}
	if status != 0 || !slices.Equal(changes, want) || !strings.Contains(stderr, summary) {
		t.Errorf("%s\ngot %v\nwant %v\n%s", rules, changes, want, stderr)
	}
}

func TestPolicyReplayKnowsRequiredScopesAndAbsentClaims(t *testing.T) {
	t.Parallel()
	const inForce = `drop_scopes contains "pay" if input.subject.id == "intern"
deny contains "no" if "guests" in input.subject.claims.groups`
	p := harness.New(t).Write("policies/rules.rego", "package hopguard\n"+inForce).Configure(`
		policies: ./policies
		agents:
		  bank: {url: ` + harness.NewMock(t).URL + `, requires: [pay]}
	`).Start()
	alice := p.As("alice", "bank", "pay").Send("hi").OK(t)
	intern := p.As("intern", "bank", "pay").Send("hi").Forbidden(t, "insufficient_scope")
	p.As("bob", "bank").Send("hi").Forbidden(t, "insufficient_scope")

	replayGives(t, p, `drop_scopes contains "pay" if input.subject.id == "alice"`, "2 replayed", alice.Call+" deny", intern.Call+" allow")
	replayGives(t, p, `allow if "staff" in input.subject.claims.groups`, "2 replayed", alice.Call+" deny")
	if out := p.Run("policy", "replay", "policies"); out != "2 replayed, 0 would change\n" {
		t.Error(out)
	}
}

func TestPolicyHoldRefusesAnExtensionMethod(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.New(t).Write("policies/rules.rego", "package hopguard\nhold contains \"ask first\"").Configure(`
		policies: ./policies
		agents:
		  bank: {url: ` + agent.URL + `, methods: [pay/now]}
	`).Start()
	p.As("alice", "bank").Do("POST", "", `{"jsonrpc":"2.0","id":1,"method":"pay/now","params":{}}`).Forbidden(t, "policy_denied")
	agent.NeverReached(t)
}
