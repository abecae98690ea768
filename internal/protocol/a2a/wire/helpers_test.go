package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	limits   = Limits{Body: 16 << 20, Event: 16 << 20, Depth: 100}
	endpoint = &url.URL{Scheme: "http", Host: "agent.test", Path: "/"}
)

// incoming builds a request from a line such as "GET /tasks/1".
func incoming(line, body string, headers ...string) *http.Request {
	verb, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(verb, target, strings.NewReader(body))
	r.Header.Set("Content-Type", typeJSON)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func decode(r *http.Request) (*Request, error) {
	body := readBody(r)
	q := Detect(r, r.URL.EscapedPath())
	return q, q.Decode(r, body, limits.Depth)
}

func readBody(r *http.Request) []byte {
	if r.Body == nil {
		return nil
	}
	body, _ := io.ReadAll(r.Body)
	return body
}

func mustDecode(t testing.TB, line, body string, headers ...string) *Request {
	t.Helper()
	q, err := decode(incoming(line, body, headers...))
	if err != nil {
		t.Fatalf("%s %s: %v", line, body, err)
	}
	return q
}

func rpc(method, params string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
}

func result(r string) string { return `{"jsonrpc":"2.0","id":7,"result":` + r + `}` }

func upstream(t testing.TB, q *Request) *http.Request {
	t.Helper()
	out, err := q.Upstream(context.Background(), endpoint)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func canonical(t testing.TB, s string) string {
	t.Helper()
	if s == "" {
		return ""
	}
	b, err := jsontext.AppendFormat(nil, s, jsontext.ReorderRawObjects(true))
	if err != nil {
		t.Fatalf("%v in %s", err, s)
	}
	return string(b)
}

func wantJSON(t testing.TB, got, want string) {
	t.Helper()
	got, want = canonical(t, got), canonical(t, want)
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func response(status int, contentType string, body io.Reader) *http.Response {
	return &http.Response{
		StatusCode: status, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(body),
		ContentLength: -1,
	}
}

func jsonResponse(status int, body string) *http.Response {
	return response(status, typeJSON, strings.NewReader(body))
}

// events reads a reply to its end.
func events(q *Request, resp *http.Response, lim Limits) ([]*Event, error) {
	r, err := ReadReply(q, resp, lim)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	var all []*Event
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, e)
	}
}

func oneEvent(t testing.TB, q *Request, resp *http.Response) *Event {
	t.Helper()
	all, err := events(q, resp, limits)
	if err != nil || len(all) != 1 {
		t.Fatalf("got %d events, error %v", len(all), err)
	}
	return all[0]
}

func written(t testing.TB, q *Request, all ...*Event) *httptest.ResponseRecorder {
	t.Helper()
	rec := httptest.NewRecorder()
	w := NewWriter(rec, q)
	for _, e := range all {
		if err := w.Send(e.clone()); err != nil {
			t.Fatal(err)
		}
	}
	w.Close()
	return rec
}

// call is a request as far as replies care.
func call(b Binding, d Dialect, op Op) *Request {
	return &Request{Binding: b, Dialect: d, Op: op, id: []byte("7"), from: form{binding: b, dialect: d}, client: client{acceptsSSE: op.Streams()}}
}

func grpcRequest(t testing.TB, op Op, params string) *http.Request {
	t.Helper()
	n, err := parse([]byte(params), 0)
	if err != nil {
		t.Fatal(err)
	}
	frame, err := toFrame(n, grpcMethod(op).Input())
	if err != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequest(http.MethodPost, grpcService+string(op), bytes.NewReader(frame))
	r.Header.Set("Content-Type", typeGRPC)
	return r
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
