package a2a

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// A responder implements call.Responder.
type responder struct {
	writer  *wire.Writer
	q       *wire.Request
	callID  string
	cleaner *sanitize.Cleaner
}

func (r *responder) Send(p call.Piece) error { return r.writer.Send(p.(piece).Event) }
func (r *responder) Started() bool           { return r.writer.Started() }
func (r *responder) Streaming() bool         { return r.writer.Streaming() }
func (r *responder) Close()                  { r.writer.Close() }

func (r *responder) KeepAlive() error {
	if !r.writer.Started() && !r.q.Op.Streams() { // only its first event shows that an extension's method streams
		return nil
	}
	return r.writer.Send(&wire.Event{Kind: wire.KindKeepAlive})
}

// heldStates has `input-required` for a pending hold, since adk-go cancels an `auth-required` task at once.
var heldStates = map[call.HoldState]wire.State{
	call.HoldPending: wire.StateInputRequired, call.HoldApproved: wire.StateWorking, call.HoldSending: wire.StateWorking,
	call.HoldDone: wire.StateCompleted, call.HoldFailed: wire.StateFailed, call.HoldUnknown: wire.StateUnknown,
	call.HoldDenied: wire.StateRejected, call.HoldCanceled: wire.StateCanceled, call.HoldExpired: wire.StateFailed,
}

// Held gives two text parts, because Python's ADK turns the last part of a paused task into a function call.
func (r *responder) Held(h call.Held, more bool) error {
	texts := []string{h.Text}
	if h.Advice != "" {
		texts = append(texts, "\n\n"+h.Advice)
	}
	return r.sendTask(wire.NewTask(h.ID, h.Context, heldStates[h.State], noticeLabel, texts...), more)
}

func (r *responder) sendTask(task *wire.Event, more bool) error {
	inspect.SealNotices(task, r.cleaner)
	if more || !r.q.Op.Streams() {
		return r.writer.Send(task)
	}
	for _, e := range task.AsStream() {
		if err := r.writer.Send(e); err != nil {
			return err
		}
	}
	return nil
}

// asTask reports whether a refusal is answered as a rejected task. Frameworks turn
// a 403 into a crash or into silence, and show their model the text of a task.
func (r *responder) asTask(inWords bool) bool {
	return inWords && r.q.Op.Sends() && !r.writer.Started()
}

func (r *responder) Status(refusal call.Refusal, inWords bool) int {
	if r.asTask(inWords) {
		return http.StatusOK
	}
	return r.fault(refusal).HTTPStatus(r.q)
}

func (r *responder) Refuse(refusal call.Refusal, inWords bool) {
	if !r.asTask(inWords) {
		r.writer.Fail(r.fault(refusal))
		return
	}
	text := "Nothing has been done. hopguard refused the request (" + refusal.Reason + "): " + refusal.Message
	context := cmp.Or(r.q.ContextID, call.NewHolder(time.Now()).UUID())
	_ = r.sendTask(wire.NewTask("refused-"+r.callID, context, wire.StateRejected, noticeLabel, text), false) // the caller has gone
}

var problems = map[call.Problem]wire.Code{
	call.Refused: wire.CodeRefused, call.NoTask: wire.CodeTaskNotFound, call.InvalidParams: wire.CodeInvalidParams,
	call.Unsupported: wire.CodeUnsupported, call.NotCancelable: wire.CodeNotCancelable,
}

func (r *responder) fault(refusal call.Refusal) *wire.Fault {
	f := &wire.Fault{Code: problems[refusal.Problem], Status: refusal.Status, Reason: refusal.Reason, Message: refusal.Message, Call: r.callID}
	if own, ok := errors.AsType[*wire.Fault](refusal.Cause); ok && refusal.Reason == call.BadRequest {
		f.Code = own.Code
	}
	return f
}

// invalid is a refusal that A2A has an error of its own for.
func invalid(code wire.Code, message string) call.Refusal {
	return unreadable(&wire.Fault{Code: code, Message: message})
}

func unreadable(err error) call.Refusal {
	fault, ok := errors.AsType[*wire.Fault](err)
	switch {
	case !ok:
		return call.Refuse(call.BadRequest, "the request could not be read").WithStatus(http.StatusBadRequest).Because(err)
	case fault.Status == http.StatusRequestEntityTooLarge:
		return call.Refuse(call.TooLarge, fault.Message)
	}
	return call.Refusal{Reason: call.BadRequest, Message: fault.Message, Status: fault.Status, Cause: fault}
}
