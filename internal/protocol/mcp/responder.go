package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// A responder implements call.Responder.
type responder struct {
	w           http.ResponseWriter
	request     *request
	takesStream bool

	started, streaming, ended bool
	asked                     string   // the hold whose link the caller has been asked to show
	cleanups                  []func() // of the wait for that hold
}

func (r *responder) Started() bool   { return r.started }
func (r *responder) Streaming() bool { return r.streaming && !r.ended }

func (r *responder) Close() {
	r.ended = true
	for _, cleanup := range r.cleanups {
		cleanup()
	}
}

func (r *responder) KeepAlive() error { return r.Send(&piece{streamed: true}) }

func (r *responder) Send(sent call.Piece) error {
	p := sent.(*piece)
	if r.ended {
		return errors.New("the reply has ended")
	}
	if p.final && r.asked != "" {
		done := newMessage(nil, "notifications/elicitation/complete", object(text("elicitationId", r.asked)))
		r.asked = ""
		if err := r.Send(&piece{message: done, streamed: true}); err != nil {
			return err
		}
	}
	streams := r.streaming || p.streamed && p.status <= http.StatusOK && (r.takesStream || r.request.verb == http.MethodGet)
	if p.streamed && !streams && !p.final { // a caller that takes no stream gets only the response
		return nil
	}
	if p.final {
		p.message.Set(cmp.Or(literal("id", r.request.id), literal("id", []byte("null"))))
	}
	if !r.started {
		r.start(p, streams)
	}
	r.ended = p.final || !streams
	switch {
	case streams:
		return r.writeEvent(p)
	case p.message != nil:
		return p.message.Write(r.w, "", "")
	}
	return nil
}

func (r *responder) start(first *piece, streams bool) {
	r.started, r.streaming = true, streams
	h := r.w.Header()
	switch {
	case streams:
		h.Set("Content-Type", typeSSE)
		h.Set("Cache-Control", "no-cache")
		h.Set("X-Accel-Buffering", "no") // or nginx holds events back
	case first.message != nil:
		h.Set("Content-Type", typeJSON)
	}
	h.Set("X-Content-Type-Options", "nosniff") // a browser must not run what a server wrote as a page of this origin
	if first.session != "" {
		h.Set(sessionHeader, first.session)
	}
	if first.status == http.StatusMethodNotAllowed {
		h.Set("Allow", "POST, DELETE")
	}
	r.w.WriteHeader(first.httpStatus())
}

func (r *responder) writeEvent(p *piece) (err error) {
	var fields string
	if p.eventID != "" {
		fields = "id: " + p.eventID + "\n"
	}
	if p.retry > 0 {
		fields += fmt.Sprintf("retry: %d\n", p.retry.Milliseconds())
	}
	switch {
	case p.message != nil:
		err = p.message.Write(r.w, fields+"event: message\ndata: ", "\n\n")
	case fields != "":
		_, err = io.WriteString(r.w, fields+"data: \n\n")
	default:
		_, err = io.WriteString(r.w, ": keep-alive\n\n")
	}
	return err
}

// Held shows the link by a URL elicitation if the caller takes those, and otherwise answers with an error for the model.
func (r *responder) Held(h call.Held, more bool) error {
	request := r.request
	showsLink := request.patience.ShowsLink && h.AsksUser && h.State == call.HoldPending
	ask := object(text("mode", "url"), text("message", h.Text), text("url", h.Link))
	switch {
	case more && !request.stateless && r.takesStream:
		id := text("id", ownRequestPrefix+request.callID)
		for _, raw := range [][]byte{request.id, id.Raw()} { // it may cancel its call, or decline to show the link
			_, remove := request.adapter.Flights.add(flightKey{request.session.ID, string(raw)}, request.giveUp)
			r.cleanups = append(r.cleanups, remove)
		}
		ask.Append(text("elicitationId", h.ID))
		r.asked = h.ID
		return r.Send(&piece{message: newMessage(id, elicitation, ask), streamed: true})
	case more:
		return nil
	case showsLink && request.stateless && request.patience.Person == 0:
		asks := object(member(ownInputKey, object(text("method", elicitation), member("params", ask))))
		return r.Send(request.ownResult(object(text("resultType", "input_required"), member("inputRequests", asks), noticeMeta(h.ID))))
	case !h.State.Settled():
		r.asked = "" // the user may still decide on that page
	}
	return r.Send(r.toolError(strings.TrimSpace(h.Text+"\n\n"+h.Advice), h.ID))
}

// noticeMeta labels a result as hopguard's own. hold may be "".
func noticeMeta(hold string) *node {
	meta := object(literal(LabelKey, []byte(sanitize.NoticeLabel)))
	if hold != "" {
		meta.Append(text(ownMetaPrefix+"hold", hold))
	}
	return member("_meta", meta)
}

// toolError answers a tool call in the form that every framework shows its model.
func (r *responder) toolError(words, hold string) *piece {
	if r.request.asTask { // its client would take any result for a malformed task, and lose the words
		return &piece{message: envelope(errorMember(codeRefused, words, nil)), final: true}
	}
	result := object(member("content", jsontree.Array(noticeBlock(words))), jsontree.Bool("isError", true), noticeMeta(hold))
	if r.request.stateless {
		result.Append(text("resultType", "complete"))
	}
	return &piece{message: envelope(member("result", result)), final: true}
}

// A fault is the cause of a refusal that MCP has an error of its own for.
type fault struct {
	code    int
	message string
	data    *node
}

func (f *fault) Error() string { return f.message }

func (f *fault) refusal(status int) call.Refusal {
	return call.Refusal{Reason: call.BadRequest, Message: f.message, Status: status, Cause: f}
}

func invalid(code, status int, message string) call.Refusal {
	return (&fault{code: code, message: message}).refusal(status)
}

// Status spares a session. Some clients lose all of it, for all of their users,
// at the first HTTP error. So that is kept for what a new token or a new session would cure.
func (r *responder) Status(refusal call.Refusal, _ bool) int {
	request, status := r.request, refusal.Status
	switch {
	case r.started:
		return http.StatusOK
	case status == 0 && (request.stateless || request.id == nil || request.verb == http.MethodGet):
		return http.StatusBadRequest
	case status == 0:
		return http.StatusOK
	case status == http.StatusUnauthorized || status == call.ErrLeft.Status || refusal.Reason == call.BadRequest || refusal.Problem == call.NoSession:
		return status
	case request.method.name == toolsCall:
		return http.StatusOK
	case request.session == nil:
		return status
	case request.verb == http.MethodGet && request.id == nil:
		return http.StatusMethodNotAllowed // which says "no stream", and nothing worse
	case request.verb == http.MethodPost && request.id == nil:
		return http.StatusAccepted
	case request.verb == http.MethodPost:
		return http.StatusOK
	}
	return status
}

// aboutServer rewords the path's refusals, which call any target an agent.
var aboutServer = strings.NewReplacer(
	"this agent needs a credential of a kind that its card names; a calling agent's key may also be sent as a bearer token",
	"this server needs a user's token, or a calling agent's key, as a bearer token",
	"an issuer that its card names", "an issuer that its metadata names",
	"the agent's card has not been verified", "the server's tools have not been listed yet",
	"forward the token or the baggage header that came with the task", "forward the token that came with the task, or its baggage in params._meta.baggage or in the header",
	"the agent", "the server", "this agent", "this server")

func (r *responder) Refuse(refusal call.Refusal, inWords bool) {
	request, status, message := r.request, r.Status(refusal, inWords), aboutServer.Replace(refusal.Message)
	code, data := codeRefused, object(text("reason", refusal.Reason), text("call", request.callID))
	if refusal.Problem == call.InvalidParams {
		code = codeInvalidParams
	}
	if own, ok := errors.AsType[*fault](refusal.Cause); ok {
		code, data = own.code, cmp.Or(own.data, data)
	}
	p := &piece{message: envelope(errorMember(code, message, data)), final: true, status: status}
	switch {
	case r.started && request.id == nil:
		return // a stream that answers no request just ends
	case status == http.StatusAccepted:
		p = &piece{status: status}
	case status == http.StatusOK && code == codeRefused && request.answered().name == toolsCall:
		p = r.toolError(refusalText(refusal, message), "")
	}
	r.asked = ""
	_ = r.Send(p) // the caller has gone, or has had its answer
}

func refusalText(refusal call.Refusal, message string) string {
	if refusal.Sent {
		return "The call did not finish (" + refusal.Reason + "): " + message
	}
	return "Nothing has been done. hopguard refused the call (" + refusal.Reason + "): " + message
}
