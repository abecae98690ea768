package wire

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// This file is about requests that hopguard sends with no caller waiting, and their answers.

// Unattended returns a stored message as a call of hopguard's own, under that
// JSON-RPC id. It asks for one reply and not a stream, since the reply is stored.
func (q *Request) Unattended(id string) *Request {
	c := q.Clone()
	c.Op, c.id = Send, jsontree.Quote(id)
	return c
}

// Store encodes a task or a message for RestoreEvent. It returns nil for any other event.
func (e *Event) Store() []byte {
	if e.Kind != KindTask && e.Kind != KindMessage {
		return nil
	}
	n, _ := e.clone().spell(e.from, true) // only a translation can fail
	return append([]byte{byte(e.from.dialect)}, n.JSON()...)
}

// JSON returns all that the agent wrote in the event, in no particular dialect.
func (e *Event) JSON() []byte {
	if e.body == nil {
		return nil
	}
	return slices.Concat(e.body.JSON(), cmp.Or(e.wrapper, object()).JSON())
}

// RestoreEvent is the reverse of Event.Store. The event refers to b.
func RestoreEvent(b []byte) (*Event, error) {
	if len(b) == 0 || Dialect(b[0]) > REST03 {
		return nil, errors.New("the stored event is malformed")
	}
	n, err := parse(b[1:], 0)
	if err != nil {
		return nil, err
	}
	return decodeEvent(n, agentsForm(JSONRPC, Dialect(b[0])))
}

// DropArtifacts takes the artifacts out of a task, unless q, a List, asks for them.
func (e *Event) DropArtifacts(q *Request) {
	if e.Kind == KindTask && !q.rest.Get("includeArtifacts").Is('t') {
		e.body.Take("artifacts")
	}
}

// Text returns what an event says, for a person: its text and data, and the names of its files.
func (e *Event) Text() string {
	if e.Kind == KindError {
		return e.body.Get("message").Text() + e.body.Get("error").Get("message").Text()
	}
	places := []*node{e.body, e.body.Get("status").Get("message"), e.body.Get("artifact")}
	for artifact := range e.body.Get("artifacts").Children() {
		places = append(places, artifact)
	}
	var b strings.Builder
	for _, n := range places {
		for p := range (Container{scope: scope{n}}).Parts() {
			b.WriteString(p.Text())
			b.Write(p.Data())
			if p.Kind() == PartFile {
				b.WriteString("[file " + p.File().Name + "]")
			}
		}
		b.WriteString("\n")
	}
	return strings.TrimSpace(b.String())
}

// Renamed maps the 0.3 name of each operation to its 1.0 name.
func Renamed() map[string]string {
	names := map[string]string{}
	for op, o := range operations {
		names[o.method03] = string(op)
	}
	return names
}
