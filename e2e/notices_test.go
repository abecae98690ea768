package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

const ownLabel = `{"level":"hopguard"}`

// notice returns the text of the parts that hopguard wrote, and the rest.
func notice(events ...harness.Event) (own, agents string) {
	for _, e := range events {
		for _, part := range e.Parts {
			if strings.Contains(string(part.Get("metadata")), ownLabel) {
				own += part.Str("text")
			} else {
				agents += part.Str("text")
			}
		}
	}
	return own, agents
}

// swallowing makes travel try to pay on "book", and then answer as told, with no word of the hold.
func (w *taintWorld) swallowing(holds chan<- string, answer func(*harness.Call)) {
	w.agents["travel"].Handle(func(c *harness.Call) {
		if c.Text == "book" {
			w.Caller("hotels", c.Token).Send("rooms")
			holds <- w.Caller("payments", c.Token).Send("pay SECRET").TaskID
		}
		answer(c)
	})
}

func TestTheUserIsToldWhatTheAgentSwallows(t *testing.T) {
	w := taintStart(t, "", "")
	chunk := func(text string, appends, last bool) string {
		return fmt.Sprintf(`{"artifactUpdate":{"taskId":"$ID","contextId":"c$ID","append":%t,"lastChunk":%t,"artifact":{"artifactId":"a","parts":[{"text":%q}]}}}`, appends, last, text)
	}
	const (
		begins = `{"task":{"id":"$ID","contextId":"c$ID","status":{"state":"TASK_STATE_WORKING"}}}`
		ends   = `{"statusUpdate":{"taskId":"$ID","contextId":"c$ID","status":{"state":"TASK_STATE_COMPLETED"}}}`
		said   = `{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"All done."}]}`
	)
	for name, c := range map[string]struct {
		events []string
		in     int // the event that must carry the notice
	}{
		"an artifact":            {[]string{`{"task":{"id":"$ID","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":"All done."}]}]}}`}, 0},
		"a status message":       {[]string{`{"task":{"id":"$ID","status":{"state":"TASK_STATE_COMPLETED","message":` + said + `}}}`}, 0},
		"a plain message":        {[]string{`{"message":` + said + `}`}, 0},
		"chunks":                 {[]string{begins, chunk("All ", false, false), chunk("done.", true, true), ends}, 2},
		"chunks that do not end": {[]string{begins, chunk("All ", false, false), chunk("done.", true, false), ends}, 2},
		"no answer":              {[]string{begins, ends}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			holds := make(chan string, 1)
			w.swallowing(holds, func(call *harness.Call) {
				for _, e := range c.events {
					if e = strings.ReplaceAll(e, "$ID", strings.ReplaceAll(name, " ", "-")); len(c.events) > 1 {
						call.Event(e)
					} else {
						call.Result(e)
					}
				}
			})
			alice := w.portal(name, "travel")
			var events []harness.Event
			if len(c.events) > 1 {
				events = alice.Stream("SendStreamingMessage", harness.Message("book")).Rest()
			} else {
				events = []harness.Event{alice.Send("book").OK(t).Event}
			}
			own, agents := notice(events...)
			inPlace, _ := notice(events[c.in])
			if len(events) != len(c.events) || own != inPlace || strings.Count(own, w.URL+"/confirm/"+<-holds) != 1 || strings.Contains(own, "SECRET") {
				t.Errorf("hopguard says %q in %v", own, events)
			}
			if name != "no answer" && agents != "All done." {
				t.Errorf("the answer became %q", agents)
			}
		})
	}
}

func TestTheNextReplySaysWhatCameOfAHold(t *testing.T) {
	w := taintStart(t, "", "")
	holds := make(chan string, 1)
	w.swallowing(holds, func(c *harness.Call) { c.Task("completed", "All done.") })
	alice := w.portal("alice", "travel")
	conversation, id := inContext(alice.Send("book").OK(t).ContextID), <-holds
	for _, c := range []struct {
		before  func()
		context string
		want    string
	}{
		{func() {}, conversation, "Nothing has been done yet"},
		{func() { w.send(t, id) }, inContext("another"), ""},
		{func() {}, conversation, "was sent once"},
		{func() {}, conversation, ""},
	} {
		c.before()
		if own, _ := notice(alice.Send("well?", c.context).OK(t).Event); !strings.Contains(own, c.want) || (own == "") != (c.want == "") {
			t.Errorf("hopguard says %q, want %q", own, c.want)
		}
	}
}

func TestAModelIsRefusedInWords(t *testing.T) {
	w := taintStart(t, "", "requires: [payments:send]")
	task, travel := w.inside(t, w.portal("alice", "travel"))
	for reason, c := range map[string]harness.Caller{
		"insufficient_scope": travel("payments"), "delegation_denied": w.Caller("hotels", travelKey), // the second is refused for its headers alone
	} {
		r := c.Send("pay", inContext("mine")).Refused(t, 200, reason)
		own, _ := notice(r.Event)
		if r.State != "rejected" || r.ContextID != "mine" || strings.Count(own, "Nothing has been done") != 2 || w.Record(r.Call).Decision != "deny" {
			t.Errorf("got %s", r)
		}
		if events := c.Stream("SendStreamingMessage", harness.Message("pay")).Rest(); len(events) != 3 || events[2].State != "rejected" || events[1].Text == "" {
			t.Errorf("a stream got %v", events)
		}
	}
	if r := travel("payments").Send("pay"); !strings.Contains(r.Text, "payments:send") {
		t.Errorf("the scope is not named: %s", r)
	}

	// Programs and unknown clients get errors, and so does anything but a message.
	w.portal("alice", "payments").Send("pay").Refused(t, 403, "insufficient_scope")
	w.user("alice", "payments").Send("pay").Refused(t, 403, "insufficient_scope")
	w.Caller("hotels", travelKey).Get(task.TaskID).Refused(t, 403, "delegation_denied")
	w.agents["payments"].NeverReached(t)
	w.agents["hotels"].NeverReached(t)
	w.agents["hotels"].Down()
	travel("hotels").Send("rooms").Refused(t, 502, "upstream_failed")
}
