package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
)

// direct calls an agent as its users did before hopguard.
func direct(agent *harness.Agent) harness.Caller { return harness.Caller{URL: agent.URL + "/rpc"} }

func messagesTo(agent *harness.Agent) []*harness.Call {
	return slices.DeleteFunc(agent.Calls(), func(c *harness.Call) bool { return c.Text == "" })
}

func TestOlderTaskGoesToTheFirstWhoNamesIt(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		t.Parallel()
		agent := harness.NewMock(t)
		p := harness.Start(t, top+"mode: enforce\nagents: {a: {url: "+agent.URL+", anonymous: true}}")
		old, raced := direct(agent).Send("ask").OK(t), direct(agent).Send("ask").OK(t)
		alice, bob := p.As("alice", "a"), p.As("bob", "a")
		agent.Reset()
		alice.Get(old.TaskID).Refused(t, 200, "not_found")
		reconfigure(t, p, "mode: enforce", observing)
		p.Caller("a", "").Get(old.TaskID).Refused(t, 200, "not_found")
		agent.NeverReached(t)

		alice.Send("ask", `"taskId":`+harness.Quote(old.TaskID), inContext(old.ContextID)).OK(t)
		if got := agent.Last(t); got.TaskID != old.TaskID || got.ContextID != old.ContextID {
			t.Errorf("the agent got %s", got.Body)
		}
		cardsWant(t, p.Run("audit", "show", old.TaskID), "a task from before")
		other := otherReplica(p, top)
		if other != p {
			reconfigure(t, other, "mode: enforce", observing)
		}
		agent.Reset()
		other.Caller("a", bob.Token).Resume(old.TaskID, "mine").Refused(t, 200, "not_found")
		agent.NeverReached(t)

		// The agent answers none of the racers until all have asked it for the task.
		const racers = 6
		var asked, done sync.WaitGroup
		asked.Add(racers)
		agent.Handle(func(c *harness.Call) {
			if c.Method == "GetTask" {
				asked.Done()
				asked.Wait()
			}
			c.Pass()
		})
		for i := range racers {
			c := []*harness.Proxy{p, other}[i%2].Caller("a", p.Token(fmt.Sprint("racer", i), "a"))
			done.Go(func() { c.Resume(raced.TaskID, "ask") })
		}
		done.Wait()
		if n := len(messagesTo(agent)); n != 1 {
			t.Errorf("%d racers reached the task", n)
		}

		agent.Handle(nil)
		reconfigure(t, p, observing, "mode: enforce")
		approvalState(t, alice.Resume(old.TaskID, "finish"), "completed")
	})
}

func TestOlderTaskOpensNoOtherConversation(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		t.Parallel()
		p, agent, alice := oneAgentBehind(t, top+observing)
		bob := p.As("bob", "a")
		alice.Send("ask", inContext("chosen")).OK(t)
		inChosen := direct(agent).Send("ask", inContext(agent.Last(t).ContextID)).OK(t)
		issued := alice.Send("ask").OK(t)
		inIssued := direct(agent).Send("ask", inContext(issued.ContextID)).OK(t)
		old := direct(agent).Send("ask").OK(t)

		agent.Reset()
		for _, task := range []string{inChosen.TaskID, inIssued.TaskID, "not-made-yet"} {
			bob.Resume(task, "hi").Refused(t, 200, "not_found")
		}
		bob.Send("hi", `"taskId":`+harness.Quote(old.TaskID), inContext(issued.ContextID)).Refused(t, 200, "bad_request")
		if got := messagesTo(agent); len(got) > 0 {
			t.Fatalf("the agent got %s", got[0].Body)
		}

		// Naming an id early does not keep it from the user for whom it is made.
		agent.Handle(func(c *harness.Call) { c.TaskID = "not-made-yet"; c.Task("working", "") })
		alice.Send("hi").OK(t)
		bob.Get("not-made-yet").Refused(t, 200, "not_found")
	})
}

func TestOlderTaskOnEveryBinding(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, observing)
	for _, sdk := range []harness.SDK{harness.Go1, harness.Go03} {
		for _, binding := range matrixBindings(sdk) {
			old := direct(agent).Send("ask").OK(t)
			e, err := harness.Dial(t, sdk, binding, p.AgentURL("a"), alice.Token).Send(harness.Msg{Text: "finish", TaskID: old.TaskID})
			if err != nil || e.State != "completed" || e.TaskID != old.TaskID {
				t.Errorf("%s by %s: %s, %v", sdk, binding, e.Body, err)
			}
		}
	}
}

func TestNoOlderTaskOnceOneHasBeenPruned(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		t.Parallel()
		p, agent, alice := oneAgentBehind(t, top+observing+"\naudit: {retention: 1ms}")
		task := alice.Send("private").OK(t).TaskID
		p.Restart() // it prunes a second after it starts
		harness.Eventually(t, "the task is pruned", func() bool {
			time.Sleep(100 * time.Millisecond)
			return len(alice.RPC("ListTasks", `{}`).OK(t).Body.Get("result.tasks").List()) == 0
		})
		agent.Reset()
		p.As("bob", "a").Get(task).Refused(t, 200, "not_found")
		agent.NeverReached(t)
	})
}
