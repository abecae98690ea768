//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

const (
	statelessMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	manyTools     = 1000
	toolRules     = `allow if { input.protocol == "mcp"; "expense:read" in scopes }`
)

// withTools serves the tools small, large and send, and small-N for each N below manyTools.
func (l *lab) withTools() setup {
	tools := "small: {side_effects: false}, large: {side_effects: false}, send: {targets: {to: email}, content: [question]}"
	for _, name := range manyAgents(manyTools) {
		tools += ", " + name + ": {side_effects: false}"
	}
	return setup{rules: toolRules, limits: "unconfirmed: 1000000000/h", top: fmt.Sprintf(
		"known: {email: ['*@acme.example']}\nmcp:\n  tools: {url: 'http://%s/mcp/tools', audience: %q, tools: {%s}}", l.agent.address, audience, tools)}
}

func toolResult(text string) template {
	return parse(rpcResult(`{"resultType":"complete","content":[{"type":"text","text":"` + text + `"}]}`))
}

var toolResults = map[string]template{
	"small": toolResult(strings.Repeat("Two under Sales are approved and paid. ", 7) + answer),
	"large": toolResult(strings.Repeat(paragraph, 1_000_000/len(paragraph)) + answer),
}

// serveTools answers as an MCP server that speaks both with sessions and without.
func serveTools(w http.ResponseWriter, body []byte) {
	const capabilities = `"capabilities":{"tools":{},"resources":{},"prompts":{},"completions":{}}`
	has := func(text string) bool { return bytes.Contains(body, []byte(text)) }
	for text, result := range otherResults {
		if has(text) {
			reply(w, parse(rpcResult(result)).fill(nil, newID()))
			return
		}
	}
	switch {
	case has(`"ping"`):
		reply(w, []byte(rpcResult(`{}`)))
	case has(`"tools/call"`):
		t := toolResults["small"]
		if has(`"large"`) {
			t = toolResults["large"]
		}
		reply(w, withIDOf(body, t.fill(make([]byte, 0, t.size()), newID()))) // hopguard sends an approved call under an id of its own
	case has(`"initialize"`):
		w.Header().Set("Mcp-Session-Id", newID())
		reply(w, []byte(rpcResult(`{"protocolVersion":"2025-11-25",`+capabilities+`,"serverInfo":{"name":"tools","version":"1"}}`)))
	case has(`"server/discover"`):
		reply(w, []byte(rpcResult(`{"supportedVersions":["2026-07-28"],`+capabilities+`}`)))
	case has(`"tools/list"`):
		var tools []string
		for _, name := range append(manyAgents(manyTools), "small", "large", "send") {
			tools = append(tools, `{"name":"`+name+`","inputSchema":{"type":"object","properties":{"to":{"type":"string"},"question":{"type":"string"}}}}`)
		}
		reply(w, []byte(rpcResult(`{"tools":[`+strings.Join(tools, ",")+`]}`)))
	default:
		w.WriteHeader(http.StatusAccepted)
	}
}

func toolParams(tool string) string {
	return `"name":"` + tool + `","arguments":{"to":"ana@acme.example","question":"` + question + `"}`
}

func statelessCall(tool string) dialect {
	return dialect{
		request: rpcCall("tools/call", "{"+toolParams(tool)+","+statelessMeta+"}"),
		headers: "Mcp-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: " + tool + "\r\n",
	}
}

func inSessions(request template, sessions []string) (each []dialect) {
	for _, id := range sessions {
		each = append(each, dialect{request: request, headers: "Mcp-Protocol-Version: 2025-11-25\r\nMcp-Session-Id: " + id + "\r\n"})
	}
	return each
}

// toolCalls has users take turns to call a tool, each in its session if there are any.
func toolCalls(callers int, tool string, tokens, sessions []string) *load {
	each := []dialect{statelessCall(tool)}
	if sessions != nil {
		each = inSessions(rpcCall("tools/call", "{"+toolParams(tool)+"}"), sessions)
	}
	return mcpCalls(callers, "tools", each, tokens, lastWords)
}

// mcpCalls is given one request for all users, or one for each.
func mcpCalls(callers int, server string, each []dialect, tokens []string, want string) *load {
	return &load{callers: callers, call: func(c *caller, n int) error {
		if callers == len(tokens) { // a user's calls then never overlap, so they may all have the same id
			n = c.index
		}
		resp, err := c.post("/mcp/"+server, tokens[n%len(tokens)], each[n%len(each)], newID())
		if err != nil {
			return err
		}
		return c.read(resp, want)
	}}
}

func (l *lab) openSessions(s *stack, server string, users []string) (ids []string, err error) {
	c := &caller{address: s.address}
	defer c.close()
	for _, user := range users {
		resp, err := c.post("/mcp/"+server, user, dialect{request: rpcCall("initialize", `{"protocolVersion":"2025-11-25","capabilities":{}}`)}, "")
		if err == nil {
			err = c.read(resp, "serverInfo")
		}
		if err != nil {
			return nil, err
		}
		ids = append(ids, resp.Header.Get("Mcp-Session-Id"))
	}
	return ids, nil
}

func tools(l *lab) error {
	served := l.withTools()
	baseline, err1 := l.baseline()
	bare, err2 := l.bare()
	small, err3 := l.guard(served)
	large, err4 := l.guard(served)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	sessions, err := l.openSessions(small, "tools", l.users)
	if err != nil {
		return err
	}
	const reference, largeReference = "nginx + OPA", "bare Go proxy, 1 MB"
	err = l.compare(&table{title: "a tool call of about 1 KB", settles: true, arms: []*arm{
		{name: reference, stack: baseline, load: toolCalls(32, "small", l.users, nil)},
		{name: "hopguard, stateless", stack: small, load: toolCalls(32, "small", l.users, nil), against: reference, limit: 0.7},
		{name: "hopguard, in a session", stack: small, load: toolCalls(32, "small", l.users, sessions), against: reference, limit: 0.7},
		{name: "hopguard, a side effect on a known target", stack: small, load: toolCalls(32, "send", l.users, nil), against: reference},
	}})
	if err != nil {
		return err
	}
	return l.compare(&table{title: "a tool call whose result has 1 MB of text", arms: []*arm{
		{name: largeReference, stack: bare, load: toolCalls(4, "large", l.users, nil)},
		{name: "hopguard, 1 MB", stack: large, load: toolCalls(4, "large", l.users, nil), against: largeReference},
	}})
}

// Each user leaves out another tool, so that no two have the same sources.
func tainted(l *lab) error {
	few, err1 := l.guard(l.withTools())
	many, err2 := l.guard(l.withTools())
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	tools, users := manyAgents(manyTools / *shrink), l.users[:32]
	readAll := &arm{name: "reading", stack: many, load: &load{callers: len(users), call: func(c *caller, _ int) error {
		for i, tool := range tools {
			if i == c.index {
				continue
			}
			if err := toolCalls(1, tool, users[c.index:][:1], nil).call(c, 0); err != nil {
				return err
			}
		}
		return nil
	}}}
	if _, err := readAll.run(l, times(len(users))); err != nil {
		return err
	}
	var arms []*arm
	for _, tool := range []string{"small", "send"} {
		reference := tool + ", 2 sources"
		arms = append(arms,
			&arm{name: reference, stack: few, load: toolCalls(32, tool, users, nil)},
			&arm{name: fmt.Sprint(tool, ", ", len(tools), " sources"), stack: many, load: toolCalls(32, tool, users, nil), against: reference, limit: 1.3})
	}
	return l.compare(&table{settles: true, arms: arms})
}
