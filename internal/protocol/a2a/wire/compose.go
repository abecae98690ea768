package wire

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// This file makes the events that hopguard sends in an agent's stead.

// NewTask returns a task in a state. If there are texts, each becomes a text part
// of both the status message and one artifact, because some frameworks show only
// the one and some only the other. Each part carries label, unless that is nil.
func NewTask(d Dialect, id, contextID string, s State, label jsontext.Value, texts ...string) *Event {
	e := newTask(d, id, contextID, s, nil)
	if len(texts) == 0 {
		return e
	}
	e.AddStatusMessage(label, texts...)
	artifact := object(text("artifactId", id+"-"+string(s))).As(roleArtifact)
	Container{scope{artifact, d}}.setTexts(label, texts)
	e.body.Set(member("artifacts", array(artifact)))
	return e
}

func newTask(d Dialect, id, contextID string, s State, message *node) *Event {
	return &Event{Kind: KindTask, Dialect: d, TaskID: id, ContextID: contextID, State: s, body: object(
		kindTag(d, "task"),
		text("id", id).As(roleTask),
		text("contextId", contextID).As(roleContext),
		member("status", object(text("state", s.spell(d)), member("message", message))),
	)}
}

// setTexts fills a container that holds only hopguard's own words.
func (c Container) setTexts(label jsontext.Value, texts []string) {
	parts := make([]Part, len(texts))
	for i, s := range texts {
		parts[i] = labelledText(c.dialect, s, label)
	}
	c.SetParts(parts...)
	if label != nil && c.dialect == REST03 {
		c.Label(sanitize.LabelKey, label)
	}
}

// labelledText returns a text part with a label. In REST03 it has none, since
// strict clients of that dialect refuse a part that has metadata.
func labelledText(d Dialect, s string, label jsontext.Value) Part {
	p := NewTextPart(d, s)
	if label != nil && d != REST03 {
		p.Label(sanitize.LabelKey, label)
	}
	return p
}

// AddStatusMessage gives a task or a status update a status message of labelled
// texts. It reports false, and does nothing, if the event has no status or
// already has such a message.
func (e *Event) AddStatusMessage(label jsontext.Value, texts ...string) bool {
	status := e.body.Get("status")
	if e.Kind != KindTask && e.Kind != KindStatus || status == nil || status.Get("message") != nil {
		return false
	}
	message := member("message", object(
		kindTag(e.Dialect, "message"),
		text("messageId", e.TaskID+"-"+string(e.State)),
		text("role", pick(e.Dialect, "ROLE_AGENT", "agent", "ROLE_AGENT")),
		text("taskId", e.TaskID).As(roleTask),
		text("contextId", e.ContextID).As(roleContext),
	)).As(roleMessage)
	Container{scope{message, e.Dialect}}.setTexts(label, texts)
	status.Set(message)
	return true
}

// AppendNotice appends a labelled text part to the event's last artifact and to
// its status message, or to the Message that it is, and reports whether it has
// any of them. It creates none, because frameworks show a new artifact or status
// message in place of the agent's answer.
//
// Call it after the event has been inspected, which would mark the notice untrusted.
func (e *Event) AppendNotice(text string, label jsontext.Value) bool {
	var places []*node
	switch e.Kind {
	case KindMessage:
		places = []*node{e.body}
	case KindTask:
		places = []*node{e.body.Get("artifacts").Last(), e.body.Get("status").Get("message")}
	case KindStatus:
		places = []*node{e.body.Get("status").Get("message")}
	case KindArtifact:
		places = []*node{e.body.Get("artifact")}
	}
	appended := false
	for _, n := range places {
		if n != nil {
			c := Container{scope{n, e.Dialect}}
			c.SetParts(append(slices.Collect(c.Parts()), labelledText(e.Dialect, text, label))...)
			appended = true
		}
	}
	return appended
}

// AsStream returns a task as the events of a stream: the task as it was
// submitted, an update for each artifact, and the final status update. Some
// frameworks show a streamed answer only in this form. Any other event is
// returned as it is. e must not be used afterwards.
func (e *Event) AsStream() []*Event {
	if e.Kind != KindTask {
		return []*Event{e}
	}
	var updates []*Event
	for artifact := range e.body.Take("artifacts").Children() {
		updates = append(updates, newArtifactUpdate(e.Dialect, e.TaskID, e.ContextID, artifact, false, true))
	}
	last := newUpdate(KindStatus, e.Dialect, e.TaskID, e.ContextID, e.body.Take("status"))
	last.State, last.Timestamp, last.Final = e.State, e.Timestamp, true
	if e.Dialect != V1 {
		last.body.Set(boolean("final", true))
	}
	e.State, e.Timestamp = StateSubmitted, time.Time{}
	e.body.Set(member("status", object(text("state", e.State.spell(e.Dialect)))))
	return slices.Concat([]*Event{e}, updates, []*Event{last})
}

func newUpdate(kind Kind, d Dialect, taskID, contextID string, content *node) *Event {
	return &Event{Kind: kind, Dialect: d, TaskID: taskID, ContextID: contextID, body: object(
		kindTag(d, tags[kind].kind),
		text("taskId", taskID).As(roleTask),
		text("contextId", contextID).As(roleContext),
		content,
	)}
}

func newArtifactUpdate(d Dialect, taskID, contextID string, artifact *node, appends, last bool) *Event {
	e := newUpdate(KindArtifact, d, taskID, contextID, member("artifact", artifact))
	e.ArtifactID = artifact.Get("artifactId").Text()
	e.SetChunk(appends, last)
	return e
}

// AsTask returns a plain message as the status message of a completed task,
// and any other event as it is.
func (e *Event) AsTask(id, contextID string) *Event {
	if e.Kind != KindMessage {
		return e
	}
	return newTask(e.Dialect, id, contextID, StateCompleted, e.body)
}

// NewChunk returns an update that appends parts to an artifact.
func NewChunk(d Dialect, taskID, contextID, artifactID string, last bool, parts ...Part) *Event {
	artifact := object(jsontree.String("artifactId", artifactID).As(roleKnown)).As(roleArtifact)
	Container{scope{artifact, d}}.SetParts(parts...)
	return newArtifactUpdate(d, taskID, contextID, artifact, true, last)
}

// NewTaskList returns the answer to a List. The tasks, all of KindTask, lose
// their artifacts unless q asked for them.
func NewTaskList(q *Request, tasks []*Event, next string, total, pageSize int) *Event {
	rows := make([]*node, len(tasks))
	for i, t := range tasks {
		t.DropArtifacts(q)
		rows[i] = member("", t.body)
	}
	// Only the Go SDK has this operation in JSONRPC03, and it uses snake case there.
	name := func(camel, snake string) string { return pick(q.Dialect, camel, snake, camel) }
	return &Event{Kind: KindTaskList, Dialect: q.Dialect, body: object(
		member("tasks", array(rows...)),
		jsontree.String(name("nextPageToken", "next_page_token"), next).As(roleKnown),
		number(name("pageSize", "page_size"), cmp.Or(pageSize, len(tasks))),
		number(name("totalSize", "total_size"), total),
	)}
}
