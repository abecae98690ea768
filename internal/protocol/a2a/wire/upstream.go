package wire

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
)

// Upstream builds the request that the agent gets at an interface's URL. Nothing
// in it is copied from the caller's path, query or headers. It has no GetBody,
// so a transport cannot send a message twice.
func (q *Request) Upstream(ctx context.Context, endpoint *url.URL) (*http.Request, error) {
	u := *endpoint
	out := http.Request{Method: http.MethodPost, URL: &u, Host: u.Host, Header: make(http.Header, 8)}
	contentType, accept := typeJSON, typeJSON
	if q.Op.Streams() || q.acceptsSSE && q.Op.Extension() {
		accept = typeSSE
	}
	var body []byte
	var err error
	switch q.Binding {
	case JSONRPC:
		body = q.rpcCall().JSON()
	case REST:
		if err = q.restTarget(&out); out.Method == http.MethodPost {
			body = q.params().JSON()
		}
	case GRPC:
		u.Path, u.RawPath, u.RawQuery = grpcService+string(q.Op), "", ""
		contentType, accept = typeGRPC, typeGRPC
		out.Header["Te"] = []string{"trailers"}
		body, err = toFrame(q.params(), grpcMethod(q.Op).Input())
	}
	if err != nil {
		return nil, err
	}
	values := []string{q.Dialect.Version(), accept, contentType}
	out.Header[versionHeader], out.Header["Accept"] = values[0:1:1], values[1:2:2]
	if body != nil {
		out.Header["Content-Type"] = values[2:]
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return out.WithContext(ctx), nil
}

var rpcVersion = []byte(`"2.0"`)

func (q *Request) rpcCall() *node {
	method := string(q.Op)
	if o := operations[q.Op]; o != nil && q.Dialect == JSONRPC03 {
		method = o.method03
	}
	var id *node
	if q.id != nil {
		id = literal("id", q.id)
	}
	params := member("params", q.params())
	if q.Op == ExtendedCard && q.Dialect == JSONRPC03 && params.First() == nil {
		params = nil // that method has none
	}
	return q.envelope.With(literal("jsonrpc", rpcVersion), id, text("method", method), params)
}
