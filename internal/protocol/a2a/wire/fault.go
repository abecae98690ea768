package wire

import (
	"cmp"
	"errors"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A Code is an error of A2A, whatever the binding.
type Code uint8

// The errors of A2A.
const (
	CodeInternal Code = iota
	CodeParse
	CodeInvalidRequest
	CodeUnknownMethod
	CodeInvalidParams
	CodeTaskNotFound
	CodeNotCancelable
	CodePushUnsupported
	CodeUnsupported
	CodeContentType
	CodeVersion
	CodeNoExtendedCard
	CodeInvalidAgentResponse
	CodeExtensionRequired
	CodeRefused // A2A has no code for it: Fault.Status says what it is
)

// An errorForm is one error in each binding.
type errorForm struct {
	reason string
	rpc    int
	http   int
	grpc   code.Code
}

var codeForms = [...]errorForm{
	CodeInternal:             {"INTERNAL_ERROR", -32603, 500, code.Code_INTERNAL},
	CodeParse:                {"PARSE_ERROR", -32700, 400, code.Code_INVALID_ARGUMENT},
	CodeInvalidRequest:       {"INVALID_REQUEST", -32600, 400, code.Code_INVALID_ARGUMENT},
	CodeUnknownMethod:        {"METHOD_NOT_FOUND", -32601, 404, code.Code_UNIMPLEMENTED},
	CodeInvalidParams:        {"INVALID_PARAMS", -32602, 400, code.Code_INVALID_ARGUMENT},
	CodeTaskNotFound:         {"TASK_NOT_FOUND", -32001, 404, code.Code_NOT_FOUND},
	CodeNotCancelable:        {"TASK_NOT_CANCELABLE", -32002, 400, code.Code_FAILED_PRECONDITION},
	CodePushUnsupported:      {"PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, code.Code_FAILED_PRECONDITION},
	CodeUnsupported:          {"UNSUPPORTED_OPERATION", -32004, 400, code.Code_FAILED_PRECONDITION},
	CodeContentType:          {"CONTENT_TYPE_NOT_SUPPORTED", -32005, 415, code.Code_INVALID_ARGUMENT},
	CodeNoExtendedCard:       {"EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 400, code.Code_FAILED_PRECONDITION},
	CodeVersion:              {"VERSION_NOT_SUPPORTED", -32009, 400, code.Code_FAILED_PRECONDITION},
	CodeInvalidAgentResponse: {"INVALID_AGENT_RESPONSE", -32006, 500, code.Code_INTERNAL},
	CodeExtensionRequired:    {"EXTENSION_SUPPORT_REQUIRED", -32008, 400, code.Code_FAILED_PRECONDITION},
	CodeRefused:              {"SERVER_ERROR", -32000, 500, code.Code_INTERNAL},
}

// statusForms refine CodeRefused. The two JSON-RPC codes are the Go SDK's.
var statusForms = map[int]errorForm{
	http.StatusUnauthorized:          {reason: "UNAUTHENTICATED", rpc: -31401, grpc: code.Code_UNAUTHENTICATED},
	http.StatusForbidden:             {reason: "UNAUTHORIZED", rpc: -31403, grpc: code.Code_PERMISSION_DENIED},
	http.StatusNotFound:              {reason: "NOT_FOUND", grpc: code.Code_NOT_FOUND},
	http.StatusRequestEntityTooLarge: {grpc: code.Code_RESOURCE_EXHAUSTED},
	http.StatusTooManyRequests:       {grpc: code.Code_RESOURCE_EXHAUSTED},
	http.StatusBadGateway:            {grpc: code.Code_UNAVAILABLE},
	http.StatusServiceUnavailable:    {grpc: code.Code_UNAVAILABLE},
	http.StatusGatewayTimeout:        {grpc: code.Code_DEADLINE_EXCEEDED},
}

// A Fault is an error that hopguard itself answers with.
type Fault struct {
	Code    Code
	Status  int    // if not 0, the HTTP status in place of the binding's usual one
	Reason  string // as in the Hopguard-Reason header
	Message string // for the caller: it quotes no value from the input
	Call    string // the call's id
}

func (f *Fault) Error() string { return f.Message }

// HTTPStatus returns the status of a reply to q that is this fault. gRPC sends
// 200 whatever happens; for it, this is the status that REST would send.
func (f *Fault) HTTPStatus(q *Request) int {
	if q.Binding == JSONRPC {
		return cmp.Or(f.Status, http.StatusOK)
	}
	return f.form().http
}

func (f *Fault) form() errorForm {
	form, refined := codeForms[f.Code], statusForms[f.Status]
	return errorForm{
		cmp.Or(refined.reason, form.reason), cmp.Or(refined.rpc, form.rpc),
		cmp.Or(f.Status, form.http), cmp.Or(refined.grpc, form.grpc),
	}
}

// event returns the fault as an error in q's binding and dialect.
func (f *Fault) event(q *Request) *Event {
	form, to := f.form(), q.callerForm()
	about := object(text("reason", f.Reason))
	// Another owner's task and a task that does not exist must get the same bytes, so these name no call.
	if f.Code != CodeTaskNotFound {
		about = about.With(text("call", f.Call))
	}
	body := errorBody(to, form, cmp.Or(f.Message, form.reason), array(errorInfo(form, about)), about)
	// Older clients take any 200 in answer to a stream call for a stream, and would miss
	// a plain error. Not-found also stands for an agent's own error, so 1.0 gets it as agents send it.
	asEvent := f.Code != CodeTaskNotFound || q.Dialect != V1
	return &Event{Kind: KindError, from: to, body: body, Status: f.HTTPStatus(q), streamed: asEvent && q.Op.Streams()}
}

const errorInfoType = "type.googleapis.com/google.rpc.ErrorInfo"

func errorInfo(form errorForm, metadata *node) *node {
	return object(
		text("@type", errorInfoType), text("reason", form.reason), text("domain", "a2a-protocol.org"), member("metadata", metadata),
	)
}

// errorBody returns an error as the receiver's binding has it. details is the
// array that 1.0 has, and data, which may be nil, is the object that 0.3 has.
func errorBody(to form, form errorForm, message string, details, data *node) *node {
	words := jsontree.String("message", message)
	switch to.binding {
	case JSONRPC:
		return object(number("code", form.rpc), words, member("data", pick(to.dialect, details, data, data)))
	case GRPC:
		return object(number("code", int(form.grpc)), words, member("details", details))
	}
	body := object(member("error", object(
		number("code", form.http), text("status", form.grpc.String()), words, member("details", details),
	)))
	// 0.3 left the shape of a REST error open. The Go client reads the one above, and the others read these two.
	if to.dialect == REST03 {
		return body.With(number("code", form.rpc), member("message", words))
	}
	return body
}

// fault turns an error in a request into its answer.
func fault(c Code, err error) error {
	if errors.Is(err, ErrTooLarge) {
		return &Fault{Code: CodeRefused, Status: http.StatusRequestEntityTooLarge, Message: err.Error()}
	}
	return &Fault{Code: c, Message: err.Error()}
}
