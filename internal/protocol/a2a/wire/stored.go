package wire

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
)

// Canonical returns the request's identity: two requests have the same one if
// they would tell the agent the same thing, in whichever dialect. It is all of the
// params as canonical JSON, less what changes when a caller tries again, which is
// the message's id and the trace keys in metadata. A Send and a Stream of one
// message are equal.
//
// The JSON-RPC envelope is not part of it, as MarshalBinary does not store that.
func (q *Request) Canonical() []byte {
	// This translator carries in metadata what 1.0 has no field for, so it cannot fail.
	s := speller{translator: &translator{from: q.from, op: q.Op}}
	params, _ := s.spell(q.assemble(V1, usualConfig).As(roleKnown).Clone())
	dropTraceKeys(params)
	if message := params.Tagged(roleMessage); message.Is('{') {
		message.Take("messageId")
		dropTraceKeys(message)
	}
	dropDefaults(params)
	op := q.Op
	if op == Stream {
		op = Send
	}
	return object(text("op", string(op)), member("params", params)).Canonical()
}

// dropTraceKeys removes the W3C trace keys from n's metadata.
func dropTraceKeys(n *node) {
	n.Get("metadata").Remove(func(c *node) bool {
		return c.Name() == "traceparent" || c.Name() == "tracestate" || c.Name() == "baggage"
	})
}

// dropDefaults removes the fields of A2A that say nothing, which some clients write and others leave out.
func dropDefaults(n *node) {
	for c := range n.Children() {
		if holdsObjects(c) {
			dropDefaults(c)
		}
	}
	if !n.Is('{') {
		return
	}
	implied := ""
	if n.Tag == rolePart {
		implied = impliedTypes[partKind(n)]
	}
	n.Remove(func(c *node) bool {
		isContent := c.Tag == roleText || c.Tag == roleBytes || c.Name() == "data" || c.Name() == "url"
		return c.Tag != roleUnknown && !isContent && (isEmpty(c) || c.Name() == "mediaType" && c.Text() == implied)
	})
}

// MessageJSON returns the params in the caller's own spelling, for a person to
// read. Only a webhook's secrets are left out.
func (q *Request) MessageJSON() []byte { return q.withoutSecrets().paramsAsWritten() }

// RestJSON returns MessageJSON in the spelling of 1.0, less the message's content, and less what only says how it is delivered.
func (q *Request) RestJSON() []byte {
	drop := func(n *node, names ...string) {
		named := func(member *node) bool { return slices.Contains(names, member.Name()) }
		n.Remove(named)
		// An object that is kept as it was written has members that A2A does not define.
		n.Tagged(roleAsWritten).Remove(func(member *node) bool {
			return (named(member) || member.Name() == "file") && !member.Is('{') && !member.Is('[')
		})
	}
	params := q.withoutSecrets().assemble(V1, usualConfig).Clone()
	drop(params.Get("message"), "kind", "role", "messageId", "contextId")
	drop(params.Get("configuration"), "acceptedOutputModes", "blocking", "returnImmediately", "historyLength")
	for part := range params.Get("message").Get("parts").Children() {
		switch (Part{scope{part}}).Kind() {
		case PartText:
			drop(part, "kind", "text")
		case PartData:
			drop(part, "kind", "data")
		case PartFile:
			drop(part, "kind", "url", "raw", "filename", "mediaType")
		case PartOther:
		}
	}
	return params.JSON()
}

func (q *Request) withoutSecrets() *Request {
	c := q.Clone()
	if c.Push != nil {
		c.Push.Token, c.Push.Credentials = "", ""
	}
	return c
}

func (q *Request) paramsAsWritten() []byte {
	params, _ := q.params(q.from) // only a translation can fail
	return params.JSON()
}

// storedRequest is the first line of a stored request. The second is its params, as they were written.
type storedRequest struct {
	Binding      Binding `json:"binding"`
	Dialect      Dialect `json:"dialect"`
	Op           Op      `json:"op"`
	Tenant       string  `json:"tenant"`
	DoubleBase64 bool    `json:"double_base64,omitzero"`
}

// MarshalBinary encodes the call, but not its JSON-RPC envelope, for UnmarshalRequest.
func (q *Request) MarshalBinary() ([]byte, error) {
	head, err := json.Marshal(storedRequest{q.from.binding, q.from.dialect, q.Op, q.Tenant, q.from.doubleBase64})
	return slices.Concat(head, []byte("\n"), q.paramsAsWritten()), err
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
	q := &Request{
		Binding: s.Binding, Dialect: s.Dialect, Op: s.Op,
		path: names{tenant: s.Tenant}, client: client{doubleBase64: s.DoubleBase64},
	}
	if err := q.readParams(params); err != nil {
		return nil, fmt.Errorf("stored request: %w", err)
	}
	// An earlier release stored texts that Decode now refuses. A person must still be able to see and decide those.
	_ = q.readTexts(0)
	return q, nil
}
