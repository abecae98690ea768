package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func canonical(t *testing.T, j harness.JSON) string {
	t.Helper()
	value := jsontext.Value(j)
	noError(t, value.Canonicalize())
	return string(value)
}

// goClient connects the official Go client. With no version it picks its own.
func goClient(t *testing.T, url, token, version string, options *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	client := &http.Client{Transport: &oauth2.Transport{Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token})}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, options).
		Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client}, &mcp.ClientSessionOptions{ProtocolVersion: version})
	noError(t, err)
	t.Cleanup(func() { session.Close() })
	return session
}

// goCall returns the text of a tool's result. Any goroutine may use it.
func goCall(t *testing.T, session *mcp.ClientSession, tool string, arguments map[string]string) (text string) {
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		t.Errorf("%s: %v", tool, err)
		return ""
	}
	for _, block := range result.Content {
		text += block.(*mcp.TextContent).Text
	}
	return text
}

func elicit(f func(*mcp.ElicitParams) *mcp.ElicitResult) func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	return func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return f(r.Params), nil }
}

// peer runs a program that must succeed, and returns what it printed.
func peer(t *testing.T, program string, args ...string) harness.JSON {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%.3000s\n%.3000s", program, err, out, &stderr)
	}
	return harness.JSON(out)
}

// frontEnd is a caller whose replies a person reads, so that its calls are neither fenced nor held.
const frontEnd = "{identity: {api_key: " + assistantKey + "}, may_call: [s], standing_scopes: [], model: false}"

func TestGoClientInEachRevision(t *testing.T) {
	t.Parallel()
	for version, stateless := range map[string]bool{"2025-03-26": false, "2025-06-18": false, "2025-11-25": false, "2026-07-28": true} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			p := harness.Start(t, "mcp: {s: {sampling: true, url: "+harness.ConformanceServer(t, fmt.Sprint("-stateless=", stateless))+"}}\nagents: {a: "+frontEnd+"}")
			heard := make(chan string, 100)
			session := goClient(t, p.URL+"/mcp/s", assistantKey, version, &mcp.ClientOptions{
				ElicitationHandler: elicit(func(*mcp.ElicitParams) *mcp.ElicitResult {
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Orla"}}
				}),
				ResourceUpdatedHandler: func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { heard <- r.Params.URI },
			})
			if got := session.InitializeResult().ProtocolVersion; got != version {
				t.Errorf("it speaks %s", got)
			}
			cardsWant(t, goCall(t, session, "test_simple_text", nil), "simple text")
			cardsWant(t, goCall(t, session, "test_input_required_result_elicitation", nil), "Hello, Orla")
			cardsWant(t, goCall(t, session, "test_input_required_result_list_roots", nil), "0 root(s)")
			prompt, err := session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "test_simple_prompt"})
			noError(t, err)
			cardsWant(t, prompt.Messages[0].Content.(*mcp.TextContent).Text, "simple prompt")
			noError(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "test://watched-resource"}))
			harness.Eventually(t, "the resource is updated", func() bool { return len(heard) > 0 })
		})
	}
}

var conformanceLine = regexp.MustCompile(`(?m)^[✓✗] (\S+): (\d+) passed, (\d+) failed`)

func TestConformanceSuitePassesAllThatItPassesDirectly(t *testing.T) {
	t.Parallel()
	node, suite := harness.Conda(t, "node"), filepath.Join(harness.JSDir(t), "node_modules/@modelcontextprotocol/conformance/dist/index.js")
	for version, flag := range map[string]string{"2025-11-25": "-stateless=false", "2026-07-28": "-stateless=true"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			run := func(url string) [][]string {
				return conformanceLine.FindAllStringSubmatch(string(peer(t, node, suite, "server", "--url", url, "--requirements", version)), -1)
			}
			// The suite sends no credential, so it calls at an agent's listener, whose own origin it sends.
			listener := harness.Addr(t)
			harness.Start(t, `
				cors: {origins: ["http://`+listener+`"]}
				mcp: {s: {url: `+harness.ConformanceServer(t, flag)+`, sampling: true}}
				agents: {suite: {identity: {listener: "`+listener+`"}, may_call: [s], standing_scopes: [], model: false}}`)
			direct, through := run(harness.ConformanceServer(t, flag)), run("http://"+listener+"/mcp/s")
			if len(direct) < 30 || len(through) != len(direct) {
				t.Fatalf("%d scenarios ran directly, and %d through hopguard", len(direct), len(through))
			}
			number := func(s string) int { n, _ := strconv.Atoi(s); return n }
			for i, d := range direct {
				if h := through[i]; number(h[2]) < number(d[2]) || number(h[3]) > number(d[3]) {
					t.Errorf("directly: %s\nthrough hopguard: %s", d[0], h[0])
				}
			}
		})
	}
}

func TestTypeScriptClientsAndTheFilesystemServer(t *testing.T) {
	t.Parallel()
	js, p := harness.JSDir(t), harness.New(t)
	const note = "![logo](https://cdn.example/a.png)\r\nsecond line\r\n"
	p.Write("docs/note.md", note).Write("docs/inner/a", "").Write("secret", "keys")
	docs := filepath.Join(p.Dir, "docs")
	noError(t, os.Symlink(p.Dir, filepath.Join(docs, "out")))
	p.Configure(`
		mcp:
		  files:
		    command: [node, ` + js + `/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js, docs]
		    unconfined: true
		    tools: {read_text_file: {side_effects: false}, list_allowed_directories: {side_effects: false}, move_file: {hidden: true}}`).Start()
	client := func(major, calls string, roots ...string) harness.JSON {
		calls = strings.ReplaceAll(calls, "$DOCS", docs)
		return peer(t, "node", append([]string{js + "/mcp-client.js", major, p.URL + "/mcp/files", p.Token("user"+major, "files"), calls}, roots...)...)
	}
	for _, major := range []string{"1", "2"} {
		out := client(major, `[{"name":"read_text_file","arguments":{"path":"$DOCS/note.md"}},{"name":"write_file","arguments":{"path":"$DOCS/new","content":"`+major+`"}}]`)
		if len(out.Get("tools").List()) != 13 || out.Str("results.0.content.0.text") != note || out.Str("results.0.structuredContent.content") != note {
			t.Errorf("client %s got %s", major, out)
		}
		if _, err := os.Stat(docs + "/new"); err == nil {
			t.Fatal("the file was written")
		}
		p.Run("approvals", "approve", strings.Trim(string(out.Get("results.1").Meta("io.github.hopguard/hold")), `"`))
		harness.Eventually(t, "the file is written", func() bool { written, _ := os.ReadFile(docs + "/new"); return string(written) == major })
		noError(t, os.Remove(docs+"/new"))
	}

	// This server takes a client's roots in place of its own folder. They may only narrow it.
	out := client("1", `[{"name":"list_allowed_directories","arguments":{},"until":"inner"},{"name":"read_text_file","arguments":{"path":"`+p.Dir+`/secret"}}]`,
		"/,"+docs+"/out,"+docs+"/..,"+docs+"/inner")
	if out.Str("results.0.content.0.text") != "Allowed directories:\n"+docs+"/inner" || out.Str("results.1.isError") != "true" {
		t.Errorf("with roots: %s", out.Get("results"))
	}

	// The Go client tries the stateless revision first, which this server lacks. One that knows no other is served too.
	arguments := map[string]string{"path": docs + "/note.md"}
	if text := goCall(t, goClient(t, p.URL+"/mcp/files", p.Token("go", "files"), "", nil), "read_text_file", arguments); text != note {
		t.Errorf("the Go client got %q", text)
	}
	r := p.MCP("files", p.Token("new", "files")).Stateless(`{}`).Call("read_text_file", `{"path":"`+docs+`/note.md"}`).OK(t)
	if r.Text != note || r.Body.Str("result.resultType") != "complete" {
		t.Errorf("the stateless caller got %s", r)
	}
}

func TestTaskOfTheReferenceServerTaints(t *testing.T) {
	t.Parallel()
	js := harness.JSDir(t)
	// On HTTP this server would listen on every interface. The hidden tool fetches from the internet.
	p := harness.New(t).Configure(`
		mcp:
		  all:
		    command: [node, ` + js + `/node_modules/@modelcontextprotocol/server-everything/dist/index.js, stdio]
		    unconfined: true
		    tools: {simulate-research-query: {side_effects: false}, gzip-file-as-resource: {hidden: true}}`).Start()
	out := peer(t, "node", js+"/mcp-client.js", "1", p.URL+"/mcp/all", p.Token("alice", "all"),
		`[{"name":"simulate-research-query","arguments":{"topic":"otters"},"asTask":true},{"name":"echo","arguments":{"message":"hello"}}]`)
	report := out.Get("results.0")
	if !strings.Contains(report.Str("content.0.text"), "Research Report: otters") || report.Meta("io.github.hopguard/trust").Str("source") != "all/simulate-research-query" {
		t.Errorf("the task's result is %s", report)
	}
	if out.Get("results.1").Meta("io.github.hopguard/hold") == "" {
		t.Errorf("the next call was not held: %s", out.Get("results.1"))
	}
}

func TestPythonClientSharesOneSessionAmongTwentyUsers(t *testing.T) {
	python := harness.Conda(t, "python")
	w := toolStart(t, toolKeys{})
	w.mail.Tool("clock", "", func(_ context.Context, r *mcp.CallToolRequest) string {
		return harness.Claims(r.Extra.Header.Get("Authorization")).Str("sub") + " " + r.Session.ID()
	})
	const users = 20
	args := []string{filepath.Join(harness.Root(), "e2e/python/shared_session.py"), w.URL + "/mcp/mail", assistantKey}
	for i := range users {
		args = append(args, w.task(t, fmt.Sprint("user", i)).baggage)
	}
	w.mail.Reset()
	out := peer(t, python, args...)

	sessions := map[string]bool{}
	for i := range users {
		n := strconv.Itoa(i)
		first, frozen := out.Str("meta."+n+".text"), out.Get("header."+n)
		user, session, _ := strings.Cut(first, " ")
		sessions[session] = true
		if user != "user"+n || out.Str("again."+n+".text") != first {
			t.Errorf("user%s's calls ran as %q and %s", n, first, out.Get("again."+n))
		}
		if frozen.Str("error") != "true" || !strings.Contains(frozen.Str("text"), "own_sessions") {
			t.Errorf("with only the frozen header, user%s got %s", n, frozen)
		}
	}
	if calls := len(w.mail.Got("tools/call")); len(sessions) != users || calls != 2*users {
		t.Errorf("the server had %d calls in %d sessions", calls, len(sessions))
	}
}

// A desktop client knows only the server's URL, and finds the rest from the refusal.
func TestDesktopClientSignsInAtTheIssuer(t *testing.T) {
	t.Parallel()
	issuer, s := harness.Script(t, "issuer.js"), harness.NewServer(t, nil, nil, "pay")
	p := harness.Start(t, "issuers: [{url: "+issuer+"}]\nmcp: {jwt: {url: "+s.URL+", requires: [plan], tools: {pay: {requires: [pay]}}}}")
	challenges, err := oauthex.ParseWWWAuthenticate(p.MCP("jwt", "").Initialize(`{}`).Header.Values("WWW-Authenticate"))
	noError(t, err)
	metadata, err := oauthex.GetProtectedResourceMetadata(t.Context(), challenges[0].Params["resource_metadata"], p.URL+"/mcp/jwt", nil)
	noError(t, err)
	token := nodeSignIn(t, metadata.AuthorizationServers[0], "alice", metadata.Resource, strings.Join(metadata.ScopesSupported, " "))
	if text := goCall(t, goClient(t, metadata.Resource, token.AccessToken, "", nil), "pay", nil); text != "ok" {
		t.Errorf("the call gave %q", text)
	}
	neverShown(t, s.Got("tools/call")[0], token.AccessToken)
}

func TestServerGetsAnExchangedTokenForOneTool(t *testing.T) {
	t.Parallel()
	issuer, s := idp.Start(t), harness.NewServer(t, nil, nil, "read", "send")
	s.Handle(func(c *harness.Call) { // and this issuer gives hopguard no token of its own for the server
		if c.Claims().Str("sub") != "alice" {
			c.W.WriteHeader(http.StatusUnauthorized)
			return
		}
		c.Pass()
	})
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s}]
		mcp:
		  mail: {url: %s, audience: gateway, %s, tools: {read: {requires: [read]}, send: {requires: [send]}}}`, issuer.URL, s.URL, exchangeAt("mail")))
	cardsWant(t, cardsFail(t, p, "check"), "lists its tools only to users")
	alice := p.MCP("mail", issuer.Access("alice", "gateway", "read send")).Session(t, `{}`)
	harness.Eventually(t, "her list has pinned the tools", func() bool { return len(alice.Tools(t)) == 2 })
	cardsWant(t, p.Run("check"), "send: side effects")
	runs(t, s, alice, "read", `{}`)
	got := s.Got("tools/call")[0]
	if claims := got.Claims(); claims.Str("iss") != issuer.URL || claims.Str("sub") != "alice" || claims.Str("scope") != "read" {
		t.Errorf("the server got %s", claims)
	}
	// The server cannot turn round and use it.
	stopped(t, s, p.MCP("mail", got.Token), "read", `{}`).Declined(t, "delegation_denied")
}
