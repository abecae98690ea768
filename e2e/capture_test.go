package e2e

import (
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func digestOf(p *harness.Proxy, r *harness.Reply) string { return p.Record(r.Call).Raw.Str("digest") }

func TestDigestIsOfRequestsWithASideEffect(t *testing.T) {
	w := taintStart(t, "", "")
	payments := w.portal("alice", "payments")
	first := w.reaches(t, payments, "pay 1")
	digest := digestOf(w.Proxy, first)
	if digest == "" || digestOf(w.Proxy, payments.Send("pay 1")) != digest || digestOf(w.Proxy, payments.Send("pay 2")) == digest {
		t.Errorf("the digest %q does not follow the content", digest)
	}
	if got := digestOf(w.Proxy, payments.Get(first.TaskID)) + digestOf(w.Proxy, w.portal("alice", "hotels").Send("pay 1")); got != "" {
		t.Errorf("a call with no side effect has the digest %s", got)
	}
	held := w.held(t, w.tainted(t, "bob"), "pay 1")
	w.send(t, held.TaskID)
	if sent := w.Audit("--subject", "bob", "--agent", "payments", "--last", "1")[0]; digestOf(w.Proxy, held) != digest || sent.Raw.Str("digest") != digest {
		t.Errorf("the sending of a hold is %s", sent.Raw)
	}
	cardsWant(t, cardsFail(t, w.Proxy, "audit", "show", "--content", first.Call), "capture: true")

	elsewhere := harness.Start(t, "agents: {payments: {url: "+w.agents["payments"].URL+", side_effects: true}}")
	if digestOf(elsewhere, elsewhere.As("alice", "payments").Send("pay 1")) == digest {
		t.Error("the digest is not keyed")
	}
}

func TestCapturedRequestIsEncryptedAndReadingItIsRecorded(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		w := toolStart(t, toolKeys{top: top, mail: "capture: true", assistant: "capture: true", rego: `deny contains "no" if input.tool.arguments.to == "refused"`})
		other := otherReplica(w.Proxy, top)
		task := w.task(t, "alice")
		c := other.MCP("mail", task.token).Session(t, `{}`).WithMeta("baggage", task.baggage)
		sent := runs(t, w.mail, c, "send_email", `{"to":"private@acme.example","note":"\u001b[2J\u200b"}`)
		runs(t, w.mail, c, "read_inbox", `{"folder":"only-read"}`)
		stopped(t, w.mail, c, "send_email", `{"to":"refused"}`)
		waits(t, w.mail, c, "send_email", `{"to":"held@acme.example"}`)

		shown := w.Run("audit", "show", "--content", sent.Call)
		cardsWant(t, shown, `"text": "ask"`, `"to": "private@acme.example"`, "held@acme.example", sent.Call)
		cardsLack(t, shown, "only-read", `"refused"`, "\x1b", "\u200b", task.baggage)
		if reads := strings.Count(w.Run("audit", "list"), "ShowContent"); reads != 3 {
			t.Errorf("%d readings are on record", reads)
		}
		lines := strings.Split(w.Run("audit", "show", "--content", "--json", sent.Call), "\n")
		if j := harness.JSON(lines[1]); j.Str("call") != sent.Call || j.Str("content.params.arguments.to") != "private@acme.example" {
			t.Errorf("as JSON it is %s", j)
		}
		cardsLack(t, w.Run("audit", "export")+w.Run("audit", "show", sent.Call)+w.Log(), "private@acme")
		if top == "" {
			taintNotOnDisk(t, w.Proxy, "private@acme.example")
		}
	})
}
