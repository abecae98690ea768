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

// Send writes an event in the shape that the operation returns, and flushes it
// if it is part of a stream. Nothing can follow an error or a unary reply.
func (w *Writer) Send(e *Event) error {
	if w.ended {
		return errors.New("the reply has ended")
	}
	if w.q.Binding == GRPC {
		return w.sendGRPC(e)
	}
	if !w.started {
		w.start(e)
	}
	w.ended = !w.streaming || e.Kind == KindError

	var err error
	switch {
	case e.Kind == KindKeepAlive:
		_, err = io.WriteString(w.w, ": keep-alive\n\n")
	case !w.streaming:
		err = w.envelope(e).Write(w.w, "", "")
	case e.Kind == KindError:
		err = w.envelope(e).Write(w.w, "event: error\ndata: ", "\n\n")
	default:
		err = w.envelope(e).Write(w.w, "data: ", "\n\n")
	}
	return cmp.Or(err, w.flush())
}

// Fail answers with a fault: as the whole reply if nothing has been sent, and
// otherwise as the stream's last event.
func (w *Writer) Fail(f *Fault) {
	_ = w.Send(f.event(w.q)) // the caller has gone, or has had its answer
}

// Close ends a reply that went well. A gRPC caller takes one that lacks this for broken.
func (w *Writer) Close() {
	if w.q.Binding == GRPC && w.started && !w.ended {
		w.w.Header()[http.TrailerPrefix+"Grpc-Status"] = []string{"0"}
	}
	w.ended = true
}

func (w *Writer) flush() error {
	if !w.streaming {
		return nil
	}
	return http.NewResponseController(w.w).Flush()
}

func (w *Writer) start(first *Event) {
	q, status := w.q, cmp.Or(first.Status, http.StatusOK)
	w.started, w.streaming = true, q.Op.Streams() || first.streamed
	if first.Kind == KindError {
		// A client that asked for a stream may read any 200 as one, and would
		// take a plain JSON-RPC error for a stream with no events.
		w.streaming = w.streaming && status == http.StatusOK && q.acceptsSSE
	}
	values := []string{typeJSON, "nosniff"}
	h := w.w.Header()
	if w.streaming {
		values[0] = typeSSE
		h.Set("Cache-Control", "no-cache")
		h.Set("X-Accel-Buffering", "no") // or nginx holds events back
	} else if q.a2aJSON && q.Binding == REST {
		values[0] = typeA2AJSON
	}
	// nosniff: a browser must not run what an agent wrote as a page of this origin.
	h["Content-Type"], h["X-Content-Type-Options"] = values[:1:1], values[1:]
	w.w.WriteHeader(status)
}

func (w *Writer) sendGRPC(e *Event) error {
	var frame []byte
	if e.Kind != KindError && e.Kind != KindKeepAlive {
		var err error
		if frame, err = toFrame(w.payload(e), grpcMethod(w.q.Op).Output()); err != nil {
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
		writeStatus(h, "", e.body)
		w.w.WriteHeader(http.StatusOK)
		return nil
	case w.ended:
		writeStatus(h, http.TrailerPrefix, e.body)
		return nil
	case first:
		h["Content-Length"] = nil // net/http would add one to a short reply, which has trailers to come
	}
	_, err := w.w.Write(frame)
	return cmp.Or(err, w.flush())
}

var null = []byte("null")

// envelope returns what goes into a body or an event's data.
func (w *Writer) envelope(e *Event) *node {
	if w.q.Binding == REST {
		return w.payload(e)
	}
	name, id := "result", w.q.id
	if e.Kind == KindError {
		name = "error"
	}
	if id == nil {
		id = null
	}
	return object(literal("jsonrpc", rpcVersion), literal("id", id), member(name, w.payload(e)))
}

// payload returns an event as the result of the writer's operation.
func (w *Writer) payload(e *Event) *node {
	op, d := w.q.Op, w.q.Dialect
	switch e.Kind {
	case KindTask, KindMessage, KindStatus, KindArtifact:
		if op.Extension() {
			return e.asItCame()
		}
		if d != JSONRPC03 && (op.Sends() || op.Streams()) {
			return e.wrapped()
		}
	case KindPushConfigs:
		return w.configs(e)
	case KindCard:
		return literal("", e.Card)
	case KindEmpty:
		return pick(d, object(), literal("", null), object())
	}
	return e.body
}

func (w *Writer) configs(e *Event) *node {
	d := w.q.Dialect
	configs := make([]*node, len(e.Configs))
	for i := range e.Configs {
		configs[i] = e.Configs[i].withTask(d, cmp.Or(e.Configs[i].TaskID, w.q.TaskID))
	}
	switch {
	case w.q.Op != PushList:
		return cmp.Or(array(configs...).First(), object())
	case d == JSONRPC03:
		return array(configs...)
	}
	return e.body.With(member("configs", array(configs...)))
}
