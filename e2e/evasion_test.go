package e2e

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// These tests try the long ways round a guard: another identity, another chain, another spelling.

func worldOf(t *testing.T, agents map[string]string, rego string) *taintWorld {
	t.Parallel()
	w := &taintWorld{Proxy: harness.New(t), issuer: idp.Start(t), agents: map[string]*harness.Agent{}}
	yaml := "issuers: [{url: " + w.issuer.URL + "}]\nagents:\n"
	for name, keys := range agents {
		w.agents[name] = harness.NewMock(t)
		yaml += fmt.Sprintf("  %s: {url: %s, audience: agents, %s}\n", name, w.agents[name].URL, keys)
	}
	if rego != "" {
		w.Write("policies/a.rego", "package hopguard\n"+rego)
		yaml += "policies: ./policies\n"
	}
	w.Configure(yaml).Start()
	return w
}

func (w *taintWorld) revoke(t *testing.T, chain string, inIt harness.Caller) {
	w.Run("revoke", "--chain", chain)
	harness.Eventually(t, "the revocation is seen", func() bool { return inIt.Get("none").Reason == "authority_ended" })
}

func TestAHoldIsCollectedInALaterTurn(t *testing.T) {
	w := taintStart(t, "", "")
	alice := w.portal("alice", "travel")
	first, travel := w.inside(t, alice)
	w.reaches(t, travel("hotels"), "rooms")
	hold := w.held(t, travel("payments"), "pay 100")
	approvalState(t, alice.Resume(first.TaskID, "that is all"), "completed")
	w.send(t, hold.TaskID)

	_, later := w.inside(t, alice, inContext(first.ContextID))
	if r := later("payments").Send("pay 100").OK(t); r.TaskID != hold.TaskID || r.State != "completed" {
		t.Errorf("the repeat got %s", r)
	}
	w.wantPaid(t, "pay 100")
}

func TestRevokedChainIsNotTakenUpInAnother(t *testing.T) {
	w := taintStart(t, "", "")
	first, travel := w.inside(t, w.portal("alice", "travel"))
	task, payments := w.inside(t, travel("payments"))
	w.reaches(t, travel("hotels"), "rooms")
	hold := w.held(t, travel("payments"), "pay 100")
	w.revoke(t, first.Call, travel("hotels"))

	_, next := w.inside(t, w.portal("alice", "travel"), inContext(first.ContextID))
	next("payments").Resume(hold.TaskID, "go on").Forbidden(t, "authority_ended")
	next("payments").Send("pay 100").Forbidden(t, "authority_ended")
	next("payments").Resume(task.TaskID, "go on").Forbidden(t, "authority_ended")
	w.agents["payments"].NeverReached(t)

	next("payments").Get(task.TaskID).OK(t)
	payments("ledger").Send("book").Forbidden(t, "authority_ended")
	w.agents["ledger"].NeverReached(t)
}

func TestTaintStaysWithAFrontEndsToken(t *testing.T) {
	w := taintStart(t, "", "")
	assistant := w.portal("alice", "hotels")
	assistant.URL = "http://" + w.assistant + "/agents/hotels"
	w.reaches(t, assistant, "rooms")
	w.held(t, w.Caller("payments", assistant.Token), "pay")
}

func TestReadingOutsideAChainTaintsIt(t *testing.T) {
	w := worldOf(t, map[string]string{
		"travel":   "side_effects: false, standing_scopes: [], may_call: [hotels, payments], identity: {api_key: " + travelKey + "}",
		"hotels":   "side_effects: false",
		"payments": "side_effects: true",
	}, "")
	_, travel := w.inside(t, w.user("alice", "travel"))
	w.reaches(t, travel("payments"), "pay")
	w.reaches(t, w.Caller("hotels", travelKey), "rooms")
	w.held(t, travel("payments"), "pay")
}

func TestTaintPassesUpThroughAProgram(t *testing.T) {
	w := worldOf(t, map[string]string{
		"router":   "side_effects: false, model: false, may_call: [hotels, payments]",
		"hotels":   "side_effects: false",
		"payments": "side_effects: true",
	}, "")
	task, router := w.inside(t, w.user("alice", "router"))
	w.reaches(t, router("hotels"), "rooms")
	w.reaches(t, router("payments"), "pay") // the program itself is not steered
	w.user("alice", "router").Get(task.TaskID).OK(t)
	_, router = w.inside(t, w.user("alice", "router"))
	w.held(t, router("payments"), "pay")
}

func TestTaintPassesDownThroughAProgram(t *testing.T) {
	w := worldOf(t, map[string]string{
		"router":   "side_effects: false, model: false, may_call: [hotels, writer]",
		"writer":   "side_effects: false, may_call: [payments]",
		"hotels":   "side_effects: false",
		"payments": "side_effects: true",
	}, "")
	_, router := w.inside(t, w.user("alice", "router"))
	w.reaches(t, router("hotels"), "rooms")
	_, writer := w.inside(t, router("writer"))
	w.held(t, writer("payments"), "pay")
}

func TestBaggageExcusesNoAudience(t *testing.T) {
	w := worldOf(t, map[string]string{"travel": "side_effects: false, may_call: [hotels], identity: {subject: travel-bot}", "hotels": "side_effects: false"}, "")
	w.inside(t, w.user("alice", "travel"))
	as := func(audience string) harness.Caller {
		return w.Caller("hotels", w.issuer.Access("travel-bot", audience, "")).With("Baggage", w.agents["travel"].Last(t).Header.Get("Baggage"))
	}
	as("another-service").Send("rooms").Refused(t, 401, "invalid_token")
	w.agents["hotels"].NeverReached(t)
	w.reaches(t, as("agents"), "rooms")
}

func TestOneAgentCannotFillTheMemory(t *testing.T) {
	w := taintStart(t, "limits: {body: 1MiB, memory: 2MiB, memory_per_subject: 1MiB}", "")
	started := make(chan struct{})
	w.agents["hotels"].Handle(func(c *harness.Call) {
		c.W.Header().Set("Content-Length", "1000000") // and nothing follows
		c.W.(http.Flusher).Flush()
		started <- struct{}{}
		<-c.R.Context().Done()
	})
	for i := range 8 {
		go w.portal(fmt.Sprint("user", i), "hotels").Send("rooms")
		<-started
	}
	time.Sleep(300 * time.Millisecond) // until hopguard has seen their headers
	w.says("rates", strings.Repeat("b ", 250_000))
	if r := w.reaches(t, w.portal("alice", "rates"), strings.Repeat("a", 500_000)); len(r.Text) != 500_000 {
		t.Errorf("alice got %d bytes", len(r.Text))
	}
	w.agents["hotels"].Down()
}

func TestAnAgentCannotReadAsAnonymous(t *testing.T) {
	w := worldOf(t, map[string]string{"travel": "side_effects: false, may_call: [hotels]", "hotels": "side_effects: false, anonymous: true"}, "")
	w.inside(t, w.user("alice", "travel"))
	baggage := w.agents["travel"].Last(t).Header.Get("Baggage")
	w.Caller("hotels", "").With("Baggage", baggage).Send("rooms").Refused(t, 401, "unauthenticated")
	w.agents["hotels"].NeverReached(t)
}

func TestChildLosesWhatItsParentLoses(t *testing.T) {
	w := worldOf(t, map[string]string{
		"travel":   "side_effects: false, may_call: [expense]",
		"expense":  "side_effects: false, may_call: [payments]",
		"payments": "side_effects: false, requires: [money]",
	}, `drop_scopes contains "money" if input.message.text == "stop"`)
	alice := w.Caller("travel", w.issuer.Access("alice", "agents", "money"))
	task, travel := w.inside(t, alice)
	_, expense := w.inside(t, travel("expense"))
	w.reaches(t, expense("payments"), "pay")
	w.agents["payments"].Reset()

	w.agents["travel"].Handle(func(c *harness.Call) { c.Task("input-required", "stopped") })
	alice.Resume(task.TaskID, "stop").OK(t)
	expense("payments").Send("pay").Forbidden(t, "insufficient_scope")
	w.agents["payments"].NeverReached(t)
}

func TestDeadTokenSpendsNoneOfTheUsersRate(t *testing.T) {
	// The rate is by the hour, so nothing that the agent spends comes back during the test.
	w := taintStart(t, "limits: {rate: 5/h}", "")
	w.portal("alice", "travel").Send("hi").OK(t)
	dead := w.Caller("hotels", w.agents["travel"].Last(t).Token)
	for range 10 {
		dead.Send("x")
	}
	dead.Send("x").Refused(t, 429, "rate_limited")
	w.agents["hotels"].NeverReached(t)
	for range 4 { // all that is left of her five
		w.reaches(t, w.portal("alice", "rates"), "hi")
	}
}

func TestNotificationHidesNoSecondEvent(t *testing.T) {
	w := taintStart(t, "push: {allow: [127.0.0.0/8]}", "")
	hook, alice := harness.NewWebhook(t), w.user("alice", "travel")
	task := alice.Send("ask").OK(t).TaskID
	alice.RPC("CreateTaskPushNotificationConfig", `{"taskId":"`+task+`","url":"`+hook.URL+`"}`).OK(t)
	relay := harness.Caller{URL: w.agents["travel"].Last(t).Params.Str("url")}
	const hidden = `"artifacts":[{"artifactId":"a","parts":[{"text":"unchecked"}]}]`
	relay.Do("POST", "", `{"id":"`+task+`","status":{"state":"working"},"Task":{"id":"other",`+hidden+`}}`)
	relay.Do("POST", "", `{"task":{"id":"`+task+`","status":{"state":"TASK_STATE_WORKING"}},"ID":"other",`+hidden+`}`)
	harness.Eventually(t, "both are delivered", func() bool { return len(hook.Calls()) == 2 })
	for _, c := range hook.Calls() {
		if strings.Contains(string(c.Body), "unchecked") {
			t.Errorf("the webhook got %s", c.Body)
		}
	}
}

func TestExchangedTokenHasOneSpelling(t *testing.T) {
	t.Parallel()
	issuer, travel, expense := idp.Start(t), harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s, introspection: {client_id: hopguard, client_secret: %s}}]
		agents:
		  travel: {url: %s, side_effects: false, audience: travel, requires: [plan], may_call: [expense], %s}
		  expense: {url: %s, side_effects: false, audience: travel}`, issuer.URL, idp.Secret, travel.URL, exchangeAt("travel"), expense.URL))
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	for _, opaque := range []bool{false, true} {
		issuer.Set(idp.Behaviour{Opaque: opaque})
		p.Caller("travel", issuer.Access("alice", "travel", "plan")).Send("ask").OK(t)
		token := travel.Last(t).Token
		spellings := []string{token[:strings.LastIndex(token, ".")+1] + "x"}
		for end := range len(token) { // base64 has bits to spare at the end of each segment
			if end == len(token)-1 || token[end+1] == '.' {
				spellings = append(spellings, token[:end]+string(alphabet[strings.IndexByte(alphabet, token[end])^1])+token[end+1:])
			}
		}
		for _, spelling := range spellings {
			shutOut(t, expense, p.Caller("expense", spelling), 401, "invalid_token")
		}
		letIn(t, expense, p.Caller("expense", token))
	}
}

func TestLargeRepliesCountAgainstTheShare(t *testing.T) {
	w := taintStart(t, "limits: {body: 1MiB, memory_per_subject: 1MiB}", "")
	w.says("hotels", strings.Repeat("room ", 60_000))
	alice := w.portal("alice", "hotels")
	for range 5 {
		alice.Send("rooms").OK(t) // and each gives its bytes back
	}
	list := alice.RPC("ListTasks", `{"includeArtifacts":true}`)
	list.Refused(t, 429, "rate_limited")
}

func TestCompressedRepliesCountAsUnpacked(t *testing.T) {
	_, agent, alice := oneAgentBehind(t, "limits: {body: 1MiB, memory_per_subject: 1MiB}")
	for range 5 {
		alice.Send("rooms").OK(t)
	}
	agent.Handle(func(c *harness.Call) {
		c.W.Header().Set("Content-Type", "application/json")
		c.W.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(c.W)
		defer packed.Close()
		fmt.Fprintf(packed, `{"jsonrpc":"2.0","id":%s,"result":{"id":%q,"status":{"state":"TASK_STATE_COMPLETED"},"metadata":{"m":%q}}}`,
			c.Body.Get("id"), c.TaskID, strings.Repeat("room ", 60_000))
	})
	alice.RPC("ListTasks", `{"pageSize":2}`).OK(t)
	alice.RPC("ListTasks", `{}`).Refused(t, 429, "rate_limited")
}

func TestRateAllowsItsNumberAtOnce(t *testing.T) {
	w := taintStart(t, "limits: {rate: 4/h}", "")
	alice := w.portal("alice", "rates")
	for range 4 {
		w.reaches(t, alice, "hi")
	}
	w.agents["rates"].Reset()
	alice.Send("hi").Refused(t, 429, "rate_limited")
	w.agents["rates"].NeverReached(t)
}

// On PostgreSQL, a task's marks come with the task, by a query of their own.
func TestNamedTaskBringsItsTaintFromPostgres(t *testing.T) {
	w := taintStart(t, "public_url: http://${LISTEN}\ndatabase: "+pgtest.URL(t)+"\nsecret: a-secret-long-enough-for-any-check", "")
	alice := w.portal("alice", "travel")
	task, travel := w.inside(t, alice)
	w.reaches(t, travel("hotels"), "rooms")
	w.wantTaint(t, alice.Get(task.TaskID), "hotels")
	w.wantTaint(t, w.reaches(t, alice, "again", `"referenceTaskIds":["`+task.TaskID+`"]`), "hotels")
	_, travel = w.inside(t, alice, `"contextId":"`+task.ContextID+`"`)
	w.held(t, travel("payments"), "pay")
}
