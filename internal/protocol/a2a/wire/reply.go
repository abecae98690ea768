package wire

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/httpbody"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/internal/protocol/sse"
)

// A Reply is an agent's answer, read one event at a time.
type Reply struct {
	op        Op
	agentOp   Op // see Request.agentOp
	from      form
	noHistory bool
	lim       Limits
	resp      *http.Response
	body      io.Reader // resp's, decompressed and metered

	streaming bool
	sse       *sse.Reader
	mender    jsontree.Mender
	pending   *Event // a unary reply, until Next takes it
	followed  bool   // see Followed
	done      bool
}

// ReadReply starts to read the agent's answer to q. Unless that is a stream, it
// reads all of it. On an error it closes the response.
func ReadReply(q *Request, resp *http.Response, lim Limits) (*Reply, error) {
	from := agentsForm(q.AgentBinding(), q.AgentDialect())
	r := &Reply{op: q.Op, agentOp: q.agentOp(from.dialect), from: from, noHistory: q.noHistory, lim: lim, resp: resp}
	if err := r.start(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// agentsForm returns the form in which a reply is read. Nothing tells which SDK an
// agent has, so in REST03 a file is decoded twice whenever that is possible.
func agentsForm(b Binding, d Dialect) form { return form{b, d, d == REST03} }

func (r *Reply) start() error {
	status, contentType := r.resp.StatusCode, strings.ToLower(r.resp.Header.Get("Content-Type"))
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: HTTP %d", ErrCredential, status)
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return fmt.Errorf("HTTP %d: redirects are not followed; the agent's card must name the final URL", status)
	case r.from.binding == GRPC && (status != http.StatusOK || !strings.HasPrefix(contentType, typeGRPC)):
		return fmt.Errorf("HTTP %d, and not a gRPC reply", status)
	}
	inflated, size, err := httpbody.Inflate(r.resp)
	if err != nil {
		return err
	}
	r.body, err = r.lim.meter(inflated, size)
	if err != nil {
		return err
	}
	if r.from.binding == GRPC {
		r.streaming = r.op.Streams()
		if !r.streaming {
			r.pending, err = r.wholeGRPC()
		}
		return err
	}
	if status == http.StatusOK && strings.HasPrefix(contentType, typeSSE) {
		if !r.op.Streams() && !r.op.Extension() {
			return errors.New("an event stream in answer to a call that has none")
		}
		r.streaming, r.sse = true, sse.NewReader(r.body, r.lim.Event)
		return nil
	}
	data, err := httpbody.ReadAll(r.body, size, r.lim.Body)
	if err != nil {
		return err
	}
	r.pending, err = r.decode(data)
	if err != nil {
		return fmt.Errorf("HTTP %d: %w", status, err)
	}
	return nil
}

// Streaming reports whether the agent answered with a stream. An agent may answer
// a streaming call with one plain reply, and often does so for an error.
func (r *Reply) Streaming() bool { return r.streaming }

// Misunderstood reports whether the reply is the error that a JSON-RPC agent gives
// to a version of A2A that it does not speak. Old Python agents call such a request
// invalid. It must be called before Next.
func (r *Reply) Misunderstood() bool {
	if r.pending == nil || r.from.binding != JSONRPC {
		return false
	}
	form := r.pending.errorForm
	return form == codeForms[CodeUnknownMethod] || form == codeForms[CodeInvalidRequest] || form == codeForms[CodeVersion]
}

// Followed reports whether the last event was small, and the next has come already.
func (r *Reply) Followed() bool { return r.followed }

// Close releases the connection, and cancels a stream that has not ended.
func (r *Reply) Close() { _ = r.resp.Body.Close() }

// Next returns the next event, and io.EOF after the last. A reply that breaks
// off gives another error. Whether the stream ended too soon for its task is for the caller to judge.
func (r *Reply) Next() (*Event, error) {
	if r.done {
		return nil, io.EOF
	}
	if !r.streaming {
		e := r.pending
		r.pending, r.done = nil, true
		return e, nil
	}
	next := r.nextSSE
	if r.from.binding == GRPC {
		next = r.nextGRPC
	}
	e, err := next()
	if err != nil {
		return nil, err
	}
	r.done, e.streamed = e.Kind == KindError, true
	return e, nil
}

func (r *Reply) nextSSE() (*Event, error) {
	const small = 4 << 10
	event, err := r.sse.Next()
	r.followed = len(event.Data) <= small && r.sse.Ready()
	switch {
	case errors.Is(err, sse.ErrTooLarge):
		return nil, ErrTooLarge
	case err != nil:
		return nil, err
	case event.Data == nil:
		return &Event{Kind: KindKeepAlive}, nil
	}
	return r.decode(event.Data)
}

func (r *Reply) nextGRPC() (*Event, error) {
	limit := r.lim.Body
	if r.streaming {
		limit = r.lim.Event
	}
	b, err := readFrame(r.body, limit, r.lim.meter)
	if errors.Is(err, io.EOF) {
		status, err := readStatus(r.resp, r.lim.Depth)
		if err != nil {
			return nil, err
		}
		if status == nil {
			return nil, io.EOF
		}
		return r.agentError(status)
	}
	if err != nil {
		return nil, err
	}
	result, err := fromProto(b, grpcMethod(r.agentOp).Output(), r.lim.Depth)
	if err != nil {
		return nil, err
	}
	return r.result(result)
}

// wholeGRPC reads a unary reply to its end, because the status that follows the message can still make it an error.
func (r *Reply) wholeGRPC() (*Event, error) {
	first, err := r.nextGRPC()
	if err != nil || first.Kind == KindError {
		return first, httpbody.Unexpected(err)
	}
	second, err := r.nextGRPC()
	switch {
	case errors.Is(err, io.EOF):
		return first, nil
	case err == nil && second.Kind != KindError:
		return nil, errors.New("two messages in answer to a unary call")
	}
	return second, err
}
