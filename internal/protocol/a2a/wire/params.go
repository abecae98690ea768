package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// readParams checks the params of q.Op, from any binding, and takes them apart.
func (q *Request) readParams(params *node) error {
	if params == nil {
		params = object()
	}
	if !params.is('{') {
		return errors.New("the params must be an object")
	}
	q.rest = params
	s, known := schemas[q.Dialect].params[q.Op]
	if !known {
		return q.readExtension()
	}
	if err := s.check(params); err != nil {
		return err
	}
	q.bareConfig = params.get("config") == nil
	inline := params.get("configuration").withRole(rolePush)
	if inline != nil {
		params.get("configuration").take(inline.name)
	}
	found := q.path
	if err := found.lift(params); err != nil {
		return err
	}
	q.setNames(&found)

	switch q.Op {
	case Send, Stream:
		return q.readSend(inline)
	case List:
		return q.readList()
	case ExtendedCard:
		return nil
	case PushCreate:
		if q.Push = found.pushConfig(); q.Push.URL == "" {
			return errors.New("the push configuration needs a url")
		}
	}
	if q.TaskID == "" {
		return errors.New("the request must name a task")
	}
	return nil
}

func (q *Request) setNames(f *names) {
	q.Tenant, q.TaskID, q.ContextID, q.ConfigID, q.References = f.tenant, f.task, f.context, f.config, f.references
}

func (q *Request) readSend(inline *node) error {
	q.message, q.configuration = q.rest.take("message"), q.rest.take("configuration")
	if q.message == nil {
		return errors.New("the request needs a message")
	}
	if inline == nil {
		return nil
	}
	found := names{tenant: q.Tenant}
	if err := found.lift(inline); err != nil {
		return err
	}
	if found.task != "" && found.task != q.TaskID {
		return errors.New("the push configuration names a task that the message does not")
	}
	// Some clients send an empty configuration to mean none.
	if found.url != "" {
		q.Push = found.pushConfig()
	}
	return nil
}

// readExtension finds the ids of a method whose shape hopguard does not know.
// They stay where they are, since there is no table of where to put them back.
func (q *Request) readExtension() error {
	if err := schemas[q.Dialect].extension.check(q.rest); err != nil {
		return err
	}
	var found names
	var err error
	q.rest.visit(func(n *node) {
		switch {
		case err != nil:
		case n.role == rolePush:
			err = errors.New("an extension's method cannot set a webhook: create a push configuration")
		case n.role >= roleTask:
			err = found.note(n.role, strings.Clone(n.str()))
		}
	})
	q.setNames(&found)
	if q.rest.get("message").is('{') {
		q.message = q.rest.get("message")
	}
	return err
}

const maxPageSize = 100

// readList validates as an agent would, since hopguard answers a List itself.
func (q *Request) readList() error {
	var err error
	if q.List.PageSize, err = count(q.rest.get("pageSize")); err != nil || q.List.PageSize > maxPageSize {
		return fmt.Errorf("pageSize must be between 1 and %d", maxPageSize)
	}
	if _, err := count(q.rest.get("historyLength")); err != nil {
		return errors.New("historyLength must be a whole number, 0 or more")
	}
	if after := q.rest.get("statusTimestampAfter").str(); after != "" {
		if q.List.After, err = time.Parse(time.RFC3339, after); err != nil {
			return errors.New("statusTimestampAfter must be a time such as 2026-01-02T15:04:05Z")
		}
	}
	if status := q.rest.get("status"); status != nil {
		state, ok := states[status.str()]
		if !ok {
			return errors.New("status must be a task state, such as " + StateWorking.spell(q.Dialect))
		}
		if state != StateUnknown {
			q.List.State = state
		}
	}
	q.List.PageToken = strings.Clone(q.rest.get("pageToken").str())
	return nil
}

// count reads a whole number, which ProtoJSON may write as a string.
func count(n *node) (int, error) {
	if n == nil {
		return 0, nil
	}
	i, err := strconv.ParseUint(n.str(), 10, 31)
	return int(i), err
}

// params puts the request's params together again.
func (q *Request) params() *node {
	d := q.Dialect
	tenant := text("tenant", pick(d, q.Tenant, "", ""))
	switch q.Op {
	case Send, Stream:
		return q.rest.with(tenant, member("message", q.wholeMessage()), member("configuration", q.wholeConfiguration()))
	case Get, Cancel, Subscribe:
		return q.rest.with(tenant, q.task("id", "id", "name"))
	case List:
		return q.rest.with(tenant, text("contextId", q.ContextID))
	case PushCreate:
		config := q.Push.withTask(d, q.TaskID)
		if d == P03 && !q.bareConfig {
			return q.rest.with(q.task("", "", "parent"), text("configId", q.Push.ID), member("config", config))
		}
		members := []*node{tenant}
		for c := range config.children() {
			members = append(members, c)
		}
		return q.rest.with(members...)
	case PushGet, PushDelete:
		config := text(pick(d, "id", "pushNotificationConfigId", "configId"), q.ConfigID)
		return q.rest.with(tenant, q.task("taskId", "id", "parent"), config)
	case PushList:
		return q.rest.with(tenant, q.task("taskId", "id", "parent"))
	case ExtendedCard:
		return q.rest.with(tenant)
	}
	return q.extensionParams()
}

// task returns the task's id under the dialect's name for it.
func (q *Request) task(v1, j03, p03 string) *node {
	if q.Dialect == P03 {
		return text(p03, "tasks/"+q.TaskID)
	}
	return text(pick(q.Dialect, v1, j03, p03), q.TaskID)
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
	return q.message.with(text("taskId", q.TaskID), text("contextId", q.ContextID), references)
}

func (q *Request) wholeConfiguration() *node {
	if q.Push == nil {
		return q.configuration
	}
	return q.configuration.with(member(inlinePushNames(q.Dialect)[0], q.Push.webhook(q.Dialect)))
}

func (q *Request) extensionParams() *node {
	params, references := cmp.Or(q.rest, object()).clone(), q.References
	params.visit(func(n *node) {
		switch {
		case n.role < roleTask || n.str() == "":
		case n.role == roleTask:
			n.raw = quote(q.TaskID)
		case n.role == roleContext:
			n.raw = quote(q.ContextID)
		case n.role == roleTenant:
			n.raw = quote(q.Tenant)
		case len(references) > 0:
			n.raw, references = quote(references[0]), references[1:]
		default:
			n.raw = quote("")
		}
	})
	return params
}
