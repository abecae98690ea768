package wire

import (
	"cmp"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// params puts the request's params together again, for a receiver of that form.
func (q *Request) params(to form) (*node, error) {
	s, style := q.speller(to), q.configStyle
	if s.translator != nil {
		style = usualConfig
	}
	return s.spell(q.assemble(to.dialect, style).Clone())
}

func (q *Request) speller(to form) speller {
	// Outside a send, the bindings differ too: a REST call may have no body.
	if needsTranslation(q.from, to) || q.from.binding != to.binding && !q.Op.Sends() {
		return speller{to, &translator{from: q.from, to: to, op: q.Op, refuses: true}}
	}
	return speller{to: to}
}

// assemble returns the normalized params, with the ids and the webhook where the dialect has them.
func (q *Request) assemble(d Dialect, style configStyle) *node {
	if q.Op.Extension() {
		return q.extensionParams()
	}
	members := []*node{text("tenant", pick(d, q.Tenant, "", ""))}
	switch q.agentOp(d) {
	case Send, Stream:
		members = append(members, q.wholeMessage(), q.wholeConfiguration(d, style))
	case Get, Cancel, Subscribe:
		members = append(members, q.task(d, spellings{"id", "id", "name"}))
	case PushCreate:
		members = append(members, q.newConfig(d, style)...)
	case PushGet, PushDelete:
		config := text(pick(d, "id", "pushNotificationConfigId", "configId"), q.configID(d))
		members = append(members, q.task(d, spellings{"taskId", "id", "parent"}), config)
	case PushList:
		members = append(members, q.task(d, spellings{"taskId", "id", "parent"}))
	}
	if !q.Op.Sends() {
		members = append(members, text("contextId", q.ContextID))
	}
	return q.rest.With(members...).As(roleParams)
}

// agentOp returns the operation that an agent of that dialect is asked for. Only
// JSONRPC03 can get a task's push configuration without its id. In the other
// dialects they are listed, and the first is the answer.
func (q *Request) agentOp(d Dialect) Op {
	if q.Op == PushGet && q.ConfigID == "" && q.from.dialect == JSONRPC03 && d != JSONRPC03 {
		return PushList
	}
	return q.Op
}

// configID returns the id of the push configuration for an agent of that dialect.
// To most 0.3 JSON-RPC agents, one with no id has the id of its task. The others have no such default.
func (q *Request) configID(d Dialect) string {
	id := q.ConfigID
	if q.Op == PushCreate {
		id = q.Push.ID
	}
	if id == "" && q.from.dialect != V1 && d != q.from.dialect && d != JSONRPC03 {
		return q.TaskID
	}
	return id
}

// task returns the task's id under the dialect's name for it.
func (q *Request) task(d Dialect, name spellings) *node {
	return text(name[d], pick(d, q.TaskID, q.TaskID, "tasks/"+q.TaskID))
}

// newConfig returns the members of a PushCreate.
func (q *Request) newConfig(d Dialect, style configStyle) []*node {
	push := *q.Push
	push.ID = q.configID(d)
	config := push.withTask(d, q.TaskID)
	switch {
	case d == REST03 && style != bareConfig:
		return []*node{text("parent", "tasks/"+q.TaskID), text("configId", push.ID), member("config", config.As(roleKnown))}
	case style == nestedConfig:
		config = push.nested("config", q.TaskID)
		config.Append(jsontree.String("configId", push.ID))
	}
	var members []*node
	for c := range config.Children() {
		members = append(members, c)
	}
	return members
}

func (q *Request) wholeMessage() *node {
	var references *node
	if len(q.References) > 0 {
		ids := make([]*node, len(q.References))
		for i, id := range q.References {
			ids[i] = text("", id)
		}
		references = member("referenceTaskIds", array(ids...))
	}
	message := q.message.With(text("taskId", q.TaskID), text("contextId", q.ContextID), references)
	message.Rename("message")
	return message.As(roleMessage)
}

func (q *Request) wholeConfiguration(d Dialect, style configStyle) *node {
	if q.Push == nil {
		return member("configuration", q.configuration)
	}
	webhooks := []*node{member(inlinePushFields[d].spellings[0], q.Push.webhook(d))}
	if style == nestedConfig { // a .NET agent knows only this name
		webhooks = append(webhooks, member("pushNotificationConfig", q.Push.webhook(d)))
	}
	return member("configuration", q.configuration.With(webhooks...)).As(roleConfiguration)
}

// extensionParams returns a copy of an extension's params in which each id has its present value.
func (q *Request) extensionParams() *node {
	params, references := cmp.Or(q.rest, object()).Clone(), q.References
	visit(params, func(n *node) {
		switch {
		case !isName(n) || n.Text() == "":
		case n.Tag == roleTask:
			n.SetText(q.TaskID)
		case n.Tag == roleContext:
			n.SetText(q.ContextID)
		case n.Tag == roleTenant:
			n.SetText(q.Tenant)
		case len(references) > 0:
			n.SetText(references[0])
			references = references[1:]
		default:
			n.SetText("")
		}
	})
	return params
}
