// Package wire reads and writes A2A in its three bindings (JSON-RPC, REST and
// gRPC) and three dialects, and translates between them. It decides nothing
// about who may do what.
//
// Whatever arrives goes through the same steps:
//
//   - It is parsed into a tree, and checked against a table of shapes (schema.go).
//   - It is put into the spelling of A2A 1.0 (normalize.go). A Request and an Event
//     have this one spelling inside, so no check is written for a dialect.
//   - It is written out from that tree in the receiver's dialect (spell.go), so the
//     next parser cannot read it differently. If that is not the sender's dialect,
//     translate.go first deals with what the two do not have in common.
package wire

import (
	"errors"
	"io"
	"net/url"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A Binding is the transport that carries a call.
type Binding uint8

// The bindings of A2A.
const (
	JSONRPC Binding = iota
	REST
	GRPC
)

// String returns the name that agent cards use.
func (b Binding) String() string { return [...]string{"JSONRPC", "HTTP+JSON", "GRPC"}[b] }

// A Dialect is one way to spell A2A's objects.
type Dialect uint8

// The dialects of A2A.
const (
	V1        Dialect = iota // 1.0, on every binding
	JSONRPC03                // 0.3 on JSON-RPC
	REST03                   // 0.3 on REST
)

// Version returns the dialect's protocol version, as in the A2A-Version header.
func (d Dialect) Version() string { return pick(d, "1.0", "0.3", "0.3") }

// pick returns the one of three spellings that belongs to the dialect.
func pick[T any](d Dialect, v1, rpc03, rest03 T) T { return [...]T{v1, rpc03, rest03}[d] }

// A form is how one peer writes A2A.
type form struct {
	binding Binding
	dialect Dialect
	// In REST03, the Python, Go and Java SDKs encode a file's bytes in base64
	// twice. The JS SDK and the specification do so once.
	doubleBase64 bool
}

// An Op is an operation under its 1.0 name, or the JSON-RPC method of an extension.
type Op string

// The operations of A2A.
const (
	Send         Op = "SendMessage"
	Stream       Op = "SendStreamingMessage"
	Get          Op = "GetTask"
	List         Op = "ListTasks"
	Cancel       Op = "CancelTask"
	Subscribe    Op = "SubscribeToTask"
	PushCreate   Op = "CreateTaskPushNotificationConfig"
	PushGet      Op = "GetTaskPushNotificationConfig"
	PushList     Op = "ListTaskPushNotificationConfigs"
	PushDelete   Op = "DeleteTaskPushNotificationConfig"
	ExtendedCard Op = "GetExtendedAgentCard"
)

// Sends reports whether the operation carries a message to the agent.
func (o Op) Sends() bool { return o == Send || o == Stream }

// Acts reports whether the operation may make the agent do something: a send, or an extension's method.
func (o Op) Acts() bool { return o.Sends() || o.Extension() }

// Streams reports whether the operation is answered by a stream of events.
func (o Op) Streams() bool { return o == Stream || o == Subscribe }

// Extension reports whether o is a method that A2A does not define.
func (o Op) Extension() bool { return o != "" && operations[o] == nil }

// An operation is how each binding spells one Op. The 1.0 JSON-RPC and gRPC
// methods are the Op itself.
type operation struct {
	method03   string // JSON-RPC in 0.3
	verb, path string // REST; 0.3 puts /v1 in front
}

var operations = map[Op]*operation{
	Send:         {"message/send", "POST", "/message:send"},
	Stream:       {"message/stream", "POST", "/message:stream"},
	Get:          {"tasks/get", "GET", "/tasks/{task}"},
	List:         {"tasks/list", "GET", "/tasks"},
	Cancel:       {"tasks/cancel", "POST", "/tasks/{task}:cancel"},
	Subscribe:    {"tasks/resubscribe", "POST", "/tasks/{task}:subscribe"},
	PushCreate:   {"tasks/pushNotificationConfig/set", "POST", "/tasks/{task}/pushNotificationConfigs"},
	PushGet:      {"tasks/pushNotificationConfig/get", "GET", "/tasks/{task}/pushNotificationConfigs/{config}"},
	PushList:     {"tasks/pushNotificationConfig/list", "GET", "/tasks/{task}/pushNotificationConfigs"},
	PushDelete:   {"tasks/pushNotificationConfig/delete", "DELETE", "/tasks/{task}/pushNotificationConfigs/{config}"},
	ExtendedCard: {"agent/getAuthenticatedExtendedCard", "GET", "/extendedAgentCard"},
}

// An Endpoint is one of an agent's interfaces.
type Endpoint struct {
	URL     *url.URL // shared, and not to be modified
	Binding Binding
	Dialect Dialect
	Tenant  string
	// InDoubt says that the agent has not been seen to speak the version that its card names.
	InDoubt bool
}

// Limits bound what is read from an agent.
type Limits struct {
	Body  int64 // a whole reply, after decompression
	Event int64 // one event of a stream, after decompression
	Depth int   // nesting of JSON
	// Meter, if set, lets the caller count the memory that a reply takes. It is
	// given the decompressed body and its size, or -1 if that is unknown, and
	// returns the reader to use in the body's place.
	Meter func(body io.Reader, size int64) (io.Reader, error)
}

func (l Limits) meter(body io.Reader, size int64) (io.Reader, error) {
	if l.Meter == nil {
		return body, nil
	}
	return l.Meter(body, size)
}

// The errors of a reply that have an answer of their own. Any other error means
// that the agent broke off, or that its answer is not A2A.
var (
	ErrTooLarge   = jsontree.ErrTooLarge
	ErrCredential = errors.New("the agent refused its credential")
)

const (
	typeJSON    = "application/json"
	typeA2AJSON = "application/a2a+json"
	typeSSE     = "text/event-stream"
	typeGRPC    = "application/grpc"

	versionHeader = "A2a-Version"
)
