package wire

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// Each request names task T and, where it can, context C, references R and a
// webhook. The test renames them all and compares what the agent would get.
var requests = []struct {
	name, line, body  string
	op                Op
	dialect           Dialect
	wantLine, wantOut string
}{
	{"V1 send", "POST /", rpc("SendMessage", `{"tenant":"a","x":12345678901234567890,"message":{"messageId":"m","taskId":"T","contextId":"C","referenceTaskIds":["R"],"parts":[{"text":"hi"}]},
		"configuration":{"returnImmediately":true,"taskPushNotificationConfig":{"url":"U","token":"k","secret":"s","authentication":{"scheme":"Bearer","credentials":"c"}}}}`),
		Send, V1, "POST /", rpc("SendMessage", `{"tenant":"a","x":12345678901234567890,"message":{"messageId":"m","taskId":"T2","contextId":"C2","referenceTaskIds":["R2"],"parts":[{"text":"hi"}]},
		"configuration":{"returnImmediately":true,"taskPushNotificationConfig":{"url":"U2"}}}`)},
	{"snake case", "POST /", rpc("SendMessage", `{"message":{"message_id":"m","task_id":"T","context_id":"C","reference_task_ids":["R"],"parts":[{"data":{"task_id":1.10}}],"metadata":{"TaskID":"x"}}}`),
		Send, V1, "POST /", rpc("SendMessage", `{"message":{"messageId":"m","taskId":"T2","contextId":"C2","referenceTaskIds":["R2"],"parts":[{"data":{"task_id":1.10}}],"metadata":{"TaskID":"x"}}}`)},
	{"escaped key", "POST /", rpc("GetTask", `{"\u0069d":"\u0054"}`), Get, V1, "POST /", rpc("GetTask", `{"id":"T2"}`)},
	{"byte order mark", "POST /", "\ufeff" + rpc("GetTask", `{"id":"T"}`) + "\r\n", Get, V1, "POST /", rpc("GetTask", `{"id":"T2"}`)},
	{"another dialect's webhook", "POST /", rpc("SendMessage", `{"message":{"taskId":"T"},"configuration":{"pushNotification":{"url":"U"}}}`),
		Send, V1, "POST /", rpc("SendMessage", `{"message":{"taskId":"T2"},"configuration":{"taskPushNotificationConfig":{"url":"U2"}}}`)},
	{".NET send", "POST /", rpc("SendMessage", `{"message":{},"configuration":{"returnImmediately":false,"pushNotificationConfig":{"url":"U"}}}`),
		Send, V1, "POST /", rpc("SendMessage", `{"message":{},"configuration":{"returnImmediately":false,"taskPushNotificationConfig":{"url":"U2"},"pushNotificationConfig":{"url":"U2"}}}`)},
	{".NET push create", "POST /", rpc(string(PushCreate), `{"taskId":"T","configId":"P","config":{"url":"U","token":"k"}}`),
		PushCreate, V1, "POST /", rpc(string(PushCreate), `{"taskId":"T2","id":"P","url":"U2","configId":"P","config":{"id":"P","url":"U2"}}`)},
	{"Java's tenant in the path", "POST /a", rpc("GetTask", `{"id":"T"}`), Get, V1, "POST /", rpc("GetTask", `{"tenant":"a","id":"T2"}`)},
	{"Copilot Studio's path", "POST /v1/message:stream", rpc("message/send", `{"message":{"contextId":"C","parts":[{"text":"hi"}]}}`),
		Send, JSONRPC03, "POST /", rpc("message/send", `{"message":{"kind":"message","contextId":"C2","parts":[{"kind":"text","text":"hi"}]}}`)},
	{"LangGraph's context beside the task", "POST /", rpc("tasks/get", `{"id":"T","contextId":"C"}`), Get, JSONRPC03, "POST /", rpc("tasks/get", `{"id":"T2","contextId":"C2"}`)},
	{"a context in the query", "GET /tasks/T?context_id=C", "", Get, V1, "GET /tasks/T2?contextId=C2", ""},
	{"the extended card of 0.2", "GET /agent/authenticatedExtendedCard", "", ExtendedCard, REST03, "GET /v1/card", ""},
	{"ids beside the message", "POST /", rpc("message/send", `{"taskId":"T","contextId":"C","message":{}}`),
		Send, JSONRPC03, "POST /", rpc("message/send", `{"message":{"kind":"message","taskId":"T2","contextId":"C2"}}`)},
	{"JSONRPC03 stream", "POST /", rpc("message/stream", `{"message":{"taskId":"T","contextId":null,"parts":[{"kind":"text","text":"hi","data":null}]},"configuration":{"pushNotificationConfig":{"url":"U"}}}`),
		Stream, JSONRPC03, "POST /", rpc("message/stream", `{"message":{"kind":"message","taskId":"T2","parts":[{"kind":"text","text":"hi"}]},"configuration":{"pushNotificationConfig":{"url":"U2"}}}`)},
	{"JSONRPC03 get", "POST /", rpc("tasks/get", `{"id":"T","historyLength":2}`), Get, JSONRPC03, "POST /", rpc("tasks/get", `{"id":"T2","historyLength":2}`)},
	{"JSONRPC03 subscribe", "POST /", rpc("tasks/resubscribe", `{"id":"T"}`), Subscribe, JSONRPC03, "POST /", rpc("tasks/resubscribe", `{"id":"T2"}`)},
	{"V1 cancel", "POST /", rpc("CancelTask", `{"name":"tasks/T"}`), Cancel, V1, "POST /", rpc("CancelTask", `{"id":"T2"}`)},
	{"JSONRPC03 push create", "POST /", rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"id":"P","url":"U","authentication":{"schemes":["Basic"],"credentials":"c"}}}`),
		PushCreate, JSONRPC03, "POST /", rpc("tasks/pushNotificationConfig/set", `{"taskId":"T2","pushNotificationConfig":{"id":"P","url":"U2"}}`)},
	{"V1 push create", "POST /", rpc(string(PushCreate), `{"taskId":"T","id":"P","url":"U","token":"k"}`), PushCreate, V1, "POST /", rpc(string(PushCreate), `{"taskId":"T2","id":"P","url":"U2"}`)},
	{"JSONRPC03 push get", "POST /", rpc("tasks/pushNotificationConfig/get", `{"id":"T","pushNotificationConfigId":"P"}`),
		PushGet, JSONRPC03, "POST /", rpc("tasks/pushNotificationConfig/get", `{"id":"T2","pushNotificationConfigId":"P"}`)},
	{"V1 push delete", "POST /", rpc(string(PushDelete), `{"taskId":"T","id":"P"}`), PushDelete, V1, "POST /", rpc(string(PushDelete), `{"taskId":"T2","id":"P"}`)},
	{"JSONRPC03 push list", "POST /", rpc("tasks/pushNotificationConfig/list", `{"id":"T"}`), PushList, JSONRPC03, "POST /", rpc("tasks/pushNotificationConfig/list", `{"id":"T2"}`)},
	{"JSONRPC03 card", "POST /", `{"jsonrpc":"2.0","id":"a","method":"agent/getAuthenticatedExtendedCard","x":1}`, ExtendedCard, JSONRPC03, "POST /", `{"jsonrpc":"2.0","id":"a","method":"agent/getAuthenticatedExtendedCard","x":1}`},
	{"extension", "POST /", rpc("tasks/pause", `{"id":"T","why":"x","message":{"taskId":"T","contextId":"C","referenceTaskIds":["R"]}}`),
		"tasks/pause", JSONRPC03, "POST /", rpc("tasks/pause", `{"id":"T2","why":"x","message":{"kind":"message","taskId":"T2","contextId":"C2","referenceTaskIds":["R2"]}}`)},

	{"REST send", "POST /a/message:send?key=secret", `{"message":{"taskId":"T","contextId":"C"}}`, Send, V1, "POST /a/message:send", `{"tenant":"a","message":{"taskId":"T2","contextId":"C2"}}`},
	{"REST get", "GET /tasks/T/?history_length=3&key=secret&tenant=a", "", Get, V1, "GET /a/tasks/T2?historyLength=3", ""},
	{"REST cancel", "POST /tasks/T:cancel", "", Cancel, V1, "POST /tasks/T2:cancel", `{"id":"T2"}`},
	{"REST subscribe by GET", "GET /tasks/T:subscribe", "", Subscribe, V1, "GET /tasks/T2:subscribe", ""},
	{"REST subscribe by POST", "POST /tasks/T:subscribe", "{}", Subscribe, V1, "POST /tasks/T2:subscribe", `{"id":"T2"}`},
	{"REST push create", "POST /tasks/T/pushNotificationConfigs", `{"url":"U"}`, PushCreate, V1, "POST /tasks/T2/pushNotificationConfigs", `{"taskId":"T2","url":"U2"}`},
	{"REST push delete", "DELETE /tasks/T/pushNotificationConfigs/a%20%3Fb", "", PushDelete, V1, "DELETE /tasks/T2/pushNotificationConfigs/a%20%3Fb", ""},
	{"REST push list", "GET /tasks/T/pushNotificationConfigs?pageSize=5", "", PushList, V1, "GET /tasks/T2/pushNotificationConfigs?pageSize=5", ""},
	{"REST card", "GET /extendedAgentCard", "", ExtendedCard, V1, "GET /extendedAgentCard", ""},

	{"REST03 send", "POST /v1/message:send", `{"request":{"taskId":"T","content":[{"text":"hi"}]},"configuration":{"push_notification":{"url":"U"}}}`,
		Send, REST03, "POST /v1/message:send", `{"message":{"taskId":"T2","content":[{"text":"hi"}]},"configuration":{"pushNotification":{"url":"U2"}}}`},
	{"REST03 cancel", "POST /v1/tasks/T:cancel", `{"name":"tasks/T"}`, Cancel, REST03, "POST /v1/tasks/T2:cancel", `{"name":"tasks/T2"}`},
	{"REST03 push create", "POST /v1/tasks/T/pushNotificationConfigs", `{"parent":"tasks/T","configId":"P","config":{"name":"tasks/T/pushNotificationConfigs/P","pushNotificationConfig":{"url":"U"}}}`,
		PushCreate, REST03, "POST /v1/tasks/T2/pushNotificationConfigs", `{"parent":"tasks/T2","configId":"P","config":{"name":"tasks/T2/pushNotificationConfigs/P","pushNotificationConfig":{"id":"P","url":"U2"}}}`},
	{"REST03 bare push create", "POST /v1/tasks/T/pushNotificationConfigs", `{"pushNotificationConfig":{"id":"P","url":"U"}}`,
		PushCreate, REST03, "POST /v1/tasks/T2/pushNotificationConfigs", `{"name":"tasks/T2/pushNotificationConfigs/P","pushNotificationConfig":{"id":"P","url":"U2"}}`},
	{"REST03 push get", "GET /v1/tasks/T/pushNotificationConfigs/P", "", PushGet, REST03, "GET /v1/tasks/T2/pushNotificationConfigs/P", ""},
	{"REST03 card", "GET /v1/card", "", ExtendedCard, REST03, "GET /v1/card", ""},
}

func renamed(q *Request) *Request {
	c := q.Clone()
	ids := []*string{&c.TaskID, &c.ContextID}
	for i := range c.References {
		ids = append(ids, &c.References[i])
	}
	if c.Push != nil {
		c.Push.Token, c.Push.Scheme, c.Push.Credentials = "", "", ""
		ids = append(ids, &c.Push.URL)
	}
	for _, id := range ids {
		if *id != "" {
			*id += "2"
		}
	}
	return c
}

func TestRequestsAreRebuiltFromTheirFields(t *testing.T) {
	for _, c := range requests {
		t.Run(c.name, func(t *testing.T) {
			q := mustDecode(t, c.line, c.body)
			if q.Op != c.op || q.Dialect != c.dialect {
				t.Fatalf("decoded as %s in dialect %d", q.Op, q.Dialect)
			}
			before := string(readBody(upstream(t, q)))
			out := upstream(t, renamed(q))
			if line := out.Method + " " + out.URL.RequestURI(); line != c.wantLine {
				t.Errorf("got %s, want %s", line, c.wantLine)
			}
			wantJSON(t, string(readBody(out)), c.wantOut)
			if got := out.Header.Get("A2A-Version"); got != c.dialect.Version() || out.GetBody != nil {
				t.Errorf("version %q, replayable %t", got, out.GetBody != nil)
			}
			if after := string(readBody(upstream(t, q))); after != before {
				t.Errorf("editing a clone changed the original to %s", after)
			}
		})
	}
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	message := func(fields string) string { return rpc("SendMessage", `{"message":{`+fields+`}}`) }
	part := func(fields string) string { return message(`"parts":[{` + fields + `}]`) }
	for _, c := range []struct {
		line, body string
		code       Code
		want       string
		headers    []string
	}{
		{"POST /", `{"jsonrpc":`, CodeParse, "not one valid JSON", nil},
		{"POST /", "", CodeParse, "not one valid JSON", nil},
		{"POST /", rpc("GetTask", `{"id":"T"}`) + `{}`, CodeParse, "not one valid JSON", nil},
		{"POST /", rpc("GetTask", "{\"id\":\"SECRET\xff\"}"), CodeParse, "UTF-8", nil},
		{"POST /", rpc("GetTask", `{"id":"SECRET\ud800"}`), CodeParse, "UTF-8", nil},
		{"POST /", rpc("GetTask", `{"id":"T","\u0069d":"SECRET"}`), CodeParse, "same key twice", nil},
		{"POST /", part(`"data":{"a":{"SECRET":1,"SECRET":2}}`), CodeParse, "same key twice", nil},
		{"POST /", "[" + rpc("GetTask", `{"id":"T"}`) + "]", CodeInvalidRequest, "batches", nil},
		{"POST /", `{"jsonrpc":"2.0","id":1,"method":"GetTask","Method":"CancelTask"}`, CodeInvalidRequest, "method is written in the wrong case", nil},
		{"POST /", `{"jsonrpc":"2.0","id":{},"method":"GetTask"}`, CodeInvalidRequest, "id must be", nil},
		{"POST /", `{"jsonrpc":"2.0","id":1,"method":1}`, CodeInvalidRequest, "method must be", nil},
		{"POST /", `{"id":1,"method":"GetTask"}`, CodeInvalidRequest, "jsonrpc must be", nil},
		{"PUT /", rpc("GetTask", `{"id":"T"}`), CodeInvalidRequest, "POST", nil},
		{"POST /", rpc("GetTask", `["T"]`), CodeInvalidParams, "must be an object", nil},
		{"POST /", rpc("GetTask", `{}`), CodeInvalidParams, "must name a task", nil},
		{"POST /", rpc("GetTask", `{"id":5}`), CodeInvalidParams, "id must be a string", nil},
		{"POST /", rpc("GetTask", `{"id":"T\nSECRET"}`), CodeInvalidParams, "control character", nil},
		{"POST /", rpc("GetTask", `{"id":"`+strings.Repeat("x", maxID+1)+`"}`), CodeInvalidParams, "at most 512 bytes", nil},
		{"POST /", rpc("GetTask", `{"id":"T","taskId":"SECRET"}`), CodeInvalidParams, "task is named twice", nil},
		{"POST /", rpc("GetTask", `{"name":"SECRET"}`), CodeInvalidParams, "tasks/TASK", nil},
		{"POST /", rpc("SendMessage", `{}`), CodeInvalidParams, "needs a message", nil},
		{"POST /", rpc("SendMessage", `{"message":{},"request":{}}`), CodeInvalidParams, "two spellings", nil},
		{"POST /", message(`"taskId":"T","task_id":"SECRET"`), CodeInvalidParams, "message.taskId is given in two spellings", nil},
		{"POST /", message(`"taskId":null,"task_id":"SECRET"`), CodeInvalidParams, "two spellings", nil},
		{"POST /", message(`"TaskID":"SECRET"`), CodeInvalidParams, "message.taskId is written in the wrong case", nil},
		{"POST /", message(`"ta\u017f\u212aId":"SECRET"`), CodeInvalidParams, "wrong case", nil},
		{"POST /", message(`"referenceTaskIds":"SECRET"`), CodeInvalidParams, "must be an array", nil},
		{"POST /", message(`"referenceTaskIds":[["SECRET"]]`), CodeInvalidParams, "must be a string", nil},
		{"POST /", message(`"parts":[],"content":[]`), CodeInvalidParams, "two spellings", nil},
		{"POST /", part(`"text":["SECRET"]`), CodeInvalidParams, "must be a string", nil},
		{"POST /", part(`"text":"{\"a\":1,\"a\":\"SECRET\",\"a\":1}"`), CodeInvalidParams, "three times", nil},
		{"POST /", part(`"text":"` + strings.Repeat("[", 101) + strings.Repeat("]", 101) + `"`), CodeRefused, "nested too deeply", nil},
		{"POST /a", rpc("GetTask", `{"id":"T","tenant":"SECRET"}`), CodeInvalidParams, "tenant is named twice", nil},
		{"POST /", part(`"text":"a","url":"SECRET"`), CodeInvalidParams, "message.parts has a part with two contents", nil},
		{"POST /", part(`"file":{"uri":"SECRET","bytes":"AA=="}`), CodeInvalidParams, "two contents", nil},
		{"POST /", part(`"file":{"uri":"u"},"mediaType":"SECRET"`), CodeInvalidParams, "both inside and outside", nil},
		{"POST /", part(`"kind":"text","file":{"uri":"SECRET"}`), CodeInvalidParams, "kind is not that of its content", nil},
		{"POST /", part(`"data":` + strings.Repeat("[", 100) + strings.Repeat("]", 100)), CodeRefused, "nested too deeply", nil},
		{"POST /", message(`"x":[` + strings.Repeat("0,", jsontree.MaxNodes) + `0]`), CodeRefused, "JSON values", nil},
		{"POST /", rpc("SendMessage", `{"message":{},"configuration":{"taskPushNotificationConfig":{"taskId":"SECRET","url":"u"}}}`), CodeInvalidParams, "names a task that the message does not", nil},
		{"POST /", rpc("SendMessage", `{"message":{},"configuration":{"taskPushNotificationConfig":{"url":"u"},"pushNotification":{"url":"SECRET"}}}`), CodeInvalidParams, "webhook is named twice", nil},
		{"POST /", rpc(string(PushCreate), `{"taskId":"T","url":"u","config":{"url":"SECRET"}}`), CodeInvalidParams, "webhook is named twice", nil},
		{"POST /", rpc(string(PushCreate), `{"taskId":"T"}`), CodeInvalidParams, "needs a url", nil},
		{"POST /", rpc("x/y", `{"id":"T","taskId":"SECRET"}`), CodeInvalidParams, "named twice", nil},
		{"POST /", rpc("x/y", `{"configuration":{"pushNotificationConfig":{"url":"SECRET"}}}`), CodeInvalidParams, "cannot set a webhook", nil},
		{"POST /", rpc("ListTasks", `{"pageSize":101}`), CodeInvalidParams, "pageSize", nil},
		{"POST /", rpc("ListTasks", `{"historyLength":-1}`), CodeInvalidParams, "historyLength", nil},
		{"POST /", rpc("ListTasks", `{"status":"SECRET"}`), CodeInvalidParams, "task state", nil},
		{"POST /", rpc("ListTasks", `{"statusTimestampAfter":"SECRET"}`), CodeInvalidParams, "must be a time", nil},
		{"POST /", message(""), CodeContentType, "uncompressed", []string{"Content-Encoding", "gzip"}},
		{"POST /", message(""), CodeContentType, "UTF-8", []string{"Content-Type", "application/json; charset=utf-16"}},
		{"POST /", message(""), CodeContentType, "application/json", []string{"Content-Type", "text/plain"}},
		{"POST /", message(""), CodeVersion, "1.0 or 0.3", []string{"A2A-Version", "2.0"}},
		{"POST /?A2A-Version=9.9", message(""), CodeVersion, "1.0 or 0.3", nil},
		{"POST /tasks/T:cancel", `{"id":"SECRET"}`, CodeInvalidParams, "task is named twice", nil},
		{"GET /tasks/T?id=SECRET", "", CodeInvalidParams, "task is named twice", nil},
		{"POST /v1/tasks/T/pushNotificationConfigs", `{"config":{"name":"tasks/SECRET/pushNotificationConfigs/P","pushNotificationConfig":{"url":"u"}}}`, CodeInvalidParams, "task is named twice", nil},
		{"POST /a/message:send?tenant=SECRET", `{"message":{}}`, CodeInvalidParams, "tenant is named twice", nil},
		{"POST /a/message:send", `{"tenant":"SECRET","message":{}}`, CodeInvalidParams, "tenant is named twice", nil},
		{"GET /tasks?contextId=a&contextId=SECRET", "", CodeInvalidParams, "in the query twice", nil},
		{"GET /tasks?contextId=a&context_id=SECRET", "", CodeInvalidParams, "two spellings", nil},
		{"GET /tasks?includeArtifacts=SECRET", "", CodeInvalidParams, "true or false", nil},
		{"GET /tasks?contextId=%FF", "", CodeInvalidParams, "UTF-8", nil},
		{"GET /tasks/T/pushNotificationConfigs/..%2F..%2FSECRET", "", CodeInvalidParams, "no slash", nil},
		{"GET /tasks/%2E%2E", "", CodeInvalidParams, "dots", nil},
		{"GET /tasks/%FF", "", CodeInvalidParams, "must be text", nil},
		{"GET /TASKS/T", "", CodeUnknownMethod, "no such", nil},
		{"GET /message:send", "", CodeUnknownMethod, "no such", nil},
		{"GET /a/b/tasks/T", "", CodeUnknownMethod, "no such", nil},
		{"POST /a2a.v1.A2AService/GetTask", "", CodeUnknownMethod, "A2A 1.0", []string{"Content-Type", typeGRPC}},
		{"POST " + grpcService + "GetTask", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00", CodeParse, "exactly one", []string{"Content-Type", typeGRPC}},
		{"POST " + grpcService + "GetTask", "\x01\x00\x00\x00\x00", CodeContentType, "uncompressed", []string{"Content-Type", typeGRPC}},
		{"POST " + grpcService + "GetTask", "\x00\x00\x00\x00\x01\xff", CodeParse, "not a valid message", []string{"Content-Type", typeGRPC}},
		{"POST " + grpcService + "GetTask", "\x00\x00\x00\x00\x00", CodeContentType, typeGRPC, []string{"Content-Type", "application/grpc-web"}},
	} {
		_, err := decode(incoming(c.line, c.body, c.headers...))
		f, ok := errors.AsType[*Fault](err)
		if !ok || f.Code != c.code || !strings.Contains(f.Message, c.want) || strings.Contains(f.Message, "SECRET") {
			t.Errorf("%s %.150s\n got %#v\nwant code %d and %q, quoting no input", c.line, c.body, err, c.code, c.want)
		}
	}
}

func TestV1InThePathIsATenantOnlyFor10(t *testing.T) {
	if q := mustDecode(t, "GET /v1/tasks/T", "", "A2A-Version", "1.0"); q.Dialect != V1 || q.Tenant != "v1" {
		t.Errorf("dialect %d, tenant %q", q.Dialect, q.Tenant)
	}
}

func TestTheMethodChoosesTheDialect(t *testing.T) {
	q := mustDecode(t, "POST /", rpc("tasks/get", `{"id":"T"}`), "A2A-Version", "1.0")
	if got := upstream(t, q).Header.Get("A2A-Version"); got != "0.3" {
		t.Errorf("sent version %q with a 0.3 method", got)
	}
}

func TestUpstreamKeepsTheEndpointsPath(t *testing.T) {
	u, _ := url.Parse("https://agent.test/a%20b/rest/?v=2")
	out, err := mustDecode(t, "GET /tasks/T?historyLength=1", "").Upstream(context.Background(), u)
	if want := "https://agent.test/a%20b/rest/tasks/T?historyLength=1&v=2"; err != nil || out.URL.String() != want {
		t.Errorf("got %v, %v; want %s", out.URL, err, want)
	}
	if _, err := call(REST, V1, List).GetFor("../x").Upstream(context.Background(), u); err == nil {
		t.Error("an id with a slash went into a path")
	}
}

func TestList(t *testing.T) {
	want := ListQuery{StateCanceled, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), 5, "next"}
	for _, r := range []*http.Request{
		incoming("POST /", rpc("tasks/list", `{"context_id":"C","status":"canceled","page_size":5,"page_token":"next","last_updated_after":"2026-01-02T03:04:05Z","history_length":2}`)),
		incoming("GET /v1/tasks?contextId=C&status=TASK_STATE_CANCELLED&pageSize=5&pageToken=next&lastUpdatedAfter=2026-01-02T03:04:05Z&historyLength=2", ""),
		grpcRequest(t, List, `{"contextId":"C","status":5,"pageSize":5,"pageToken":"next","statusTimestampAfter":"2026-01-02T03:04:05Z","historyLength":2}`),
	} {
		q, err := decode(r)
		if err != nil || q.List != want || q.ContextID != "C" {
			t.Fatalf("%s: got %+v, %v", r.URL, q, err)
		}
		get, err := decode(upstream(t, q.GetFor("T")))
		if err != nil || get.Op != Get || get.TaskID != "T" || get.rest.Get("historyLength").Text() != "2" {
			t.Errorf("%s: the row's request is %+v, %v", r.URL, get, err)
		}
	}
}

func TestContentIsTheSameInEveryDialect(t *testing.T) {
	v1 := `{"message":{"parts":[{"text":"a\nb"},{"data":{"n":1}},{"url":"U","mediaType":"M","filename":"N"},{"raw":"AA=="}]}}`
	for _, r := range []*http.Request{
		incoming("POST /message:send", v1),
		grpcRequest(t, Send, v1),
		incoming("POST /", rpc("message/send", `{"message":{"parts":[{"kind":"text","text":"a\nb"},{"kind":"data","data":{"n":1}},{"kind":"file","file":{"uri":"U","mimeType":"M","name":"N"}},{"file":{"bytes":"AA=="}}]}}`)),
		incoming("POST /v1/message:send", `{"message":{"content":[{"text":"a\nb"},{"data":{"data":{"n":1}}},{"file":{"fileWithUri":"U","mimeType":"M","name":"N"}},{"file":{"fileWithBytes":"AA=="}}]}}`),
	} {
		q, err := decode(r)
		if err != nil {
			t.Fatal(err)
		}
		c := q.Content()
		if !reflect.DeepEqual(c.Texts, []string{"a\nb"}) || len(c.Data) != 1 || !reflect.DeepEqual(c.Files, []File{{"N", "M", "U"}, {}}) {
			t.Fatalf("%s: got %+v", r.URL, c)
		}
		wantJSON(t, string(c.Data[0]), `{"n":1}`)
	}
}

func TestPartsAreCanonical(t *testing.T) {
	parts := func(s string) []byte {
		return mustDecode(t, "POST /message:send", `{"message":{"parts":`+s+`}}`).Canonical()
	}
	one := parts(`[{"data":{"a":"é","n":12345678901234567890},"mediaType":"m"}]`)
	if !bytes.Equal(one, parts(`[ {"media_type":"m", "data":{"n":12345678901234567890, "a":"\u00e9"}} ]`)) {
		t.Error("order, spacing or escapes changed the parts")
	}
	if bytes.Equal(one, parts(`[{"data":{"a":"é","n":12345678901234567891},"mediaType":"m"}]`)) {
		t.Error("two amounts are one")
	}
}

func TestAHeldCallIsSentAsItWasStored(t *testing.T) {
	q := mustDecode(t, "POST /", requests[0].body)
	if shown := string(q.MessageJSON()); strings.Contains(shown, `"credentials"`) || strings.Contains(shown, `"token"`) || !strings.Contains(shown, "12345678901234567890") {
		t.Errorf("a person is shown %s", shown)
	}
	stored, err := q.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	held, err := UnmarshalRequest(stored)
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, string(readBody(upstream(t, held.Unattended("c1")))), `{"jsonrpc":"2.0","id":"c1","method":"SendMessage","params":`+string(q.paramsAsWritten())+`}`)
	e := q.Clone()
	if e.DropBody(); e.message != nil || e.rest != nil || string(e.id) != "7" {
		t.Errorf("the envelope is %+v", e)
	}
}
