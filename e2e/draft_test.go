package e2e

import (
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func wantDraft(t *testing.T, p *harness.Proxy, r *harness.Reply, decision, draft string) {
	t.Helper()
	if record := p.Record(r.Call); record.Decision != decision || record.Raw.Str("draft") != draft {
		t.Errorf("want %s, and the draft %q: %s", decision, draft, record.Raw)
	}
}

func TestDraftIsRecordedAndChangesNothing(t *testing.T) {
	t.Parallel()
	agent, p := harness.NewMock(t), harness.New(t)
	p.Write("policies/rules.rego", `package hopguard
		deny contains "old" if input.message.text in ["old", "both"]
		hold contains "ask" if input.message.text == "ask first"
		deny contains "guest" if input.subject.claims.guest`)
	p.Write("draft/rules.rego", `package hopguard
		deny contains "new" if input.message.text in ["new", "both"]
		hold contains "large" if input.message.text == "large"
		deny contains "intern" if input.subject.claims.sub == "intern"
		drop_scopes contains "pay" if input.message.text == "drop"
		deny contains "fails" if { input.message.text == "fail"; to_number(input.message.text) > 1 }
		deny contains "slow" if { input.message.text == "slow rule"; n := numbers.range(1, 9999); n[_] + n[_] < n[_] - 1e9 }`)
	p.Configure("policies: ./policies\ndraft_policies: ./draft\nagents: {a: {url: " + agent.URL + ", requires: [pay]}}").Start()
	alice := p.As("alice", "a", "pay")
	for text, draft := range map[string]string{"hi": "", "new": "deny", "large": "hold", "drop": "deny", "fail": "deny", "slow rule": ""} {
		wantDraft(t, p, alice.Send(text).OK(t), "allow", draft)
		if got := agent.Last(t); got.Text != text || delegationScope(got) != "pay" {
			t.Errorf("for %q the agent got %s", text, got.Body)
		}
	}
	logs(t, p, "draft_policies took too long")
	intern := p.As("intern", "a", "pay").Send("hi").OK(t) // only the draft reads that claim
	wantDraft(t, p, intern, "allow", "deny")
	cardsWant(t, p.Run("audit", "show", intern.Call), "allow (draft: deny)", "deny intern")

	agent.Reset()
	wantDraft(t, p, alice.Send("old"), "deny", "allow")
	wantDraft(t, p, alice.Send("both"), "deny", "")
	wantDraft(t, p, alice.Send("ask first"), "hold", "allow")
	agent.NeverReached(t)
	if n := len(p.Audit("--draft")); n != 7 {
		t.Errorf("--draft finds %d calls", n)
	}

	// A draft that does not load stops nothing but `check`, and is taken up once it is mended.
	p.Write("draft/rules.rego", "package hopguard\ndenny contains \"x\"").Restart()
	logs(t, p, "the draft did not load")
	bob := p.As("bob", "a", "pay")
	wantDraft(t, p, bob.Send("new").OK(t), "allow", "")
	cardsWant(t, cardsFail(t, p, "check"), "fail  draft_policies", "did you mean deny?")
	p.Write("draft/rules.rego", "package hopguard\ndeny contains \"x\"")
	harness.Eventually(t, "the mended draft judges", func() bool {
		return strings.Contains(string(p.Record(bob.Send("hi").OK(t).Call).Raw), `"draft":"deny"`)
	})
}

func TestDraftIsComparedWithWhatEnforcingWouldDo(t *testing.T) {
	t.Parallel()
	w := newToolWorld(t, toolKeys{top: observing + "\ndraft_policies: ./draft", rego: `deny contains "over" if input.tool.arguments.n > 10`})
	w.Write("draft/rules.rego", "package hopguard\ndeny contains \"over\" if input.tool.arguments.n > 100").Start()
	c := w.user("alice", "crm").Stateless(`{}`)
	wantDraft(t, w.Proxy, runs(t, w.crm, c, "find", `{"n":50}`), "allow", "allow")
	wantDraft(t, w.Proxy, runs(t, w.crm, c, "find", `{"n":500}`), "allow", "")
}
