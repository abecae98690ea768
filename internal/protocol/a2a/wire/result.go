package wire

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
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
	// On REST an error has no envelope. It is {"error": {...}} in 1.0 and {"message": "..."} in 0.3.
	result, failure := n, n.Get("error")
	switch {
	case r.from.binding == JSONRPC:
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

// result makes an event of what the operation returned.
func (r *Reply) result(n *node) (*Event, error) {
	switch r.op {
	case Send, Stream, Subscribe, Get, Cancel:
		e, err := decodeEvent(n, r.from)
		if err != nil {
			return nil, err
		}
		if fits := e.Kind == KindTask || r.op.Streams() || r.op == Send && e.Kind == KindMessage; !fits {
			return nil, errors.New("the result is of a kind that this operation does not return")
		}
		if r.noHistory && e.Kind == KindTask {
			e.body.Take("history")
		}
		return e, nil
	case PushCreate, PushGet, PushList:
		return r.configs(n)
	case PushDelete:
		return &Event{Kind: KindEmpty}, nil
	case ExtendedCard:
		if !n.Is('{') {
			return nil, errors.New("the result is not a card")
		}
		return &Event{Kind: KindCard, Card: n.JSON()}, nil
	}
	return extensionResult(n, r.from)
}

// extensionResult reads a task, message or update as such, so that it is labelled
// and its ids are checked whichever method returned it.
func extensionResult(n *node, from form) (*Event, error) {
	if n == nil {
		return nil, errors.New("the reply has no result")
	}
	isEvent := bareKind(n) == KindTask || bareKind(n) != KindOther && n.Get("kind") != nil
	for c := range n.Children() {
		isEvent = isEvent || isWrapperKey(c) && c.Is('{')
	}
	if isEvent {
		return decodeEvent(n, from)
	}
	e := &Event{Kind: KindOther, from: from, body: n}
	if !n.Is('{') {
		return e, nil
	}
	if err := eventShapes[KindOther].check(n); err != nil {
		return nil, err
	}
	return e, e.read(roleResult)
}

// configs reads one push configuration, or a page of them.
func (r *Reply) configs(n *node) (*Event, error) {
	page := n
	switch {
	case r.agentOp != PushList && n == nil:
		return nil, errors.New("the reply has no result")
	case r.agentOp != PushList:
		page = object(member("configs", array(member("", n))))
	case !n.Is('{'): // JSONRPC03 returns a bare array, and Go's is null when it is empty
		page = object(member("configs", n))
	}
	if err := configPageShape.check(page); err != nil {
		return nil, err
	}
	e := &Event{Kind: KindPushConfigs, from: r.from, body: object(member("nextPageToken", page.Get("nextPageToken")))}
	for c := range page.Get("configs").Children() {
		e.nestedConfig = e.nestedConfig || r.from.dialect == V1 && c.Get("pushNotificationConfig") != nil
		var found names
		if err := found.lift(c); err != nil {
			return nil, err
		}
		e.Configs = append(e.Configs, *found.pushConfig())
		e.TaskID = cmp.Or(e.TaskID, found.task)
	}
	return e, nil
}
