package wire

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// This file makes the events that hopguard sends in an agent's place, and adds
// hopguard's own words to an agent's events.

// NewTask returns a task in a state. If there are texts, each becomes a text part
// of both the status message and one artifact, because some frameworks show only
// the one and some only the other. Each part carries label, unless that is nil.
func NewTask(id, contextID string, s State, label jsontext.Value, texts ...string) *Event {
	e := newTask(id, contextID, s, nil)
	if len(texts) == 0 {
		return e
	}
	e.AddStatusMessage(label, texts...)
	artifact := object(text("artifactId", id+"-"+string(s))).As(roleArtifact)
	appendTexts(artifact, label, texts...)
	e.body.Set(member("artifacts", array(artifact)))
	return e
}

func newTask(id, contextID string, s State, message *node) *Event {
	return &Event{Kind: KindTask, TaskID: id, ContextID: contextID, State: s, body: object(
		text("id", id).As(roleTask), text("contextId", contextID).As(roleContext), newStatus(s, message),
	).As(roleTaskObject)}
}

func newStatus(s State, message *node) *node {
	return member("status", object(text("state", s.spell(V1)), member("message", message))).As(roleStatus)
}

func appendTexts(container *node, label jsontext.Value, texts ...string) {
	c := Container{scope: scope{container}}
	parts := slices.Collect(c.Parts())
	for _, s := range texts {
		p := NewTextPart(s)
		if label != nil {
			p.Label(sanitize.LabelKey, label)
		}
		parts = append(parts, p)
	}
	c.SetParts(parts...)
}

// AddStatusMessage gives a task or a status update a status message of labelled
// texts. It reports false, and does nothing, if the event has no status or
// already has such a message.
func (e *Event) AddStatusMessage(label jsontext.Value, texts ...string) bool {
	status := e.body.Tagged(roleStatus)
	if status == nil || status.Get("message") != nil {
		return false
	}
	message := member("message", object(
		text("messageId", e.TaskID+"-"+string(e.State)),
		text("role", authorAgent),
		text("taskId", e.TaskID).As(roleTask),
		text("contextId", e.ContextID).As(roleContext),
	)).As(roleMessage)
	appendTexts(message, label, texts...)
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
	places = slices.DeleteFunc(places, func(n *node) bool { return n == nil })
	for _, container := range places {
		appendTexts(container, label, text)
	}
	return len(places) > 0
}

// AsTask returns a plain message as the status message of a completed task,
// and any other event as it is.
func (e *Event) AsTask(id, contextID string) *Event {
	if e.Kind != KindMessage {
		return e
	}
	task := newTask(id, contextID, StateCompleted, e.body)
	task.from = e.from
	return task
}

// AsStream returns a task as the events of a stream: the task as it was
// submitted, an update for each artifact, and the final status update. Some
// frameworks show a streamed answer only in this form. Any other event is
// returned as it is. e must not be used afterwards.
func (e *Event) AsStream() []*Event {
	if e.Kind != KindTask {
		return []*Event{e}
	}
	events := []*Event{e}
	for artifact := range e.body.Take("artifacts").Children() {
		events = append(events, newArtifactUpdate(e.TaskID, e.ContextID, artifact, false, true))
	}
	last := newUpdate(KindStatus, e.TaskID, e.ContextID, e.body.Take("status"))
	last.State, last.Timestamp, last.Final = e.State, e.Timestamp, true
	if e.from.dialect != V1 { // no translation will add it for a caller in that dialect
		keepAsWritten(last.body, boolean("final", true))
	}
	events = append(events, last)
	for _, update := range events {
		update.from = e.from
	}
	e.State, e.Timestamp = StateSubmitted, time.Time{}
	e.body.Set(newStatus(e.State, nil))
	return events
}

func newUpdate(kind Kind, taskID, contextID string, content *node) *Event {
	return &Event{Kind: kind, TaskID: taskID, ContextID: contextID, body: object(
		text("taskId", taskID).As(roleTask), text("contextId", contextID).As(roleContext), content,
	).As(eventNames[kind].role)}
}

func newArtifactUpdate(taskID, contextID string, artifact *node, appends, last bool) *Event {
	e := newUpdate(KindArtifact, taskID, contextID, member("artifact", artifact))
	e.ArtifactID = artifact.Get("artifactId").Text()
	e.SetChunk(appends, last)
	return e
}

// NewChunk returns an update that appends parts to an artifact.
func NewChunk(taskID, contextID, artifactID string, last bool, parts ...Part) *Event {
	artifact := object(jsontree.String("artifactId", artifactID).As(roleKnown)).As(roleArtifact)
	Container{scope: scope{artifact}}.SetParts(parts...)
	return newArtifactUpdate(taskID, contextID, artifact, true, last)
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
	return &Event{Kind: KindTaskList, from: q.agentForm(), body: object(
		member("tasks", array(rows...)),
		jsontree.String(name("nextPageToken", "next_page_token"), next),
		number(name("pageSize", "page_size"), cmp.Or(pageSize, len(tasks))),
		number(name("totalSize", "total_size"), total),
	)}
}
