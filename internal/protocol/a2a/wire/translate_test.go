package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	v03 "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
)

// translated returns q, set up to go to an agent of another binding or dialect.
func translated(t testing.TB, q *Request, b Binding, d Dialect) *Request {
	t.Helper()
	if err := q.Translate(b, d); err != nil {
		t.Fatal(err)
	}
	return q
}

func TestRequestsAreTranslated(t *testing.T) {
	const hi = `"messageId":"m","parts":[{"text":"hi"}]`
	const hi03, hi10 = `{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"}]}`, `{"role":"ROLE_USER",` + hi + `}`
	for _, c := range []struct {
		name, line, body  string
		b                 Binding
		d                 Dialect
		wantLine, wantOut string
	}{
		{"1.0 waits", "POST /message:send", `{"message":{` + hi + `}}`, JSONRPC, JSONRPC03,
			"POST /", `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":` + hi03 + `,"configuration":{"blocking":true}}}`},
		{"0.3 does not wait", "POST /", rpc("message/send", `{"x":1e400,"message":`+hi03+`,"configuration":{"blocking":false,"historyLength":0,"pushNotificationConfig":{"url":"U"}}}`), REST, V1,
			"POST /message:send", `{"x":1e400,"message":` + hi10 + `,"configuration":{"returnImmediately":true,"historyLength":0,"taskPushNotificationConfig":{"url":"U"}}}`},
		{"REST03 leaves out false, and zero is no limit", "POST /v1/message:send", `{"message":{` + hi + `},"configuration":{"historyLength":0}}`, REST, V1,
			"POST /message:send", `{"message":` + hi10 + `,"configuration":{"returnImmediately":true}}`},
		{"a query", "GET /tasks/T?historyLength=2", "", JSONRPC, JSONRPC03, "POST /", `{"jsonrpc":"2.0","id":1,"method":"tasks/get","params":{"id":"T","historyLength":2}}`},
		{"into a query", "POST /", rpc("tasks/get", `{"id":"T","historyLength":2,"metadata":{"traceparent":"x"}}`), REST, V1, "GET /tasks/T?historyLength=2", ""},
		{"cancel", "POST /", rpc("CancelTask", `{"id":"T"}`), REST, REST03, "POST /v1/tasks/T:cancel", `{"name":"tasks/T"}`},
		{"a configuration with no id", "POST /", rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"url":"U"}}`), JSONRPC, V1,
			"POST /", rpc(string(PushCreate), `{"taskId":"T","id":"T","url":"U"}`)},
		{"get it with no id", "POST /", rpc("tasks/pushNotificationConfig/get", `{"id":"T"}`), JSONRPC, V1, "POST /", rpc(string(PushList), `{"taskId":"T"}`)},
		{"delete", "POST /", rpc(string(PushDelete), `{"taskId":"T","id":"P"}`), JSONRPC, JSONRPC03,
			"POST /", rpc("tasks/pushNotificationConfig/delete", `{"id":"T","pushNotificationConfigId":"P"}`)},
		{"from .NET", "POST /", rpc(string(PushCreate), `{"taskId":"T","configId":"P","config":{"url":"U"}}`), JSONRPC, JSONRPC03,
			"POST /", rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"id":"P","url":"U"}}`)},
		{"parts", "POST /message:send", `{"message":{"role":1,"parts":[{"raw":"-_8"},{"data":[1],"mediaType":"application/json"},{"text":"","mediaType":"text/plain","filename":""}]}}`, REST, REST03,
			"POST /v1/message:send", `{"configuration":{"blocking":true},"message":{"role":"ROLE_USER","content":[{"file":{"fileWithBytes":"+/8="}},
			{"data":{"data":{"value":[1]}},"metadata":{"data_part_compat":true}},{"text":""}]}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			out := upstream(t, translated(t, mustDecode(t, c.line, c.body), c.b, c.d))
			if line := out.Method + " " + out.URL.RequestURI(); line != c.wantLine || out.Header.Get(versionHeader) != c.d.Version() {
				t.Errorf("got %s with %v", line, out.Header)
			}
			wantJSON(t, string(readBody(out)), c.wantOut)
		})
	}
}

func TestWhatAnAgentCannotBeToldIsAnError(t *testing.T) {
	send := func(fields string) string { return rpc("SendMessage", `{"message":{`+fields+`}}`) }
	for _, c := range []struct {
		body string
		b    Binding
		d    Dialect
		want string
	}{
		{send(`"parts":[{"text":"a","mediaType":"text/SECRET"}]`), JSONRPC, JSONRPC03, "mediaType"},
		{send(`"parts":[{"data":{},"filename":"SECRET"}]`), JSONRPC, JSONRPC03, "filename"},
		{send(`"parts":[{"SECRET":1}]`), JSONRPC, JSONRPC03, "no content"},
		{send(`"role":"SECRET"`), JSONRPC, JSONRPC03, "role"},
		{send(`"referenceTaskIds":["SECRET"]`), REST, REST03, "referenceTaskIds"},
		{send(`"SECRET":1`), GRPC, V1, "does not define"},
		{rpc("SendMessage", `{"message":{},"configuration":{"SECRET":1}}`), GRPC, V1, "does not define"},
		{send(`"parts":[{"data":{"account":12345678901234567890}}]`), GRPC, V1, "more digits"},
		{send(`"messageId":["SECRET"]`), GRPC, V1, "not a valid message"},
		{rpc("message/send", `{"message":{"parts":[{"file":{"uri":"u","SECRET":1}}]}}`), JSONRPC, V1, "field of a file"},
		{rpc("tasks/get", `{"id":"T","metadata":{"SECRET":1}}`), JSONRPC, V1, "metadata"},
		{rpc("GetTask", `{"id":"T","SECRET":{"a":1}}`), REST, V1, "does not define"},
		{rpc("GetTask", `{"id":"SECRET/a"}`), REST, V1, "no slash"},
		{rpc(string(PushList), `{"taskId":"T","pageToken":"SECRET"}`), JSONRPC, JSONRPC03, "pageToken"},
		{`{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"T"},"SECRET":1}`, REST, V1, "beside jsonrpc"},
		{rpc(string(PushDelete), `{"taskId":"T"}`), REST, V1, "needs the id"},
		{rpc("x/y", `{}`), REST, V1, "extension"},
	} {
		f, ok := errors.AsType[*Fault](mustDecode(t, "POST /", c.body).Translate(c.b, c.d))
		if !ok || f.Code != CodeUnsupported || !strings.Contains(f.Message, c.want) || strings.Contains(f.Message, "SECRET") {
			t.Errorf("%s to %s: got %v, want %q and nothing quoted", c.body, c.b, f, c.want)
		}
	}
}

func TestRepliesAreTranslated(t *testing.T) {
	carried := func(members string) string { return `"metadata":{"` + UntranslatedKey + `":{` + members + `}}` }
	for _, c := range []struct {
		name       string
		from, to   Dialect
		body, want string
	}{
		{"what ProtoJSON leaves out", V1, JSONRPC03, `{"task":{"id":"T","status":{},"artifacts":[{}]}}`,
			`{"kind":"task","id":"T","contextId":"","status":{"state":"unknown"},"artifacts":[{"artifactId":"","parts":[]}]}`},
		{"final", V1, REST03, `{"statusUpdate":{"taskId":"T","status":{"state":"TASK_STATE_CANCELED"}}}`,
			`{"statusUpdate":{"taskId":"T","final":true,"status":{"state":"TASK_STATE_CANCELLED"}}}`},
		{"not final", V1, REST03, `{"statusUpdate":{"taskId":"T","status":{"state":8}}}`,
			`{"statusUpdate":{"taskId":"T","final":false,"status":{"state":"TASK_STATE_AUTH_REQUIRED"}}}`},
		{"final while at work", JSONRPC03, REST03, `{"taskId":"T","final":true,"status":{"state":"working"}}`,
			`{"statusUpdate":{"taskId":"T","final":true,"status":{"state":"TASK_STATE_WORKING"}}}`},
		{"a time with no zone, and a state of its own", JSONRPC03, V1, `{"taskId":"T","final":true,"status":{"state":"paused","timestamp":"2026-01-02T03:04:05"}}`,
			`{"statusUpdate":{"taskId":"T","status":{"state":"TASK_STATE_UNSPECIFIED"},` + carried(`"status.state":"paused","status.timestamp":"2026-01-02T03:04:05"`) + `}}`},
		{"a text's type", V1, JSONRPC03, `{"x":1,"message":{"messageId":"m","y":2,"parts":[{"text":"a","mediaType":"text/markdown"}]}}`,
			`{"kind":"message","messageId":"m","role":"agent","y":2,` + carried(`"beside":{"x":1}`) + `,"parts":[{"kind":"text","text":"a",` + carried(`"mediaType":"text/markdown"`) + `}]}`},
		{"content blocks", JSONRPC03, V1, `{"kind":"message","parts":[{"text":[{"type":"text","text":"a"},"b",{"type":"tool_use"}]}]}`,
			`{"message":{"role":"ROLE_AGENT","parts":[{"text":"ab",` + carried(`"text":[{"type":"tool_use"}]`) + `}]}}`},
		{"files in one and in two layers of base64", REST03, V1, `{"message":{"role":2,"content":[{"file":{"fileWithBytes":"aGk="}},{"file":{"fileWithBytes":"YUdrPQ=="}}]}}`,
			`{"message":{"role":"ROLE_AGENT","parts":[{"raw":"aGk="},{"raw":"aGk="}]}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := must(decodeEvent(must(parse([]byte(c.body), 0)), form{dialect: c.from, doubleBase64: c.from == REST03}))
			wantJSON(t, string(must(e.clone().spell(form{dialect: c.to}, c.to != JSONRPC03)).JSON()), c.want)
		})
	}
}

func TestEachREST03ClientGetsFilesAsItEncodesThem(t *testing.T) {
	for agent, encoded := range map[string]string{"node": "aGk=", "python-httpx/0.28.1": "YUdrPQ=="} {
		message := `{"message":{"role":"ROLE_USER","content":[{"file":{"fileWithBytes":"` + encoded + `"}}]}}`
		q := mustDecode(t, "POST /v1/message:send", message, "User-Agent", agent)
		wantJSON(t, string(readBody(upstream(t, must(UnmarshalRequest(must(q.MarshalBinary())))))), message)
		toAgent := string(readBody(upstream(t, translated(t, q, REST, V1))))
		wantJSON(t, toAgent, `{"message":{"role":"ROLE_USER","parts":[{"raw":"aGk="}]}}`)
		wantJSON(t, written(t, q, oneEvent(t, q, jsonResponse(200, toAgent))).Body.String(), message)
	}
}

func TestNoHistoryMeansNoneToA03AgentToo(t *testing.T) {
	for length, want := range map[string]bool{"0": false, "1": true} {
		q := translated(t, mustDecode(t, "GET /tasks/T?historyLength="+length, ""), JSONRPC, JSONRPC03)
		if e := oneEvent(t, q, jsonResponse(200, result(`{"id":"T","status":{},"history":[{"messageId":"m"}]}`))); e.HasMessage("m") != want {
			t.Errorf("historyLength %s gives %s", length, e.body.JSON())
		}
	}
}

// Each error of A2A is the same error from any binding to any other, with its words and details.
func TestErrorsAreTranslated(t *testing.T) {
	for code := range CodeRefused {
		for _, from := range ways {
			for _, to := range ways {
				agent := httptest.NewRecorder()
				NewWriter(agent, call(from.b, from.d, Get)).Fail(&Fault{Code: code, Message: "the words", Reason: "the detail"})
				q := translated(t, call(to.b, to.d, Get), from.b, from.d)
				rec := written(t, q, oneEvent(t, q, agent.Result()))
				got := oneEvent(t, call(to.b, to.d, Get), rec.Result())
				if got.errorForm != codeForms[code] || got.failure().Get("message").Text() != "the words" || !strings.Contains(string(got.body.JSON()), "the detail") ||
					to.b == JSONRPC && rec.Code != 200 || to.b == REST && rec.Code != codeForms[code].http {
					t.Errorf("%s from %v to %v: %d %s", codeForms[code].reason, from, to, rec.Code, got.body.JSON())
				}
			}
		}
	}
}

func TestErrorsOutsideTheSpecification(t *testing.T) {
	for _, c := range []struct {
		from, to           form
		status, wantStatus int
		body, want         string
	}{
		{form{binding: REST, dialect: REST03}, form{}, 409, 200, `{"message":"m"}`, `"code":-32002`},
		{form{binding: REST}, form{dialect: JSONRPC03}, 429, 429, `{"error":{"code":429,"message":"m"}}`, `"code":-32000`},
		{form{dialect: JSONRPC03}, form{}, 200, 200, `{"error":{"code":-32050,"message":"m","data":"d"}}`, `"code":-32050`},
		{form{dialect: JSONRPC03}, form{binding: REST}, 200, 500, `{"error":{"code":-32050,"message":"m","data":"d"}}`, `{"jsonRpcCode":"-32050"}},{"@type":"type.googleapis.com/google.protobuf.Struct","value":{"value":"d"}}`},
	} {
		q := translated(t, call(c.to.binding, c.to.dialect, Get), c.from.binding, c.from.dialect)
		if rec := written(t, q, oneEvent(t, q, jsonResponse(c.status, c.body))); rec.Code != c.wantStatus || !strings.Contains(rec.Body.String(), c.want) {
			t.Errorf("%s gives %d %s", c.body, rec.Code, rec.Body)
		}
	}
}

func TestAnErrorToAStreamCallKeepsItsForm(t *testing.T) {
	const failure = `{"jsonrpc":"2.0","id":7,"error":{"code":-32004,"message":"m"}}`
	for _, c := range []struct {
		caller, agent Dialect
		sent, want    string
	}{
		{V1, V1, typeJSON, typeJSON}, {JSONRPC03, JSONRPC03, typeJSON, typeJSON}, {V1, V1, typeSSE, typeSSE},
		{V1, JSONRPC03, typeSSE, typeJSON}, {JSONRPC03, V1, typeJSON, typeSSE},
	} {
		q, body := translated(t, call(JSONRPC, c.caller, Subscribe), JSONRPC, c.agent), failure
		if c.sent == typeSSE {
			body = "data: " + failure + "\n\n"
		}
		if got := written(t, q, oneEvent(t, q, response(200, c.sent, strings.NewReader(body)))).Header().Get("Content-Type"); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNotificationsAreTranslated(t *testing.T) {
	for _, c := range []struct{ version, body, want string }{
		{"1.0", rpc03Task, `{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"}}}`},
		{"0.3", `{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"}}}`, rpc03Task},
		{"0.3", `{"artifactUpdate":{"taskId":"T","contextId":"C","append":true,"history":[1],"artifact":{"artifactId":"A","parts":[{"text":"a"}]}}}`,
			`{"kind":"task","id":"T","contextId":"C","status":{"state":"working"},"artifacts":[{"artifactId":"A","parts":[{"kind":"text","text":"a"}]}],
			"metadata":{"` + UntranslatedKey + `":{"append":true,"fields":{"history":[1]}}}}`},
	} {
		got, _ := must(ParseNotification([]byte(c.body), 100)).Notification(PushConfig{Version: c.version})
		wantJSON(t, string(got), c.want)
	}
}

func TestPolicySeesAllThatAnAgentCouldTakeForData(t *testing.T) {
	for part, want := range map[string][]string{
		`{"text":" {\"amount\": 5000}\n"}`:                                        {`{"amount":5000}`},
		`{"text":"\ufeff\u005b1]"}`:                                               {`[1]`},
		`{"text":"{\"p\":{\"amount\":1,\"\\u0061mount\":5000}}"}`:                 {`{"p":{"amount":1}}`, `{"p":{"amount":5000}}`},
		`{"text":"{\"amount\":5000,\"note\":\"\\ud800\"}"}`:                       {`{"amount":5000,"note":"\ufffd"}`},
		`{"text":"[a link](u)"},{"text":"5000"},{"text":"{} and more"}`:           nil,
		`{"data":{"value":{"amount":5000}},"metadata":{"data_part_compat":true}}`: {`{"value":{"amount":5000}}`, `{"amount":5000}`},
		`{"data":5000}`: {`5000`, `{"value":5000}`},
	} {
		q := mustDecode(t, "POST /message:send", `{"message":{"parts":[`+part+`]}}`)
		for _, q := range []*Request{q, must(UnmarshalRequest(must(q.MarshalBinary())))} {
			got := translated(t, q, JSONRPC, JSONRPC03).Content().Data
			if len(got) != len(want) {
				t.Fatalf("%s gives %s", part, got)
			}
			for i := range got {
				wantJSON(t, string(got[i]), want[i])
			}
		}
	}
}

// These are the bytes that the first release stored for a held message, in each dialect.
func TestRequestsOfStoreFormat1(t *testing.T) {
	var first []byte
	for stored, line := range map[string]string{
		`{"binding":0,"dialect":0,"op":"SendMessage","tenant":""}` + "\n" + `{"message":{"contextId":"C","messageId":"m","role":"ROLE_USER","parts":[{"url":"U"},{"data":{"n":1.0}}]}}`:                                               "POST /",
		`{"binding":0,"dialect":1,"op":"SendStreamingMessage","tenant":""}` + "\n" + `{"message":{"contextId":"C","kind":"message","role":"user","parts":[{"kind":"file","file":{"uri":"U"}},{"kind":"data","data":{"n":1.0}}]}}`:     "POST /",
		`{"binding":1,"dialect":2,"op":"SendMessage","tenant":""}` + "\n" + `{"message":{"contextId":"C","role":"ROLE_USER","content":[{"file":{"fileWithUri":"U"}},{"data":{"data":{"n":1.0}}}]},"configuration":{"blocking":true}}`: "POST /v1/message:send",
	} {
		q, err := UnmarshalRequest([]byte(stored))
		if err != nil {
			t.Fatal(err)
		}
		out := upstream(t, q)
		_, params, _ := strings.Cut(stored, "\n")
		sent := must(parse(readBody(out), 0))
		wantJSON(t, string(cmp.Or(sent.Get("params"), sent).JSON()), params)
		if first == nil {
			first = q.Canonical()
		}
		if out.Method+" "+out.URL.Path != line || !slices.Equal(q.Canonical(), first) {
			t.Errorf("sent to %s, and is\n%s, not\n%s", out.URL, q.Canonical(), first)
		}
	}
}

// a2a-go's own conversion is the oracle for what both versions can say.
func TestTranslationAgreesWithTheGoSDK(t *testing.T) {
	parts := []*a2a.Part{
		a2a.NewTextPart("hi"), a2a.NewDataPart(map[string]any{"a": 1}), a2a.NewDataPart([]any{1, nil}), a2a.NewRawPart([]byte{0xfb, 0xff}),
		{Content: a2a.URL("https://files.example/a"), MediaType: "image/png", Filename: "a.png", Metadata: map[string]any{"k": "v"}},
	}
	message := &a2a.Message{ID: "m", TaskID: "T", ContextID: "C", Role: a2a.MessageRoleAgent, Parts: parts, ReferenceTasks: []a2a.TaskID{"R"}, Extensions: []string{"e"}}
	artifact := &a2a.Artifact{ID: "A", Name: "n", Parts: parts}
	status := a2a.TaskStatus{State: a2a.TaskStateInputRequired, Message: message}
	for _, event := range []a2a.Event{
		message, &a2a.Task{ID: "T", ContextID: "C", Status: status, Artifacts: []*a2a.Artifact{artifact}, History: []*a2a.Message{message}},
		&a2a.TaskStatusUpdateEvent{TaskID: "T", ContextID: "C", Status: status},
		&a2a.TaskArtifactUpdateEvent{TaskID: "T", ContextID: "C", Artifact: artifact, Append: true, LastChunk: true},
	} {
		as10, as03 := string(must(json.Marshal(a2a.StreamResponse{Event: event}))), string(must(json.Marshal(must(a2av0.FromV1Event(event)))))
		for _, c := range []struct {
			from, to   Dialect
			body, want string
		}{{V1, JSONRPC03, as10, as03}, {JSONRPC03, V1, as03, as10}} {
			q := translated(t, call(JSONRPC, c.to, Stream), JSONRPC, c.from)
			got := written(t, q, oneEvent(t, q, jsonResponse(http.StatusOK, result(c.body)))).Body.String()
			wantJSON(t, strings.TrimPrefix(got, "data: "), result(c.want))
		}
	}

	send := &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{ReturnImmediately: true, AcceptedOutputModes: []string{"text/plain"}}}
	q := translated(t, mustDecode(t, "POST /", rpc("SendMessage", string(must(json.Marshal(send))))), JSONRPC, JSONRPC03)
	var got struct{ Params v03.MessageSendParams }
	if err := json.Unmarshal(readBody(upstream(t, q)), &got); err != nil {
		t.Fatal(err)
	}
	wantJSON(t, string(must(json.Marshal(got.Params))), string(must(json.Marshal(a2av0.FromV1SendMessageRequest(send)))))
}
