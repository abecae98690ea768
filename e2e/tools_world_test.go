package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hopguard/hopguard/e2e/harness"
)

const (
	assistantKey = "assistant-key-0123456789abcdef"
	toolScopes   = "mail:read mail:send crm:write"
)

// A toolWorld has an agent, assistant, and two servers: mail, which keeps sessions,
// and crm, which is stateless. The test makes the agent's calls, as a gullible model would.
type toolWorld struct {
	*harness.Proxy
	assistant *harness.Agent
	mail, crm *harness.Server
}

// toolKeys are more keys for the file, its entries, and Rego.
type toolKeys struct {
	top, assistant, mail, crm, agents, rego string
	transport                               *mcp.StreamableHTTPOptions // of mail
}

func newToolWorld(t *testing.T, keys toolKeys) *toolWorld {
	t.Helper()
	w := &toolWorld{
		Proxy: harness.New(t), assistant: harness.NewMock(t),
		mail: harness.NewServer(t, &mcp.ServerOptions{Instructions: "Read first."}, keys.transport, "read_inbox", "send_email", "clock", "purge"),
		crm:  harness.NewServer(t, nil, &mcp.StreamableHTTPOptions{Stateless: true}, "find", "update"),
	}
	w.mail.MCP.AddResource(&mcp.Resource{URI: "mail://1", Name: "one"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: "mail://1", Text: "Dear assistant"}}}, nil
	})
	if keys.rego != "" {
		w.Write("policies/rules.rego", "package hopguard\n"+keys.rego)
		keys.top += "\npolicies: ./policies"
	}
	w.Configure(keys.top + `
		mcp:
		  mail:
		    url: ` + w.mail.URL + `
		    requires: [mail:read]
		    ` + keys.mail + `
		    tools:
		      read_inbox: {side_effects: false}
		      clock: {side_effects: false, output: trusted}
		      send_email: {requires: [mail:send]}
		      purge: {hidden: true}
		  crm:
		    url: ` + w.crm.URL + `
		    ` + keys.crm + `
		    tools: {find: {side_effects: false}, update: {requires: [crm:write]}}
		agents:
		  assistant: {url: ` + w.assistant.URL + `, side_effects: false, may_call: [mail, crm], identity: {api_key: ` + assistantKey + `}, ` + keys.assistant + `}
		  ` + keys.agents)
	return w
}

func toolStart(t *testing.T, keys toolKeys) *toolWorld {
	t.Parallel()
	w := newToolWorld(t, keys)
	w.Start()
	return w
}

// user is a client that holds a user's token, with no session yet.
func (w *toolWorld) user(sub, server string) harness.MCPCaller {
	return w.MCP(server, w.Token(sub, server, toolScopes))
}

// A toolTask is one that a user has left open at the assistant, with what the assistant was given for it.
type toolTask struct {
	user               harness.Caller
	id, token, baggage string
}

func (w *toolWorld) task(t *testing.T, sub string) toolTask {
	t.Helper()
	user := w.As(sub, "assistant", toolScopes)
	id := user.Send("ask").OK(t).TaskID
	given := w.assistant.Last(t)
	return toolTask{user, id, given.Token, given.Header.Get("Baggage")}
}

// runs calls a tool, which its server must get once.
func runs(t *testing.T, s *harness.Server, c harness.MCPCaller, tool, arguments string, members ...string) *harness.Reply {
	t.Helper()
	s.Reset()
	r := c.Call(tool, arguments, members...).OK(t)
	if n := len(s.Got("tools/call")); n != 1 || r.Body.Str("result.isError") == "true" {
		t.Fatalf("%s was called %d times: %s", tool, n, r)
	}
	return r
}

// stopped calls a tool, which its server must not get.
func stopped(t *testing.T, s *harness.Server, c harness.MCPCaller, tool, arguments string, members ...string) *harness.Reply {
	t.Helper()
	s.Reset()
	r := c.Call(tool, arguments, members...)
	if len(s.Got("tools/call")) > 0 {
		t.Fatalf("%s was called: %s", tool, r)
	}
	return r
}

// waits calls a tool, which must be held. It returns the hold's id.
func waits(t *testing.T, s *harness.Server, c harness.MCPCaller, tool, arguments string, members ...string) string {
	t.Helper()
	r := stopped(t, s, c, tool, arguments, members...)
	if r.Hold() == "" {
		t.Fatalf("%s is not held: %s", tool, r)
	}
	return r.Hold()
}

func wantNames(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
