package wire

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// This file reads an agent's own errors, and translates them.

// agentError makes an event of the agent's error. Its body stays as the agent's binding has it.
func (r *Reply) agentError(body *node) (*Event, error) {
	e := &Event{Kind: KindError, from: r.from, body: body}
	if r.resp.StatusCode >= http.StatusBadRequest {
		e.Status = r.resp.StatusCode
	}
	number, _ := strconv.Atoi(e.failure().Get("code").Text())
	is := func(form errorForm) bool {
		switch r.from.binding {
		case GRPC:
			return number == int(form.grpc)
		case REST:
			return number == form.rpc || number == form.http || e.Status == form.http
		}
		return number == form.rpc
	}
	// If these were passed on, the caller would think that its own token is bad.
	for _, status := range [...]int{http.StatusUnauthorized, http.StatusForbidden} {
		if is((&Fault{Status: status}).form()) {
			return nil, fmt.Errorf("%w: error code %d", ErrCredential, number)
		}
	}
	e.notFound = is(codeForms[CodeTaskNotFound])
	// An error inside a REST stream has no status of its own. It needs one if it is the first event.
	if r.from.binding == REST && e.Status == 0 {
		e.Status = http.StatusInternalServerError
		if number >= http.StatusBadRequest && number < 600 {
			e.Status = number
		}
	}
	e.errorForm = e.classify(number)
	return e, nil
}

// failure returns the object that has an error's code, message and details.
func (e *Event) failure() *node {
	if inner := e.body.Get("error"); e.from.binding == REST && inner.Is('{') {
		return inner
	}
	return e.body
}

// The errors that are told only by their status. The Python SDK's 0.3 REST errors have no code.
var (
	codesByHTTP = map[int]Code{
		400: CodeInvalidRequest, 404: CodeTaskNotFound, 409: CodeNotCancelable, 415: CodeContentType,
		422: CodeInvalidParams, 500: CodeInternal, 501: CodeUnsupported,
	}
	codesByGRPC = map[code.Code]Code{
		code.Code_INVALID_ARGUMENT: CodeInvalidParams, code.Code_NOT_FOUND: CodeTaskNotFound, code.Code_INTERNAL: CodeInternal,
		code.Code_UNIMPLEMENTED: CodeUnsupported, code.Code_FAILED_PRECONDITION: CodeUnsupported,
	}
	statusesByGRPC = map[code.Code]int{code.Code_RESOURCE_EXHAUSTED: 429, code.Code_UNAVAILABLE: 503, code.Code_DEADLINE_EXCEEDED: 504}
)

// classify finds what an error is in each binding. number is its code in the agent's.
func (e *Event) classify(number int) errorForm {
	details, _ := e.errorDetails()
	reason := ""
	if i := slices.IndexFunc(details, isErrorInfo); i >= 0 && e.from.binding != JSONRPC {
		reason = details[i].Get("reason").Text()
	}
	for _, form := range codeForms[:CodeRefused] {
		if form.rpc == number || form.reason == reason {
			return form
		}
	}
	if e.from.binding == JSONRPC || number < 0 { // a code of the agent's own
		form := (&Fault{Code: CodeRefused, Status: e.Status}).form()
		form.rpc = number
		return form
	}
	c, known := codesByHTTP[e.Status]
	status := e.Status
	if e.from.binding == GRPC {
		c, known = codesByGRPC[code.Code(number)]
		status = statusesByGRPC[code.Code(number)]
	}
	if known {
		return codeForms[c]
	}
	return (&Fault{Code: CodeRefused, Status: status}).form()
}

func isErrorInfo(detail *node) bool { return detail.Get("@type").Text() == errorInfoType }

// errorDetails returns copies of what an error says besides its code and message:
// the typed details of 1.0, or else the free data of 0.3.
func (e *Event) errorDetails() (details []*node, data *node) {
	extra := cmp.Or(e.failure().Get("details"), e.failure().Get("data"))
	if extra == nil || isEmpty(extra) {
		return nil, nil
	}
	extra, err := jsontree.Parse(valueOf(extra), jsontree.Options{})
	if err != nil { // it has more values than a tree can hold
		return nil, member("", cmp.Or(e.failure().Get("details"), e.failure().Get("data")))
	}
	for detail := range extra.Children() {
		if !extra.Is('[') || detail.Get("@type") == nil {
			return nil, extra
		}
		details = append(details, member("", detail))
	}
	if details == nil {
		return nil, extra
	}
	return details, nil
}

// translateError returns the agent's error, as it is after cleaning, in another binding or dialect.
func (e *Event) translateError(to form) *Event {
	form := e.errorForm
	details, data := e.errorDetails()
	if data != nil && !data.Is('{') { // 0.3 clients in Go, and protobuf's Struct, take only an object
		data = object(member("value", data))
	}
	switch {
	case data != nil:
		details = append(details, structDetail(data))
	case len(details) > 0:
		data = object(member("details", array(details...).Clone()))
	}
	if !slices.ContainsFunc(details, isErrorInfo) {
		var metadata *node
		if to.binding != JSONRPC && form.reason == codeForms[CodeRefused].reason {
			metadata = object(text("jsonRpcCode", strconv.Itoa(form.rpc)))
		}
		details = slices.Insert(details, 0, errorInfo(form, metadata))
	}
	if to.binding == GRPC {
		for i, detail := range details {
			if !fitsAny(detail) {
				details[i] = structDetail(detail)
			}
		}
	}
	status := form.http
	if to.binding == JSONRPC && e.from.binding == JSONRPC {
		status = e.Status
	} else if _, isAboutHTTP := statusForms[status]; to.binding == JSONRPC && (!isAboutHTTP || form.rpc != codeForms[CodeRefused].rpc) {
		status = http.StatusOK
	}
	body := errorBody(to, form, e.failure().Get("message").Text(), array(details...), data)
	// 0.3 clients take any 200 in answer to a stream call for a stream. Those of 1.0 read a plain error.
	return &Event{Kind: KindError, from: to, body: body, Status: status, streamed: to.dialect != V1}
}

func structDetail(data *node) *node {
	return object(text("@type", "type.googleapis.com/google.protobuf.Struct"), member("value", data))
}
