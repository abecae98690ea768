package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

// counting makes an agent answer as one that has just restarted, and counts its ids from 1 again.
func counting(agent *harness.Agent, task, context string, history bool) {
	agent.Handle(func(c *harness.Call) {
		past := "[]"
		if message := c.Params.Get("message"); history && message != "" {
			past = "[" + string(message) + "]"
		}
		id, in := task, context
		if strings.Contains(c.ContextID, "-4") { // hopguard's stand-in for a context that is not the caller's
			id, in = "task-of-"+c.ContextID, c.ContextID
		}
		body := fmt.Sprintf(`{"id":%q,"contextId":%q,"status":{"state":"TASK_STATE_INPUT_REQUIRED"},"history":%s}`, id, in, past)
		if c.Method == "SendMessage" {
			body = `{"task":` + body + `}`
		}
		c.Result(body)
	})
}

func TestAReusedIDLeavesItsEarlierOwner(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			p, agent, alice := oneAgentBehind(t, taintDatabase(t, database))
			bob := p.As("bob", "a")
			lost := func(c harness.Caller, task string) {
				t.Helper()
				agent.Reset()
				for _, r := range []*harness.Reply{c.Get(task), c.Cancel(task), c.Resume(task, "more")} {
					r.Refused(t, 200, "not_found")
				}
				agent.NeverReached(t)
				if list := c.RPC("ListTasks", "{}").OK(t); strings.Contains(string(list.Body), `"`+task+`"`) {
					t.Errorf("%s is still listed: %s", task, list)
				}
			}

			counting(agent, "task-1", "ctx1", true)
			alice.Send("alice's").OK(t)
			counting(agent, "task-1", "ctx2", true)
			bob.Send("bob's").OK(t)
			bob.Get("task-1").OK(t)
			lost(alice, "task-1")

			// With no history to prove it, a steered agent could be naming anyone's task.
			counting(agent, "task-1", "ctx3", false)
			alice.Send("alice's again").Refused(t, 502, "upstream_failed")
			lost(alice, "task-1")
			lost(bob, "task-1")

			counting(agent, "task-2", "ctx4", false)
			alice.Send("alice's").OK(t)
			counting(agent, "task-3", "ctx4", false)
			bob.Send("bob's").OK(t)
			bob.Send("more", inContext("ctx4")).OK(t)
			if got := agent.Last(t).ContextID; got != "ctx4" {
				t.Errorf("bob's context reaches the agent as %q", got)
			}
			lost(alice, "task-2")
			if r := alice.Send("what did I say?", inContext("ctx4")).OK(t); agent.Last(t).ContextID == "ctx4" || r.ContextID != "ctx4" {
				t.Errorf("alice is in bob's conversation: %s", r)
			}
		})
	}
}

func TestListOutlivesTheAgentsMemory(t *testing.T) {
	t.Parallel()
	for _, sdk := range []harness.SDK{harness.Go1, harness.JS1} {
		t.Run(string(sdk), func(t *testing.T) {
			agent := harness.NewAgent(t, sdk)
			p := harness.Start(t, "agents: {a: {url: "+agent.URL+"}}")
			alice := p.As("alice", "a")
			kept := alice.Send("kept").OK(t)
			agent.Handle(func(c *harness.Call) { c.Task("input-required", "the SDK never learns of this one") })
			forgotten := alice.Send("forgotten", inContext("chosen")).OK(t)

			for _, answer := range []func(*harness.Call){nil, func(c *harness.Call) {
				if c.TaskID != forgotten.TaskID {
					c.Pass()
					return
				}
				c.W.Header().Set("Content-Type", "application/json")
				fmt.Fprint(c.W, `{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"KeyError"}}`)
			}} {
				agent.Handle(answer)
				rows := alice.RPC("ListTasks", "{}").OK(t).Body.Get("result.tasks").List()
				if len(rows) != 2 || rows[0].Str("id") != forgotten.TaskID || rows[0].Str("contextId") != "chosen" || rows[1].Str("id") != kept.TaskID {
					t.Errorf("the list is %s", rows)
				}
			}
			if rows := alice.Do("GET", "/tasks", "").OK(t).Body.Get("tasks").List(); len(rows) != 2 {
				t.Errorf("on REST the list is %s", rows)
			}
		})
	}
}
