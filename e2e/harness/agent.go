package harness

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An SDK is one of the official A2A libraries.
type SDK string

// The Compat forms are the 1.0 SDKs with their own 0.3 layer switched on.
const (
	Go1       SDK = "go1"       // a2a-go v2: JSON-RPC, REST and gRPC
	Go1Compat SDK = "go1compat" // and 0.3 JSON-RPC and REST
	Go03      SDK = "go03"      // a2a-go v0.3: JSON-RPC
	JS1       SDK = "js1"       // @a2a-js/sdk 1.3: JSON-RPC and REST
	JS1Compat SDK = "js1compat" // and 0.3 JSON-RPC and REST
	JS03      SDK = "js03"      // @a2a-js/sdk 0.3: JSON-RPC and REST
)

const cardPath = "/.well-known/agent-card.json"

// An Agent is an SDK's agent behind a recorder. JSON-RPC is at /rpc, REST is under
// /rest, and gRPC is on the same port. It streams and sends push notifications.
type Agent struct {
	URL string
	SDK http.Handler // the SDK's own server, with nothing recorded

	t      testing.TB
	addr   string
	mu     sync.Mutex
	server *http.Server
	card   string
	handle func(*Call)
	script a2asrv.AgentExecutor
	calls  []*Call
}

// NewMock returns an agent that speaks every binding and dialect.
func NewMock(t testing.TB) *Agent {
	t.Helper()
	return NewAgent(t, Go1Compat)
}

// NewAgent starts an agent of the SDK.
func NewAgent(t testing.TB, sdk SDK) *Agent {
	t.Helper()
	a := newServer(t)
	switch sdk {
	case Go1, Go1Compat:
		a.SDK = a.goAgent(sdk == Go1Compat)
	case Go03:
		a.SDK = a.go03Agent()
	default:
		a.SDK = a.jsAgent(sdk)
	}
	a.Up()
	return a
}

// NewWebhook starts a recorder that answers 200 to everything, unless Handle is used.
func NewWebhook(t testing.TB) *Agent {
	t.Helper()
	a := newServer(t)
	a.SDK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	a.Up()
	return a
}

func newServer(t testing.TB) *Agent {
	a := &Agent{t: t, addr: Addr(t)}
	a.URL = "http://" + a.addr
	return a
}

// Down closes the agent's port and every connection to it.
func (a *Agent) Down() { a.server.Close() }

// Up listens again after Down.
func (a *Agent) Up() {
	a.t.Helper()
	l, err := net.Listen("tcp", a.addr)
	check(a.t, err)
	server := &http.Server{Handler: a, Protocols: new(http.Protocols), ReadHeaderTimeout: patience}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	a.server = server
	a.t.Cleanup(func() { server.Close() })
	go server.Serve(l) //nolint:errcheck // it returns when closed
}

// ServeHTTP records and answers a request. To serve the agent over TLS, give it
// to a server of your own, and name that server's URL with SetCard.
func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isCard := r.Method == http.MethodGet && r.URL.Path == cardPath
	var c *Call
	if !isCard {
		c = newCall(a, w, r)
	}
	a.mu.Lock()
	card, handle := a.card, a.handle
	if !isCard {
		a.calls = append(a.calls, c)
	}
	a.mu.Unlock()
	switch {
	case isCard && card != "":
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, card)
	case isCard || handle == nil:
		a.SDK.ServeHTTP(w, r)
	default:
		handle(c)
	}
}

// SetCard replaces the card. $URL in it stands for the agent's URL.
func (a *Agent) SetCard(card string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.card = strings.ReplaceAll(card, "$URL", a.URL)
}

// PatchCard replaces the card's top-level fields with those of a JSON object.
func (a *Agent) PatchCard(fields string) {
	a.t.Helper()
	w := httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodGet, cardPath, nil)
	r.Header.Set("A2A-Version", "1.0")
	a.ServeHTTP(w, r)
	var card map[string]jsontext.Value
	check(a.t, json.Unmarshal(w.Body.Bytes(), &card))
	check(a.t, json.Unmarshal([]byte(fields), &card))
	patched, err := json.Marshal(card, json.Deterministic(true))
	check(a.t, err)
	a.SetCard(string(patched))
}

// Require makes the card ask for a bearer token with the scopes.
func (a *Agent) Require(scopes ...string) {
	a.t.Helper()
	list, err := json.Marshal(scopes)
	check(a.t, err)
	a.PatchCard(fmt.Sprintf(`{
		"securitySchemes": {"bearer": {"type": "http", "scheme": "Bearer", "httpAuthSecurityScheme": {"scheme": "Bearer"}}},
		"security": [{"bearer": %[1]s}], "securityRequirements": [{"schemes": {"bearer": {"list": %[1]s}}}]}`, list))
}

// Handle makes f answer every request but the card's. Nil leaves them to the SDK again.
func (a *Agent) Handle(f func(c *Call)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.handle = f
}

// Execute replaces the usual script of a Go1 or Go1Compat agent. Unlike Handle,
// it works on every binding, and the SDK keeps the tasks.
func (a *Agent) Execute(f a2asrv.AgentExecutorFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.script = f
}

// Calls returns every request so far but those for the card.
func (a *Agent) Calls() []*Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.calls)
}

// Reset forgets the requests so far.
func (a *Agent) Reset() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = nil
}

// Last returns the latest request, and ends the test if there is none.
func (a *Agent) Last(t testing.TB) *Call {
	t.Helper()
	calls := a.Calls()
	if len(calls) == 0 {
		t.Fatal("the agent was never reached")
	}
	return calls[len(calls)-1]
}

// NeverReached ends the test if the agent has had a request since the last Reset.
func (a *Agent) NeverReached(t testing.TB) {
	t.Helper()
	for _, c := range a.Calls() {
		t.Fatalf("the agent was reached: %s %s %.500s", c.R.Method, c.R.URL, c.Body)
	}
}

// A Call is a request that an agent got, and the means to answer it. The fields
// after Body, and the answers but Pass, are for JSON-RPC and REST, not gRPC.
type Call struct {
	W      http.ResponseWriter
	R      *http.Request
	Header http.Header
	Token  string // the bearer token
	Body   JSON

	Method            string // of JSON-RPC, as it was spelt; "" on REST
	Params            JSON   // on REST, the body
	Text              string // the message's text parts, joined
	TaskID, ContextID string // as the params name them

	agent *Agent
}

func newCall(a *Agent, w http.ResponseWriter, r *http.Request) *Call {
	body, _ := io.ReadAll(r.Body) // a request that breaks off is recorded as far as it came
	r.Body = io.NopCloser(bytes.NewReader(body))
	c := &Call{agent: a, W: w, R: r, Header: r.Header.Clone(), Body: JSON(body)}
	c.Token = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	c.Method, c.Params = c.Body.Str("method"), cmp.Or(c.Body.Get("params"), c.Body)
	m := c.Params.Event()
	c.Text, c.TaskID, c.ContextID = m.Text, cmp.Or(m.TaskID, c.Params.Str("id")), m.ContextID
	return c
}

// Claims returns the claims of the bearer token, unverified.
func (c *Call) Claims() JSON { return Claims(c.Token) }

// Pass lets the SDK answer.
func (c *Call) Pass() { c.agent.SDK.ServeHTTP(c.W, c.R) }

// Result answers with the JSON, inside a JSON-RPC envelope if the call had one.
func (c *Call) Result(result string) {
	c.W.Header().Set("Content-Type", "application/json")
	fmt.Fprint(c.W, c.envelope(result))
}

// Event sends the JSON as the next event of a stream, in an envelope likewise.
func (c *Call) Event(result string) {
	c.W.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(c.W, "data: %s\n\n", strings.ReplaceAll(c.envelope(result), "\n", "\ndata: "))
	_ = http.NewResponseController(c.W).Flush() // fails only if the caller has left
}

func (c *Call) envelope(result string) string {
	if c.Method == "" {
		return result
	}
	return `{"jsonrpc":"2.0","id":` + string(c.Body.Get("id")) + `,"result":` + result + `}`
}

// Task answers a 1.0 call, or a 0.3 JSON-RPC one, with a task in the state, such
// as "input-required", that has one text artifact. It is the task that the call
// names, or a new one. The SDK does not learn of it.
func (c *Call) Task(state, text string) {
	id := cmp.Or(c.TaskID, rand.Text())
	kind, partKind := `"kind":"task",`, `"kind":"text",`
	v1 := !strings.Contains(c.Method, "/")
	if v1 {
		kind, partKind, state = "", "", "TASK_STATE_"+strings.ToUpper(strings.ReplaceAll(state, "-", "_"))
	}
	task := fmt.Sprintf(`{%s"id":%s,"contextId":%s,"status":{"state":%q},"artifacts":[{"artifactId":"a1","parts":[{%s"text":%s}]}]}`,
		kind, Quote(id), Quote(cmp.Or(c.ContextID, "context-"+id)), state, partKind, Quote(text))
	streams := strings.Contains(c.Header.Get("Accept"), "text/event-stream")
	if v1 && (streams || c.Params.Get("message") != "") {
		task = `{"task":` + task + `}`
	}
	if streams {
		c.Event(task)
	} else {
		c.Result(task)
	}
}
