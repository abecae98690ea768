package wire

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

// forwardsAsChecked fails unless the agent, reading the rebuilt request, would
// find the operation and the ids that hopguard found.
func forwardsAsChecked(t *testing.T, r *http.Request, body []byte) {
	q := Detect(r, r.URL.EscapedPath())
	if err := q.Decode(r, body, limits.Depth); err != nil {
		if _, ok := errors.AsType[*Fault](err); !ok {
			t.Fatalf("%v is not a fault", err)
		}
		return
	}
	q.Content()
	q.Canonical()
	out, err := q.Upstream(context.Background(), endpoint)
	if err != nil {
		t.Fatal(err)
	}
	again, err := decode(out)
	if err != nil {
		t.Fatalf("the rebuilt request is refused: %v", err)
	}
	checked := func(q *Request) []any {
		all := []any{q.Op, q.Dialect, q.TaskID, q.ContextID, q.References, q.List.State, q.List.PageToken, q.Content()}
		if q.Dialect == V1 {
			all = append(all, q.Tenant)
		}
		if q.Push != nil {
			all = append(all, q.Push.ID, q.Push.URL, q.Push.Token, q.Push.Credentials)
		} else if q.Op == PushGet || q.Op == PushDelete {
			all = append(all, q.ConfigID)
		}
		return all
	}
	if !reflect.DeepEqual(checked(q), checked(again)) {
		t.Fatalf("checked %q, forwarded %q", checked(q), checked(again))
	}
	for _, way := range ways {
		translated := q.Clone()
		if q.Op == List || translated.Translate(way.b, way.d) != nil {
			continue
		}
		out, err := translated.Upstream(context.Background(), endpoint)
		if err != nil {
			t.Fatalf("as %v it fails only when it is sent: %v", way, err)
		}
		again, err := decode(out)
		if err != nil || again.TaskID != q.TaskID || q.Op.Sends() && (again.ContextID != q.ContextID || !slices.Equal(again.References, q.References)) {
			t.Fatalf("as %v it reads as %+v, %v", way, again, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, c := range requests {
		verb, target, _ := strings.Cut(c.line, " ")
		f.Add(verb, target, "", []byte(c.body))
	}
	f.Add("GET", "/v1/tasks?status=1&includeArtifacts=true&pageToken=a", "1.0", []byte(nil))
	f.Fuzz(func(t *testing.T, verb, target, version string, body []byte) {
		if u, err := url.ParseRequestURI(target); err == nil {
			forwardsAsChecked(t, &http.Request{Method: verb, URL: u, Header: http.Header{"Content-Type": {typeJSON}, versionHeader: {version}}}, body)
		}
	})
}

var fuzzOps = []Op{Send, Stream, Get, Cancel, Subscribe, PushCreate, PushGet, PushList, PushDelete, ExtendedCard, List}

func FuzzGRPC(f *testing.F) {
	send := `{"message":{"taskId":"T","referenceTaskIds":["R"],"parts":[{"text":"hi"},{"data":{"a":[1,null]}},{"raw":"AA=="}]},"configuration":{"taskPushNotificationConfig":{"url":"U"}}}`
	f.Add(uint8(0), readBody(grpcRequest(f, Send, send)))
	f.Add(uint8(10), readBody(grpcRequest(f, List, `{"status":2,"statusTimestampAfter":"2026-01-02T03:04:05Z"}`)))
	f.Add(uint8(1), written(f, call(GRPC, V1, Stream), NewTask("T", "C", StateWorking, nil, "hi")).Body.Bytes())
	f.Fuzz(func(t *testing.T, op uint8, body []byte) {
		q := call(GRPC, V1, fuzzOps[int(op)%len(fuzzOps)])
		forwardsAsChecked(t, grpcCall(q.Op, nil), body)
		if q.Op != List {
			resp := response(200, typeGRPC, bytes.NewReader(body))
			resp.Trailer = http.Header{"Grpc-Status": {"0"}}
			passesAsChecked(t, q, resp)
		}
	})
}

// lacksStatus reports whether e is a task that only its kind field shows to be one.
func lacksStatus(e *Event) bool { return e.Kind == KindTask && e.body.Get("status") == nil }

// passesAsChecked fails unless the caller, reading the rebuilt reply, would find
// the events that hopguard found, with nothing in them that the walk missed.
func passesAsChecked(t *testing.T, q *Request, resp *http.Response) {
	all, _ := events(q, resp, Limits{Body: 1 << 20, Event: 1 << 20, Depth: 100})
	for _, e := range all {
		hidden := func(s string) string { return strings.ReplaceAll(s, "\u200b", "") }
		if e.Kind == KindKeepAlive || cleanAll(e, hidden) != nil {
			continue
		}
		rec := written(t, q, e)
		again, err := events(q, rec.Result(), Limits{Body: 1 << 24, Event: 1 << 24, Depth: 110})
		if e.Kind == KindError {
			for _, way := range ways {
				written(t, call(way.b, way.d, Get), e)
			}
		}
		if e.Kind == KindError || e.Kind == KindOther || lacksStatus(e) {
			continue // these have no shape to compare
		}
		if err != nil || len(again) != 1 {
			t.Fatalf("the rebuilt reply is refused: %v: %s", err, rec.Body)
		}
		if a := again[0]; a.Kind != e.Kind || a.TaskID != e.TaskID || a.ContextID != e.ContextID || a.State != e.State || !reflect.DeepEqual(a.OtherTasks(), e.OtherTasks()) {
			t.Fatalf("checked %+v, passed on %+v", e, a)
		}
		if e.Kind > KindArtifact {
			continue
		}
		visit(e.body, func(n *node) {
			if n.Tag == roleBytes {
				n.SetText("")
			}
		})
		for _, way := range ways {
			n, err := e.clone().spell(form{binding: way.b, dialect: way.d}, way.d != JSONRPC03)
			if err != nil || !jsontext.Value(n.JSON()).IsValid() || bytes.Contains(n.Canonical(), []byte("\u200b")) {
				t.Fatalf("as %v it is invalid, or the walk missed a string: %s, %v", way, n.JSON(), err)
			}
			if other, err := decodeEvent(must(parse(n.JSON(), 0)), form{dialect: way.d}); err != nil || other.Kind != e.Kind || other.TaskID != e.TaskID || other.State != e.State {
				t.Fatalf("as %v, %s reads as %+v, %v", way, n.JSON(), other, err)
			}
		}
	}
}

func FuzzReply(f *testing.F) {
	ops := append([]Op{"x/y"}, fuzzOps[:len(fuzzOps)-1]...)
	ways := []*Request{call(JSONRPC, V1, ""), call(JSONRPC, JSONRPC03, ""), call(REST, V1, ""), call(REST, REST03, "")}
	f.Add(uint8(2), uint8(1), []byte(strings.ReplaceAll(dirtyTask, "BAD", "\u200b")))
	for _, c := range replies {
		for i := range ways {
			for j := range ops {
				if ways[i].Binding == c.q.Binding && ways[i].Dialect == c.q.Dialect && ops[j] == c.q.Op {
					f.Add(uint8(i), uint8(j), []byte(c.body))
				}
			}
		}
	}
	f.Fuzz(func(t *testing.T, way, op uint8, body []byte) {
		w := ways[int(way)%len(ways)]
		passesAsChecked(t, call(w.Binding, w.Dialect, ops[int(op)%len(ops)]), response(200, typeJSON, bytes.NewReader(body)))
		if e, err := ParseNotification(body, limits.Depth); err == nil && !lacksStatus(e) {
			for _, version := range []string{"", "0.3", "1.0"} {
				out, _ := e.Notification(PushConfig{Version: version})
				if again, err := ParseNotification(out, 0); err != nil || version == "" && again.Kind != e.Kind || again.TaskID != e.TaskID {
					t.Fatalf("the rebuilt notification %s reads as %+v, %v", out, again, err)
				}
			}
		}
	})
}

func FuzzStream(f *testing.F) {
	f.Add([]byte(fieldStream))
	f.Fuzz(func(t *testing.T, stream []byte) {
		passesAsChecked(t, call(REST, V1, Stream), response(200, typeSSE, bytes.NewReader(stream)))
	})
}
