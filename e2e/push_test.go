package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

const (
	pushToken      = "the-callers-webhook-token"
	pushCredential = "the-callers-webhook-credential"
	pushAllow      = "push: {allow: [127.0.0.1/32]}\n"
)

type pushWorld struct {
	*harness.Proxy
	t           *testing.T
	agent, hook *harness.Agent
	alice       harness.Caller
}

// pushStart has an agent that leaves each task working. The test sends its notifications.
func pushStart(t *testing.T, top string) *pushWorld {
	t.Parallel()
	w := &pushWorld{t: t, agent: harness.NewMock(t), hook: harness.NewWebhook(t)}
	w.agent.Handle(func(c *harness.Call) { c.Task("working", "ok") })
	w.Proxy = harness.Start(t, top+"agents: {notes: {url: '"+w.agent.URL+"'}}")
	w.alice = w.As("alice", "notes")
	return w
}

// pushMessage returns the params of a send with an inline configuration.
func pushMessage(webhook string) string {
	return `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]},"configuration":{"taskPushNotificationConfig":
		{"url":"` + webhook + `","token":"` + pushToken + `","authentication":{"scheme":"Bearer","credentials":"` + pushCredential + `"}}}}`
}

func pushRelay(c *harness.Call) string {
	return c.Params.Str("configuration.taskPushNotificationConfig.url")
}

// open starts a task, and returns it with the URL that the agent was given.
func (w *pushWorld) open() (task, relay string) {
	w.t.Helper()
	return w.alice.RPC("SendMessage", pushMessage(w.hook.URL)).OK(w.t).TaskID, pushRelay(w.agent.Last(w.t))
}

func pushNotify(relay, task, state, text string) *harness.Reply {
	return harness.Caller{URL: relay}.Do(http.MethodPost, "", fmt.Sprintf(
		`{"statusUpdate":{"taskId":%q,"contextId":"context-%[1]s","status":{"state":"TASK_STATE_%s","message":{"messageId":"n","role":"ROLE_AGENT","parts":[{"text":%s}]}}}}`,
		task, state, harness.Quote(text)))
}

// pushAwait waits for a delivery that has the text, and returns the text of all so far.
func pushAwait(t *testing.T, hook *harness.Agent, text string) (texts []string) {
	t.Helper()
	harness.Eventually(t, "the webhook gets "+text, func() bool {
		texts = nil
		for _, c := range hook.Calls() {
			texts = append(texts, c.Body.Event().Text)
		}
		return slices.Contains(texts, text)
	})
	return texts
}

func TestPushFromEachSDK(t *testing.T) {
	t.Parallel()
	sdks := []harness.SDK{harness.Go1, harness.Go03, harness.JS1, harness.JS03}
	agents, yaml := map[harness.SDK]*harness.Agent{}, pushAllow+"agents:\n"
	for _, sdk := range sdks {
		agents[sdk] = harness.NewAgent(t, sdk)
		yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false}\n", sdk, agents[sdk].URL)
	}
	p := harness.Start(t, yaml)
	token := p.Token("alice", "")
	for _, sdk := range sdks {
		for _, binding := range matrixBindings(sdk) {
			t.Run(fmt.Sprintf("%s by %s", sdk, binding), func(t *testing.T) {
				t.Parallel()
				hook := harness.NewWebhook(t)
				task, err := harness.Dial(t, sdk, binding, p.AgentURL(string(sdk)), token).
					Send(harness.Msg{Text: "slow", ContextID: "mine", NoWait: true, Webhook: hook.URL + "/hook", WebhookToken: pushToken})
				if err != nil {
					t.Fatal(err)
				}
				harness.Eventually(t, "the webhook hears that the task is complete", func() bool {
					return slices.ContainsFunc(hook.Calls(), func(c *harness.Call) bool { return c.Body.Event().State == "completed" })
				})
				text := ""
				for _, c := range hook.Calls() {
					e := c.Body.Event()
					text += e.Text
					if e.TaskID != task.TaskID || e.ContextID != "mine" || c.R.URL.Path != "/hook" ||
						c.Header.Get("X-A2A-Notification-Token") != pushToken || c.Header.Get("Hopguard-Trust") != "untrusted" {
						t.Errorf("the webhook got %v %s", c.Header, c.Body)
					}
					for _, part := range e.Parts {
						if part.Str("metadata."+harness.Label+".source") != string(sdk) {
							t.Errorf("a part has no label: %s", c.Body)
						}
					}
				}
				if !strings.Contains(text, "echo: slow") {
					t.Errorf("the notifications say %q", text)
				}
				for _, c := range agents[sdk].Calls() {
					if strings.Contains(string(c.Body), hook.URL) || strings.Contains(string(c.Body), pushToken) {
						t.Errorf("the agent learnt the webhook: %s", c.Body)
					}
				}
			})
		}
	}
}

func TestPushIsCleanedAndRecorded(t *testing.T) {
	w := pushStart(t, pushAllow)
	task, relay := w.open()
	if sent := string(w.agent.Last(t).Body); !strings.HasPrefix(relay, w.URL+"/") || strings.Contains(sent, "the-callers") {
		t.Errorf("the agent got %s", sent)
	}
	pushNotify(relay, task, "COMPLETED", "done\U000E0068\U000E0069").OK(t)
	pushAwait(t, w.hook, "done")
	got := w.hook.Last(t)
	if got.Token != pushCredential || !strings.Contains(string(got.Body), "hidden_text") {
		t.Errorf("the webhook got %v %s", got.Header, got.Body)
	}
	if r := w.Record(got.Header.Get("Hopguard-Call")); r.Operation != "PushNotification" || r.Task != task || r.Subject != "alice" || r.State != "completed" {
		t.Errorf("the record is %s", r.Raw)
	}
	written := w.Run("audit", "list", "--json") + w.Log()
	if strings.Contains(written, "the-callers") || strings.Contains(written, relay[strings.LastIndex(relay, "/"):]) {
		t.Errorf("a secret was written down:\n%s", written)
	}
}

func TestPushURLIsGoodForOneTask(t *testing.T) {
	w := pushStart(t, pushAllow)
	task, relay := w.open()
	other, _ := w.open()
	his := w.As("bob", "notes").Send("hi").OK(t).TaskID
	for name, r := range map[string]*harness.Reply{
		"her other task":  pushNotify(relay, other, "WORKING", "stray"),
		"another's task":  pushNotify(relay, his, "WORKING", "stray"),
		"an unknown task": pushNotify(relay, "new", "WORKING", "stray"),
		"a wrong URL":     pushNotify(relay+"A", task, "WORKING", "stray"),
		"no event":        harness.Caller{URL: relay}.Do(http.MethodPost, "", `{"text":"stray"}`),
		"no JSON":         harness.Caller{URL: relay}.Do(http.MethodPost, "", `stray`),
	} {
		if r.Status < http.StatusBadRequest {
			t.Errorf("a notification with %s got %s", name, r)
		}
	}
	pushNotify(relay, task, "WORKING", "real").OK(t)
	if texts := pushAwait(t, w.hook, "real"); len(texts) != 1 {
		t.Errorf("the webhook got %q", texts)
	}
}

func TestPushThatBeatsTheReply(t *testing.T) {
	w := pushStart(t, pushAllow)
	w.agent.Handle(func(c *harness.Call) {
		c.TaskID = "quick"
		if r := pushNotify(pushRelay(c), c.TaskID, "COMPLETED", "early"); !r.Succeeded() {
			t.Errorf("the notification got %s", r)
		}
		c.Task("submitted", "ok")
	})
	task, _ := w.open()
	pushAwait(t, w.hook, "early")
	w.As("bob", "notes").Get(task).Refused(t, http.StatusOK, "not_found")
}

func TestPushIsRetriedInOrderAcrossARestart(t *testing.T) {
	w := pushStart(t, pushAllow)
	task, relay := w.open()
	w.hook.Handle(func(c *harness.Call) { c.W.WriteHeader(http.StatusServiceUnavailable) })
	pushNotify(relay, task, "WORKING", "one").OK(t)
	pushNotify(relay, task, "WORKING", "two").OK(t)
	pushAwait(t, w.hook, "one")
	w.Signal(syscall.SIGTERM)
	w.Wait()
	w.hook.Handle(nil)
	w.hook.Reset()
	w.Start()
	pushNotify(relay, task, "COMPLETED", "three").OK(t)
	if texts := pushAwait(t, w.hook, "three"); !slices.Equal(texts, []string{"one", "two", "three"}) {
		t.Errorf("the webhook got %q", texts)
	}
}

func TestPushBacklogIsBoundedInBytes(t *testing.T) {
	w := pushStart(t, pushAllow)
	w.hook.Handle(func(c *harness.Call) { c.W.WriteHeader(http.StatusServiceUnavailable) })
	task, relay := w.open()
	pushNotify(relay, task, "WORKING", "first").OK(t) // only this one is retried, which keeps the test light
	large := strings.Repeat("word ", 13<<20/5)
	for range 4 { // as stored, these pass 64 MiB
		pushNotify(relay, task, "WORKING", large).OK(t)
	}
	r := pushNotify(relay, task, "WORKING", "one too many")
	r.Refused(t, http.StatusTooManyRequests, "rate_limited")
	if got := w.Record(r.Call); got.Status != http.StatusTooManyRequests {
		t.Errorf("the record is %s", got.Raw)
	}
	other, relay := w.open()
	pushNotify(relay, other, "WORKING", "for another webhook").OK(t)
}

func TestPushFollowsNoRedirect(t *testing.T) {
	w := pushStart(t, pushAllow)
	elsewhere := harness.NewWebhook(t)
	w.hook.Handle(func(c *harness.Call) { http.Redirect(c.W, c.R, elsewhere.URL, http.StatusTemporaryRedirect) })
	task, relay := w.open()
	pushNotify(relay, task, "WORKING", "one").OK(t)
	harness.Eventually(t, "the delivery is tried again", func() bool { return len(w.hook.Calls()) > 1 })
	elsewhere.NeverReached(t)
}

func TestPushToAnInternalAddressNeedsAllow(t *testing.T) {
	w := pushStart(t, "")
	task := w.alice.Send("hi").OK(t).TaskID
	w.agent.Reset()
	port := w.hook.URL[strings.LastIndex(w.hook.URL, ":"):]
	for _, url := range []string{w.hook.URL, "https://127.0.0.1" + port, "https://localhost" + port, "https://[::ffff:127.0.0.1]" + port, "ftp://127.0.0.1" + port} {
		w.alice.RPC("SendMessage", pushMessage(url)).Refused(t, http.StatusOK, "bad_request")
		w.alice.RPC("CreateTaskPushNotificationConfig", `{"taskId":"`+task+`","url":"`+url+`"}`).Refused(t, http.StatusOK, "bad_request")
	}
	w.agent.NeverReached(t)
}

func TestPushIsCheckedWhenItIsDialled(t *testing.T) {
	w := pushStart(t, pushAllow)
	task, relay := w.open()
	w.Configure("agents: {notes: {url: '" + w.agent.URL + "'}}").Restart()
	pushNotify(relay, task, "WORKING", "one")
	harness.Eventually(t, "the delivery is given up", func() bool {
		return slices.ContainsFunc(w.Audit(), func(r harness.Record) bool { return r.Operation == "PushNotification" && r.Reason != "" })
	})
	w.hook.NeverReached(t)
}

func TestPushConfigurationsReadBack(t *testing.T) {
	w := pushStart(t, pushAllow)
	w.agent.Handle(nil)
	config := `"id":"c1","url":"` + w.hook.URL + `/hook","token":"` + pushToken + `"`
	const rest, rest03 = "/tasks/TASK/pushNotificationConfigs", "/v1/tasks/TASK/pushNotificationConfigs"
	for name, steps := range map[string][4][2]string{
		"JSON-RPC 1.0": {
			{"CreateTaskPushNotificationConfig", `{"taskId":"TASK",` + config + `}`}, {"GetTaskPushNotificationConfig", `{"taskId":"TASK","id":"c1"}`},
			{"ListTaskPushNotificationConfigs", `{"taskId":"TASK"}`}, {"DeleteTaskPushNotificationConfig", `{"taskId":"TASK","id":"c1"}`},
		},
		"JSON-RPC 0.3": {
			{"tasks/pushNotificationConfig/set", `{"taskId":"TASK","pushNotificationConfig":{` + config + `}}`},
			{"tasks/pushNotificationConfig/get", `{"id":"TASK","pushNotificationConfigId":"c1"}`},
			{"tasks/pushNotificationConfig/list", `{"id":"TASK"}`},
			{"tasks/pushNotificationConfig/delete", `{"id":"TASK","pushNotificationConfigId":"c1"}`},
		},
		"REST 1.0": {{"POST " + rest, `{` + config + `}`}, {"GET " + rest + "/c1"}, {"GET " + rest}, {"DELETE " + rest + "/c1"}},
		"REST 0.3": {
			{"POST " + rest03, `{"parent":"tasks/TASK","configId":"c1","config":{"pushNotificationConfig":{` + config + `}}}`},
			{"GET " + rest03 + "/c1"}, {"GET " + rest03}, {"DELETE " + rest03 + "/c1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			task := w.alice.Send("ask").OK(t).TaskID
			call := func(step [2]string) string {
				t.Helper()
				return string(ownershipCall(w.alice, step, strings.NewReplacer("TASK", task)).OK(t).Body)
			}
			w.agent.Reset()
			for _, step := range steps[:3] {
				if body := call(step); !strings.Contains(body, w.hook.URL+"/hook") || strings.Contains(body, w.URL) {
					t.Errorf("%s gave %s", step[0], body)
				}
			}
			created := string(w.agent.Calls()[0].Body)
			if strings.Contains(created, w.hook.URL) || strings.Contains(created, pushToken) {
				t.Errorf("the agent learnt the webhook: %s", created)
			}
			relay, _, _ := strings.Cut(created[strings.Index(created, w.URL):], `"`)
			pushNotify(relay, task, "WORKING", name).OK(t)
			pushAwait(t, w.hook, name)

			call(steps[3])
			if body := call(steps[2]); strings.Contains(body, "c1\"") {
				t.Errorf("after the delete the list is %s", body)
			}
			if r := pushNotify(relay, task, "WORKING", "late"); r.Succeeded() {
				t.Error("a deleted configuration still takes notifications")
			}
		})
	}
}

func TestPushEndsAuthority(t *testing.T) {
	t.Parallel()
	w, hook := delegationStart(t, pushAllow, nil), harness.NewWebhook(t)
	w.agents["travel"].Handle(func(c *harness.Call) { c.Task("working", "ok") })
	task := w.user("alice", "travel").RPC("SendMessage", pushMessage(hook.URL)).OK(t).TaskID
	travel := w.agents["travel"].Last(t)
	w.hop(w.Caller("expense", travel.Token), "working")
	pushNotify(pushRelay(travel), task, "COMPLETED", "done").OK(t)
	w.refused(w.Caller("expense", travel.Token), http.StatusForbidden, "authority_ended")
}

func TestPushStopsWhenTheSubjectIsRevoked(t *testing.T) {
	w := pushStart(t, pushAllow)
	task, relay := w.open()
	w.Run("revoke", "--subject", "alice")
	harness.Eventually(t, "the revocation is in force", func() bool { return !w.alice.Get(task).Succeeded() })
	pushNotify(relay, task, "WORKING", "late").Forbidden(t, "authority_ended")
	w.hook.NeverReached(t)
}
