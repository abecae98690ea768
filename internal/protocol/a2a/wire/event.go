package wire

import (
	"cmp"
	"errors"
	"strings"
	"time"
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

// An Event is a unary reply, one event of a stream, or a push notification. It
// can be written in any binding and dialect. One of KindPushConfigs, KindCard,
// KindEmpty or KindKeepAlive may be made as a struct literal.
type Event struct {
	Kind              Kind
	TaskID, ContextID string    // to change them, use Rename
	State             State     // of KindTask and KindStatus
	Timestamp         time.Time // of the status; zero if it is absent or not RFC 3339
	Final             bool      // 0.3 marks the last status of a stream
	Status            int       // the HTTP status that came with a KindError, if it was not 200

	ArtifactID        string // of KindArtifact
	Append, LastChunk bool   // to change them, use SetChunk

	// These two may be edited. What they hold when the event is sent is written.
	Configs []PushConfig
	Card    []byte

	from    form  // how the agent wrote it
	body    *node // normalized, except in a KindError
	wrapper *node // the other members of the object around body; nil if there was no such object

	streamed     bool      // it came as an event of a stream
	errorForm    errorForm // what a KindError means
	notFound     bool      // a KindError says that there is no such task
	nestedConfig bool      // the Configs came in the .NET SDK's shape: see PushConfig.nested
}

// eventNames are how the four kinds of A2A event are told apart. JSONRPC03 has a
// kind field. The other dialects put the event into an object, under a key.
var eventNames = [...]struct {
	kind, key string
	role      role
}{
	KindTask:     {"task", "task", roleTaskObject},
	KindMessage:  {"message", "message", roleMessage},
	KindStatus:   {"status-update", "statusUpdate", roleStatusUpdate},
	KindArtifact: {"artifact-update", "artifactUpdate", roleArtifactUpdate},
}

var wrapperShape = shape{loose("task"), loose("message", "msg"), loose("statusUpdate"), loose("artifactUpdate")}

// isWrapperKey reports whether some parser would take the member for a wrapped event.
func isWrapperKey(member *node) bool {
	i, _ := wrapperShape.find(member.Name())
	return i >= 0
}

var errNotEvent = errors.New("the result is not a task, a message or an update")

// decodeEvent reads a task, message or update, wrapped or bare.
func decodeEvent(n *node, from form) (*Event, error) {
	if !n.Is('{') {
		return nil, errNotEvent
	}
	e := &Event{Kind: bareKind(n), from: from, body: n}
	if e.Kind == KindOther {
		if err := e.unwrap(); err != nil {
			return nil, err
		}
	}
	if err := eventShapes[e.Kind].check(e.body); err != nil {
		return nil, err
	}
	// A client that goes by the kind field would take it for what it was not checked as.
	if kind := e.body.Get("kind"); kind != nil && kind.Text() != eventNames[e.Kind].kind {
		return nil, errors.New("the event's kind is not that of its content")
	}
	if err := e.read(eventNames[e.Kind].role); err != nil {
		return nil, err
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
// by hand leave that out, by its members. It returns KindOther for a wrapper.
func bareKind(n *node) Kind {
	stated := n.Get("kind").Text()
	for kind := range eventNames {
		if eventNames[kind].kind == stated {
			return Kind(kind)
		}
	}
	switch hasStatus := n.Get("status").Is('{'); {
	case hasStatus && n.Get("id") != nil:
		return KindTask
	case hasStatus:
		return KindStatus
	case n.Get("artifact").Is('{'):
		return KindArtifact
	case n.Get("parts").Is('['), n.Get("content").Is('[') && n.Get("role") != nil:
		return KindMessage
	}
	return KindOther
}

// unwrap finds the one event inside e.body, and makes that the body.
func (e *Event) unwrap() error {
	e.wrapper, e.body = e.body, nil
	if err := wrapperShape.check(e.wrapper); err != nil {
		return err
	}
	for kind, names := range eventNames {
		if !e.wrapper.Get(names.key).Is('{') {
			continue
		}
		if e.body != nil {
			return errors.New("the result holds two events")
		}
		e.Kind, e.body = Kind(kind), e.wrapper.Take(names.key)
	}
	if e.body == nil {
		return errNotEvent
	}
	// GetTask passes a task on with no wrapper, and then only its status shows that it is a task.
	if e.Kind == KindTask && !e.body.Get("status").Is('{') {
		return errors.New("the task has no status")
	}
	return nil
}

// read fills in the exported fields from a body that has been checked, and normalizes it.
func (e *Event) read(as role) error {
	n := e.body.As(as)
	e.TaskID = strings.Clone(n.Tagged(roleTask).Text())
	e.ContextID = strings.Clone(n.Tagged(roleContext).Text())
	switch e.Kind {
	case KindArtifact:
		e.ArtifactID = strings.Clone(n.Get("artifact").Get("artifactId").Text())
		e.Append, e.LastChunk = n.Get("append").Is('t'), n.Get("lastChunk").Is('t')
	case KindTask, KindStatus:
		e.State = cmp.Or(stateOf(n.Get("status").Get("state")), StateUnknown)
		e.Final = n.Get("final").Is('t')
		if stamp := n.Get("status").Get("timestamp"); stamp != nil {
			e.Timestamp, _ = time.Parse(time.RFC3339, stamp.Text())
		}
	}
	return normalize(n, e.from)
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

// NotFound reports whether the event is the agent's own task-not-found error.
func (e *Event) NotFound() bool { return e.notFound }

// clone returns a copy of e that can be used up.
func (e *Event) clone() *Event {
	c := *e
	c.body, c.wrapper = e.body.Clone(), e.wrapper.Clone()
	return &c
}

// spell returns a task, message, update or list of tasks in the receiver's
// dialect, inside the object that names its kind if wrap is true. It uses e up.
func (e *Event) spell(to form, wrap bool) (*node, error) {
	s, body, wrapper := speller{to: to}, e.body, e.wrapper
	if needsTranslation(e.from, to) {
		s.translator = &translator{from: e.from, to: to, final: e.Final}
		if wrapper.First() != nil && (!wrap || to.binding == GRPC) {
			carry(body, member("beside", wrapper))
			wrapper = nil
		}
	}
	body, err := s.spell(body)
	if err != nil || !wrap {
		return body, err
	}
	body.Rename(eventNames[e.Kind].key)
	return wrapper.With(body), nil
}
