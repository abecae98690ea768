package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// Translate says in which binding and dialect the agent is to be called. Without
// it, that is the caller's own. The reply is translated back as it is written.
// The error is a *Fault that says what the agent's dialect cannot express.
func (q *Request) Translate(b Binding, d Dialect) error {
	to := form{binding: b, dialect: d}
	if b == q.Binding && d == q.Dialect {
		to = q.callerForm()
	}
	q.agent, q.content = &to, nil
	if q.Push != nil && d.Version() != q.Dialect.Version() {
		q.Push.Version = q.Dialect.Version()
	}
	if to == q.from {
		return nil
	}
	if q.Op.Extension() {
		return &Fault{Code: CodeUnsupported, Message: "an extension's method cannot be translated, and the agent has no JSON-RPC interface"}
	}
	asked := cmp.Or(q.configuration, q.rest).Get("historyLength")
	q.noHistory = d != V1 && q.from.dialect == V1 && asked.Text() == "0"
	if q.Op == List { // hopguard answers it
		return nil
	}
	if err := q.canTranslate(to); err != nil {
		return &Fault{Code: CodeUnsupported, Message: err.Error()}
	}
	return nil
}

func (q *Request) canTranslate(to form) error {
	if q.envelope.First() != nil && to.binding != JSONRPC {
		return fmt.Errorf("the agent speaks %s, which cannot express a member beside jsonrpc, id, method and params", to.binding)
	}
	if to.binding == REST && !q.fitsInPath() {
		return errUnsafeSegment
	}
	// With no id, the path would be that of all the task's configurations.
	if op := q.agentOp(to.dialect); to.binding == REST && (op == PushGet || op == PushDelete) && q.configID(to.dialect) == "" {
		return errors.New("the agent speaks HTTP+JSON, which needs the id of the push configuration")
	}
	params, err := q.params(to)
	if err != nil || to.binding != GRPC {
		return err
	}
	if _, err := toFrame(params, grpcMethod(q.agentOp(V1)).Input()); errors.Is(err, errInexact) {
		return fmt.Errorf("the agent speaks gRPC, and %w", err)
	} else if err != nil {
		return fmt.Errorf("the agent speaks gRPC, and this is %w", err)
	}
	return nil
}

// AgentBinding returns the binding in which the agent is called.
func (q *Request) AgentBinding() Binding { return q.agentForm().binding }

// AgentDialect returns the dialect in which the agent is called.
func (q *Request) AgentDialect() Dialect { return q.agentForm().dialect }

// Upstream builds the request that the agent gets at an interface's URL. Nothing
// in it is copied from the caller's path, query or headers. It has no GetBody,
// so that a transport cannot send a message twice.
func (q *Request) Upstream(ctx context.Context, endpoint *url.URL) (*http.Request, error) {
	to := q.agentForm()
	params, err := q.params(to)
	if err != nil {
		return nil, err
	}
	u := *endpoint
	out := http.Request{Method: http.MethodPost, URL: &u, Host: u.Host, Header: make(http.Header, 8)}
	contentType, accept := typeJSON, typeJSON
	if q.Op.Streams() || q.client.acceptsSSE && q.Op.Extension() {
		accept = typeSSE
	}
	var body []byte
	switch op := q.agentOp(to.dialect); to.binding {
	case JSONRPC:
		body = q.rpcCall(op, to.dialect, params).JSON()
	case REST:
		body, err = q.restCall(&out, op, to.dialect, params)
	case GRPC:
		u.Path, u.RawPath, u.RawQuery = grpcService+string(op), "", ""
		contentType, accept = typeGRPC, typeGRPC
		out.Header["Te"] = []string{"trailers"}
		body, err = toFrame(params, grpcMethod(op).Input())
	}
	if err != nil {
		return nil, err
	}
	values := []string{to.dialect.Version(), accept, contentType} // one allocation for three headers
	out.Header[versionHeader], out.Header["Accept"] = values[0:1:1], values[1:2:2]
	if body != nil {
		out.Header["Content-Type"] = values[2:]
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return out.WithContext(ctx), nil
}

var rpcVersion = []byte(`"2.0"`)

func (q *Request) rpcCall(op Op, d Dialect, params *node) *node {
	method := string(op)
	if o := operations[op]; o != nil && d == JSONRPC03 {
		method = o.method03
	}
	var id *node
	switch {
	case q.id != nil:
		id = literal("id", q.id)
	case q.Binding != JSONRPC: // with no id the agent would take it for a notification, and not answer
		id = number("id", 1)
	}
	params.Rename("params")
	if op == ExtendedCard && d == JSONRPC03 && params.First() == nil {
		params = nil // that method has none
	}
	return q.envelope.With(literal("jsonrpc", rpcVersion), id, text("method", method), params)
}
