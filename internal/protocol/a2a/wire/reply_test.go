package wire

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

const (
	v1Task    = `{"id":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"},"x":12345678901234567890}`
	rpc03Task = `{"kind":"task","id":"T","contextId":"C","status":{"state":"completed"}}`
)

var replies = []struct {
	name     string
	q        *Request
	status   int
	body     string
	kind     Kind
	want     string // if it differs from body
	notFound bool
}{
	{name: "V1 send", q: call(JSONRPC, V1, Send), body: result(`{"task":` + v1Task + `,"y":1}`)},
	{name: "V1 get", q: call(JSONRPC, V1, Get), body: result(v1Task)},
	{name: "a bare task to a 1.0 send", q: call(REST, V1, Send), body: v1Task, want: `{"task":` + v1Task + `}`},
	{name: "JSONRPC03 send", q: call(JSONRPC, JSONRPC03, Send), body: result(rpc03Task)},
	{name: "no kind, another rpc id", q: call(JSONRPC, JSONRPC03, Get), want: result(rpc03Task),
		body: `{"id":9,"error":null,"result":{"id":"T","context_id":"C","artifacts":null,"status":{"state":"completed"}}}`},
	{name: "REST03 message", q: call(REST, REST03, Send), kind: KindMessage, body: `{"msg":{"parts":[{"text":"hi"}]}}`, want: `{"message":{"content":[{"text":"hi"}]}}`},
	{name: "half an emoji", q: call(REST, V1, Send), kind: KindMessage, body: `{"message":{"parts":[{"text":"a\ud83d."},{"text":"\\ud83d"},{"text":"\ude00"}]}}`,
		want: `{"message":{"parts":[{"text":"a\ufffd."},{"text":"\\ud83d"},{"text":"\ufffd"}]}}`},
	{name: "an emoji across two parts", q: call(REST, V1, Send), kind: KindMessage, body: `{"message":{"parts":[{"text":"a\ud83d"},{"text":"\ude00b"}]}}`,
		want: `{"message":{"parts":[{"text":"a"},{"text":"\ud83d\ude00b"}]}}`},
	{name: "JSONRPC03 config", q: call(JSONRPC, JSONRPC03, PushGet), kind: KindPushConfigs, body: result(`{"taskId":"T","pushNotificationConfig":{"id":"P","url":"U","token":"k","authentication":{"schemes":["Basic"],"credentials":"c"}}}`)},
	{name: "JSONRPC03 configs", q: call(JSONRPC, JSONRPC03, PushList), kind: KindPushConfigs, body: result(`[{"taskId":"T","pushNotificationConfig":{"url":"U"}}]`)},
	{name: "no JSONRPC03 configs", q: call(JSONRPC, JSONRPC03, PushList), kind: KindPushConfigs, body: result(`null`), want: result(`[]`)},
	{name: "REST03 configs", q: call(REST, REST03, PushList), kind: KindPushConfigs, body: `{"configs":[{"name":"tasks/T/pushNotificationConfigs/P","pushNotificationConfig":{"id":"P","url":"U"}}],"nextPageToken":"n"}`},
	{name: "V1 config", q: call(REST, V1, PushCreate), status: 201, kind: KindPushConfigs, body: `{"taskId":"T","id":"P","url":"U","authentication":{"scheme":"Bearer","credentials":"c"}}`},
	{name: "deleted, 204", q: call(REST, V1, PushDelete), status: 204, kind: KindEmpty, want: `{}`},
	{name: "deleted, no result", q: call(JSONRPC, JSONRPC03, PushDelete), kind: KindEmpty, body: `{"jsonrpc":"2.0","id":7}`, want: result(`null`)},
	{name: "card", q: call(REST, V1, ExtendedCard), kind: KindCard, body: `{"name":"n","skills":[]}`},
	{name: "extension", q: call(JSONRPC, V1, "x/y"), kind: KindOther, body: result(`{"paused":true,"message":"ok"}`)},
	{name: "extension scalar", q: call(JSONRPC, V1, "x/y"), kind: KindOther, body: result(`"ok"`)},
	{name: "extension task", q: call(JSONRPC, V1, "x/y"), body: result(`{"task":` + v1Task + `}`)},
	{name: "content blocks", q: call(JSONRPC, JSONRPC03, Send), kind: KindMessage, body: result(`{"kind":"message","parts":[{"kind":"text","text":[{"type":"text","text":"x"},{"type":"tool_use"}]}]}`)},
	{name: "0.3 spelling in 1.0", q: call(JSONRPC, V1, "x/y"), kind: KindStatus, body: result(`{"statusUpdate":{"kind":"status-update","taskId":"T","final":true,
		"status":{"state":"working","message":{"kind":"message","role":"agent","parts":[{"kind":"file","file":{"uri":"U","x":1}}]}}}}`)},
	{name: "1.0 spelling in 0.3", q: call(JSONRPC, JSONRPC03, Send), kind: KindMessage, body: result(`{"kind":"message","role":"ROLE_AGENT","parts":[{"kind":"file","url":"U"},{"kind":"data","data":[1]},{"kind":"other"}]}`)},
	{name: "REST03 parts", q: call(REST, REST03, Send), kind: KindMessage, body: `{"message":{"role":2,"content":[{"data":{"data":{"a":1},"x":1}},{"data":{"a":1}},{"data":{}},
		{"file":{"fileWithBytes":"YUdrPQ==","name":"N"}},{"file":{"name":"N"}}]}}`},
	{name: ".NET config", q: call(JSONRPC, V1, PushGet), kind: KindPushConfigs, body: result(`{"id":"P","taskId":"T","pushNotificationConfig":{"id":"P","url":"U"}}`),
		want: result(`{"id":"P","taskId":"T","url":"U","pushNotificationConfig":{"id":"P","url":"U"}}`)},
	{name: "JSON-RPC error", q: call(JSONRPC, V1, Get), kind: KindError, notFound: true, body: `{"jsonrpc":"2.0","id":7,"error":{"code":-32001,"message":"m"}}`},
	{name: "JSON-RPC error, 500", q: call(JSONRPC, JSONRPC03, Get), status: 500, kind: KindError, body: `{"jsonrpc":"2.0","id":7,"error":{"code":-32603,"message":"m"}}`},
	{name: "REST error", q: call(REST, V1, Get), status: 404, kind: KindError, notFound: true, body: `{"error":{"code":404,"status":"NOT_FOUND","message":"m"}}`},
	{name: "REST03 error", q: call(REST, REST03, Subscribe), status: 409, kind: KindError, body: `{"code":-32002,"message":"m"}`},
}

func TestRepliesAreRebuilt(t *testing.T) {
	for _, c := range replies {
		t.Run(c.name, func(t *testing.T) {
			e := oneEvent(t, c.q, jsonResponse(max(c.status, 200), c.body))
			if e.Kind != c.kind || e.NotFound() != c.notFound {
				t.Fatalf("kind %d, not found %t", e.Kind, e.NotFound())
			}
			if e.Kind == KindTask && (e.TaskID != "T" || e.ContextID != "C" || e.State != StateCompleted) {
				t.Errorf("got %+v", e)
			}
			rec, want, status := written(t, c.q, e), c.body, 200
			if c.want != "" {
				want = c.want
			}
			if c.status >= 400 {
				status = c.status
			}
			wantJSON(t, rec.Body.String(), want)
			if rec.Code != status || rec.Header().Get("Content-Type") != typeJSON {
				t.Errorf("status %d, headers %v", rec.Code, rec.Header())
			}
		})
	}
}

func TestRepliesThatAreNotPassedOn(t *testing.T) {
	send, get := call(JSONRPC, V1, Send), call(REST, V1, Get)
	for name, c := range map[string]struct {
		q    *Request
		resp *http.Response
		want error
	}{
		"a page":           {send, jsonResponse(200, "<html>"), nil},
		"nothing":          {send, jsonResponse(200, ""), nil},
		"no result":        {send, jsonResponse(200, `{"jsonrpc":"2.0","id":7}`), nil},
		"a string error":   {send, jsonResponse(200, `{"error":"x","result":{"task":`+v1Task+`}}`), nil},
		"two events":       {send, jsonResponse(200, result(`{"task":`+v1Task+`,"message":{"parts":[]}}`)), nil},
		"a false kind":     {send, jsonResponse(200, result(`{"task":{"kind":"message","id":"T"}}`)), nil},
		"an update":        {send, jsonResponse(200, result(`{"statusUpdate":{"taskId":"T"}}`)), nil},
		"no id":            {send, jsonResponse(200, result(`{"task":{"status":{}}}`)), nil},
		"hidden parts":     {send, jsonResponse(200, result(`{"message":{"Parts":[{"text":"x"}]}}`)), nil},
		"a repeated key":   {get, jsonResponse(200, `{"id":"T","id":"U","status":{}}`), jsontree.ErrDuplicateKey},
		"a message to get": {get, jsonResponse(200, `{"parts":[]}`), nil},
		"a redirect":       {get, jsonResponse(302, v1Task), nil},
		"a result in 500":  {get, jsonResponse(500, v1Task), nil},
		"a stream to get":  {get, response(200, typeSSE, strings.NewReader("data: "+v1Task+"\n\n")), nil},
		"no config":        {call(JSONRPC, V1, PushGet), jsonResponse(200, result("null")), nil},
		"401":              {get, jsonResponse(401, "no"), ErrCredential},
		"403":              {send, jsonResponse(403, "no"), ErrCredential},
		"Go's 401":         {send, jsonResponse(200, `{"error":{"code":-31401}}`), ErrCredential},
		"too long":         {get, jsonResponse(200, v1Task+strings.Repeat(" ", 1000)), ErrTooLarge},
		"too deep":         {get, jsonResponse(200, strings.Repeat("[", 101)), ErrTooLarge},
		"a bomb":           {get, gzipped(typeJSON, v1Task+strings.Repeat(" ", 100_000)), ErrTooLarge},
	} {
		all, err := events(c.q, c.resp, Limits{Body: 1000, Event: 1000, Depth: 100})
		if len(all) > 0 || err == nil || c.want != nil && !errors.Is(err, c.want) {
			t.Errorf("%s: %d events, error %v", name, len(all), err)
		}
	}
}

func TestMeterSeesACompressedFrameUnpacked(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = z.Write(make([]byte, 5000))
	_ = z.Close()
	frame := append([]byte{1, 0, 0, 0, byte(packed.Len())}, packed.Bytes()...)
	var seen bytes.Buffer
	lim := Limits{Meter: func(body io.Reader, _ int64) (io.Reader, error) { return io.TeeReader(body, &seen), nil }}
	if b, err := readFrame(bytes.NewReader(frame), 1<<20, lim.meter); err != nil || len(b) != 5000 || seen.Len() != 5000 {
		t.Errorf("read %d bytes and metered %d: %v", len(b), seen.Len(), err)
	}
}

func gzipped(contentType, body string) *http.Response {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, body)
	_ = z.Close()
	resp := response(200, contentType, &b)
	resp.Header.Set("Content-Encoding", "gzip")
	return resp
}

func TestCompressedRepliesAreRead(t *testing.T) {
	for _, resp := range []*http.Response{gzipped(typeJSON, v1Task), gzipped(typeSSE, "data: "+v1Task+"\n\n")} {
		if e := oneEvent(t, call(REST, V1, Subscribe), resp); e.TaskID != "T" {
			t.Errorf("got %+v", e)
		}
	}
}

func TestRenameReachesEveryID(t *testing.T) {
	const task = `{"id":"T","contextId":"C","vendor":{"task_id":"T"},"status":{"message":{"taskId":"T","contextId":"C"}},
		"metadata":{"adk_session_id":"C","run":[{"thread_id":"C"}],"note":"KEPT"},
		"artifacts":[{"contextId":"C","parts":[{"data":{"taskId":"KEPT"}}]}],
		"history":[{"taskId":"U","contextId":"D","referenceTaskIds":["V","T","U"]}]}`
	q := call(REST, V1, Get)
	e := oneEvent(t, q, jsonResponse(200, task))
	if got := e.OtherTasks(); !reflect.DeepEqual(got, []string{"U", "V"}) {
		t.Errorf("other tasks: %q", got)
	}
	e.Rename(strings.ToLower, func(id string) string { return id + `"` })
	wantJSON(t, written(t, q, e).Body.String(), strings.NewReplacer(`"T"`, `"t"`, `"U"`, `"u"`, `"V"`, `"v"`, `"C"`, `"C\""`, `"D"`, `"D\""`).Replace(task))
	if e.TaskID != "t" || e.ContextID != `C"` {
		t.Errorf("got %+v", e)
	}

	for op, body := range map[Op]string{
		Cancel:  `{"jsonrpc":"2.0","id":7,"error":{"code":-32002,"message":"m","data":[{"metadata":{"taskId":"T"}}]}}`,
		PushGet: result(`{"taskId":"T","id":"T","url":"u"}`),
	} {
		q := call(JSONRPC, V1, op)
		e := oneEvent(t, q, jsonResponse(200, body))
		e.Rename(strings.ToLower, nil)
		wantJSON(t, written(t, q, e).Body.String(), strings.ReplaceAll(body, `"T"`, `"t"`))
	}
}

func TestFaults(t *testing.T) {
	info := func(reason, more string) string {
		return `[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"` + reason + `","domain":"a2a-protocol.org","metadata":{"reason":"r"` + more + `}}]`
	}
	notFound := &Fault{Code: CodeTaskNotFound, Reason: "r", Message: "m", Call: "1"}
	denied := &Fault{Code: CodeRefused, Status: 403, Reason: "r", Message: "m", Call: "1"}
	restError := `"error":{"code":404,"status":"NOT_FOUND","message":"m","details":` + info("TASK_NOT_FOUND", "") + `}`
	for _, c := range []struct {
		q      *Request
		f      *Fault
		status int
		want   string
	}{
		{call(JSONRPC, V1, Get), notFound, 200, `{"jsonrpc":"2.0","id":7,"error":{"code":-32001,"message":"m","data":` + info("TASK_NOT_FOUND", "") + `}}`},
		{call(JSONRPC, V1, Stream), denied, 403, `{"jsonrpc":"2.0","id":7,"error":{"code":-31403,"message":"m","data":` + info("UNAUTHORIZED", `,"call":"1"`) + `}}`},
		{&Request{Dialect: JSONRPC03}, denied, 403, `{"jsonrpc":"2.0","id":null,"error":{"code":-31403,"message":"m","data":{"reason":"r","call":"1"}}}`},
		{call(REST, V1, Subscribe), notFound, 404, `{` + restError + `}`},
		{call(REST, REST03, Get), notFound, 404, `{"code":-32001,"message":"m",` + restError + `}`},
	} {
		rec := httptest.NewRecorder()
		NewWriter(rec, c.q).Fail(c.f)
		wantJSON(t, rec.Body.String(), c.want)
		if rec.Code != c.status || c.f.HTTPStatus(c.q) != c.status {
			t.Errorf("status %d, want %d", rec.Code, c.status)
		}
	}
}

// What hopguard composes must read back as an agent's own reply would.
func TestComposedEventsReadBack(t *testing.T) {
	for _, way := range ways {
		q := call(way.b, way.d, Stream)
		message := &Event{Kind: KindMessage, body: NewTask("T", "C", StateWorking, nil, "done").body.Get("status").Get("message")}
		rec := written(t, q,
			NewTask("T", "C", StateAuthRequired, nil, "held"),
			NewChunk("T", "C", "A", true, NewTextPart("tail")),
			message.AsTask("T", "C"))
		all, err := events(q, rec.Result(), limits)
		if err != nil || len(all) != 3 {
			t.Fatalf("%v: %d events, %v", way, len(all), err)
		}
		var texts []string
		for _, e := range all {
			for h := range e.Containers() {
				for p := range h.Parts() {
					texts = append(texts, p.Text())
				}
			}
		}
		if all[0].State != StateAuthRequired || all[1].ArtifactID != "A" || !all[1].Append || !all[1].LastChunk || all[2].State != StateCompleted ||
			!reflect.DeepEqual(texts, []string{"held", "held", "tail", "done"}) {
			t.Errorf("%v: got %s", way, rec.Body)
		}
	}
}

func TestTaskListsHaveArtifactsOnlyOnRequest(t *testing.T) {
	for query, want := range map[string]string{"": "", "?includeArtifacts=true": `,"artifacts":[]`} {
		q := mustDecode(t, "GET /tasks"+query, "")
		row := oneEvent(t, q.GetFor("T"), jsonResponse(200, `{"id":"T","status":{},"artifacts":[]}`))
		wantJSON(t, written(t, q, NewTaskList(q, []*Event{row}, "", 9, 50)).Body.String(),
			`{"tasks":[{"id":"T","status":{}`+want+`}],"nextPageToken":"","pageSize":50,"totalSize":9}`)
	}
}

func TestNotificationsKeepTheirForm(t *testing.T) {
	for body, wantType := range map[string]string{rpc03Task: typeJSON, `{"statusUpdate":{"taskId":"T","status":{"state":3}}}`: typeA2AJSON} {
		e, err := ParseNotification([]byte(body), 100)
		if err != nil || e.TaskID != "T" || e.State != StateCompleted {
			t.Fatalf("got %+v, %v", e, err)
		}
		out, contentType := e.Notification(PushConfig{})
		if wantJSON(t, string(out), body); contentType != wantType {
			t.Errorf("content type %s", contentType)
		}
	}
}
