package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// ownershipPlaces lists every place that can name a task. TASK stands for its id.
// An entry is a JSON-RPC method and its params, or an HTTP method, path and body.
var ownershipPlaces = [][2]string{
	{"SendMessage", harness.Message("hi", `"taskId":"TASK"`)},
	{"SendMessage", harness.Message("hi", `"task_id":"TASK"`)},
	{"SendMessage", harness.Message("hi", `"referenceTaskIds":["TASK"]`)},
	{"SendMessage", harness.Message("hi", `"reference_task_ids":["TASK"]`)},
	{"SendStreamingMessage", harness.Message("hi", `"taskId":"TASK"`)},
	{"GetTask", `{"id":"TASK"}`},
	{"CancelTask", `{"id":"TASK"}`},
	{"SubscribeToTask", `{"id":"TASK"}`},
	{"CreateTaskPushNotificationConfig", `{"taskId":"TASK","url":"HOOK"}`},
	{"GetTaskPushNotificationConfig", `{"taskId":"TASK","id":"c"}`},
	{"ListTaskPushNotificationConfigs", `{"taskId":"TASK"}`},
	{"DeleteTaskPushNotificationConfig", `{"taskId":"TASK","id":"c"}`},

	{"message/send", harness.Message03("hi", `"taskId":"TASK"`)},
	{"message/send", harness.Message03("hi", `"referenceTaskIds":["TASK"]`)},
	{"message/stream", harness.Message03("hi", `"taskId":"TASK"`)},
	{"tasks/get", `{"id":"TASK"}`},
	{"tasks/cancel", `{"id":"TASK"}`},
	{"tasks/resubscribe", `{"id":"TASK"}`},
	{"tasks/pushNotificationConfig/set", `{"taskId":"TASK","pushNotificationConfig":{"url":"HOOK"}}`},
	{"tasks/pushNotificationConfig/get", `{"id":"TASK"}`},
	{"tasks/pushNotificationConfig/list", `{"id":"TASK"}`},
	{"tasks/pushNotificationConfig/delete", `{"id":"TASK","pushNotificationConfigId":"c"}`},

	{"POST /message:send", harness.Message("hi", `"taskId":"TASK"`)},
	{"POST /message:stream", harness.Message("hi", `"referenceTaskIds":["TASK"]`)},
	{"GET /tasks/TASK"},
	{"POST /tasks/TASK:cancel", `{}`},
	{"GET /tasks/TASK:subscribe"},
	{"POST /tasks/TASK:subscribe"},
	{"POST /tasks/TASK/pushNotificationConfigs", `{"url":"HOOK"}`},
	{"GET /tasks/TASK/pushNotificationConfigs"},
	{"GET /tasks/TASK/pushNotificationConfigs/c"},
	{"DELETE /tasks/TASK/pushNotificationConfigs/c"},

	{"POST /v1/message:send", `{"message":{"messageId":"m","role":"ROLE_USER","taskId":"TASK","content":[{"text":"hi"}]}}`},
	{"POST /v1/message:send", `{"request":{"messageId":"m","role":"ROLE_USER","task_id":"TASK","content":[{"text":"hi"}]}}`},
	{"GET /v1/tasks/TASK"},
	{"POST /v1/tasks/TASK:cancel", `{}`},
	{"GET /v1/tasks/TASK:subscribe"},
	{"POST /v1/tasks/TASK/pushNotificationConfigs", `{"pushNotificationConfig":{"url":"HOOK"}}`},
	{"GET /v1/tasks/TASK/pushNotificationConfigs"},
	{"GET /v1/tasks/TASK/pushNotificationConfigs/c"},
	{"DELETE /v1/tasks/TASK/pushNotificationConfigs/c"},
}

func ownershipCall(c harness.Caller, place [2]string, fill *strings.Replacer) *harness.Reply {
	if method, path, rest := strings.Cut(place[0], " "); rest {
		return c.Do(method, fill.Replace(path), fill.Replace(place[1]))
	}
	return c.RPC(place[0], fill.Replace(place[1]))
}

func ownershipStart(t *testing.T) (p *harness.Proxy, agent *harness.Agent, alice, bob harness.Caller) {
	t.Parallel()
	agent = harness.NewMock(t)
	p = harness.Start(t, `
		push: {allow: [127.0.0.1/32]}
		agents:
		  notes: {url: `+agent.URL+`}
	`)
	return p, agent, p.As("alice", "notes"), p.As("bob", "notes")
}

func TestOwnershipOnEveryPath(t *testing.T) {
	p, agent, alice, bob := ownershipStart(t)
	hook, task := harness.NewWebhook(t), alice.Send("ask").OK(t).TaskID
	p.Restart()
	agent.Reset()
	for _, place := range ownershipPlaces {
		try := func(id string) *harness.Reply {
			return ownershipCall(bob, place, strings.NewReplacer("TASK", id, "HOOK", hook.URL))
		}
		foreign, missing := try(task), try("no-such-task")
		if foreign.Reason != "not_found" {
			t.Errorf("%s: %s", place, foreign)
		}
		if strings.ReplaceAll(foreign.String(), foreign.Call, "") != strings.ReplaceAll(missing.String(), missing.Call, "") {
			t.Errorf("%s tells another's task from none:\n%s\n%s", place, foreign, missing)
		}
	}
	bob.RPC("SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]},
		"configuration":{"taskPushNotificationConfig":{"taskId":"`+task+`","url":"`+hook.URL+`"}}}`).Refused(t, http.StatusOK, "bad_request")
	grpc := harness.Dial(t, harness.Go1, harness.GRPC, bob.URL, bob.Token)
	if _, err := grpc.Get(task); err == nil || !strings.Contains(err.Error(), "task") {
		t.Errorf("gRPC GetTask gave %v", err)
	}
	agent.NeverReached(t)
	if r := alice.Resume(task, "blue").OK(t); r.State != "completed" {
		t.Errorf("the owner got %s", r)
	}
}

func TestOwnershipOfEachReference(t *testing.T) {
	_, agent, alice, bob := ownershipStart(t)
	hers, his := alice.Send("hi").OK(t).TaskID, bob.Send("hi").OK(t).TaskID
	bob.Send("hi", `"referenceTaskIds":["`+his+`"]`).OK(t)
	agent.Reset()
	bob.Send("hi", `"referenceTaskIds":["`+his+`","`+hers+`"]`).Refused(t, http.StatusOK, "not_found")
	agent.NeverReached(t)
}

func TestOwnershipOfATaskMadeBehindTheProxy(t *testing.T) {
	_, agent, alice, _ := ownershipStart(t)
	task := harness.Caller{URL: agent.URL + "/rpc"}.Send("ask").OK(t).TaskID
	agent.Reset()
	alice.Get(task).Refused(t, http.StatusOK, "not_found")
	agent.NeverReached(t)
}

func TestOwnershipOfReplies(t *testing.T) {
	_, agent, alice, bob := ownershipStart(t)
	hers := alice.Send("ask").OK(t)
	his := bob.Send("ask").OK(t)
	const parts = `"parts":[{"text":"her secret"}]`
	task := `{"id":"` + hers.TaskID + `","contextId":"c","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a",` + parts + `}]}`
	message := `{"messageId":"m","role":"ROLE_AGENT","taskId":"` + hers.TaskID + `",` + parts + `}`
	for name, c := range map[string]struct {
		result string
		call   func() *harness.Reply
	}{
		"a send":    {`{"task":` + task + `}`, func() *harness.Reply { return bob.Send("hi") }},
		"a get":     {task, func() *harness.Reply { return bob.Get(his.TaskID) }},
		"a message": {`{"message":` + message + `}`, func() *harness.Reply { return bob.Send("hi") }},
		"history": {
			`{"id":"` + his.TaskID + `","contextId":"` + his.ContextID + `","status":{"state":"TASK_STATE_WORKING"},"history":[` + message + `]}`,
			func() *harness.Reply { return bob.Get(his.TaskID) },
		},
	} {
		agent.Handle(func(call *harness.Call) { call.Result(c.result) })
		if r := c.call(); r.Reason == "" || strings.Contains(string(r.Body), "her secret") {
			t.Errorf("%s that names another's task was passed on: %s", name, r)
		}
	}

	agent.Handle(func(c *harness.Call) {
		c.Task("working", "his own")
		c.Event(`{"artifactUpdate":{"taskId":"` + hers.TaskID + `","contextId":"c","artifact":{"artifactId":"b",` + parts + `}}}`)
	})
	events := bob.Stream("SendStreamingMessage", harness.Message("hi")).OK(t).Rest()
	if harness.Text(events) != "his own" || events[len(events)-1].Body.Get("error") == "" {
		t.Errorf("the stream gave %v", events)
	}

	agent.Handle(nil)
	// The agent has answered a new message with that id, so nobody knows any longer whose task it is.
	alice.Get(hers.TaskID).Refused(t, http.StatusOK, "not_found")
	bob.Get(hers.TaskID).Refused(t, http.StatusOK, "not_found")
}

func TestOwnershipOfContexts(t *testing.T) {
	p, agent, alice, bob := ownershipStart(t)
	// upstream returns the context that the agent saw, for one that the caller names.
	upstream := func(c harness.Caller, context string) string {
		t.Helper()
		if r := c.Send("hi", `"contextId":"`+context+`"`).OK(t); r.ContextID != context {
			t.Fatalf("context %q came back as %s", context, r)
		} else if seen := agent.Last(t).ContextID; seen != context && strings.Contains(string(r.Body), seen) {
			t.Fatalf("the agent's name for the context reached the caller: %s", r)
		}
		return agent.Last(t).ContextID
	}
	issued := alice.Send("hi").OK(t).ContextID
	chosen := upstream(alice, "default")
	if chosen == "default" || chosen == upstream(bob, "default") {
		t.Errorf("two users of one context id share %q", chosen)
	}
	p.Restart()
	if upstream(alice, "default") != chosen {
		t.Error("a chosen context did not outlast a restart")
	}
	if upstream(alice, issued) != issued {
		t.Error("a context that the agent issued did not reach it unchanged")
	}
	for _, hers := range []string{issued, chosen} {
		if upstream(bob, hers) == hers {
			t.Errorf("bob entered alice's context by naming %q", hers)
		}
	}

	task := alice.Send("ask", `"contextId":"default"`).OK(t).TaskID
	events := alice.Stream("SendStreamingMessage", harness.Message("blue", `"contextId":"default"`, `"taskId":"`+task+`"`)).OK(t).Rest()
	for _, e := range append(events, alice.Get(task).OK(t).Event) {
		if e.ContextID != "default" {
			t.Errorf("the context is not mapped back in %s", e.Body)
		}
	}
}

func TestOwnershipInLists(t *testing.T) {
	_, _, alice, bob := ownershipStart(t)
	var hers []string
	for _, text := range []string{"one", "two", "three", "ask"} {
		hers = append(hers, alice.Send(text, `"contextId":"in-`+text+`"`).OK(t).TaskID)
	}
	his := bob.Send("hi", `"contextId":"in-one"`).OK(t).TaskID
	list := func(c harness.Caller, params string) (ids []string, result harness.JSON) {
		t.Helper()
		result = c.RPC("ListTasks", params).OK(t).Body.Get("result")
		for _, task := range result.Get("tasks").List() {
			ids = append(ids, task.Str("id"))
		}
		return ids, result
	}

	first, page := list(alice, `{"pageSize":3}`)
	second, last := list(alice, `{"pageSize":3,"pageToken":`+string(page.Get("nextPageToken"))+`}`)
	all := slices.Concat(first, second)
	if slices.Reverse(all); !slices.Equal(all, hers) || page.Str("totalSize") != "4" || last.Str("nextPageToken") != "" {
		t.Errorf("alice's pages are %s and %s", page, last)
	}
	if ids, _ := list(alice, `{"status":"TASK_STATE_INPUT_REQUIRED"}`); !slices.Equal(ids, hers[3:]) {
		t.Errorf("by state, alice got %q", ids)
	}
	for _, params := range []string{`{}`, `{"contextId":"in-one"}`} {
		if ids, result := list(bob, params); !slices.Equal(ids, []string{his}) || result.Str("totalSize") != "1" {
			t.Errorf("for %s, bob got %s", params, result)
		}
	}
	if r := bob.RPC("ListTasks", `{"pageToken":`+string(page.Get("nextPageToken"))+`}`); strings.Contains(string(r.Body), hers[0]) {
		t.Errorf("alice's page token gave bob %s", r)
	}
}

func TestOwnershipByIssuerAndByAgent(t *testing.T) {
	t.Parallel()
	corp, partner, notes, files := idp.Start(t), idp.Start(t), harness.NewMock(t), harness.NewMock(t)
	issuers := "['" + corp.URL + "', '" + partner.URL + "']"
	p := harness.Start(t, `
		issuers: [{url: `+corp.URL+`}, {url: `+partner.URL+`}]
		agents:
		  notes: {url: `+notes.URL+`, side_effects: false, issuers: `+issuers+`}
		  files: {url: `+files.URL+`, side_effects: false, issuers: `+issuers+`}
	`)
	alice := func(issuer *idp.Provider, agent string) harness.Caller {
		return p.Caller(agent, issuer.Access("alice", p.AgentURL(agent), ""))
	}
	task := alice(corp, "notes").Send("ask").OK(t).TaskID
	sub := notes.Last(t).Claims().Str("sub")
	notes.Reset()
	alice(partner, "notes").Get(task).Refused(t, http.StatusOK, "not_found")
	alice(corp, "files").Get(task).Refused(t, http.StatusOK, "not_found")
	notes.NeverReached(t)
	files.NeverReached(t)
	if alice(partner, "notes").Send("hi").OK(t); notes.Last(t).Claims().Str("sub") == sub {
		t.Errorf("the agent knows two people as %q", sub)
	}

	// Another agent's task with the same id is another task.
	files.Handle(func(c *harness.Call) {
		c.TaskID = task
		c.Task("working", "mine")
	})
	alice(partner, "files").Send("hi").OK(t)
	alice(corp, "notes").Get(task).OK(t)
}
