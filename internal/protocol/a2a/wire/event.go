package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A Kind says what an Event holds.
type Kind uint8

// The kinds of event.
const (
	KindTask Kind = iota
	KindMessage
	KindStatus   // a task's status changed
	KindArtifact // an artifact, or a chunk of one
	KindError    // the agent's own error
	KindPushConfigs
	KindCard
	KindEmpty
	KindKeepAlive
	KindOther // the result of an extension's method
	KindTaskList
)

// An Event is a unary reply, one event of a stream, or a push notification.
// One of KindPushConfigs, KindCard, KindEmpty or KindKeepAlive may be written as a literal.
type Event struct {
	Kind              Kind
	Dialect           Dialect
	TaskID, ContextID string    // to change them, use Rename
	State             State     // of KindTask and KindStatus
	Timestamp         time.Time // of the status; zero if it is absent or not RFC 3339
	Final             bool      // 0.3 marks the last status of a stream
	Status            int       // the HTTP status that came with a KindError, if it was not 200

	ArtifactID        string // of KindArtifact
	Append, LastChunk bool   // to change them, use SetChunk

	// These are written as they are when the event is sent.
	Configs []PushConfig
	Card    []byte

	body     *node
	wrapper  *node // what else was in the object around body, if there was one
	streamed bool
	code     Code // of KindError
}

// tags are how the four kinds of A2A event are told apart: by a kind field in
// JSONRPC03, and otherwise by the key of an object around them.
var tags = [...]struct{ kind, key string }{
	KindTask:     {"task", "task"},
	KindMessage:  {"message", "message"},
	KindStatus:   {"status-update", "statusUpdate"},
	KindArtifact: {"artifact-update", "artifactUpdate"},
}

// wrapperShape is in the order of tags.
var wrapperShape = shape{loose("task"), loose("message", "msg"), loose("statusUpdate"), loose("artifactUpdate")}

var errNotEvent = errors.New("the result is not a task, a message or an update")

// decodeEvent reads a task, message or update, wrapped or bare.
func decodeEvent(n *node, d Dialect) (*Event, error) {
	if !n.Is('{') {
		return nil, errNotEvent
	}
	e := &Event{Kind: bareKind(n), Dialect: d, body: n}
	if e.Kind == KindOther {
		if err := e.unwrap(); err != nil {
			return nil, err
		}
	}
	if err := e.read(); err != nil {
		return nil, err
	}
	// Left to guess, a client could take it for a kind that it was not checked as.
	if tag := e.body.Get("kind"); tag == nil && d == JSONRPC03 {
		e.body.Set(text("kind", tags[e.Kind].kind))
	} else if tag != nil && tag.Text() != tags[e.Kind].kind {
		return nil, errors.New("the event's kind is not that of its content")
	}
	if e.Kind != KindMessage && e.TaskID == "" {
		return nil, errors.New("the event names no task")
	}
	if e.Kind == KindArtifact && e.body.Get("artifact") == nil {
		return nil, errors.New("the artifact update holds no artifact")
	}
	return e, nil
}

// bareKind tells what an object is by its kind field or, since servers written
// by hand leave that out, by its members.
func bareKind(n *node) Kind {
	tag := n.Get("kind").Text()
	for kind := range tags {
		if tags[kind].kind == tag {
			return Kind(kind)
		}
	}
	switch status := n.Get("status").Is('{'); {
	case status && n.Get("id") != nil:
		return KindTask
	case status:
		return KindStatus
	case n.Get("artifact").Is('{'):
		return KindArtifact
	case n.Get("parts").Is('['), n.Get("content").Is('[') && n.Get("role") != nil:
		return KindMessage
	}
	return KindOther
}

func (e *Event) unwrap() error {
	e.wrapper, e.body = e.body, nil
	if err := wrapperShape.check(e.wrapper); err != nil {
		return err
	}
	for kind := range tags {
		if !e.wrapper.Get(tags[kind].key).Is('{') {
			continue
		}
		if e.body != nil {
			return errors.New("the result holds two events")
		}
		e.Kind, e.body = Kind(kind), e.wrapper.Take(tags[kind].key)
	}
	if e.body == nil {
		return errNotEvent
	}
	// GetTask passes it on bare, where only its status shows what it is.
	if e.Kind == KindTask && !e.body.Get("status").Is('{') {
		return errors.New("the task has no status")
	}
	return nil
}

// read checks the body as what Kind says, and fills in the exported fields.
func (e *Event) read() error {
	n := e.body
	if err := schemas[e.Dialect].events[e.Kind].check(n); err != nil {
		return err
	}
	e.TaskID = strings.Clone(n.Tagged(roleTask).Text())
	e.ContextID = strings.Clone(n.Tagged(roleContext).Text())
	switch e.Kind {
	case KindMessage, KindOther:
		n.Tag = roleMessage
	case KindArtifact:
		e.ArtifactID = strings.Clone(n.Get("artifact").Get("artifactId").Text())
		e.Append, e.LastChunk = n.Get("append").Is('t'), n.Get("lastChunk").Is('t')
	default:
		e.State = cmp.Or(states[n.Get("status").Get("state").Text()], StateUnknown)
		e.Final = n.Get("final").Is('t')
		if stamp := n.Get("status").Get("timestamp"); stamp != nil {
			e.Timestamp, _ = time.Parse(time.RFC3339, stamp.Text())
		}
	}
	return nil
}

// OtherTasks returns the tasks besides TaskID that the event names, in nested
// messages and references.
func (e *Event) OtherTasks() []string {
	var others []string
	visit(e.body, func(n *node) {
		if n.Tag == roleTask || n.Tag == roleReference {
			if id := n.Text(); id != "" && id != e.TaskID {
				others = append(others, strings.Clone(id))
			}
		}
	})
	for _, c := range e.Configs {
		if c.TaskID != "" && c.TaskID != e.TaskID {
			others = append(others, c.TaskID)
		}
	}
	slices.Sort(others)
	return slices.Compact(others)
}

// HasMessage reports whether the event is a task whose history holds the message with that id.
func (e *Event) HasMessage(id string) bool {
	if e.Kind != KindTask || id == "" {
		return false
	}
	for message := range e.body.Get("history").Children() {
		if message.Get("messageId").Text() == id {
			return true
		}
	}
	return false
}

// Rename maps every task and context id in the event, nested ones included.
// Either function may be nil. Neither is called for an empty id.
func (e *Event) Rename(tasks, contexts func(string) string) {
	apply := func(f func(string) string, id string) string {
		if f == nil || id == "" {
			return id
		}
		return f(id)
	}
	visit(e.body, func(n *node) {
		f := tasks
		if n.Tag == roleContext {
			f = contexts
		} else if n.Tag != roleTask && n.Tag != roleReference {
			return
		}
		if id := apply(f, n.Text()); id != n.Text() {
			n.SetText(id)
		}
	})
	e.TaskID, e.ContextID = apply(tasks, e.TaskID), apply(contexts, e.ContextID)
	for i := range e.Configs {
		e.Configs[i].TaskID = apply(tasks, e.Configs[i].TaskID)
	}
}

// NotFound reports whether the event is the agent's own task-not-found error.
func (e *Event) NotFound() bool { return e.Kind == KindError && e.code == CodeTaskNotFound }

// wrapped returns the event inside the object that names its kind.
func (e *Event) wrapped() *node { return e.wrapper.With(member(tags[e.Kind].key, e.body)) }

// asItCame returns the event wrapped or bare, as the agent sent it.
func (e *Event) asItCame() *node {
	if e.wrapper != nil {
		return e.wrapped()
	}
	return e.body
}

// ParseNotification reads the body of a push notification: a bare task in 0.3,
// a stream event in 1.0. The event refers to body.
func ParseNotification(body []byte, depth int) (*Event, error) {
	n, err := new(jsontree.Mender).Parse(body, parseOptions(depth))
	if err != nil {
		return nil, fmt.Errorf("the notification: %w", err)
	}
	// The agent chooses the dialect here. A body that is a task in 0.3 and holds
	// another for a 1.0 receiver would be checked as the one and read as the other.
	if bareKind(n) == KindOther {
		e, err := decodeEvent(n, V1)
		if err == nil {
			e.wrapper = object()
		}
		return e, err
	}
	n.Remove(func(c *node) bool { i, _ := wrapperShape.find(c.Name()); return i >= 0 })
	return decodeEvent(n, JSONRPC03)
}

// Notification returns the event as the body of a push notification.
func (e *Event) Notification() (body []byte, contentType string) {
	if e.Dialect == JSONRPC03 {
		return e.body.JSON(), typeJSON
	}
	return e.wrapped().JSON(), typeA2AJSON
}
