package mcp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A message is one JSON-RPC request, notification or response. It is passed on as a
// tree, so that members which hopguard does not know, and long numbers, stay as they are.
type message struct {
	root                     *node
	method                   string // "" in a response
	id, params, result, fail *node  // nil if absent
}

func (m *message) isRequest() bool  { return m.method != "" && m.id != nil }
func (m *message) isResponse() bool { return m.method == "" }

// maxID bounds an id, which is kept for as long as its request runs.
const maxID = 1024

var errBatch = errors.New("JSON-RPC batches are not served; send each message in a request of its own")

func parseRequest(raw []byte, depth int) (*message, error) {
	root, err := jsontree.Parse(raw, jsontree.Options{Depth: depth, Levels: func(key string) int {
		if key == "arguments" {
			return 1
		}
		return jsontree.AllLevels
	}})
	if err != nil {
		return nil, err
	}
	return messageOf(root)
}

// replyLevels leaves unparsed what is the server's own JSON, which can be of any size.
func replyLevels(key string) int {
	switch key {
	case "structuredContent", "data", "requestedSchema":
		return 0
	case "_meta", "tools":
		return 2
	}
	return jsontree.AllLevels
}

func parseReply(raw []byte, depth int) (*message, error) {
	root, err := new(jsontree.Mender).Parse(raw, jsontree.Options{Depth: depth, Levels: replyLevels})
	if err != nil {
		return nil, err
	}
	return messageOf(root)
}

func messageOf(root *node) (*message, error) {
	if root.Is('[') {
		return nil, errBatch
	}
	method := root.Get("method")
	m := &message{root: root, method: method.Text(), id: root.Get("id"), params: root.Get("params"), result: root.Get("result"), fail: root.Get("error")}
	if m.params.Is('n') {
		root.Take("params")
		m.params = nil
	}
	switch {
	case root.Get("jsonrpc").Text() != "2.0":
		return nil, errors.New(`a message must be a JSON object with "jsonrpc": "2.0"`)
	case method != nil && (!method.Is('"') || m.method == "" || m.result != nil || m.fail != nil), method == nil && (m.result == nil) == (m.fail == nil):
		return nil, errors.New("a message must have exactly one of method, result and error")
	case m.id != nil && !m.id.Is('"') && !m.id.Is('0') && (m.fail == nil || !m.id.Is('n')), len(m.id.Raw()) > maxID:
		return nil, errors.New("the id must be a short string or a number")
	case !objectOrAbsent(m.params) || !objectOrAbsent(m.result) || !objectOrAbsent(m.fail):
		return nil, errors.New("params, result and error must be objects")
	}
	if err := spelt(root, "jsonrpc", "id", "method", "params", "result", "error"); err != nil {
		return nil, err
	}
	return m, nil
}

func objectOrAbsent(n *node) bool { return n == nil || n.Is('{') }

// spelt refuses a member that is one of names but for its case. Go's JSON decoder
// takes "Name" for "name", so a peer could otherwise act on a value that nobody checked.
func spelt(object *node, names ...string) error {
	for member := range object.Children() {
		for _, name := range names {
			if member.Name() != name && strings.EqualFold(member.Name(), name) {
				return fmt.Errorf("%q must be written in exactly that case", name)
			}
		}
	}
	return nil
}

var (
	object = jsontree.Object
	member = jsontree.Member
	text   = jsontree.String
)

// literal returns a member whose value is raw, or nil if raw is empty.
func literal(name string, raw jsontext.Value) *node {
	if len(raw) == 0 {
		return nil
	}
	return jsontree.Literal(name, raw)
}

// envelope returns a message with those members.
func envelope(members ...*node) *node {
	return object(append([]*node{text("jsonrpc", "2.0")}, members...)...)
}

func newMessage(id *node, method string, params *node) *node {
	return envelope(member("id", id), text("method", method), member("params", params))
}

// metaOf returns an object's _meta, which it adds if there is none.
func metaOf(parent *node) *node {
	if !parent.Get("_meta").Is('{') {
		parent.Set(member("_meta", object()))
	}
	return parent.Get("_meta")
}

// The error codes of JSON-RPC and of MCP.
const (
	codeParse          = -32700
	codeInvalidRequest = -32600
	codeNoMethod       = -32601
	codeInvalidParams  = -32602
	codeHeaders        = -32020
	codeCapability     = -32021
	codeVersion        = -32022
	codeNeedsURL       = -32042
	// codeRefused is hopguard's own, outside the range that JSON-RPC reserves.
	codeRefused = -31000
)

func errorMember(code int, message string, data *node) *node {
	return member("error", object(jsontree.Int("code", code), text("message", message), member("data", data)))
}

// An Envelope says what kind of message a line of a server on stdio is, for the
// pipe to hand it to the request that it belongs to.
type Envelope struct {
	Method string // "" in a response
	// ID is the message's own. Token is a request's progress token, or the token or
	// subscription that a notification belongs to. Both are JSON, or "".
	ID, Token string
	// Listens says that the request opens a stream for notifications.
	Listens bool
}

// ReadEnvelope returns an error for anything but a JSON-RPC message.
func ReadEnvelope(raw []byte) (Envelope, error) {
	root, err := new(jsontree.Mender).Parse(raw, jsontree.Options{Levels: func(key string) int {
		switch key {
		case "params", "_meta":
			return jsontree.AllLevels
		}
		return 0
	}})
	if err != nil {
		return Envelope{}, err
	}
	m, err := messageOf(root)
	if err != nil {
		return Envelope{}, err
	}
	e := Envelope{Method: strings.Clone(m.method), ID: string(m.id.Raw()), Listens: m.method == listen}
	switch meta := m.params.Get("_meta"); {
	case e.Listens:
		e.Token = e.ID
	case m.method == progress:
		e.Token = string(m.params.Get("progressToken").Raw())
	case m.id == nil:
		e.Token = string(meta.Get(metaSubscription).Raw())
	default:
		e.Token = string(meta.Get("progressToken").Raw())
	}
	return e, nil
}

// Cancellation returns the notification that cancels a request.
func Cancellation(id string) []byte {
	return newMessage(nil, cancelled, object(literal("requestId", []byte(id)))).JSON()
}
