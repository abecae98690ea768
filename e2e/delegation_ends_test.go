package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func TestDelegationLimits(t *testing.T) {
	t.Parallel()
	t.Run("cycles, and edges left to Rego", func(t *testing.T) {
		w := delegationStart(t, "", map[string]string{"travel": `may_call: ["*"]`, "expense": "may_call: [travel]"},
			`deny contains "not straight to payments" if { input.caller == "travel"; input.agent.name == "payments" }`)
		_, travel := w.hop(w.user("alice", "travel"), "working")
		_, expense := w.hop(w.Caller("expense", travel.Token), "working")
		w.refused(w.Caller("travel", travel.Token), http.StatusForbidden, "delegation_denied")
		w.refused(w.Caller("travel", expense.Token), http.StatusForbidden, "delegation_denied")
		w.refused(w.Caller("payments", travel.Token), http.StatusForbidden, "policy_denied")
	})
	t.Run("depth", func(t *testing.T) {
		w := delegationStart(t, "limits: {depth: 2}", nil)
		_, travel := w.hop(w.user("alice", "travel"), "working")
		_, expense := w.hop(w.Caller("expense", travel.Token), "working")
		w.refused(w.Caller("payments", expense.Token), http.StatusForbidden, "delegation_denied")
	})
	t.Run("messages", func(t *testing.T) {
		w := delegationStart(t, "limits: {messages_per_chain: 3}", nil)
		_, travel := w.hop(w.user("alice", "travel"), "working")
		looping := w.Caller("expense", travel.Token)
		task, expense := w.hop(looping, "working")
		for range 5 {
			looping.Get(task.TaskID).OK(t)
		}
		w.hop(w.Caller("payments", expense.Token), "working")
		w.hop(looping, "working")
		w.refused(looping, http.StatusForbidden, "delegation_denied")
		w.Restart()
		w.refused(w.Caller("payments", expense.Token), http.StatusForbidden, "delegation_denied")
		looping.Get(task.TaskID).OK(t)

		_, travel = w.hop(w.user("alice", "travel"), "working")
		w.hop(w.Caller("expense", travel.Token), "working")
	})
}

func TestDelegationEndsWithTheTask(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", nil)
	alice := w.user("alice", "travel")
	ended := func(callers ...harness.Caller) {
		t.Helper()
		for _, c := range callers {
			w.refused(c, http.StatusForbidden, "authority_ended")
		}
	}
	for _, answer := range []string{"completed", "failed", "rejected", "hello"} {
		_, travel := w.hop(alice, answer)
		ended(w.bothWays(travel)...)
	}

	for name, end := range map[string]func(task string){
		"the next turn": func(task string) { alice.Resume(task, "completed").OK(t) },
		"cancel":        func(task string) { alice.Cancel(task).OK(t) },
		"a stream": func(task string) {
			alice.Stream("SendStreamingMessage", harness.Message("completed", `"taskId":"`+task+`"`)).OK(t).Rest()
		},
		"polling": func(task string) {
			w.agents["travel"].Handle(func(c *harness.Call) { c.Task("completed", "ok") })
			defer w.agents["travel"].Handle(delegationAnswer)
			alice.Get(task).OK(t)
		},
	} {
		for _, state := range []string{"working", "input-required"} {
			t.Log(state, "until", name)
			task, travel := w.hop(alice, state)
			var expense *harness.Call
			for _, c := range w.bothWays(travel) {
				_, expense = w.hop(c, "working")
			}
			end(task.TaskID)
			ended(append(w.bothWays(travel), w.Caller("payments", expense.Token))...)
		}
	}

	_, over := w.hop(alice, "completed")
	_, live := w.hop(alice, "working")
	w.Restart()
	ended(w.bothWays(over)...)
	w.hop(w.byHandle("travel", live, "expense"), "working")
}

func TestDelegationIsRenewedByTheOwner(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", nil)
	first := w.issuer.Token(idp.Token{Subject: "alice", Audience: []string{w.AgentURL("travel")}, Scope: delegationScopes, TTL: 4 * time.Second})
	task, turnOne := w.hop(w.Caller("travel", first), "input-required")
	byHandle := w.byHandle("travel", turnOne, "expense")
	harness.Eventually(t, "the first token's authority is over", func() bool { return byHandle.Get("none").Reason != "not_found" })
	w.refused(byHandle, http.StatusForbidden, "authority_ended")
	w.refused(w.Caller("expense", turnOne.Token), http.StatusForbidden, "authority_ended")

	// Turn one's baggage leads to the newest grant, be that longer or narrower.
	w.user("alice", "travel").Resume(task.TaskID, "input-required").OK(t)
	_, expense := w.hop(byHandle, "working")
	if delegationScope(expense) != "expense:file payments:pay" {
		t.Errorf("after the renewal expense got %s", expense.Claims())
	}
	w.Caller("travel", w.issuer.Access("alice", w.AgentURL("travel"), "travel:plan expense:file")).Resume(task.TaskID, "working").OK(t)
	if _, expense := w.hop(byHandle, "working"); delegationScope(expense) != "expense:file" {
		t.Errorf("after a narrower token expense got %s", expense.Claims())
	}
}

func TestDelegationRevoked(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", nil)
	alice, bob := w.user("alice", "travel"), w.user("bob", "travel")
	open := func(user harness.Caller) (chain string, travel *harness.Call, streams []*harness.Reply) {
		root, travel := w.hop(user, "working")
		onward := w.Caller("expense", travel.Token)
		inner, _ := w.hop(onward, "working")
		streams = []*harness.Reply{user.Stream("SubscribeToTask", `{"id":"`+root.TaskID+`"}`), onward.Stream("SubscribeToTask", `{"id":"`+inner.TaskID+`"}`)}
		for _, s := range streams {
			s.OK(t).Next()
			t.Cleanup(s.Close)
		}
		return root.Call, travel, streams
	}
	closed := func(travel *harness.Call, streams []*harness.Reply) {
		t.Helper()
		for _, s := range streams {
			if rest := s.Rest(); len(rest) == 0 || rest[len(rest)-1].Body.Get("error") == "" {
				t.Fatalf("the stream ended with %v, %v", rest, s.Err)
			}
		}
		for _, c := range w.bothWays(travel) {
			w.refused(c, http.StatusForbidden, "authority_ended")
		}
	}
	chain, first, firstStreams := open(alice)
	_, second, secondStreams := open(alice)
	_, his, _ := open(bob)

	w.Run("revoke", "--chain", chain)
	closed(first, firstStreams)
	w.hop(w.Caller("expense", second.Token), "working")

	w.Run("revoke", "--subject", "alice")
	closed(second, secondStreams)
	w.Restart()
	w.refused(alice, http.StatusForbidden, "authority_ended")
	w.hop(w.Caller("expense", his.Token), "working")
	// A token that is dated a minute ahead stands for the one that she gets a minute from now.
	later := idp.Token{Subject: "alice", Audience: []string{w.AgentURL("travel")}, Scope: "travel:plan", Ahead: time.Minute}
	w.Caller("travel", w.issuer.Token(later)).Send("working").OK(t)
	w.refused(w.byHandle("travel", second, "expense"), http.StatusForbidden, "authority_ended")
}

func TestDelegationKeepsOwnersApart(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", map[string]string{"payments": "may_call: [expense]"})
	alice := w.user("alice", "travel")
	trip, travel := w.hop(alice, "input-required")
	report, _ := w.hop(w.Caller("expense", travel.Token), "input-required")
	_, forBob := w.hop(w.user("bob", "travel"), "working")
	_, other := w.hop(w.user("alice", "payments"), "working")

	w.agents["expense"].Reset()
	for _, c := range []harness.Caller{w.Caller("expense", forBob.Token), w.Caller("expense", other.Token), w.user("alice", "expense")} {
		c.Get(report.TaskID).Refused(t, http.StatusOK, "not_found")
		c.Resume(report.TaskID, "working").Refused(t, http.StatusOK, "not_found")
	}
	w.agents["expense"].NeverReached(t)

	// In alice's next turn, on the same task or on a new one, travel goes on with it.
	_, travel = w.hop(alice, "working", `"taskId":"`+trip.TaskID+`"`)
	w.Caller("expense", travel.Token).Resume(report.TaskID, "input-required").OK(t)
	alice.Resume(trip.TaskID, "completed").OK(t)
	_, travel = w.hop(alice, "working")
	_, expense := w.hop(w.Caller("expense", travel.Token), "working", `"taskId":"`+report.TaskID+`"`)
	w.hop(w.Caller("payments", expense.Token), "working")
}
