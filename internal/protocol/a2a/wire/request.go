package wire

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Request is a call in any binding and dialect. Decoding takes everything that
// names a task, context, tenant or webhook out of the parsed body and into the
// exported fields, and encoding writes it back from them: what the agent gets
// is what was checked, with the edits that were made to it since.
type Request struct {
	Binding Binding
	Dialect Dialect
	Op      Op // "" until it is known

	Tenant, TaskID, ContextID string
	References                []string    // other tasks that a message refers to
	ConfigID                  string      // of PushGet and PushDelete
	Push                      *PushConfig // of PushCreate, or inline in a send
	List                      ListQuery

	// What is left of the body. None of it changes after Decode, so copies share it.
	envelope      *node // JSON-RPC's members besides its own four
	rest          *node // the params, less the next two
	message       *node
	configuration *node

	id         []byte // JSON-RPC's; nil if there was none
	verb       string // REST's
	path       names  // what the REST path said
	bareConfig bool   // a REST03 PushCreate with no object around the configuration
	acceptsSSE bool
	a2aJSON    bool // the caller uses A2A's own media type
	content    *Content
}

// A ListQuery is the filter and page of a List. Its context is the Request's.
type ListQuery struct {
	State     State // "" for any
	After     time.Time
	PageSize  int // 0 if not given
	PageToken string
}

// Clone returns a copy whose exported fields can be edited apart from q's.
func (q *Request) Clone() *Request {
	c := *q
	c.References = slices.Clone(q.References)
	if q.Push != nil {
		push := *q.Push
		c.Push = &push
	}
	return &c
}

// DropBody leaves what ReadReply and NewWriter need, so that the body does not
// stay in memory for as long as a stream lasts.
func (q *Request) DropBody() {
	q.envelope, q.rest, q.message, q.configuration, q.content = nil, nil, nil, nil, nil
}

// GetFor returns the Get for one row of q, a List.
func (q *Request) GetFor(taskID string) *Request {
	return &Request{
		Binding: q.Binding, Dialect: q.Dialect, Op: Get, Tenant: q.Tenant, TaskID: taskID,
		id: q.id, rest: object(member("historyLength", q.rest.Get("historyLength"))),
	}
}

// MessageParts yields the parts of the request's message, if it has one. A
// change to a part shows in every copy of the request.
func (q *Request) MessageParts() iter.Seq[Part] {
	return Container{scope{q.message, q.Dialect}}.Parts()
}

// Content is what a message says, in any dialect.
type Content struct {
	Texts []string
	Data  []jsontext.Value
	Files []File
}

// Content returns what the request's message says. It shares memory with the body.
func (q *Request) Content() Content {
	if q.content == nil {
		c := new(Content)
		for p := range q.MessageParts() {
			switch p.Kind() {
			case PartText:
				c.Texts = append(c.Texts, p.Text())
			case PartData:
				c.Data = append(c.Data, p.Data())
			case PartFile:
				c.Files = append(c.Files, p.File())
			case PartOther:
			}
		}
		q.content = c
	}
	return *q.content
}

// MessageID returns the id that the caller gave its message, or "".
func (q *Request) MessageID() string { return strings.Clone(q.message.Get("messageId").Text()) }

// Canonical returns the request's identity: two requests have the same one if
// they would tell the agent the same thing. It is all of the params as canonical
// JSON, less what changes when a caller tries again, which is the message's id
// and the trace keys in metadata. A Send and a Stream of one message are equal.
//
// The JSON-RPC envelope is not part of it, as MarshalBinary does not store that.
func (q *Request) Canonical() []byte {
	params := q.params().Clone()
	params.Set(text("tenant", q.Tenant))
	dropTraceKeys(params)
	if message := params.Get("message"); message.Is('{') {
		message.Take("messageId")
		dropTraceKeys(message)
	}
	op := q.Op
	if op == Stream {
		op = Send
	}
	return object(text("op", string(op)), member("params", params)).Canonical()
}

// dropTraceKeys removes the W3C trace keys from n's metadata, and the metadata too if it is then empty.
func dropTraceKeys(n *node) {
	metadata := n.Get("metadata")
	metadata.Remove(func(c *node) bool {
		return c.Name() == "traceparent" || c.Name() == "tracestate" || c.Name() == "baggage"
	})
	if metadata.Is('{') && metadata.First() == nil {
		n.Take("metadata")
	}
}

// MessageJSON returns the params as the agent would get them, for a person to
// read. Only a webhook's secrets are left out.
func (q *Request) MessageJSON() []byte {
	c := q.Clone()
	if c.Push != nil {
		c.Push.Token, c.Push.Credentials = "", ""
	}
	return c.params().JSON()
}

type storedRequest struct {
	Binding Binding `json:"binding"`
	Dialect Dialect `json:"dialect"`
	Op      Op      `json:"op"`
	Tenant  string  `json:"tenant"`
}

// MarshalBinary encodes the call, but not its JSON-RPC envelope, for UnmarshalRequest.
func (q *Request) MarshalBinary() ([]byte, error) {
	head, err := json.Marshal(storedRequest{q.Binding, q.Dialect, q.Op, q.Tenant})
	return slices.Concat(head, []byte("\n"), q.params().JSON()), err
}

// UnmarshalRequest is the reverse of MarshalBinary. The request refers to b.
func UnmarshalRequest(b []byte) (*Request, error) {
	head, body, _ := bytes.Cut(b, []byte("\n"))
	var s storedRequest
	if err := json.Unmarshal(head, &s); err != nil {
		return nil, fmt.Errorf("stored request: %w", err)
	}
	if s.Binding > GRPC || s.Dialect > REST03 {
		return nil, fmt.Errorf("stored request: unknown binding %d or dialect %d", s.Binding, s.Dialect)
	}
	params, err := parse(body, 0)
	if err != nil {
		return nil, fmt.Errorf("stored request: %w", err)
	}
	q := &Request{Binding: s.Binding, Dialect: s.Dialect, Op: s.Op, path: names{tenant: s.Tenant}}
	if err := q.readParams(params); err != nil {
		return nil, fmt.Errorf("stored request: %w", err)
	}
	return q, nil
}
