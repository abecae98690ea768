package wire

import "cmp"

// This file makes the events that hopguard sends in an agent's stead.

// NewTask returns a task in a state, with a status message unless msg is empty.
func NewTask(d Dialect, id, contextID string, s State, msg string) *Event {
	var message *node
	if msg != "" {
		message = object(
			kindTag(d, "message"),
			text("messageId", id+"-"+string(s)),
			text("role", pick(d, "ROLE_AGENT", "agent", "ROLE_AGENT")),
			text("taskId", id).as(roleTask),
			text("contextId", contextID).as(roleContext),
			member(partsName(d), array(NewTextPart(d, msg).n)),
		).as(roleMessage)
	}
	return newTask(d, id, contextID, s, message)
}

func newTask(d Dialect, id, contextID string, s State, message *node) *Event {
	return &Event{Kind: KindTask, Dialect: d, TaskID: id, ContextID: contextID, State: s, body: object(
		kindTag(d, "task"),
		text("id", id).as(roleTask),
		text("contextId", contextID).as(roleContext),
		member("status", object(text("state", s.spell(d)), member("message", message))),
	)}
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
	artifact := object(literal("artifactId", quote(artifactID))).as(roleArtifact)
	Holder{scope{artifact, d}}.SetParts(parts...)
	e := &Event{Kind: KindArtifact, Dialect: d, TaskID: taskID, ContextID: contextID, ArtifactID: artifactID, body: object(
		kindTag(d, tags[KindArtifact].kind),
		text("taskId", taskID).as(roleTask),
		text("contextId", contextID).as(roleContext),
		member("artifact", artifact),
	)}
	e.SetChunk(true, last)
	return e
}

// NewTaskList returns the answer to a List. The tasks, all of KindTask, lose
// their artifacts unless q asked for them.
func NewTaskList(q *Request, tasks []*Event, next string, total, pageSize int) *Event {
	rows := make([]*node, len(tasks))
	for i, t := range tasks {
		if !q.rest.get("includeArtifacts").is('t') {
			t.body.take("artifacts")
		}
		rows[i] = member("", t.body)
	}
	// Only the Go SDK has this operation in J03, and it uses snake case there.
	name := func(camel, snake string) string { return pick(q.Dialect, camel, snake, camel) }
	return &Event{Kind: KindTaskList, Dialect: q.Dialect, body: object(
		member("tasks", array(rows...)),
		literal(name("nextPageToken", "next_page_token"), quote(next)),
		number(name("pageSize", "page_size"), cmp.Or(pageSize, len(tasks))),
		number(name("totalSize", "total_size"), total),
	)}
}
