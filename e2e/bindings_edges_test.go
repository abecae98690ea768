package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hopguard/hopguard/e2e/harness"
)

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
