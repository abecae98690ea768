package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// Two replicas share only PostgreSQL, behind a balancer that alternates every request.
func TestReplicas(t *testing.T) {
	t.Parallel()
	travel, expense, payments := harness.NewMock(t), harness.NewMock(t), harness.NewMock(t)
	travel.Require("travel:plan")
	expense.Require("expense:file")
	payments.Require("payments:pay")

	var replicas [2]*harness.Proxy
	var turn atomic.Uint32
	balancer := httptest.NewUnstartedServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", replicas[turn.Add(1)%2].Listen
	}})
	public := "http://" + balancer.Listener.Addr().String()
	one := harness.New(t).Configure(`
		public_url: ` + public + `
		database: ` + pgtest.URL(t) + `
		secret: a-secret-that-both-replicas-know
		push: {allow: [127.0.0.1/32]}
		limits: {messages_per_chain: 12}
		agents:
		  travel: {url: ` + travel.URL + `, side_effects: false, may_call: [expense, payments]}
		  expense: {url: ` + expense.URL + `, side_effects: false, may_call: [payments], identity: {api_key: expense` + delegationKey + `}}
		  payments: {url: ` + payments.URL + `, side_effects: true}
	`)
	two := one.Replica()
	replicas = [2]*harness.Proxy{one.Launch(), two.Launch()} // at the same moment, on an empty database
	one.WaitReady()
	two.WaitReady()
	balancer.Start()
	defer balancer.Close()
	defer balancer.CloseClientConnections()

	via := func(agent, token string) harness.Caller {
		return harness.Caller{URL: public + "/agents/" + agent, Token: token}
	}
	user := func(name string) harness.Caller { return via("travel", two.Token(name, "travel", delegationScopes)) }
	onEach := func(f func()) {
		f()
		f()
	}
	answerOnly := func() {
		for _, agent := range []*harness.Agent{travel, expense, payments} {
			agent.Reset()
			agent.Handle(delegationAnswer)
		}
	}

	t.Run("a chain of three hops", func(t *testing.T) {
		delegationRelay(travel, public+"/agents/expense", false, func(given string) string { return given })
		delegationRelay(expense, public+"/agents/payments", true, func(string) string { return "Bearer expense" + delegationKey })
		for _, name := range []string{"ann", "ben"} {
			r := user(name).Send("hi").OK(t)
			if claims := payments.Last(t).Claims(); claims.Str("sub") != name || claims.Str("scope") != "payments:pay" || claims.Str("act.act.sub") != "travel" {
				t.Errorf("payments got %s", claims)
			}
			if records := one.Audit("--subject", name); len(records) != 3 || records[2].Chain != r.Call || records[2].Parent != records[1].Call {
				t.Errorf("the chain was recorded as %v", records)
			}
			onEach(func() {
				via("expense", travel.Last(t).Token).Send("hi").Forbidden(t, "authority_ended")
			})
		}
	})

	t.Run("a resume", func(t *testing.T) {
		answerOnly()
		alice, bob := user("alice"), user("bob")
		task := alice.Send("input-required", `"contextId":"default"`).OK(t).TaskID
		first := travel.Last(t)
		onEach(func() { bob.Resume(task, "completed").Refused(t, http.StatusOK, "not_found") })
		onEach(func() { via("expense", first.Token).Send("working").OK(t) })
		r := alice.Send("completed", `"contextId":"default"`, `"taskId":"`+task+`"`).OK(t)
		if r.State != "completed" || r.ContextID != "default" || travel.Last(t).ContextID != first.ContextID {
			t.Errorf("the resume gave %s", r)
		}
		onEach(func() {
			via("expense", first.Token).Send("working").Forbidden(t, "authority_ended")
		})
	})

	t.Run("one budget", func(t *testing.T) {
		answerOnly()
		user("carol").Send("working").OK(t)
		looping := via("expense", travel.Last(t).Token)
		var calls sync.WaitGroup
		for range 30 {
			calls.Go(func() { looping.Send("working") })
		}
		if calls.Wait(); len(expense.Calls()) != 12 {
			t.Errorf("expense got %d messages, want 12", len(expense.Calls()))
		}
	})

	t.Run("a revocation", func(t *testing.T) {
		answerOnly()
		dave := user("dave")
		root := dave.Send("working").OK(t)
		onward := via("expense", travel.Last(t).Token)
		var streams []*harness.Reply
		onEach(func() { streams = append(streams, dave.Stream("SubscribeToTask", `{"id":"`+root.TaskID+`"}`).OK(t)) })
		one.Run("revoke", "--chain", root.Call)
		for _, s := range streams {
			if events := s.Rest(); events[len(events)-1].Body.Get("error") == "" {
				t.Errorf("a stream ended with %v, %v", events, s.Err)
			}
		}
		onEach(func() { onward.Send("working").Forbidden(t, "authority_ended") })
		expense.NeverReached(t)
	})

	t.Run("a push", func(t *testing.T) {
		travel.Handle(func(c *harness.Call) { c.Task("working", "ok") })
		hook := harness.NewWebhook(t)
		task := user("erin").RPC("SendMessage", pushMessage(hook.URL)).OK(t).TaskID
		sent := []string{"one", "two", "three", "four", "five", "six"}
		for _, text := range sent {
			pushNotify(pushRelay(travel.Last(t)), task, "WORKING", text).OK(t)
		}
		if got := pushAwait(t, hook, "six"); !slices.Equal(got, sent) || hook.Last(t).Token != pushCredential {
			t.Errorf("the webhook got %q", got)
		}
	})

	t.Run("an approval that both race to use", func(t *testing.T) {
		answerOnly()
		user("frank").Send("working").OK(t)
		token := travel.Last(t).Token
		via("expense", token).Send("completed").OK(t) // taints travel on one replica
		pay := via("payments", token)
		held := pay.Send("completed").OK(t) // and the other knows at once
		if again := pay.Send("completed").OK(t); !held.Held() || again.TaskID != held.TaskID {
			t.Fatalf("the payment got %s, and then %s", held, again)
		}
		payments.NeverReached(t)

		two.Run("approvals", "approve", held.TaskID)
		var racers sync.WaitGroup
		for range 4 {
			racers.Go(func() { pay.Send("completed") })
			racers.Go(func() { pay.Get(held.TaskID) })
		}
		racers.Wait()
		sends := slices.DeleteFunc(payments.Calls(), func(c *harness.Call) bool { return c.Method != "SendMessage" })
		if len(sends) != 1 {
			t.Errorf("payments got the message %d times", len(sends))
		}
	})

	t.Run("one replica dies", func(t *testing.T) {
		answerOnly()
		token := user("grace").Token
		task := one.Caller("travel", token).Send("input-required").OK(t).TaskID
		one.Kill()
		two.Caller("expense", travel.Last(t).Token).Send("working").OK(t)
		two.Caller("travel", token).Resume(task, "completed").OK(t)
		two.Run("audit", "verify")
	})
}
