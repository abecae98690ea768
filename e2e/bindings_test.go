package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hopguard/hopguard/e2e/harness"
)

// A bindingClient is an official client on one binding.
type bindingClient struct {
	sdk     harness.SDK
	binding harness.Binding
}

var bindingClients = []bindingClient{
	{harness.Go1, harness.JSONRPC}, {harness.Go1, harness.REST}, {harness.Go1, harness.GRPC},
	{harness.Go1Compat, harness.JSONRPC}, {harness.Go1Compat, harness.REST}, {harness.Go03, harness.JSONRPC},
	{harness.JS1, harness.JSONRPC}, {harness.JS1, harness.REST},
	{harness.JS03, harness.JSONRPC}, {harness.JS03, harness.REST},
}

func (c bindingClient) String() string { return string(c.sdk) + " " + string(c.binding) }

// A bindingDialect is one of the four ways to send JSON, for a plain HTTP client.
type bindingDialect struct {
	name          string
	send, stream  string // a JSON-RPC method, or a REST path
	message       func(text string, fields ...string) string
	errorMessage  string // where an error's words are
	invalidStatus int
	mediaStatus   int // for a body of the wrong type
}

var bindingDialects = []bindingDialect{
	{"JSON-RPC 1.0", "SendMessage", "SendStreamingMessage", harness.Message, "error.message", 200, 200},
	{"JSON-RPC 0.3", "message/send", "message/stream", harness.Message03, "error.message", 200, 200},
	{"REST 1.0", "/message:send", "/message:stream", harness.Message, "error.message", 400, 415},
	{"REST 0.3", "/v1/message:send", "/v1/message:stream", func(text string, fields ...string) string {
		return strings.Replace(harness.Message(text, fields...), `"parts"`, `"content"`, 1)
	}, "message", 400, 415},
}

func (d bindingDialect) open(c harness.Caller, method, params string) *harness.Reply {
	if strings.HasPrefix(method, "/") {
		return c.Open(http.MethodPost, method, params)
	}
	return c.Stream(method, params)
}

func bindingGRPC(t *testing.T, p *harness.Proxy) a2apb.A2AServiceClient {
	t.Helper()
	conn, err := grpc.NewClient(p.Listen, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return a2apb.NewA2AServiceClient(conn)
}

func bindingContext(t *testing.T, token string, pairs ...string) context.Context {
	if token != "" {
		pairs = append(pairs, "authorization", "Bearer "+token)
	}
	return metadata.AppendToOutgoingContext(t.Context(), pairs...)
}

func bindingSendRequest(tenant, text string) *a2apb.SendMessageRequest {
	return &a2apb.SendMessageRequest{Tenant: tenant, Message: &a2apb.Message{
		MessageId: "m", Role: a2apb.Role_ROLE_USER, Parts: []*a2apb.Part{{Content: &a2apb.Part_Text{Text: text}}},
	}}
}

func bindingProxy(t *testing.T, agent *harness.Agent, more string) *harness.Proxy {
	t.Helper()
	return harness.Start(t, "agents:\n  echo: {url: "+agent.URL+"}\n"+more)
}

// A bindingScene is one client's view of the proxy.
type bindingScene struct {
	agent      *harness.Agent
	alice, bob *harness.Client
}

var bindingScenarios = map[string]func(*testing.T, bindingScene){
	"allow": func(t *testing.T, s bindingScene) {
		asked, err := s.alice.Send(harness.Msg{Text: "ask"})
		if err != nil || asked.State != "input-required" {
			t.Fatalf("got %+v, %v", asked, err)
		}
		if got := s.agent.Last(t); got.Token == s.alice.Token || got.Claims().Str("sub") != "alice" {
			t.Errorf("the agent got the token %s", got.Claims())
		}
		if done, err := s.alice.Send(harness.Msg{Text: "this", TaskID: asked.TaskID}); err != nil || done.State != "completed" {
			t.Fatalf("got %+v, %v", done, err)
		}
		if got, err := s.alice.Get(asked.TaskID); err != nil || got.Text != "echo: this" {
			t.Errorf("got %+v, %v", got, err)
		}
	},
	"label": func(t *testing.T, s bindingScene) {
		for _, text := range []string{"hello", "a\U000E0041\U000E0042"} {
			e, err := s.alice.Send(harness.Msg{Text: text})
			if err != nil || e.Text != "echo: "+strings.TrimRight(text, "\U000E0041\U000E0042") {
				t.Fatalf("got %+v, %v", e, err)
			}
			bindingWantLabel(t, s.alice, e)
		}
	},
	"stream": func(t *testing.T, s bindingScene) {
		events, err := harness.Collect(s.alice.Stream(harness.Msg{Text: "hi"}))
		if err != nil || harness.Text(events) != "echo: hi" || events[len(events)-1].State != "completed" {
			t.Fatalf("got %+v, %v", events, err)
		}
		for _, e := range events {
			bindingWantLabel(t, s.alice, e)
		}
	},
	"subscribe and cancel": func(t *testing.T, s bindingScene) {
		var states []string
		for e, err := range s.alice.Subscribe(bindingWaiting(t, s.alice)) {
			if states = append(states, e.State); err == nil && len(states) == 1 {
				_, err = s.alice.Cancel(e.TaskID)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if len(states) < 2 || states[len(states)-1] != "canceled" {
			t.Errorf("saw %q", states)
		}
	},
	"ownership": func(t *testing.T, s bindingScene) {
		task := bindingWaiting(t, s.alice)
		s.agent.Reset()
		for name, try := range map[string]func(id string) error{
			"get":       func(id string) error { _, err := s.bob.Get(id); return err },
			"cancel":    func(id string) error { _, err := s.bob.Cancel(id); return err },
			"send":      func(id string) error { _, err := s.bob.Send(harness.Msg{Text: "hi", TaskID: id}); return err },
			"subscribe": func(id string) error { _, err := harness.Collect(s.bob.Subscribe(id)); return err },
		} {
			theirs, absent := try(task), try("absent")
			if theirs == nil || absent == nil || theirs.Error() != absent.Error() || !strings.Contains(strings.ToLower(theirs.Error()), "task not found") {
				t.Errorf("%s: another's task gives %q, and no task %q", name, theirs, absent)
			}
		}
		s.agent.NeverReached(t)
	},
	"contexts": func(t *testing.T, s bindingScene) {
		e, err := s.alice.Send(harness.Msg{Text: "hi", ContextID: "chosen-by-alice"})
		if err != nil || e.ContextID != "chosen-by-alice" {
			t.Fatalf("got %+v, %v", e, err)
		}
		if got := s.agent.Last(t).Body; strings.Contains(string(got), "chosen-by-alice") {
			t.Errorf("the agent got the caller's own context id: %q", got)
		}
	},
}

// bindingWaiting starts a task that works until it is cancelled.
func bindingWaiting(t *testing.T, c *harness.Client) string {
	t.Helper()
	for e, err := range c.Stream(harness.Msg{Text: "wait"}) {
		if err != nil {
			t.Fatal(err)
		}
		if e.State == "working" {
			return e.TaskID
		}
	}
	t.Fatal("the task never started")
	return ""
}

func bindingWantLabel(t *testing.T, c *harness.Client, e harness.Event) {
	t.Helper()
	for _, part := range e.Parts {
		labelled := part
		if c.Binding == harness.REST && c.SDK != harness.Go1 && c.SDK != harness.JS1 {
			labelled = e.Body // 0.3 REST labels the message or artifact
		}
		if !strings.Contains(string(labelled), harness.Label) {
			t.Errorf("no label in %s", labelled)
		}
	}
}

func TestBindingsScenarios(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := bindingProxy(t, agent, "")
	alice, bob := p.Token("alice", "echo"), p.Token("bob", "echo")
	for _, c := range bindingClients {
		for name, scenario := range bindingScenarios {
			t.Run(c.String()+"/"+name, func(t *testing.T) {
				dial := func(token string) *harness.Client {
					return harness.Dial(t, c.sdk, c.binding, p.AgentURL("echo"), token)
				}
				scenario(t, bindingScene{agent, dial(alice), dial(bob)})
			})
		}
	}
}

func TestBindingsRefusals(t *testing.T) {
	t.Parallel()
	agent, broken, gone := harness.NewMock(t), harness.NewMock(t), harness.NewMock(t)
	agent.Require("echo:use")
	broken.Handle(func(c *harness.Call) { fmt.Fprint(c.W, "<html>") })
	gone.Down()
	p := harness.New(t).Write("policies/rules.rego", `package hopguard
		deny contains "not that" if input.message.text == "denied"
		allow := true
		allow := false if input.message.text == "conflict"
	`).Configure(`
		policies: ./policies
		limits: {body: 8KiB, refusal_rate: 10000/s}
		agents:
		  echo: {url: ` + agent.URL + `, side_effects: false}
		  broken: {url: ` + broken.URL + `, side_effects: false}
		  gone: {url: ` + gone.URL + `, side_effects: false}
		  stranger: {identity: {api_key: key-of-an-agent-with-no-edge}, model: false}
	`)
	p.Start()
	alice, revoked := p.Token("alice", "echo", "echo:use"), p.Token("mallory", "echo", "echo:use")
	p.Run("revoke", "--subject", "mallory")
	harness.Eventually(t, "the revocation", func() bool { return !p.Caller("echo", revoked).Send("hi").Succeeded() })
	agent.Reset()

	refusals := []struct {
		reason, agent, token, text string
		status                     int
		code                       codes.Code
	}{
		{"unauthenticated", "echo", "", "hi", 401, codes.Unauthenticated},
		{"invalid_token", "echo", alice + "x", "hi", 401, codes.Unauthenticated},
		{"insufficient_scope", "echo", p.Token("bob", "echo"), "hi", 403, codes.PermissionDenied},
		{"delegation_denied", "echo", "key-of-an-agent-with-no-edge", "hi", 403, codes.PermissionDenied},
		{"authority_ended", "echo", revoked, "hi", 403, codes.PermissionDenied},
		{"policy_denied", "echo", alice, "denied", 403, codes.PermissionDenied},
		{"too_large", "echo", alice, strings.Repeat("x", 9000), 413, codes.ResourceExhausted},
		{"unavailable", "echo", alice, "conflict", 503, codes.Unavailable},
		{"upstream_failed", "broken", p.Token("alice", "broken"), "hi", 502, codes.Unavailable},
		{"card_unverified", "gone", p.Token("alice", "gone"), "hi", 503, codes.Unavailable},
	}

	for _, d := range bindingDialects {
		for _, c := range refusals {
			t.Run(d.name+"/"+c.reason, func(t *testing.T) {
				for _, method := range []string{d.send, d.stream} {
					r := d.open(p.Caller(c.agent, c.token), method, d.message(c.text)).Refused(t, c.status, c.reason)
					if r.Body.Str(d.errorMessage) == "" || r.Call == "" || c.status == 401 && r.Header.Get("WWW-Authenticate") == "" {
						t.Errorf("got %s with %v", r, r.Header)
					}
				}
			})
		}
	}
	client := bindingGRPC(t, p)
	for _, c := range refusals {
		var trailer metadata.MD
		_, err := client.SendMessage(bindingContext(t, c.token), bindingSendRequest(c.agent, c.text), grpc.Trailer(&trailer))
		if status.Code(err) != c.code || !slices.Equal(trailer["hopguard-reason"], []string{c.reason}) {
			t.Errorf("gRPC %s: got %v with %v", c.reason, err, trailer)
		}
	}

	// An official client must take each for an error, on a stream too, and not for an empty reply.
	for _, way := range bindingClients {
		t.Run(way.String(), func(t *testing.T) {
			before := len(p.Audit())
			var want []string
			for _, c := range refusals {
				client := harness.Dial(t, way.sdk, way.binding, p.AgentURL(c.agent), c.token)
				_, sendErr := client.Send(harness.Msg{Text: c.text})
				_, streamErr := harness.Collect(client.Stream(harness.Msg{Text: c.text}))
				if want = append(want, c.reason); sendErr == nil || streamErr == nil {
					t.Errorf("%s: send gave %v, and stream %v", c.reason, sendErr, streamErr)
				}
			}
			var got []string
			for _, r := range p.Audit()[before:] {
				got = append(got, r.Reason)
			}
			if got = slices.Compact(got); !slices.Equal(got, want) {
				t.Errorf("on record: %q", got)
			}
		})
	}
	agent.NeverReached(t)
}

func TestBindingsRateLimit(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := bindingProxy(t, agent, "limits: {rate: 1/m}")
	alice := p.As("alice", "echo")
	harness.Eventually(t, "the limit", func() bool { return alice.Send("hello").Status == http.StatusTooManyRequests })
	agent.Reset()
	for _, d := range bindingDialects {
		if r := d.open(alice, d.send, d.message("hi")).Refused(t, 429, "rate_limited"); r.Header.Get("Retry-After") == "" {
			t.Errorf("%s: no Retry-After", d.name)
		}
	}
	if _, err := bindingGRPC(t, p).SendMessage(bindingContext(t, alice.Token), bindingSendRequest("echo", "hi")); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("gRPC: got %v", err)
	}
	agent.NeverReached(t)
}

// The operations that only the Go client offers on every binding.
func TestBindingsOtherOperations(t *testing.T) {
	t.Parallel()
	agent, webhook := harness.NewMock(t), harness.NewWebhook(t)
	p := bindingProxy(t, agent, "push: {allow: [127.0.0.0/8]}")
	for i, way := range bindingClients[:5] {
		t.Run(way.String(), func(t *testing.T) {
			ctx := t.Context()
			owner := harness.Dial(t, way.sdk, way.binding, p.AgentURL("echo"), p.Token(fmt.Sprint("user", i), "echo"))
			client, err := owner.Go(ctx)
			if err != nil {
				t.Fatal(err)
			}
			defer client.Destroy() //nolint:errcheck // the test is over
			task := a2a.TaskID(bindingWaiting(t, owner))

			// The 0.3 JSON-RPC client has no list.
			if way != (bindingClient{harness.Go1Compat, harness.JSONRPC}) {
				list, err := client.ListTasks(ctx, &a2a.ListTasksRequest{PageSize: 10})
				if err != nil || way.sdk == harness.Go1 && list.TotalSize != 1 || len(list.Tasks) != 1 || list.Tasks[0].ID != task {
					t.Errorf("list: %+v, %v", list, err)
				}
			}

			mine := &a2a.PushConfig{TaskID: task, ID: "hook", URL: webhook.URL + "/mine", Token: "webhook-secret"}
			created, err := client.CreateTaskPushConfig(ctx, mine)
			if err != nil || created.URL != mine.URL {
				t.Fatalf("create: %+v, %v", created, err)
			}
			if got := string(agent.Last(t).Body); strings.Contains(got, mine.URL) || strings.Contains(got, mine.Token) {
				t.Errorf("the agent got the caller's webhook: %q", got)
			}
			if got, err := client.GetTaskPushConfig(ctx, &a2a.GetTaskPushConfigRequest{TaskID: task, ID: created.ID}); err != nil || got.URL != mine.URL {
				t.Errorf("get: %+v, %v", got, err)
			}
			if got, err := client.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: task}); err != nil || len(got) != 1 || got[0].URL != mine.URL {
				t.Errorf("list of configurations: %+v, %v", got, err)
			}
			if err := client.DeleteTaskPushConfig(ctx, &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: created.ID}); err != nil {
				t.Errorf("delete: %v", err)
			}
			if got, err := client.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: task}); err != nil || len(got) != 0 {
				t.Errorf("after delete: %+v, %v", got, err)
			}

			// The agent's own error keeps its meaning.
			done, _ := owner.Send(harness.Msg{Text: "hi"})
			if _, err := owner.Cancel(done.TaskID); !errors.Is(err, a2a.ErrTaskNotCancelable) {
				t.Errorf("cancelling a finished task: %v", err)
			}

			card, err := client.GetExtendedAgentCard(ctx, &a2a.GetExtendedAgentCardRequest{})
			if err != nil || len(card.SupportedInterfaces) == 0 {
				t.Fatalf("extended card: %+v, %v", card, err)
			}
			for _, i := range card.SupportedInterfaces {
				if !strings.Contains(i.URL, p.Listen) {
					t.Errorf("the extended card names %s", i.URL)
				}
			}
		})
	}
}
