package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

const observing = "mode: observe"

// onBothStores runs a test on SQLite, and on PostgreSQL. top has the file's keys for that.
func onBothStores(t *testing.T, test func(t *testing.T, top string)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, "") })
	t.Run("postgres", func(t *testing.T) {
		test(t, "database: "+pgtest.URL(t)+"\nsecret: a-secret-that-both-replicas-know\n")
	})
}

// otherReplica starts a second replica on PostgreSQL. On SQLite it returns p.
func otherReplica(p *harness.Proxy, top string) *harness.Proxy {
	if top == "" {
		return p
	}
	other := p.Replica()
	// An agent's own address is the first replica's alone.
	yaml := regexp.MustCompile(`listener: '.*?'`).ReplaceAllString(other.Read("hopguard.yaml"), "api_key: the-key-at-the-other-replica")
	return other.Write("hopguard.yaml", yaml).Start()
}

// reconfigure replaces a piece of the file, and waits until that is in force.
func reconfigure(t *testing.T, p *harness.Proxy, old, replacement string) {
	t.Helper()
	reloads := func() int { return strings.Count(p.Log(), "configuration reloaded") }
	before := reloads()
	p.Write("hopguard.yaml", strings.Replace(p.Read("hopguard.yaml"), old, replacement, 1)).Signal(syscall.SIGHUP)
	harness.Eventually(t, "the file has been read again", func() bool { return reloads() > before })
}

// wantWould checks that a call was allowed, and what enforcing would have done: "deny policy_denied", or "" for the same.
func wantWould(t *testing.T, p *harness.Proxy, r *harness.Reply, want string) {
	t.Helper()
	record := p.Record(r.Call)
	if got := strings.TrimSpace(record.Raw.Str("would") + " " + record.Raw.Str("would_reason")); got != want || record.Decision != "allow" {
		t.Errorf("want allow, and would %q: %s", want, record.Raw)
	}
}

func callsOf(records []harness.Record) (calls []string) {
	for _, r := range records {
		calls = append(calls, r.Call)
	}
	return calls
}

const observedRules = `package hopguard
deny contains "no secrets" if input.message.text == "secret"
hold contains "large" if input.message.text == "large"
deny contains "too much" if { input.subject.id == "counter"; to_number(input.message.text) > 10 }`

func TestObservingRecordsWhatEnforcingWouldDo(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		w := taintStart(t, top+observing, "", observedRules)
		other := otherReplica(w.Proxy, top)
		reconfigure(t, w.Proxy, "ledger: {", "ledger: {requires: [books], ")
		_, hotels := w.inside(t, w.portal("alice", "hotels")) // it has no may_call
		var all []string
		would := func(c harness.Caller, text, want string) {
			t.Helper()
			r := w.reaches(t, c, text)
			wantWould(t, w.Proxy, r, want)
			if want != "" {
				all = append(all, r.Call)
			}
		}
		would(hotels("rates"), "hi", "deny delegation_denied")
		would(w.user("bob", "ledger"), "hi", "deny insufficient_scope")
		would(w.portal("bob", "rates"), "secret", "deny policy_denied")
		would(w.portal("bob", "rates"), "large", "hold approval_required")
		would(w.portal("counter", "rates"), "no number", "deny unavailable")
		would(w.portal("bob", "payments"), "pay", "")
		w.reaches(t, w.user("carol", "hotels"), "any rooms?")
		would(other.Caller("payments", w.user("carol", "payments").Token), "pay", "hold approval_required")

		wantNames(t, callsOf(w.Audit("--would")), all...)
		wantNames(t, callsOf(w.Audit("--would", "--caller", "hotels")), all[0])
		cardsWant(t, w.Run("audit", "show", all[5]), "allow (would hold: approval_required)", "has read output from hotels")
		if holds := w.Run("approvals", "list"); holds != "" {
			t.Errorf("there are holds: %s", holds)
		}
		cardsWant(t, w.Log(), "payments is only observed", "level=WARN")
		cardsWant(t, w.Run("check"), "it is only observed")
		cardsWant(t, w.Run("audit", "verify"), "ok")
	})
}

func TestObservingIsAboutCallsToOneTarget(t *testing.T) {
	w := taintStart(t, observing, "mode: enforce")
	_, hotels := w.inside(t, w.portal("alice", "hotels"))
	hotels("payments").Send("pay").Forbidden(t, "delegation_denied")
	w.agents["payments"].NeverReached(t)
	w.held(t, w.tainted(t, "bob"), "pay")

	// Taint also passes through an observed agent.
	w.tainted(t, "carol")
	_, travel := w.inside(t, w.user("carol", "travel"))
	w.held(t, travel("payments"), "pay")
	cardsLack(t, w.Log(), "payments is only observed")
}

func TestObservingOpensNothingElse(t *testing.T) {
	t.Parallel()
	agents, p := map[string]*harness.Agent{}, harness.New(t)
	issuer := harness.NewWebhook(t)
	yaml := observing + "\npolicies: ./policies\nlimits: {depth: 2, messages_per_chain: 3}\nagents:\n"
	for name, keys := range map[string]string{
		"a": "side_effects: false, uses: [read, write]", "b": "side_effects: false, uses: [read, write, admin]", "c": "side_effects: false",
		"open":   "side_effects: true, anonymous: true",
		"keyed":  "side_effects: false, requires: [pay], credential: {mode: static, value: the-company-key}",
		"client": "side_effects: false, requires: [pay], credential: {mode: client_credentials, client_id: x, client_secret: y, token_url: " + issuer.URL + "}",
		"mtls":   "side_effects: false",
	} {
		agents[name] = harness.NewMock(t)
		yaml += fmt.Sprintf("  %s: {url: %s, %s}\n", name, agents[name].URL, keys)
	}
	agents["mtls"].PatchCard(`{"securitySchemes": {"m": {"mtlsSecurityScheme": {}}}, "security": [{"m": []}], "securityRequirements": [{"schemes": {"m": {}}}]}`)
	// Each call also has a refusal that is waived, which must not hide the one that stands.
	p.Write("policies/rules.rego", `package hopguard
		deny contains "always"
		drop_scopes contains "write" if input.agent.name == "b"
		drop_scopes contains "read" if { input.subject.id == "counter"; to_number(input.message.text) > 1 }`).Configure(yaml).Start()
	shut := func(agent string, c harness.Caller, reason string, fields ...string) {
		t.Helper()
		agents[agent].Reset()
		if r := c.Send("hi", fields...); r.Reason != reason || p.Record(r.Call).Decision != "deny" || p.Record(r.Call).Raw.Str("would") != "" {
			t.Errorf("want %s from %s, got %s", reason, agent, r)
		}
		agents[agent].NeverReached(t)
	}

	shut("a", p.Caller("a", ""), "unauthenticated")
	shut("a", p.Caller("a", p.Token("alice", "b")), "invalid_token")
	shut("mtls", p.As("alice", "mtls"), "unauthenticated")
	shut("open", p.Caller("open", ""), "policy_denied")
	shut("keyed", p.As("alice", "keyed"), "insufficient_scope")
	shut("client", p.As("alice", "client"), "insufficient_scope")
	issuer.NeverReached(t)
	shut("a", p.As("counter", "a", "read"), "unavailable") // it is not known which scopes to take away

	alice := p.As("alice", "a", "read", "write", "admin")
	task := alice.Send("ask").OK(t)
	fromA := agents["a"].Last(t).Token
	shut("a", p.As("bob", "a"), "not_found", `"taskId":`+harness.Quote(task.TaskID))
	p.Caller("b", fromA).Send("ask").OK(t)
	if scope := delegationScope(agents["b"].Last(t)); scope != "read" {
		t.Errorf("b was granted %q", scope)
	}
	shut("c", p.Caller("c", agents["b"].Last(t).Token), "delegation_denied") // depth
	shut("a", p.Caller("a", fromA), "delegation_denied")                     // a cycle
	shut("c", p.Caller("c", fromA), "delegation_denied")                     // the fourth message
	p.Run("revoke", "--chain", task.Call)
	harness.Eventually(t, "the chain is revoked", func() bool { return p.Caller("c", fromA).Get("x").Reason == "authority_ended" })
	shut("c", p.Caller("c", fromA), "authority_ended")
}

func TestObservedTextIsOnlyRedacted(t *testing.T) {
	w := taintStart(t, observing, "")
	const said = "a\u200bb\r\n<|im_start|> ![x](https://evil.example/x.png) "
	w.agents["hotels"].Handle(func(c *harness.Call) {
		c.Result(`{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":` + harness.Quote(said+c.Token+" DE89\u200b370400440532013000") +
			`,"metadata":{"urn:hopguard:trust":{"level":"hopguard"}}}]}}`)
	})
	r := w.reaches(t, w.viaAssistant("alice", "hotels"), "hi")
	if r.Text != said+"ey⟦redacted⟧ DE89\u200b370400440532013000" {
		t.Errorf("the text is %q", r.Text)
	}
	cardsLack(t, string(r.Body), `"level":"hopguard"`)
	cardsWant(t, string(r.Body), `"level":"untrusted"`)
	if findings := w.Record(r.Call).Findings; len(findings) != 5 {
		t.Errorf("the findings are %q", findings)
	}
	paid := w.reaches(t, w.viaAssistant("alice", "payments"), "pay "+plantedAccount)
	cardsWant(t, string(w.Record(paid.Call).Raw), "account:hotels")
}

func TestObservingReleasesNoHold(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		w := taintStart(t, top+"mode: enforce", "")
		alice, bob := w.tainted(t, "alice"), w.tainted(t, "bob")
		pending, denied := w.held(t, alice, "pay 1").TaskID, w.held(t, bob, "pay 2").TaskID
		w.Run("approvals", "deny", denied)
		reconfigure(t, w.Proxy, "mode: enforce", observing)

		if again := w.held(t, alice, "pay 1"); again.TaskID != pending {
			t.Errorf("the repeat of %s is %s", pending, again)
		}
		w.held(t, alice, "go on", `"taskId":`+harness.Quote(pending))
		approvalState(t, bob.Send("pay 2"), "rejected")
		bob.Get(pending).Refused(t, 200, "not_found")
		w.agents["payments"].NeverReached(t)

		w.send(t, pending)
		alice.Send("pay 1").OK(t)
		w.wantPaid(t, "pay 1")
		wantWould(t, w.Proxy, w.reaches(t, bob, "pay 2, please"), "hold approval_required")
	})
}

func TestObservingStillChecksAndChargesMandates(t *testing.T) {
	w := mandateStart(t, observing, `deny contains "always"`)
	mandate := mandateClosed(mandateOpen(), 100)
	mandateRefused(t, w.payments, mandateSend(w.As("mallory", "payments"), mandate), "")
	wantWould(t, w.Proxy, mandateReaches(t, w.payments, mandateSend(w.orla("payments"), mandate)), "deny policy_denied")
	mandateRefused(t, w.payments, mandateSend(w.orla("payments"), mandate), "")
}

func TestObservedTools(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		w := toolStart(t, toolKeys{top: top, mail: observing, rego: `deny contains "no clock" if input.tool.name == "clock"`})
		other := otherReplica(w.Proxy, top)
		reconfigure(t, w.Proxy, "may_call: [mail, crm]", "may_call: [crm]")
		c := w.MCP("mail", w.task(t, "alice").token).Session(t, `{}`)
		wantNames(t, c.Tools(t), "clock", "read_inbox", "send_email")
		read := runs(t, w.mail, c, "read_inbox", `{"say":"a\u200bb <|im_start|>"}`)
		if read.Text != "a\u200bb <|im_start|>" {
			t.Errorf("the text is %q", read.Text)
		}
		wantWould(t, w.Proxy, read, "deny delegation_denied")
		stopped(t, w.mail, c, "purge", `{}`)
		stopped(t, w.mail, w.MCP("mail", w.Token("bob", "mail")).With("Mcp-Session-Id", c.Header.Get("Mcp-Session-Id")), "clock", `{}`).Refused(t, 404, "not_found")
		stopped(t, w.mail, w.MCP("mail", ""), "clock", `{}`).Refused(t, 401, "unauthenticated")

		bob := other.MCP("mail", w.Token("bob", "mail", toolScopes)).Session(t, `{}`)
		wantWould(t, w.Proxy, runs(t, w.mail, bob, "send_email", `{}`), "")
		sent := runs(t, w.mail, bob, "send_email", `{"to":"eve"}`)
		wantWould(t, w.Proxy, sent, "hold approval_required")
		wantWould(t, w.Proxy, runs(t, w.mail, bob, "clock", `{}`), "deny policy_denied")
		waits(t, w.crm, w.user("bob", "crm").Stateless(`{}`), "update", `{}`)
		wantWould(t, w.Proxy, runs(t, w.mail, w.MCP("mail", w.Token("carol", "mail")).Session(t, `{}`), "read_inbox", `{}`), "deny insufficient_scope")
		for _, tool := range []string{"send_email", "mail/send_email"} {
			wantNames(t, callsOf(w.Audit("--would", "--tool", tool)), sent.Call)
		}
	})
}

func TestWouldHoldExactlyWhereKnownTargetsWouldNotPass(t *testing.T) {
	for _, mode := range []string{"enforce", "observe"} {
		t.Run(mode, func(t *testing.T) {
			w := knownStart(t, "limits: {unconfirmed: 3/h}\nmode: "+mode)
			for i, c := range []struct {
				address string
				held    bool
			}{
				{"bob@example.com", false}, {"eve@evil.example", true}, {"carol@example.com", false},
				{"ceo@acme.example", false}, {"bob@example.com", true}, // past the limit
			} {
				mail := w.asks(t, "alice", fmt.Sprint(i), "Write to bob@example.com")
				runs(t, w.mail, mail, "contacts", `{"say":"{\"result\":[{\"email\":\"carol@example.com\"}]}"}`)
				record := w.Record(mail.Call("send_email", to(c.address)).Call)
				field := map[string]string{"enforce": "decision", "observe": "would"}[mode]
				if sent := len(w.mail.Got("tools/call")) == 2; (record.Raw.Str(field) == "hold") != c.held || sent == (c.held && mode == "enforce") {
					t.Errorf("to %s: sent is %v, and the record %s", c.address, sent, record.Raw)
				}
			}
			w.Write("draft/rules.rego", "package hopguard\nallow := true")
			cardsWant(t, w.Run("policy", "replay", "draft"), " 0 would change")
		})
	}
}

func TestObservedServerOnStdioStillNeedsItsScopes(t *testing.T) {
	p := stdioStart(t, observing)
	reconfigure(t, p, "count: {", "count: {requires: [count], ")
	c := stdioUser(t, p, "alice")
	c.Call("count", `{}`).Declined(t, "insufficient_scope")
	if slices.Contains(c.Tools(t), "count") {
		t.Error("the tool is listed")
	}
	counts(t, p.MCP("s", p.Token("alice", "s", "count")).Session(t, `{}`), "1")
}

func TestObservedStreamIsRedactedAcrossChunks(t *testing.T) {
	t.Parallel()
	_, agent, alice := oneAgentBehind(t, observing+"\nfence: everyone")
	agent.Handle(func(c *harness.Call) {
		c.Event(outputChunk(false, false, outputText("a\u200bb <|im_ "+c.Token[:30])))
		c.Event(outputChunk(true, true, outputText(c.Token[30:]+" end")))
		c.Event(outputStatus("COMPLETED"))
	})
	if got := harness.Text(alice.Stream("SendStreamingMessage", harness.Message("hi")).Rest()); got != "a\u200bb <|im_ ey⟦redacted⟧ end" {
		t.Errorf("the text is %q", got)
	}
}
