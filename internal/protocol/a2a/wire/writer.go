package wire

import (
	"cmp"
	"errors"
	"io"
	"net/http"
)

// A Writer answers a request in its binding and dialect.
type Writer struct {
	w http.ResponseWriter
	q *Request

	started, streaming, ended bool
}

// NewWriter returns a Writer for the answer to q. It reads q each time it writes,
// so it can be made before q is decoded.
func NewWriter(w http.ResponseWriter, q *Request) *Writer { return &Writer{w: w, q: q} }

// Started reports whether the response's headers have been written.
func (w *Writer) Started() bool { return w.started }

// Streaming reports whether the answer is a stream that has begun and not ended.
func (w *Writer) Streaming() bool { return w.streaming && !w.ended }

// Send writes an event in the shape that the operation returns, and uses it up. Nothing can follow
// an error or a unary reply. If the event cannot be put into the caller's binding, nothing is written.
func (w *Writer) Send(e *Event) error {
	if w.ended {
		return errors.New("the reply has ended")
	}
	if e.Kind == KindError && (e.from.binding != w.q.Binding || e.from.dialect != w.q.Dialect) {
		e = e.translateError(w.q.callerForm())
	}
	payload, err := w.payload(e)
	if err != nil {
		return err
	}
	if w.q.Binding == GRPC {
		return w.sendGRPC(e, payload)
	}
	if !w.started {
		w.start(e)
	}
	w.ended = !w.streaming || e.Kind == KindError
	switch {
	case e.Kind == KindKeepAlive:
		_, err = io.WriteString(w.w, ": keep-alive\n\n")
	case !w.streaming:
		err = w.envelope(e, payload).Write(w.w, "", "")
	case e.Kind == KindError:
		err = w.envelope(e, payload).Write(w.w, "event: error\ndata: ", "\n\n")
	default:
		err = w.envelope(e, payload).Write(w.w, "data: ", "\n\n")
	}
	return err
}

// Fail answers with a fault: as the whole reply if nothing has been sent, and
// otherwise as the stream's last event.
func (w *Writer) Fail(f *Fault) {
	_ = w.Send(f.event(w.q)) // it fails only if the caller has gone, or has had its answer
}

// Close ends a reply that went well. Without it, a gRPC caller would take the reply for broken.
func (w *Writer) Close() {
	if w.q.Binding == GRPC && w.started && !w.ended {
		w.w.Header()[http.TrailerPrefix+"Grpc-Status"] = []string{"0"}
	}
	w.ended = true
}

func (w *Writer) start(first *Event) {
	q, status := w.q, cmp.Or(first.Status, http.StatusOK)
	w.started, w.streaming = true, q.Op.Streams() || first.streamed
	if first.Kind == KindError {
		// An agent's plain error stays plain: some clients fall back to a unary call when they see one.
		w.streaming = first.streamed && (q.Op.Streams() || q.Op.Extension()) && status == http.StatusOK && q.client.acceptsSSE
	}
	values := []string{typeJSON, "nosniff"}
	h := w.w.Header()
	if w.streaming {
		values[0] = typeSSE
		h.Set("Cache-Control", "no-cache")
		h.Set("X-Accel-Buffering", "no") // or nginx holds events back
	} else if q.client.a2aJSON && q.Binding == REST {
		values[0] = typeA2AJSON
	}
	// nosniff: a browser must not run what an agent wrote as a page of this origin.
	h["Content-Type"], h["X-Content-Type-Options"] = values[:1:1], values[1:]
	w.w.WriteHeader(status)
}

func (w *Writer) sendGRPC(e *Event, payload *node) error {
	var frame []byte
	if e.Kind != KindError && e.Kind != KindKeepAlive {
		var err error
		frame, err = toFrame(payload, grpcMethod(w.q.Op).Output())
		if err != nil {
			return err
		}
	}
	h, first := w.w.Header(), !w.started
	w.started, w.streaming, w.ended = true, w.q.Op.Streams(), e.Kind == KindError
	if first {
		h.Set("Content-Type", typeGRPC)
	}
	switch {
	case w.ended && first:
		writeStatus(h, "", payload)
		w.w.WriteHeader(http.StatusOK)
		return nil
	case w.ended:
		writeStatus(h, http.TrailerPrefix, payload)
		return nil
	case first:
		h["Content-Length"] = nil // net/http would add one to a short reply, which has trailers to come
	}
	_, err := w.w.Write(frame)
	return err
}

var null = []byte("null")

// envelope returns what goes into a body or into an event's data.
func (w *Writer) envelope(e *Event, payload *node) *node {
	if w.q.Binding == REST {
		return payload
	}
	name, id := "result", w.q.id
	if e.Kind == KindError {
		name = "error"
	}
	if id == nil {
		id = null
	}
	return object(literal("jsonrpc", rpcVersion), literal("id", id), member(name, payload))
}

// payload returns an event as the result of the writer's operation.
func (w *Writer) payload(e *Event) (*node, error) {
	op, to := w.q.Op, w.q.callerForm()
	switch e.Kind {
	case KindTask, KindMessage, KindStatus, KindArtifact:
		if op.Extension() {
			return e.spell(to, e.wrapper != nil)
		}
		return e.spell(to, to.dialect != JSONRPC03 && (op.Sends() || op.Streams()))
	case KindTaskList, KindOther:
		return e.spell(to, false)
	case KindPushConfigs:
		return w.configs(e)
	case KindCard:
		return literal("", e.Card), nil
	case KindEmpty:
		return pick(to.dialect, object(), literal("", null), object()), nil
	}
	return e.body, nil
}

func (w *Writer) configs(e *Event) (*node, error) {
	q := w.q
	nested := q.Dialect == V1 && q.Binding != GRPC && (e.nestedConfig || q.configStyle == nestedConfig)
	configs := make([]*node, len(e.Configs))
	for i, c := range e.Configs {
		if task := cmp.Or(c.TaskID, q.TaskID); nested {
			configs[i] = c.nested("pushNotificationConfig", task)
		} else {
			configs[i] = c.withTask(q.Dialect, task)
		}
	}
	switch {
	case q.Op != PushList:
		return cmp.Or(member("", array(configs...).First()), object()), nil
	case q.Dialect != JSONRPC03:
		return e.body.With(member("configs", array(configs...))), nil
	case e.body.Get("nextPageToken").Text() != "":
		return nil, errors.New("the agent has more push configurations than one page, and 0.3 JSON-RPC has no pages")
	}
	return array(configs...), nil
}
