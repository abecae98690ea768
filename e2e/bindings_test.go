package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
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

func TestBindingsStrictParsing(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := bindingProxy(t, agent, "")
	alice, bob := p.As("alice", "echo"), p.As("bob", "echo")
	theirs, mine := harness.Quote(alice.Send("ask").OK(t).TaskID), bob.Send("ask").OK(t).TaskID
	own := `"taskId":"` + mine + `"`

	for _, d := range bindingDialects {
		t.Run(d.name, func(t *testing.T) {
			agent.Reset()
			for cause, params := range map[string]string{
				"same key twice": d.message("hi", own, `"taskId":`+theirs),
				"two spellings":  d.message("hi", own, `"task_id":`+theirs),
				"wrong case":     d.message("hi", `"TaskID":`+theirs),
				"named twice":    `{"taskId":` + theirs + "," + d.message("hi", own)[1:],
				"two contents":   strings.Replace(d.message("hi"), `"text":"hi"`, `"text":"hi","url":"https://files.test/a"`, 1),
				"UTF-8":          strings.Replace(d.message("hi"), "hi", "\xff", 1),
				"valid JSON":     d.message("hi") + "}",
			} {
				if r := d.open(bob, d.send, params).Refused(t, d.invalidStatus, "bad_request"); !strings.Contains(r.Body.Str(d.errorMessage), cause) {
					t.Errorf("want %q in %s", cause, r)
				}
			}
			for _, c := range []harness.Caller{
				bob.With("Content-Encoding", "gzip"), bob.With("Content-Type", "text/plain"),
				bob.With("Content-Type", "application/json; charset=utf-16"),
			} {
				d.open(c, d.send, d.message("hi")).Refused(t, d.mediaStatus, "bad_request")
			}
			d.open(bob.With("A2A-Version", "2.0"), d.send, d.message("hi")).Refused(t, d.invalidStatus, "bad_request")
			d.open(bob, d.send, d.message("hi", `"x":`+strings.Repeat("[", 200)+strings.Repeat("]", 200))).Refused(t, 413, "too_large")
			for _, field := range []string{`"task_id":` + theirs, `"reference_task_ids":[` + theirs + `]`} {
				if r := d.open(bob, d.send, d.message("hi", field)); r.Reason != "not_found" {
					t.Errorf("%s: got %s", field, r)
				}
			}
			agent.NeverReached(t)

			d.open(bob, d.send, d.message("ask", `"task_id":"`+mine+`"`, `"x":12345678901234567890`)).OK(t)
			if got := agent.Last(t).Params.Get("message"); got.Str("taskId") != mine || got.Get("task_id") != "" || got.Get("x") != "12345678901234567890" {
				t.Errorf("the agent got %s", got)
			}
		})
	}

	agent.Reset()
	bob.Do("POST", "", `[{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":`+theirs+`}}]`).Refused(t, 200, "bad_request")
	bob.RPC("tasks/send", harness.Message03("hi")).Refused(t, 200, "bad_request")
	bob.Do("POST", "/tasks/"+mine+":cancel", `{"id":`+theirs+`}`).Refused(t, 400, "bad_request")
	bob.Do("POST", "/v1/tasks/"+mine+":cancel", `{"name":"tasks/`+theirs[1:]+`}`).Refused(t, 400, "bad_request")
	bob.Do("GET", "/tasks/"+mine+"/pushNotificationConfigs/..%2F..%2Fother", "").Refused(t, 400, "bad_request")
	bob.Do("GET", "/TASKS/"+mine, "").Refused(t, 404, "bad_request")
	bob.Do("GET", "/admin", "").Refused(t, 404, "bad_request")
	agent.NeverReached(t)

	bob.Do("GET", "/tasks/"+mine+"?history_length=1&api_key=secret", "").OK(t)
	if got := agent.Last(t).R.URL.RawQuery; got != "historyLength=1" {
		t.Errorf("the agent got the query %q", got)
	}
}

func TestBindingsExtensionMethods(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.Start(t, "agents:\n  echo: {url: "+agent.URL+", methods: [tasks/pause]}")
	alice := p.As("alice", "echo")
	params := `{"id":` + harness.Quote(alice.Send("ask").OK(t).TaskID) + `}`
	agent.Reset()
	agent.Handle(func(c *harness.Call) { c.Result(`{"note":"paused` + "\U000E0041" + `"}`) })

	alice.RPC("tasks/resume", params).Refused(t, 200, "bad_request")
	p.As("bob", "echo").RPC("tasks/pause", params).Refused(t, 200, "not_found")
	agent.NeverReached(t)
	if r := alice.RPC("tasks/pause", params).OK(t); r.Body.Str("result.note") != "paused" || r.Header.Get("Hopguard-Trust") != "untrusted" {
		t.Errorf("got %s with %v", r, r.Header)
	}
}

func TestBindingsTenants(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.PatchCard(`{"supportedInterfaces":[
		{"url":"` + agent.URL + `/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0","tenant":"acme"},
		{"url":"` + agent.URL + `/rest","protocolBinding":"HTTP+JSON","protocolVersion":"1.0","tenant":"acme"},
		{"url":"` + agent.URL + `","protocolBinding":"GRPC","protocolVersion":"1.0","tenant":"acme"}]}`)
	agent.Handle(func(c *harness.Call) {
		c.R.URL.Path = strings.Replace(c.R.URL.Path, "/rest/acme/", "/rest/", 1)
		c.R.URL.RawPath = ""
		if c.Params.Str("tenant") != "acme" && !strings.Contains(string(c.Body), "\x0a\x04acme") {
			t.Errorf("the agent got no tenant in %q", c.Body)
		}
		c.Pass()
	})
	p := bindingProxy(t, agent, "")
	alice := p.As("alice", "echo")

	alice.RPC("SendMessage", `{"tenant":"other",`+harness.Message("hi")[1:]).Refused(t, 200, "bad_request")
	alice.Do("POST", "/other/message:send", harness.Message("hi")).Refused(t, 400, "bad_request")
	alice.Do("POST", "/acme/message:send", `{"tenant":"other",`+harness.Message("hi")[1:]).Refused(t, 400, "bad_request")
	if _, err := bindingGRPC(t, p).SendMessage(bindingContext(t, alice.Token), bindingSendRequest("echo/other", "hi")); status.Code(err) != codes.InvalidArgument {
		t.Errorf("gRPC: got %v", err)
	}
	agent.NeverReached(t)

	for _, way := range bindingClients {
		if way.sdk == harness.Go1 || way.sdk == harness.JS1 {
			t.Run(way.String(), func(t *testing.T) {
				if e, err := harness.Dial(t, way.sdk, way.binding, alice.URL, alice.Token).Send(harness.Msg{Text: "hi"}); err != nil || e.Text != "echo: hi" {
					t.Errorf("got %+v, %v", e, err)
				}
			})
		}
	}
}

func TestBindingsVersionAndExtensionHeaders(t *testing.T) {
	t.Parallel()
	const wanted, active = "https://ext.test/a,https://ext.test/b", "https://ext.test/a"
	names := []string{"A2A-Extensions", "X-A2A-Extensions"}
	agent := harness.NewMock(t)
	agent.Handle(func(c *harness.Call) {
		for _, name := range names {
			if c.Header.Get(name) == wanted {
				c.W.Header().Set(name, active)
			}
		}
		c.W.Header().Set("A2A-Version", c.Header.Get("A2A-Version"))
		c.W.Header().Set("Set-Cookie", "from=agent")
		c.Pass()
	})
	p := bindingProxy(t, agent, "")
	alice := p.As("alice", "echo").With(names[0], wanted).With(names[1], wanted)

	for _, d := range bindingDialects {
		// With no version from the caller, the agent gets the one that the method or path belongs to.
		h := d.open(alice.With("A2A-Version", ""), d.send, d.message("hello")).OK(t).Header
		if !strings.HasSuffix(d.name, " "+h.Get("A2A-Version")) || h.Get(names[0]) != active || h.Get(names[1]) != active || h.Get("Set-Cookie") != "" {
			t.Errorf("%s: got %v", d.name, h)
		}
	}
	var h metadata.MD
	_, err := bindingGRPC(t, p).SendMessage(bindingContext(t, alice.Token, names[0], wanted), bindingSendRequest("echo", "hello"), grpc.Header(&h))
	if err != nil || !slices.Equal(h.Get(names[0]), []string{active}) || !slices.Equal(h.Get("A2A-Version"), []string{"1.0"}) {
		t.Errorf("gRPC: got %v, %v", h, err)
	}
}

func TestBindingsListInSnakeCase(t *testing.T) {
	t.Parallel()
	alice := bindingProxy(t, harness.NewAgent(t, harness.Go03), "").As("alice", "echo")
	// This SDK's list is in snake case, both ways.
	task := alice.RPC("message/send", harness.Message03("hi")).OK(t)
	list := alice.RPC("tasks/list", `{"context_id":`+harness.Quote(task.ContextID)+`,"page_size":1}`).OK(t)
	if list.Body.Str("result.total_size") != "1" || list.Body.Str("result.tasks.0.id") != task.TaskID {
		t.Errorf("got %s", list)
	}
}

func TestBindingsCORS(t *testing.T) {
	t.Parallel()
	const app = "https://app.test"
	agent := harness.NewMock(t)
	p := bindingProxy(t, agent, "cors: {origins: ["+app+"]}")
	preflight := p.Caller("echo", "").With("Access-Control-Request-Method", "POST").With("Access-Control-Request-Headers", "authorization,a2a-version")
	for _, path := range []string{"", "/message:send"} {
		r := preflight.With("Origin", app).Do("OPTIONS", path, "")
		if r.Status != 204 || r.Header.Get("Access-Control-Allow-Origin") != app || !strings.Contains(r.Header.Get("Access-Control-Allow-Headers"), "authorization") {
			t.Errorf("preflight: %s with %v", r, r.Header)
		}
		if r := preflight.With("Origin", app+".evil.test").Do("OPTIONS", path, ""); r.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("an origin that is not listed got %v", r.Header)
		}
	}
	// A page can read why it was refused.
	refused := p.Caller("echo", "").With("Origin", app).Send("hi").Refused(t, 401, "unauthenticated")
	agent.NeverReached(t)
	for _, r := range []*harness.Reply{refused, p.As("alice", "echo").With("Origin", app).Send("hi").OK(t)} {
		if h := r.Header; h.Get("Access-Control-Allow-Origin") != app || h.Get("Vary") != "Origin" || !strings.Contains(h.Get("Access-Control-Expose-Headers"), "Hopguard-Reason") {
			t.Errorf("got %v", h)
		}
	}
}

func TestBindingsBehindAPathPrefix(t *testing.T) {
	t.Parallel()
	for name, strip := range map[string]string{"kept by the front proxy": "", "stripped by it": "/ai/a2a"} {
		t.Run(name, func(t *testing.T) {
			agent, p := harness.NewMock(t), harness.New(t)
			front := httptest.NewServer(http.StripPrefix(strip, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.Listen})))
			t.Cleanup(front.Close)
			p.URL = front.URL + "/ai/a2a"
			p.Configure("public_url: " + p.URL + "/\nagents:\n  echo: {url: " + agent.URL + "}").Start()
			token := p.Token("alice", "echo")
			for _, way := range bindingClients {
				if way.binding == harness.GRPC {
					continue // its paths take no prefix
				}
				t.Run(way.String(), func(t *testing.T) {
					events, err := harness.Collect(harness.Dial(t, way.sdk, way.binding, p.URL+"/agents/echo", token).Stream(harness.Msg{Text: "hi"}))
					if err != nil || harness.Text(events) != "echo: hi" {
						t.Errorf("got %+v, %v", events, err)
					}
					if got := agent.Last(t).Claims().Str("iss"); got != p.URL {
						t.Errorf("the token's issuer is %s", got)
					}
				})
			}
		})
	}
}
