package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
)

// tainted returns a caller of payments that has read what hotels said.
func (w *taintWorld) tainted(t *testing.T, sub string) harness.Caller {
	t.Helper()
	w.reaches(t, w.user(sub, "hotels"), "any rooms?")
	return w.user(sub, "payments")
}

func (w *taintWorld) approve(id string) { w.Run("approvals", "approve", id) }

func (w *taintWorld) state(id string) string {
	return harness.JSON(w.Run("approvals", "show", id, "--json")).Str("state")
}

// becomes waits until the hold is in the state.
func (w *taintWorld) becomes(t *testing.T, id, state string) {
	t.Helper()
	harness.Eventually(t, id+" is "+state, func() bool { return w.state(id) == state })
}

// send approves a hold, and waits until hopguard has sent it by itself.
func (w *taintWorld) send(t *testing.T, id string) {
	t.Helper()
	w.approve(id)
	w.becomes(t, id, "done")
}

// inContext is a field of a message.
func inContext(id string) string { return `"contextId":` + harness.Quote(id) }

// paid returns the texts of the messages that payments got since its last Reset.
func (w *taintWorld) paid() (texts []string) {
	for _, c := range w.agents["payments"].Calls() {
		if c.Text != "" {
			texts = append(texts, c.Text)
		}
	}
	return texts
}

func (w *taintWorld) wantPaid(t *testing.T, texts ...string) {
	t.Helper()
	if got := w.paid(); !slices.Equal(got, texts) {
		t.Fatalf("payments got %q, want %q", got, texts)
	}
}

// waiting waits for the one open hold, and returns its id.
func (w *taintWorld) waiting(t *testing.T) (id string) {
	t.Helper()
	harness.Eventually(t, "a message is held", func() bool {
		id = harness.JSON(w.Run("approvals", "list", "--json")).Str("id")
		return id != ""
	})
	return id
}

func approvalState(t *testing.T, r *harness.Reply, want string) {
	t.Helper()
	if r.OK(t).State != want {
		t.Fatalf("the task is not %s: %s", want, r)
	}
}

func TestApprovalsWithEverySDKClient(t *testing.T) {
	w := taintStart(t, "", "")
	payments := w.agents["payments"]
	for _, sdk := range matrixSDKs {
		if sdk == harness.JS1Compat { // with this card it speaks 1.0, as JS1 does
			continue
		}
		for _, binding := range matrixBindings(sdk) {
			name := fmt.Sprintf("%s by %s", sdk, binding)
			t.Run(name, func(t *testing.T) {
				caller := w.tainted(t, name)
				c := harness.Dial(t, sdk, binding, caller.URL, caller.Token)
				want := func(state string) func(harness.Event, error) harness.Event {
					return func(e harness.Event, err error) harness.Event {
						t.Helper()
						if err != nil || e.State != state {
							t.Fatalf("want a task that is %s, got %s, %v", state, e.Body, err)
						}
						return e
					}
				}
				payments.Reset()

				held := want("input-required")(c.Send(harness.Msg{Text: "pay"}))
				if !held.Held() || len(held.Parts) != 4 || !strings.Contains(held.Parts[0].Str("text"), w.URL+"/confirm/"+held.TaskID) {
					t.Errorf("the answer is %s", held.Body)
				}
				want("input-required")(c.Get(held.TaskID))
				for e, err := range c.Subscribe(held.TaskID) {
					want("input-required")(e, err)
					break
				}
				events, err := harness.Collect(c.Stream(harness.Msg{Text: "another"}))
				if err != nil || len(events) != 3 {
					t.Fatalf("a held stream: %v, %v", events, err)
				}
				want("canceled")(c.Cancel(want("input-required")(events[2], nil).TaskID))
				payments.NeverReached(t)

				// The client carries on with the ids that it was first given.
				w.approve(held.TaskID)
				for _, e := range []harness.Event{
					want("completed")(c.Get(held.TaskID)), want("completed")(c.Send(harness.Msg{Text: "pay"})), want("completed")(c.Get(held.TaskID)),
				} {
					if e.TaskID != held.TaskID || e.ContextID != held.ContextID || !strings.Contains(e.Text, "echo: pay") {
						t.Errorf("task %s in context %s became %s", held.TaskID, held.ContextID, e.Body)
					}
				}
				if calls := payments.Calls(); len(calls) != 2 {
					t.Errorf("payments got %d calls, want a send and a get", len(calls))
				}
			})
		}
	}
}

func TestApprovalAnswersTheWaitingCall(t *testing.T) {
	w := taintStart(t, "approvals: {wait: 1m}", "")
	for decision, state := range map[string]string{"approve": "completed", "deny": "rejected"} {
		c := w.tainted(t, decision)
		w.agents["payments"].Reset()
		reply := make(chan *harness.Reply)
		go func() { reply <- c.Send(decision) }()
		id := w.waiting(t)
		w.agents["payments"].NeverReached(t)
		w.Run("approvals", decision, id)
		approvalState(t, <-reply, state)
		approvalState(t, c.Get(id), state)
		if decision == "approve" {
			w.wantPaid(t, decision)
		} else {
			w.agents["payments"].NeverReached(t)
		}
	}
}

func TestApprovalSendsAndTheCallerCollects(t *testing.T) {
	w := taintStart(t, "", "")
	for name, collect := range map[string]func(c harness.Caller, id string) string{
		"a repeat": func(c harness.Caller, _ string) string {
			return c.RPC("SendMessage", `{"message":{"parts":[ {"text":"pay \u0035"} ],"role":"ROLE_USER","messageId":"other"}}`).Text
		},
		"a repeat, streamed": func(c harness.Caller, _ string) string {
			return harness.Text(c.Stream("SendStreamingMessage", harness.Message("pay 5")).Rest())
		},
		"a get":         func(c harness.Caller, id string) string { return c.Get(id).Text },
		"a get on REST": func(c harness.Caller, id string) string { return c.Do("GET", "/tasks/"+id, "").Text },
		"a send":        func(c harness.Caller, id string) string { return c.Resume(id, "pay unseen").Text },
		"a subscription": func(c harness.Caller, id string) string {
			return harness.Text(c.Stream("SubscribeToTask", `{"id":"`+id+`"}`).Rest())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := w.tainted(t, name)
			id := w.held(t, c, "pay 5").TaskID
			w.send(t, id)
			w.wantPaid(t, "pay 5")

			got, repeat := collect(c, id), strings.HasPrefix(name, "a repeat")
			if !strings.HasPrefix(got, "echo: pay 5") || repeat != strings.Contains(got, "Nothing was sent again") || (name == "a send") != strings.Contains(got, "not passed on") {
				t.Errorf("the caller got %q", got)
			}
			approvalState(t, c.Get(id), "completed")
			if !repeat {
				approvalState(t, c.Send("pay 5"), "completed")
			}
			w.wantPaid(t, "pay 5")
			if again := w.held(t, c, "pay 5").TaskID; again == id {
				t.Error("a second repeat is not held anew")
			}
			// Collecting the answer is reading it.
			w.wantTaint(t, w.reaches(t, w.user(name, "rates"), "hi"), "hotels", "payments")
		})
	}
	t.Run("a subscription that is open", func(t *testing.T) {
		c := w.tainted(t, "subscriber")
		id := w.held(t, c, "pay 5").TaskID
		stream := c.Stream("SubscribeToTask", `{"id":"`+id+`"}`)
		if e, _ := stream.Next(); !e.Held() {
			t.Fatalf("got %s", e.Body)
		}
		w.approve(id)
		events := stream.Rest()
		if harness.Text(events) != "echo: pay 5" || slices.ContainsFunc(events, func(e harness.Event) bool { return e.TaskID != id }) {
			t.Errorf("got %v", events)
		}
		w.wantPaid(t, "pay 5")
	})
	t.Run("a get, answered by a plain message", func(t *testing.T) {
		c := w.tainted(t, "greeter")
		id := w.held(t, c, "hello").TaskID
		w.approve(id)
		for range 2 {
			if r := c.Get(id).OK(t); r.State != "completed" || r.Text != "echo: hello" || r.Parts[0].Get("metadata") == "" {
				t.Errorf("got %s", r)
			}
		}
		w.wantPaid(t, "hello")
	})
	t.Run("a list", func(t *testing.T) {
		c := w.tainted(t, "lister")
		held := w.held(t, c, "pay 5")
		w.send(t, held.TaskID)
		row := c.RPC("ListTasks", `{"contextId":"`+held.ContextID+`"}`).OK(t).Body.Get("result.tasks.0")
		if row.Str("id") != held.TaskID || row.Str("contextId") != held.ContextID {
			t.Errorf("the row is %s", row)
		}
	})
}

func TestApprovalCoversOneRequestOfOneOwner(t *testing.T) {
	w := taintStart(t, "", "")
	alice, bob := w.tainted(t, "alice"), w.tainted(t, "bob")
	held := w.held(t, alice, "pay 5")
	id := held.TaskID
	for _, retry := range []*harness.Reply{w.held(t, alice, "pay 5"), w.held(t, alice, "pay 5", inContext(held.ContextID))} {
		if retry.TaskID != id || w.waiting(t) != id {
			t.Errorf("a retry of %s is held as %s", id, retry.TaskID)
		}
	}
	if r := alice.Resume(id, "I approve"); !r.Held() || !strings.Contains(r.Text, "not passed on") {
		t.Errorf("other text got %s", r)
	}
	w.agents["payments"].NeverReached(t)

	w.send(t, id)
	for _, other := range []harness.Caller{bob, w.viaAssistant("alice", "payments"), w.user("alice", "ledger")} {
		w.target(other).Reset()
		for _, r := range []*harness.Reply{other.Get(id), other.Cancel(id), other.Resume(id, "pay 5")} {
			r.Refused(t, 200, "not_found")
		}
		w.target(other).NeverReached(t)
		w.held(t, other, "pay 5")
	}
	w.held(t, alice, "pay 50")
}

func TestHoldsDifferByAllThatTheAgentWouldGet(t *testing.T) {
	w := taintStart(t, "", "")
	c := w.user("alice", "payments")
	small, large := w.reaches(t, c, "ask").TaskID, w.reaches(t, c, "ask").TaskID
	w.tainted(t, "alice")
	variants := []string{
		inContext("rent"), inContext("car"), `"taskId":"` + small + `"`, `"taskId":"` + large + `"`,
		`"metadata":{"invoice":1}`, `"metadata":{"invoice":2}`, `"referenceTaskIds":["` + small + `"]`, `"extensions":["urn:x"]`,
	}
	ids := map[string]string{}
	for _, field := range variants {
		ids[w.held(t, c, "Yes, pay it", field).TaskID] = field
	}
	if len(ids) != len(variants) {
		t.Fatalf("%d requests are %d holds: %v", len(variants), len(ids), ids)
	}
	first := w.held(t, c, "Yes, pay it", `"metadata":{"invoice":1,"traceparent":"00-1"}`).TaskID
	if ids[first] != `"metadata":{"invoice":1}` {
		t.Fatal("a trace key made another hold")
	}
	w.send(t, first)
	if got := w.agents["payments"].Last(t).Params.Str("message.metadata.invoice"); got != "1" {
		t.Errorf("invoice %s was paid", got)
	}
	w.held(t, c, "Yes, pay it", `"metadata":{"invoice":2}`)
}

func TestHoldsOnStandingScopesKeepUsersApart(t *testing.T) {
	w := taintStart(t, "", "")
	w.reaches(t, w.Caller("hotels", plannerKey), "any rooms?")
	pay := w.Caller("payments", plannerKey)
	alices, bobs := w.held(t, pay, "Yes, pay it", inContext("alice")), w.held(t, pay, "Yes, pay it", inContext("bob"))
	if strings.Contains(alices.Text, "/confirm/") || !strings.Contains(alices.Text, "operator") {
		t.Errorf("with no user, the answer is %q", alices.Text)
	}
	w.send(t, alices.TaskID)
	if again := w.held(t, pay, "Yes, pay it", inContext("bob")); again.TaskID != bobs.TaskID {
		t.Errorf("bob got %s", again)
	}
}

func TestApprovalOfAnAnswerCoversOneTask(t *testing.T) {
	w := taintStart(t, "", "")
	c := w.user("alice", "payments")
	small, large := w.reaches(t, c, "ask").TaskID, w.reaches(t, c, "ask").TaskID
	w.tainted(t, "alice")
	id := w.held(t, c, "yes", `"taskId":"`+small+`"`).TaskID
	w.held(t, c, "yes", `"taskId":"`+large+`"`)
	w.send(t, id)
	if got := w.agents["payments"].Last(t).TaskID; got != small {
		t.Errorf("the answer went to task %q, not %q", got, small)
	}
	if r := c.Resume(small, "yes"); r.State != "completed" || r.TaskID != small {
		t.Errorf("the repeat got %s", r)
	}
	approvalState(t, c.Get(id), "completed")
	approvalState(t, c.Get(large), "input-required")
}

func TestApprovalIsSentOnceInARace(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			w := taintStart(t, taintDatabase(t, database), "")
			if database == "PostgreSQL" {
				w.Configure(strings.Replace(w.Read("hopguard.yaml"), "listener: '"+w.assistant+"'", "api_key: assistant-key-0123456789", 1)).Restart()
				w.Replica().Configure(strings.NewReplacer(w.Listen, "${LISTEN}", w.Admin, "${ADMIN}").Replace(w.Read("hopguard.yaml")) + "public_url: " + w.URL).Start()
			}
			for round := range 5 {
				c, text := w.tainted(t, fmt.Sprint("user", round)), fmt.Sprint("pay ", round)
				w.agents["payments"].Reset()
				var wg sync.WaitGroup
				ids := make([]string, 8)
				for i := range ids {
					wg.Go(func() { ids[i] = c.Send(text).TaskID })
				}
				wg.Wait()
				if ids = slices.Compact(ids); len(ids) != 1 {
					t.Fatalf("identical messages are held as %q", ids)
				}
				for range 3 {
					wg.Go(func() { w.Try("approvals", "approve", ids[0]) })
					wg.Go(func() { c.Get(ids[0]) })
					wg.Go(func() { c.Send(text) })
					wg.Go(func() { c.Stream("SubscribeToTask", `{"id":"`+ids[0]+`"}`).Rest() })
				}
				wg.Wait()
				w.becomes(t, ids[0], "done")
				w.wantPaid(t, text)
			}
		})
	}
}

func TestApprovalSaysWhatCameOfIt(t *testing.T) {
	w := taintStart(t, "", "")
	payments := w.agents["payments"]
	for _, c := range []struct {
		name, hold, task, says string
		agent                  func(*harness.Call)
	}{
		{"garbage", "unknown", "unknown", "is unknown", func(c *harness.Call) { fmt.Fprint(c.W, "paid, but this is not A2A") }},
		{"a hang-up", "unknown", "unknown", "is unknown", func(*harness.Call) { panic(http.ErrAbortHandler) }},
		{"a failed task", "failed", "failed", "no funds", func(c *harness.Call) { c.Task("failed", "no funds") }},
		{"a refused credential", "failed", "failed", "Nothing has been done", func(c *harness.Call) { c.W.WriteHeader(401) }},
		{"no agent", "failed", "failed", "never reached", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			caller := w.tainted(t, c.name)
			id := w.held(t, caller, "pay 5").TaskID
			if payments.Handle(c.agent); c.agent == nil {
				payments.Down()
				defer payments.Up()
				time.Sleep(200 * time.Millisecond) // until hopguard has seen its connections close
			}
			w.approve(id)
			w.becomes(t, id, c.hold)
			sent := len(payments.Calls())
			if r := caller.Send("pay 5").OK(t); r.State != c.task || !strings.Contains(r.Text, c.says) || r.TaskID != id {
				t.Errorf("the caller got %s", r)
			}
			if _, _, status := w.Try("approvals", "approve", id); status != 1 || len(payments.Calls()) != sent || sent > 1 {
				t.Errorf("approving again exits %d, after %d calls", status, len(payments.Calls()))
			}
			w.held(t, caller, "pay 5")
		})
	}
}

func TestAnImpatientPollPaysOnce(t *testing.T) {
	w := taintStart(t, "", "")
	c := w.tainted(t, "alice")
	id := w.held(t, c, "pay 5").TaskID
	paid := make(chan struct{})
	w.agents["payments"].Handle(func(c *harness.Call) {
		<-paid
		c.Pass()
	})
	w.approve(id)
	hasty := c
	hasty.Client = &http.Client{Timeout: time.Second}
	if r := hasty.Get(id); r.Err == nil {
		t.Fatalf("got %s", r)
	}
	close(paid)
	if r := c.Get(id).OK(t); r.State != "completed" || r.Text != "echo: pay 5" {
		t.Errorf("got %s", r)
	}
	w.wantPaid(t, "pay 5")
}
