package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

var matrixSDKs = []harness.SDK{harness.Go1, harness.Go1Compat, harness.Go03, harness.JS1, harness.JS1Compat, harness.JS03}

// matrixAgents returns an agent of each SDK, and some whose card names a single
// interface, so that every call to them goes that way.
func matrixAgents(t *testing.T) map[string]*harness.Agent {
	agents := map[string]*harness.Agent{}
	for _, sdk := range matrixSDKs {
		agents[string(sdk)] = harness.NewAgent(t, sdk)
	}
	agents["go1-rest"] = translateOnly(t, harness.Go1, "/rest", harness.REST, "1.0")
	agents["go1-grpc"] = translateOnly(t, harness.Go1, "", harness.GRPC, "1.0")
	agents["go03-rest"] = translateOnly(t, harness.Go1Compat, "/rest", harness.REST, "0.3")
	agents["js03-rest"] = translateOnly(t, harness.JS03, "/rest", harness.REST, "0.3")
	return agents
}

// Every client works with every agent, also where it cannot without a proxy.
func TestMatrixOfSDKs(t *testing.T) {
	provider, agents := idp.Start(t), matrixAgents(t)
	yaml := "issuers: [{url: " + provider.URL + "}]\nlimits: {rate: 10000/s}\nagents:\n"
	for name, agent := range agents {
		yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false, requires: [echo]}\n", name, agent.URL)
	}
	p := harness.Start(t, yaml)

	for server, agent := range agents {
		url := p.AgentURL(server)
		token := provider.Access("alice", url, "echo mail:read")
		for _, client := range matrixSDKs {
			for _, binding := range matrixBindings(client) {
				t.Run(fmt.Sprintf("%s to %s by %s", client, server, binding), func(t *testing.T) {
					agent.Reset()
					if _, err := harness.Dial(t, client, binding, url, "").Send(harness.Msg{Text: "hi"}); err == nil {
						t.Error("a call with no token succeeded")
					}
					agent.NeverReached(t)

					c := harness.Dial(t, client, binding, url, token)
					matrixConverse(t, c)
					matrixCancel(t, c)
					for _, call := range agent.Calls() {
						if claims := call.Claims(); claims.Str("iss") != p.URL || claims.Str("sub") != "alice" || claims.Str("scope") != "echo" {
							t.Fatalf("the agent's token has the claims %s", claims)
						}
					}
				})
			}
		}
	}
}

func matrixBindings(client harness.SDK) []harness.Binding {
	switch client {
	case harness.Go1:
		return []harness.Binding{harness.JSONRPC, harness.REST, harness.GRPC}
	case harness.Go03:
		return []harness.Binding{harness.JSONRPC}
	}
	return []harness.Binding{harness.JSONRPC, harness.REST}
}

func matrixConverse(t *testing.T, c *harness.Client) {
	expect := func(state, text string) func(harness.Event, error) harness.Event {
		return func(e harness.Event, err error) harness.Event {
			t.Helper()
			if err != nil || e.State != state || !strings.HasPrefix(e.Text, text) {
				t.Fatalf("want %q in state %q, got %s, %v", text, state, e.Body, err)
			}
			matrixLabelled(t, c, e)
			return e
		}
	}
	expect("", "echo: hello")(c.Send(harness.Msg{Text: "hello"}))
	expect("completed", "echo: Olá 👋")(c.Send(harness.Msg{Text: "Olá 👋"}))

	asked := expect("input-required", "Which one?")(c.Send(harness.Msg{Text: "ask"}))
	answered := expect("completed", "echo: blue")(c.Send(harness.Msg{Text: "blue", TaskID: asked.TaskID, ContextID: asked.ContextID}))
	fetched := expect("completed", "echo: blue")(c.Get(asked.TaskID))
	if answered.TaskID != asked.TaskID || fetched.ContextID != asked.ContextID {
		t.Errorf("the task changed its ids: %s, then %s", asked.Body, fetched.Body)
	}

	events, err := harness.Collect(c.Stream(harness.Msg{Text: "in pieces"}))
	if err != nil || harness.Text(events) != "echo: in pieces" || events[len(events)-1].State != "completed" {
		t.Fatalf("the stream gave %v, %v", events, err)
	}
	for _, e := range events {
		matrixLabelled(t, c, e)
	}
}

func matrixLabelled(t *testing.T, c *harness.Client, e harness.Event) {
	t.Helper()
	for _, part := range e.Parts {
		// On 0.3 REST the label is on what encloses the part.
		enclosed := c.Binding == harness.REST && strings.Contains(string(e.Body), harness.Label)
		if part.Str("metadata."+harness.Label+".level") != "untrusted" && !enclosed {
			t.Errorf("a part has no label: %s", e.Body)
		}
	}
}

// The task ends only after an event has arrived, so a proxy that buffered would hang.
func matrixCancel(t *testing.T, c *harness.Client) {
	task, err := c.Send(harness.Msg{Text: "wait", NoWait: true})
	if err != nil {
		t.Fatal(err)
	}
	var states []string
	for e, err := range c.Subscribe(task.TaskID) {
		if err != nil {
			t.Fatalf("subscribe: %v", err)
		}
		if states = append(states, e.State); len(states) > 1 {
			continue
		}
		if e, err := c.Cancel(task.TaskID); err != nil || e.State != "canceled" {
			t.Fatalf("cancel gave %s, %v", e.Body, err)
		}
	}
	if !slices.Contains(states, "canceled") {
		t.Errorf("the subscriber saw %q", states)
	}
}

// With --agent the public URL is the agent's, and gRPC needs no tenant.
func TestMatrixWithNoFile(t *testing.T) {
	t.Parallel()
	agent, p := harness.NewMock(t), harness.New(t)
	p.Start("--agent", agent.URL, "--listen", p.Listen, "--admin", p.Admin)
	token := p.Token("alice", "")
	for _, client := range matrixSDKs {
		for _, binding := range matrixBindings(client) {
			t.Run(fmt.Sprintf("%s by %s", client, binding), func(t *testing.T) {
				matrixConverse(t, harness.Dial(t, client, binding, p.URL, token))
			})
		}
	}
}

func TestMatrixOfTutorialCards(t *testing.T) {
	t.Parallel()
	provider := idp.Start(t)
	for name, card := range map[string]string{
		"1.0 claimed in the 0.3 shape": `{"name": "Tutorial", "description": "", "version": "1", "protocolVersion": "1.0", "url": "$URL/a2a",
			"capabilities": {"streaming": false}, "defaultInputModes": ["text"], "defaultOutputModes": ["text"], "skills": [{"id": "echo", "name": "Echo"}],
			"securitySchemes": {"sso": {"type": "openIdConnect", "openIdConnectUrl": "` + provider.URL + idp.DiscoveryPath + `"}}, "security": [{"sso": []}]}`,
		"four fields": `{"name": "Tutorial", "url": "$URL/", "capabilities": {}, "skills": []}`,
	} {
		t.Run(name, func(t *testing.T) {
			agent := harness.NewMock(t)
			agent.SetCard(card)
			p := harness.New(t)
			p.Start("--agent", agent.URL, "--issuer", provider.URL, "--listen", p.Listen, "--admin", p.Admin)
			c := harness.Caller{URL: p.Caller("", "").Card().OK(t).Body.Str("url")}
			send := func(text, fields string) *harness.Reply {
				return c.RPC("message/send", `{"message":{"messageId":"`+text+`","role":"user",`+fields+`"parts":[{"kind":"text","text":"`+text+`"}]}}`)
			}
			send("ask", "").Refused(t, http.StatusUnauthorized, "unauthenticated")
			agent.NeverReached(t)

			c.Token = provider.Access("alice", p.URL, "")
			id := send("ask", "").OK(t).TaskID
			reaches := func(state string) {
				harness.Eventually(t, "the task is "+state, func() bool { return c.RPC("tasks/get", `{"id":"`+id+`"}`).OK(t).State == state })
			}
			reaches("input-required")
			send("blue", `"taskId":"`+id+`",`).OK(t)
			reaches("completed")
		})
	}
}

func TestMatrixDemoRunsAnywhere(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	p.Env = []string{"TMPDIR=" + p.Dir}
	story := p.Run("demo")
	for _, want := range []string{
		`alice → travel`, `shed +mail:read`, `unauthenticated`, `not_found`, `travel \(for carol\) → payments .*insufficient_scope`,
		`payments +SendMessage +hold`, `derived +\w+:hotels`, `hidden_text`, `payments was never reached`, `payments was reached once`,
		`dora → assistant`, `assistant \(for dora\) → mail/read_inbox .*allow`, `assistant \(for dora\) → mail/send_email .*hold`, `send_email was never reached`,
	} {
		if !regexp.MustCompile(want).MatchString(story) {
			t.Errorf("the demo does not say %q:\n%s", want, story)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(p.Dir, "*")); len(left) > 0 {
		t.Errorf("the demo left %q behind", left)
	}
}

func TestMatrixDemoStays(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	out, err := os.Create(filepath.Join(p.Dir, "story"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	demo := p.Command("demo", "--stay")
	demo.Stdout = out
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	defer demo.Process.Kill() //nolint:errcheck // it has ended, unless the test failed
	var found []string
	harness.Eventually(t, "the demo prints its link", func() bool {
		story, _ := os.ReadFile(out.Name())
		found = regexp.MustCompile(`(?s)\n +(http://\S+).*--config (\S+)`).FindStringSubmatch(string(story))
		return found != nil
	})
	if r := (harness.Caller{URL: found[1]}).Do(http.MethodGet, "", ""); r.Err != nil || r.Status >= http.StatusBadRequest {
		t.Errorf("the console's link gave %s", r)
	}
	// What the sign-in page says to run must work, from any folder.
	b := newBrowser(t)
	b.run(chromedp.Navigate(strings.Split(found[1], "/login")[0] + "/approvals"))
	advice := exec.CommandContext(t.Context(), harness.Need(t, "sh"), "-c", b.text("pre"))
	advice.Dir, advice.Env = t.TempDir(), []string{"PATH=" + filepath.Dir(harness.Binary(t))}
	link, err := advice.Output()
	if err != nil {
		t.Fatalf("%s: %v", advice, err)
	}
	b.run(chromedp.Navigate(strings.TrimSpace(string(link))))
	b.shows("main", "travel → payments")
	if list := p.Run("--config", found[2], "approvals", "list"); !strings.Contains(list, "pending") {
		t.Errorf("no payment waits:\n%s", list)
	}
	if err := demo.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := demo.Wait(); err != nil {
		t.Errorf("after Ctrl-C: %v", err)
	}
}
