package wire

import (
	"fmt"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// ParseNotification reads the body of a push notification, which is a bare task
// in 0.3 and a stream event in 1.0. The event refers to body.
func ParseNotification(body []byte, depth int) (*Event, error) {
	n, err := new(jsontree.Mender).Parse(body, parseOptions(depth))
	if err != nil {
		return nil, fmt.Errorf("the notification: %w", err)
	}
	// Here the agent chooses the dialect. A body that is a task to a 0.3 receiver
	// and wraps another for a 1.0 receiver would be checked as the one and read as
	// the other, so each dialect loses the members that belong to the other.
	if bareKind(n) != KindOther {
		n.Remove(isWrapperKey)
		return decodeEvent(n, form{dialect: JSONRPC03})
	}
	e, err := decodeEvent(n, form{dialect: V1})
	if err != nil {
		return nil, err
	}
	e.wrapper = object()
	return e, nil
}

// Notification returns the event as the body of a push notification to a webhook.
func (e *Event) Notification(to PushConfig) (body []byte, contentType string) {
	dialect := e.from.dialect
	switch to.Version {
	case V1.Version():
		dialect = V1
	case JSONRPC03.Version():
		dialect = JSONRPC03
	}
	if dialect == JSONRPC03 && e.from.dialect == V1 {
		e = e.updateAsTask()
	}
	n, _ := e.clone().spell(form{dialect: dialect}, dialect == V1) // only a request can fail to translate
	return n.JSON(), pick(dialect, typeA2AJSON, typeJSON, typeJSON)
}

// updateAsTask returns a task that holds what an update says, since a 0.3 webhook expects a task.
func (e *Event) updateAsTask() *Event {
	if e.Kind != KindStatus && e.Kind != KindArtifact {
		return e
	}
	body := e.body.Clone().As(roleTaskObject)
	carryUnknown(body)
	body.Get("taskId").Rename("id")
	if artifact := body.Take("artifact"); artifact != nil {
		body.Set(member("artifacts", array(artifact)))
	}
	for _, flag := range []string{"append", "lastChunk"} {
		if c := body.Take(flag); c.Is('t') {
			carry(body, c)
		}
	}
	if body.Get("status") == nil {
		body.Set(newStatus(StateWorking, nil))
	}
	return &Event{Kind: KindTask, from: e.from, body: body}
}

// carryUnknown moves the fields that no shape describes into n's metadata. In an
// update, artifacts and history are such fields. Left in a task, they would be
// read as parts that were never labelled or fenced.
func carryUnknown(n *node) { new(translator).removeUnknown(n, n, "") }
