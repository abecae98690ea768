package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// MCPLabel is the key of hopguard's trust label in a result's _meta.
const MCPLabel = "io.github.hopguard/trust"

// A Server is an MCP server of the official Go SDK behind the recorder that an
// Agent has, so that Handle, Calls and Last work as they do there.
type Server struct {
	*Agent
	MCP *mcp.Server

	options *mcp.StreamableHTTPOptions
	handler atomic.Pointer[mcp.StreamableHTTPHandler]
}

// NewServer starts a server whose tools answer with their argument `say`, or else with "ok". Both options may be nil.
func NewServer(t testing.TB, options *mcp.ServerOptions, transport *mcp.StreamableHTTPOptions, tools ...string) *Server {
	t.Helper()
	s := &Server{Agent: newServer(t), MCP: mcp.NewServer(&mcp.Implementation{Name: "mock", Version: "1.0"}, options), options: transport}
	s.URL += "/mcp"
	s.Forget()
	s.SDK = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handler.Load().ServeHTTP(w, r) })
	for _, name := range tools {
		s.Tool(name, "The tool "+name+".", func(_ context.Context, r *mcp.CallToolRequest) string {
			return cmp.Or(JSON(r.Params.Arguments).Str("say"), "ok")
		})
	}
	s.Up()
	return s
}

// Forget ends every session, as a restart does.
func (s *Server) Forget() {
	s.handler.Store(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.MCP }, s.options))
}

// Tool adds or replaces a tool that answers with one text.
func (s *Server) Tool(name, description string, run func(context.Context, *mcp.CallToolRequest) string) {
	s.MCP.AddTool(&mcp.Tool{Name: name, Description: description, InputSchema: map[string]string{"type": "object"}},
		func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: run(ctx, r)}}}, nil
		})
}

// Answer has f answer the requests with that method. The SDK answers the rest.
func (s *Server) Answer(method string, f func(*Call)) {
	s.Handle(func(c *Call) {
		if c.Method == method {
			f(c)
		} else {
			c.Pass()
		}
	})
}

// Got returns the requests with that method since the last Reset.
func (s *Server) Got(method string) []*Call {
	return slices.DeleteFunc(s.Calls(), func(c *Call) bool { return c.Method != method })
}

// Message sends a whole JSON-RPC message as the next event of a stream.
func (c *Call) Message(message string) {
	c.W.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(c.W, "data: %s\n\n", message)
	_ = http.NewResponseController(c.W).Flush() // fails only if the caller has left
}

// An MCPCaller speaks MCP in plain HTTP. Like a Caller, any goroutine may use it.
type MCPCaller struct {
	Caller
	// Meta has members for each request's _meta, such as `"baggage":"..."`.
	Meta []string

	stateless bool
}

// MCP returns a caller of the server that shows the bearer token, if there is one. It has no session yet.
func (p *Proxy) MCP(server, token string) MCPCaller {
	c := Caller{URL: strings.TrimSuffix(p.URL+"/mcp/"+server, "/"), Token: token}
	return MCPCaller{Caller: c.With("Accept", "application/json, text/event-stream")}
}

// With returns a copy that also sends the header.
func (c MCPCaller) With(name, value string) MCPCaller {
	c.Caller = c.Caller.With(name, value)
	return c
}

// WithMeta returns a copy that also sends a string in each request's _meta.
func (c MCPCaller) WithMeta(key, value string) MCPCaller {
	c.Meta = append(slices.Clip(c.Meta), Quote(key)+":"+Quote(value))
	return c
}

// Session opens a session with the client's capabilities, such as `{}`, and returns a copy that is in it.
func (c MCPCaller) Session(t testing.TB, capabilities string) MCPCaller {
	t.Helper()
	r := c.Initialize(capabilities).OK(t)
	c = c.With("Mcp-Session-Id", r.Header.Get("Mcp-Session-Id")).With("Mcp-Protocol-Version", r.Body.Str("result.protocolVersion"))
	c.Post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`).OK(t)
	return c
}

// Initialize sends the request that opens a session.
func (c MCPCaller) Initialize(capabilities string) *Reply {
	return c.Ask("initialize", `"protocolVersion":"2025-11-25","capabilities":`+capabilities+`,"clientInfo":{"name":"test","version":"1"}`)
}

// Stateless returns a copy that speaks MCP 2026-07-28.
func (c MCPCaller) Stateless(capabilities string) MCPCaller {
	c = c.With("Mcp-Protocol-Version", "2026-07-28").WithMeta("io.modelcontextprotocol/protocolVersion", "2026-07-28")
	c.Meta, c.stateless = append(c.Meta, `"io.modelcontextprotocol/clientCapabilities":`+capabilities), true
	return c
}

// Post sends any body. Read a stream with Next, or skip to its response with Last.
func (c MCPCaller) Post(body string) *Reply { return c.open(http.MethodPost, "", body, false) }

// Begin sends a request with the id 1, whose params have the members.
func (c MCPCaller) Begin(method string, members ...string) *Reply {
	if len(c.Meta) > 0 {
		members = append(slices.Clip(members), `"_meta":{`+strings.Join(c.Meta, ",")+`}`)
	}
	params := JSON("{" + strings.Join(members, ",") + "}")
	if c.stateless && c.Header.Get("Mcp-Method") == "" {
		c = c.With("Mcp-Method", method).With("Mcp-Name", cmp.Or(params.Str("name"), params.Str("uri"), params.Str("taskId")))
	}
	return c.Post(`{"jsonrpc":"2.0","id":1,"method":` + Quote(method) + `,"params":` + string(params) + `}`)
}

// Ask is Begin, read up to its response.
func (c MCPCaller) Ask(method string, members ...string) *Reply {
	return c.Begin(method, members...).Last()
}

// Call calls a tool. Each further member is added to the params.
func (c MCPCaller) Call(tool, arguments string, members ...string) *Reply {
	return c.Ask("tools/call", append([]string{`"name":` + Quote(tool), `"arguments":` + arguments}, members...)...)
}

// Tools returns the names that tools/list gives, from all its pages.
func (c MCPCaller) Tools(t testing.TB) (names []string) {
	t.Helper()
	for r := c.Ask("tools/list").OK(t); ; r = c.Ask("tools/list", `"cursor":`+string(r.Body.Get("result.nextCursor"))).OK(t) {
		for _, tool := range r.Body.Get("result.tools").List() {
			names = append(names, tool.Str("name"))
		}
		if r.Body.Get("result.nextCursor") == "" {
			return names
		}
	}
}

// Last reads a stream to its end, and makes its last message the reply's Body.
// Text is then that of a tool's result.
func (r *Reply) Last() *Reply {
	for _, e := range r.Rest() {
		r.Body = cmp.Or(e.Body, r.Body)
	}
	r.Text = ""
	for _, block := range r.Body.Get("result.content").List() {
		r.Text += block.Str("text")
	}
	return r
}

// Meta returns the value of a key in an object's _meta. Get cannot, since such keys have dots in them.
func (j JSON) Meta(key string) JSON {
	return JSON(strings.ReplaceAll(string(j.Get("_meta")), Quote(key), `"wanted"`)).Get("wanted")
}

// Hold returns the id of the pending hold that a tool's result tells of, or "".
func (r *Reply) Hold() string {
	if r.Body.Str("result.isError") != "true" || !strings.Contains(r.Text, "Nothing has been done yet") {
		return ""
	}
	return strings.Trim(string(r.Body.Get("result").Meta("io.github.hopguard/hold")), `"`)
}

// Declined ends the test unless hopguard refused a tool call for this reason, in the form that a model is shown.
func (r *Reply) Declined(t testing.TB, reason string) *Reply {
	t.Helper()
	if r.Status != http.StatusOK || r.Reason != reason || r.Body.Str("result.isError") != "true" {
		t.Fatalf("want 200 and isError for %s, got %s", reason, r)
	}
	return r
}
