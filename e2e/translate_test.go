package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/hopguard/hopguard/e2e/harness"
)

// translateOnly starts an agent whose card names just one interface.
func translateOnly(t *testing.T, sdk harness.SDK, path string, binding harness.Binding, version string) *harness.Agent {
	agent := harness.NewAgent(t, sdk)
	agent.SetCard(fmt.Sprintf(`{"name":"Echo","capabilities":{"streaming":true,"pushNotifications":true,"extendedAgentCard":true},
		"supportedInterfaces":[{"url":"$URL%s","protocolBinding":%q,"protocolVersion":%q}]}`, path, binding, version))
	return agent
}

// translateEachWay runs a test for each Go client against a Go agent that has each single interface.
func translateEachWay(t *testing.T, test func(t *testing.T, agent *harness.Agent, c *harness.Client)) {
	t.Parallel()
	for _, only := range []struct {
		path    string
		binding harness.Binding
		version string
	}{{"/rpc", harness.JSONRPC, "1.0"}, {"/rpc", harness.JSONRPC, "0.3"}, {"/rest", harness.REST, "1.0"}, {"", harness.GRPC, "1.0"}} {
		agent := translateOnly(t, harness.Go1Compat, only.path, only.binding, only.version)
		p := bindingProxy(t, agent, pushAllow)
		for i, way := range bindingClients[:5] {
			t.Run(fmt.Sprint(way, " to ", only.binding, " ", only.version), func(t *testing.T) {
				test(t, agent, harness.Dial(t, way.sdk, way.binding, p.AgentURL("echo"), p.Token(fmt.Sprint("user", i), "echo")))
			})
		}
	}
}

func TestTranslateEveryKindOfPart(t *testing.T) {
	parts := a2a.ContentParts{
		a2a.NewTextPart("Olá"), a2a.NewDataPart(map[string]any{"n": 1.5}),
		{Content: a2a.Raw{0xfb, 0xff, 0}, MediaType: "image/png", Filename: "a.png"}, {Content: a2a.URL("https://files.example/a"), MediaType: "application/pdf"},
	}
	same := func(t *testing.T, who string, got a2a.ContentParts) {
		if !slices.EqualFunc(got, parts, func(a, b *a2a.Part) bool {
			return reflect.DeepEqual(a.Content, b.Content) && a.MediaType == b.MediaType && a.Filename == b.Filename
		}) {
			t.Errorf("%s got %+v", who, got)
		}
	}
	translateEachWay(t, func(t *testing.T, agent *harness.Agent, c *harness.Client) {
		agent.Execute(func(_ context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
			same(t, "the agent", ec.Message.Parts)
			return func(yield func(a2a.Event, error) bool) { yield(a2a.NewMessage(a2a.MessageRoleAgent, parts...), nil) }
		})
		client, err := c.Go(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Destroy() //nolint:errcheck // the test is over
		reply, err := client.SendMessage(t.Context(), &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, parts...)})
		message, ok := reply.(*a2a.Message)
		if !ok {
			t.Fatalf("got %+v, %v", reply, err)
		}
		same(t, "the client", message.Parts)
	})
}

func TestTranslateTheOtherOperations(t *testing.T) {
	webhook := harness.NewWebhook(t)
	translateEachWay(t, func(t *testing.T, _ *harness.Agent, c *harness.Client) {
		ctx := t.Context()
		client, err := c.Go(ctx)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Destroy() //nolint:errcheck // the test is over
		task := a2a.TaskID(bindingWaiting(t, c))
		if c.SDK == harness.Go1 {
			if list, err := client.ListTasks(ctx, &a2a.ListTasksRequest{}); err != nil || len(list.Tasks) != 1 || list.Tasks[0].Status.State != a2a.TaskStateWorking {
				t.Errorf("list: %+v, %v", list, err)
			}
		}
		if _, err := client.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: task, ID: "hook", URL: webhook.URL}); err != nil {
			t.Fatalf("create: %v", err)
		}
		if got, err := client.GetTaskPushConfig(ctx, &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "hook"}); err != nil || got.URL != webhook.URL {
			t.Errorf("get: %+v, %v", got, err)
		}
		if err := client.DeleteTaskPushConfig(ctx, &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "hook"}); err != nil {
			t.Errorf("delete: %v", err)
		}
		if got, err := client.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: task}); err != nil || len(got) != 0 {
			t.Errorf("after delete: %+v, %v", got, err)
		}
		done, _ := c.Send(harness.Msg{Text: "hi"})
		if _, err := c.Cancel(done.TaskID); !errors.Is(err, a2a.ErrTaskNotCancelable) {
			t.Errorf("cancelling a finished task: %v", err)
		}
		if card, err := client.GetExtendedAgentCard(ctx, &a2a.GetExtendedAgentCardRequest{}); err != nil || card.Name != "Echo" || len(card.SecurityRequirements) == 0 {
			t.Errorf("extended card: %+v, %v", card, err)
		}
	})
}

func TestTranslateNotifications(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		client, agent harness.SDK
		state         string // the path to it, in the client's version
		want          string
	}{
		{harness.Go03, harness.Go1, "status.state", "completed"}, {harness.JS03, harness.JS1, "status.state", "completed"},
		{harness.Go1, harness.Go03, "task.status.state", "TASK_STATE_COMPLETED"}, {harness.JS1, harness.JS03, "task.status.state", "TASK_STATE_COMPLETED"},
	} {
		p, hook := bindingProxy(t, harness.NewAgent(t, c.agent), pushAllow), harness.NewWebhook(t)
		client := harness.Dial(t, c.client, harness.JSONRPC, p.AgentURL("echo"), p.Token("alice", "echo"))
		if _, err := client.Send(harness.Msg{Text: "slow", NoWait: true, Webhook: hook.URL, WebhookToken: pushToken}); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, "the webhook hears of the end", func() bool {
			return slices.ContainsFunc(hook.Calls(), func(call *harness.Call) bool { return call.Body.Str(c.state) == c.want })
		})
		for _, call := range hook.Calls() {
			if call.Body.Str(c.state) == "" {
				t.Errorf("%s's webhook got %s", c.client, call.Body)
			}
		}
	}
}

func TestTranslateRefusesWhatWouldBeLost(t *testing.T) {
	t.Parallel()
	agent := harness.NewAgent(t, harness.Go03)
	r := bindingProxy(t, agent, "").As("alice", "echo").RPC("SendMessage", `{"message":{"messageId":"m","parts":[{"text":"a,b","mediaType":"text/csv"}]}}`)
	if r.Refused(t, 200, "bad_request"); !strings.Contains(r.Body.Str("error.message"), "mediaType") {
		t.Errorf("got %s", r)
	}
	agent.NeverReached(t)
}

func TestTranslateHeaders(t *testing.T) {
	t.Parallel()
	const extension = "https://ext.test/a"
	agent := harness.NewAgent(t, harness.Go1)
	agent.Handle(func(c *harness.Call) {
		c.W.Header().Set("A2A-Version", "1.0")
		c.W.Header().Set("A2A-Extensions", c.Header.Get("A2A-Extensions"))
		c.Pass()
	})
	r := bindingProxy(t, agent, "").As("alice", "echo").With("X-A2A-Extensions", extension).RPC("message/send", harness.Message03("hi")).OK(t)
	if r.Header.Get("X-A2A-Extensions") != extension || r.Header.Get("A2A-Version") != "0.3" {
		t.Errorf("got %v", r.Header)
	}
}

func translateSends(agent *harness.Agent) (methods []string) {
	for _, c := range agent.Calls() {
		if c.Text != "" {
			methods = append(methods, c.Method)
		}
	}
	return methods
}

func TestTranslateForACardThatNamesTheWrongVersion(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		sdk           harness.SDK
		claims        string
		wrong, actual string
	}{
		{harness.Go03, "1.0", "SendStreamingMessage", "message/stream"}, {harness.JS03, "1.0", "SendStreamingMessage", "message/stream"},
		{harness.Go1, "0.3", "message/stream", "SendStreamingMessage"}, {harness.JS1, "0.3", "message/stream", "SendStreamingMessage"},
	} {
		for _, client := range []harness.SDK{harness.Go03, harness.Go1} {
			agent := translateOnly(t, c.sdk, "/rpc", harness.JSONRPC, c.claims)
			p := bindingProxy(t, agent, "")
			for range 2 {
				events, err := harness.Collect(harness.Dial(t, client, harness.JSONRPC, p.AgentURL("echo"), p.Token("alice", "echo")).Stream(harness.Msg{Text: "hi"}))
				if err != nil || harness.Text(events) != "echo: hi" {
					t.Fatalf("%s to %s: %v, %v", client, c.sdk, events, err)
				}
			}
			if got := translateSends(agent); !slices.Equal(got, []string{c.wrong, c.actual, c.actual}) {
				t.Errorf("%s to %s: the agent got %q", client, c.sdk, got)
			}
		}
	}
}

func TestTranslateAgainWhenAWrongCardComesTrue(t *testing.T) {
	t.Parallel()
	agent, upgraded := translateOnly(t, harness.Go03, "/rpc", harness.JSONRPC, "1.0"), harness.NewAgent(t, harness.Go1)
	alice := bindingProxy(t, agent, "").As("alice", "echo")
	alice.Send("hi").OK(t)
	agent.Handle(func(c *harness.Call) { upgraded.SDK.ServeHTTP(c.W, c.R) })
	if r := alice.Send("hi").OK(t); r.Text != "echo: hi" {
		t.Errorf("got %s", r)
	}
}

// The agent acts, and then passes on another agent's "method not found".
func TestTranslateNeverRepeatsAMessageThatWasUnderstood(t *testing.T) {
	t.Parallel()
	agent := translateOnly(t, harness.Go1Compat, "/rpc", harness.JSONRPC, "1.0")
	agent.Handle(func(c *harness.Call) {
		if c.Text == "" {
			c.Pass()
			return
		}
		fmt.Fprint(c.W, `{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"no such method"}}`)
	})
	r := bindingProxy(t, agent, "").As("alice", "echo").RPC("message/send", harness.Message03("pay"))
	if got := translateSends(agent); r.Body.Str("error.code") != "-32601" || len(got) != 1 {
		t.Errorf("got %s, and the agent %q", r, got)
	}
}

func TestTranslateForAnAgentThatIsSaidToSpeakAnotherVersion(t *testing.T) {
	t.Parallel()
	agent := translateOnly(t, harness.JS03, "/rest", harness.REST, "1.0")
	p := harness.Start(t, "agents: {echo: {url: "+agent.URL+", speaks: 0.3}}")
	if r := p.As("alice", "echo").Send("hi").OK(t); r.Text != "echo: hi" || len(agent.Calls()) != 1 {
		t.Errorf("got %s", r)
	}
}

func TestTranslateAHeldMessageAndItsAnswer(t *testing.T) {
	t.Parallel()
	agent := harness.NewAgent(t, harness.Go03)
	p := harness.New(t).Write("policies/rules.rego", "package hopguard\nhold contains \"ask first\" if input.operation == \"SendMessage\"")
	p.Configure("policies: ./policies\nagents: {echo: {url: " + agent.URL + "}}").Start()
	alice := p.As("alice", "echo")
	id := alice.Send("pay", `"contextId":"c"`).TaskID
	if again := alice.RPC("message/send", harness.Message03("pay", `"contextId":"c"`)); !strings.HasPrefix(id, "hold-") || again.TaskID != id {
		t.Fatalf("%s was held again in the other version: %s", id, again)
	}
	agent.NeverReached(t)
	p.Run("approvals", "approve", id)
	harness.Eventually(t, "the answer", func() bool { return strings.Contains(alice.Get(id).Text, "echo: pay") })
	if r := alice.Do(http.MethodGet, "/v1/tasks/"+id, "").OK(t); r.Body.Str("status.state") != "TASK_STATE_COMPLETED" || len(translateSends(agent)) != 1 {
		t.Errorf("got %s", r)
	}
}
