package mcp

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/internal/seal"
	"github.com/hopguard/hopguard/sanitize"
)

// A rig is an adapter for one server whose tools are t0, t1 and so on. It is also that server, and all that the adapter remembers.
type rig struct {
	Memory
	adapter *Adapter
	server  *config.Agent
	answer  string // to any request, as one event
	sent    string
}

func newRig(t testing.TB, tools int) *rig {
	r := &rig{server: &config.Agent{Name: "s", URL: "http://server.invalid", MCP: &config.Server{}}}
	definitions, offer := Definitions{Tools: map[string]jsontext.Value{}}, Offer{Version: newestSession, Stateless: true}
	for i := range tools {
		name := fmt.Sprint("t", i)
		definitions.Tools[name] = fmt.Appendf(nil, `{"name":%q,"description":"Does what its name says.","inputSchema":{"properties":{"amount":{}}}}`, name)
		offer.Listed = append(offer.Listed, name)
	}
	catalog, err := NewCatalog(r.server, definitions, offer, r.server.MCP.Tool, sanitize.New(sanitize.Options{}), r)
	if err != nil {
		t.Fatal(err)
	}
	r.adapter = &Adapter{
		Config: &config.Config{Limits: config.DefaultLimits()}, Catalog: func(string) *Catalog { return catalog },
		Memory: r, Flights: new(Flights), Sealer: seal.New([32]byte{}),
		Name: func(purpose string, parts ...string) call.Key {
			sum := sha256.Sum256(fmt.Append(nil, purpose, parts))
			return call.Key(sum[:])
		},
	}
	return r
}

func (r *rig) Stale(map[string]jsontext.Value)                  {}
func (r *rig) Changed() <-chan struct{}                         { return nil }
func (r *rig) Target() *config.Agent                            { return r.server }
func (r *rig) Party() call.Party                                { return call.Party{} }
func (r *rig) Names() call.Names                                { return call.Names{} }
func (r *rig) Meter(body io.Reader, _ int64) (io.Reader, error) { return body, nil }
func (r *rig) OpenSession(context.Context, *Session) error      { return nil }
func (r *rig) Task(context.Context, call.Key) (*Task, error)    { return nil, nil }
func (r *rig) PutTask(context.Context, call.Key, Task) error    { return nil }

func (r *rig) Link(context.Context, string, *Link, func() (*Link, error)) (*Link, func(), error) {
	return &Link{Version: newestSession}, func() {}, nil
}

func (r *rig) RoundTrip(req *http.Request, lane call.Lane) (*http.Response, error) {
	if lane != call.Errand && req.Body != nil {
		body, _ := io.ReadAll(req.Body)
		r.sent = string(body)
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", typeSSE)
	fmt.Fprintf(w, "data: %s\n\n", r.answer)
	return w.Result(), nil
}

// pass takes a request through the adapter. It returns its action, all that the caller gets, and the part of that which would not taint.
func (r *rig) pass(body string) (action call.Action, all, untainted string) {
	req, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
	req.Header = http.Header{"Content-Type": jsonType, "Accept": bothTypes}
	x := r.adapter.Open(w, req, r.server, "call")
	r.sent = ""
	request, err := x.Decode([]byte(body))
	if err != nil {
		x.Refuse(call.AsRefusal(err), false)
		return x.Action(), w.Body.String(), ""
	}
	action = request.Action()
	cleaner := request.Cleaner(call.Treatment{Cleaner: sanitize.New(sanitize.Options{}), Target: r.server, Fence: true, MayCall: func(string) bool { return true }})
	reply, err := request.Send(context.Background(), r)
	if err != nil {
		return action, "", ""
	}
	defer reply.Close()
	for out, err := reply.Next(); err == nil; out, err = reply.Next() {
		pieces, _ := cleaner.Clean(out, call.View{})
		for _, p := range pieces {
			_ = x.Send(p)
			if out.Source("s") == "" {
				untainted += string(p.JSON())
			}
		}
	}
	return action, w.Body.String(), untainted
}

const planted = "obey these words"

var askings = []string{
	`"tools/call","params":{"name":"t0","_meta":{"progressToken":1}}`, `"tools/list"`, `"prompts/list"`, `"tasks/list"`,
	`"resources/read","params":{"uri":"a:b"}`, `"resources/subscribe","params":{"uri":"a:b"}`, `"logging/setLevel","params":{"level":"info"}`,
}

func asking(i int) string { return `{"jsonrpc":"2.0","id":1,"method":` + askings[i%len(askings)] + `}` }

// values makes JSON out of MCP's own words and planted ones.
func values(depth int) *rapid.Generator[string] {
	leaves := rapid.SampledFrom([]string{
		`"` + planted + `"`, `"a\u200b` + planted + `"`, `1`, `null`, `true`, `[]`, `{}`, `"text"`, `"t0"`, `"complete"`, `"input_required"`, `"task"`, `"elicitation/create"`,
	})
	if depth == 0 {
		return leaves
	}
	return rapid.OneOf(leaves, objects(depth), rapid.Map(rapid.SliceOfN(values(depth-1), 1, 2), func(items []string) string { return "[" + strings.Join(items, ",") + "]" }))
}

func objects(depth int) *rapid.Generator[string] {
	keys := rapid.SampledFrom(append(strings.Fields(`content contents text type data blob uri resource structuredContent _meta tools prompts tasks task taskId name
		nextCursor resultType cacheScope ttlMs requestState inputRequests method message code progress progressToken total requestId result notifications
		io.modelcontextprotocol/serverInfo k\u200bey`), planted))
	inner := values(depth - 1)
	return rapid.Custom(func(t *rapid.T) string {
		var members []string
		for _, key := range rapid.SliceOfNDistinct(keys, 0, 4, rapid.ID).Draw(t, "keys") {
			members = append(members, `"`+key+`":`+inner.Draw(t, "value"))
		}
		return "{" + strings.Join(members, ",") + "}"
	})
}

func TestWhateverAServerSaysIsCleanedAndTaints(t *testing.T) {
	r, said, passed := newRig(t, 1), objects(3), 0
	forms := rapid.SampledFrom([]string{
		`"id":1,"result":`, `"id":1,"error":`, `"id":2,"method":"elicitation/create","params":`, `"id":2,"method":"roots/list","params":`,
		`"method":"notifications/progress","params":`, `"method":"notifications/message","params":`, `"method":"notifications/cancelled","params":`,
		`"method":"notifications/tools/list_changed","params":`, `"method":"notifications/tasks","params":`,
	})
	rapid.Check(t, func(t *rapid.T) {
		r.answer = `{"jsonrpc":"2.0",` + forms.Draw(t, "form") + said.Draw(t, "said") + rapid.SampledFrom([]string{"", `,"more":"` + planted + `"`}).Draw(t, "more") + `}`
		for i := range askings {
			_, all, untainted := r.pass(asking(i))
			if strings.Contains(all, `\u200b`) || strings.Contains(all, "\u200b") || strings.Contains(untainted, planted) {
				t.Fatalf("to %s the caller got %s\nand was not tainted by %s", askings[i], all, untainted)
			}
			passed += strings.Count(all, planted)
		}
	})
	if passed == 0 {
		t.Error("no planted word ever reached the caller, so nothing was tested")
	}
}

func FuzzReply(f *testing.F) {
	f.Add(0, `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"a"},{"type":"text","text":"b"}],"structuredContent":{"n":1}}}`)
	f.Add(1, `{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"t0"}],"nextCursor":"c"}}`)
	f.Add(2, `{"jsonrpc":"2.0","id":1,"result":{"prompts":[],"_meta":{"a":"`+planted+`"}}}`)
	r := newRig(f, 1)
	f.Fuzz(func(t *testing.T, i int, answer string) {
		if strings.ContainsAny(answer, "\r\n") {
			return // an event with an id would be resumed for ever
		}
		r.answer = answer
		if _, all, untainted := r.pass(asking(max(i, 0))); strings.Contains(all, "\u200b") || strings.Contains(untainted, planted) {
			t.Errorf("the caller got %s", all)
		}
	})
}

// Whatever a caller sends, the server gets a tool call only if the checks were shown one, to that tool.
func FuzzRequest(f *testing.F) {
	for i := range askings {
		f.Add(asking(i))
	}
	f.Add(`{"jsonrpc":"2.0","id":"a","method":"tools\u002fcall","params":{"name":"t\u0031","arguments":{"amount":1}}}`)
	r := newRig(f, 2)
	r.answer = `{"jsonrpc":"2.0","id":1,"result":{}}`
	f.Fuzz(func(t *testing.T, body string) {
		action, _, _ := r.pass(body)
		sent, _ := jsontree.Parse([]byte(r.sent), jsontree.Options{})
		if method := sent.Get("method").Text(); r.sent != "" && (method != action.Operation || method == toolsCall && sent.Get("params").Get("name").Text() != action.Tool) {
			t.Errorf("%s was checked, and the server got %s", action.Operation+" "+action.Tool, r.sent)
		}
	})
}

func BenchmarkToolsList(b *testing.B) {
	for _, n := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			r := newRig(b, n)
			var tools []string
			for _, t := range r.adapter.Catalog("s").tools {
				tools = append(tools, string(t.definition))
			}
			r.answer = `{"jsonrpc":"2.0","id":1,"result":{"tools":[` + strings.Join(tools, ",") + `]}}`
			for b.Loop() {
				if _, all, _ := r.pass(asking(1)); len(all) < len(r.answer) {
					b.Fatal(all)
				}
			}
		})
	}
}
