package wire

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
)

// decode reads a JSON body, or the data of one event of a stream.
func (r *Reply) decode(data []byte) (*Event, error) {
	status := r.resp.StatusCode
	ok := status >= http.StatusOK && status < http.StatusMultipleChoices
	if ok && len(data) == 0 && r.op == PushDelete {
		return r.result(nil)
	}
	n, err := r.mender.Parse(data, parseOptions(r.lim.Depth))
	if err != nil {
		return nil, fmt.Errorf("the reply: %w", err)
	}
	result, failure := n, n.Get("error")
	switch {
	case r.binding == JSONRPC:
		result = n.Get("result")
	case failure.Is('{') && bareKind(n) == KindOther, n.Get("message").Is('"') && bareKind(n) == KindOther:
		result, failure = nil, n
	default:
		failure = nil
	}
	switch {
	case failure.Is('{') && (ok || status >= http.StatusBadRequest):
		return r.agentError(failure)
	case !ok || failure != nil && !failure.Is('n'):
		return nil, errors.New("the reply is neither a result nor an error of A2A")
	}
	return r.result(result)
}

// agentError makes an event of the agent's error, which keeps its binding's form.
func (r *Reply) agentError(body *node) (*Event, error) {
	e := &Event{Kind: KindError, Dialect: r.dialect, body: body}
	if r.resp.StatusCode >= http.StatusBadRequest {
		e.Status = r.resp.StatusCode
	}
	about := body
	if r.binding == REST && body.Get("error").Is('{') {
		about = body.Get("error")
	}
	code, _ := strconv.Atoi(about.Get("code").Text())
	is := func(form errorForm) bool {
		switch r.binding {
		case GRPC:
			return code == int(form.grpc)
		case REST:
			return code == form.rpc || code == form.http || e.Status == form.http
		}
		return code == form.rpc
	}
	// Passed on, these would tell the caller that its own token is bad.
	for _, status := range [...]int{http.StatusUnauthorized, http.StatusForbidden} {
		if is((&Fault{Status: status}).form()) {
			return nil, fmt.Errorf("%w: error code %d", ErrCredential, code)
		}
	}
	if is(codeForms[CodeTaskNotFound]) {
		e.code = CodeTaskNotFound
	}
	if r.binding == REST && e.Status == 0 {
		e.Status = http.StatusInternalServerError // should it come before a stream has started
		if code >= http.StatusBadRequest && code < 600 {
			e.Status = code
		}
	}
	return e, nil
}

// result makes an event of what the operation returned.
func (r *Reply) result(n *node) (*Event, error) {
	d := r.dialect
	switch r.op {
	case Send, Stream, Subscribe, Get, Cancel:
		e, err := decodeEvent(n, d)
		if err == nil && e.Kind != KindTask && !r.op.Streams() && (r.op != Send || e.Kind != KindMessage) {
			return nil, errors.New("the result is of a kind that this operation does not return")
		}
		return e, err
	case PushCreate, PushGet, PushList:
		return r.configs(n)
	case PushDelete:
		return &Event{Kind: KindEmpty, Dialect: d}, nil
	case ExtendedCard:
		if !n.Is('{') {
			return nil, errors.New("the result is not a card")
		}
		return &Event{Kind: KindCard, Dialect: d, Card: n.JSON()}, nil
	}
	return extensionResult(n, d)
}

// extensionResult reads a task, message or update as such, so that it is labelled
// and its ids are checked whichever method returned it.
func extensionResult(n *node, d Dialect) (*Event, error) {
	if n == nil {
		return nil, errors.New("the reply has no result")
	}
	isEvent := bareKind(n) == KindTask || bareKind(n) != KindOther && n.Get("kind") != nil
	for c := range n.Children() {
		if i, _ := wrapperShape.find(c.Name()); i >= 0 && c.Is('{') {
			isEvent = true
		}
	}
	if isEvent {
		return decodeEvent(n, d)
	}
	e := &Event{Kind: KindOther, Dialect: d, body: n}
	if !n.Is('{') {
		return e, nil
	}
	return e, e.read()
}

func (r *Reply) configs(n *node) (*Event, error) {
	s := schemas[r.dialect]
	if r.op != PushList {
		n = array(member("", cmp.Or(n, boolean("", false))))
	}
	if !n.Is('{') { // JSONRPC03 returns a bare array, and Go's is null when it is empty
		n = object(member("configs", n))
	}
	if err := s.configs.check(n); err != nil {
		return nil, err
	}
	e := &Event{Kind: KindPushConfigs, Dialect: r.dialect, body: object(member("nextPageToken", n.Get("nextPageToken")))}
	for c := range n.Get("configs").Children() {
		var found names
		if err := found.lift(c); err != nil {
			return nil, err
		}
		e.Configs = append(e.Configs, *found.pushConfig())
		e.TaskID = cmp.Or(e.TaskID, found.task)
	}
	return e, nil
}
