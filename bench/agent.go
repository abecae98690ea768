//go:build linux

package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	eventsPerStream = 100
	eventGap        = 5 * time.Millisecond
)

// The agent does as little as it can, and answers by the name that it is called under:
//
//	small, small-N    a completed task, in the caller's dialect
//	only-N            the same, but its card has only the interface of dialects[N]
//	working           a task that goes on; the agent keeps the token and push URL that it got
//	file1, text10 ... a task with so many MB of file or text
//	paced, burst      a stream of chunks, with or without a gap between them
//	open              a stream that stays open
//
// It is the callers' webhook too, and an MCP server.
type agent struct {
	address string
	large   map[string]template

	mu        sync.Mutex
	last      given
	delivered map[string]chan struct{} // by the webhook's path
}

// given is what `working` got, and the id that fills the holes of its task.
type given struct{ token, pushURL, id string }

var (
	working = parse(rpcResult(taskV1("WORKING", `{"text":"Started."}`)))
	opening = parse("data: " + rpcResult(`{"task":{`+ids+`,"status":{"state":"TASK_STATE_WORKING"}}}`) + "\n\n")
	chunk   = parse("data: " + rpcResult(`{"artifactUpdate":{"taskId":"`+taskID+`","contextId":"`+contextID+
		`","append":true,"artifact":{"artifactId":"reports","parts":[{"text":"Two under Sales are approved and paid. "}]}}}`) + "\n\n")
	closing = parse("data: " + rpcResult(statusUpdate("COMPLETED")) + "\n\n")
	pushURL = regexp.MustCompile(`http://[^"]+`)
)

const paragraph = `## Sales\n\nTwo reports are approved and paid, and one (\"Lisbon, March\") waits for a receipt of 42.50 EUR. ` +
	`See https://example.com/reports for the rest, or ask the person who looks after your cost centre.\n\n`

func statusUpdate(state string) string {
	return `{"statusUpdate":{"taskId":"` + taskID + `","contextId":"` + contextID + `","status":{"state":"TASK_STATE_` + state +
		`","message":{"messageId":"status","role":"ROLE_AGENT","parts":[{"text":"Two under Sales are approved and paid."}]}}}}`
}

func startAgent() (_ *agent, err error) {
	a := &agent{large: map[string]template{}, delivered: map[string]chan struct{}{}}
	for _, mb := range []int{1, 10} {
		file := make([]byte, mb*750_000)
		rand.Read(file)
		copy(file, "%PDF-1.7\n")
		a.large[fmt.Sprint("file", mb)] = parse(rpcResult(taskV1("COMPLETED", `{"raw":"`+base64.StdEncoding.EncodeToString(file)+`","mediaType":"application/pdf"}`)))
		a.large[fmt.Sprint("text", mb)] = parse(rpcResult(taskV1("COMPLETED", `{"text":"`+strings.Repeat(paragraph, mb*1_000_000/len(paragraph))+`"}`)))
	}
	a.address, err = serve(a)
	return a, err
}

func (a *agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a broken call fails at the caller
	name, path, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/agents/"), "/")
	id := newID()
	switch {
	case r.URL.Path == "/mcp/tools":
		serveTools(w, body)
	case r.Method == http.MethodGet:
		reply(w, card(r.Host, name))
	case r.URL.Path == grpcPath:
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Trailer", "Grpc-Status")
		w.Write(dialects[4].reply.fill(nil, id)) //nolint:errcheck // the caller notices
		w.Header().Set("Grpc-Status", "0")
	case name == "hook":
		a.webhook(r.URL.Path) <- struct{}{}
	case name == "working":
		a.mu.Lock()
		a.last = given{strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), string(pushURL.Find(body)), id}
		a.mu.Unlock()
		reply(w, working.fill(nil, id))
	case name == "paced", name == "burst", name == "open":
		stream(w, r, name, id)
	case a.large[name] != nil:
		t := a.large[name]
		reply(w, t.fill(make([]byte, 0, t.size()), id))
	case path != "":
		reply(w, dialects[2].reply.fill(nil, id))
	case bytes.Contains(body, []byte("message/send")):
		reply(w, dialects[1].reply.fill(nil, id))
	default:
		reply(w, jsonRPC.reply.fill(make([]byte, 0, 1024), id))
	}
}

func (a *agent) lastGiven() given {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

// webhook returns a channel that gets a value for each delivery to the path.
func (a *agent) webhook(path string) chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.delivered[path] == nil {
		a.delivered[path] = make(chan struct{}, 1)
	}
	return a.delivered[path]
}

func reply(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Write(body) //nolint:errcheck // the caller notices
}

func stream(w http.ResponseWriter, r *http.Request, name, id string) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event []byte) {
		w.Write(event) //nolint:errcheck // the caller notices
		w.(http.Flusher).Flush()
	}
	send(opening.fill(nil, id))
	event := chunk.fill(nil, id)
	send(bytes.Replace(event, []byte(`"append":true,`), nil, 1))
	if name == "open" {
		<-r.Context().Done()
		return
	}
	for range eventsPerStream - 3 {
		if name == "paced" {
			time.Sleep(eventGap)
		}
		send(event)
	}
	send(closing.fill(nil, id))
}

func onlyAgent(dialect int) string { return fmt.Sprint("only-", dialect) }

func card(host, name string) []byte {
	var interfaces []string
	for i, binding := range []string{"JSONRPC", "JSONRPC", "HTTP+JSON", "HTTP+JSON", "GRPC"} {
		url := "http://" + host + "/agents/" + name
		if binding == "GRPC" {
			url = host
		}
		if name == onlyAgent(i) || !strings.HasPrefix(name, "only-") {
			interfaces = append(interfaces, fmt.Sprintf(`{"url":%q,"protocolBinding":%q,"protocolVersion":%q}`, url, binding, dialects[i].version))
		}
	}
	return fmt.Appendf(nil, `{"name":%q,"description":"Files expense reports.","version":"1.0.0",
		"capabilities":{"streaming":true,"pushNotifications":true},"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],
		"skills":[{"id":"reports","name":"Reports","description":"Lists expense reports.","tags":["expense"]}],
		"securitySchemes":{"bearer":{"httpAuthSecurityScheme":{"scheme":"Bearer"}}},
		"securityRequirements":[{"schemes":{"bearer":{"list":["expense:read"]}}}],
		"supportedInterfaces":[%s]}`, name, strings.Join(interfaces, ","))
}
