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
	if !params.Is('{') {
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
	q.bareConfig = params.Get("config") == nil
	inline := params.Get("configuration").Tagged(rolePush)
	if inline != nil {
		params.Get("configuration").Take(inline.Name())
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
	q.message, q.configuration = q.rest.Take("message"), q.rest.Take("configuration")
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
	visit(q.rest, func(n *node) {
		switch {
		case err != nil:
		case n.Tag == rolePush:
			err = errors.New("an extension's method cannot set a webhook: create a push configuration")
		case n.Tag >= roleTask:
			err = found.note(n.Tag, strings.Clone(n.Text()))
		}
	})
	q.setNames(&found)
	if q.rest.Get("message").Is('{') {
		q.message = q.rest.Get("message")
	}
	return err
}

const maxPageSize = 100

// readList validates as an agent would, since hopguard answers a List itself.
func (q *Request) readList() error {
	var err error
	if q.List.PageSize, err = count(q.rest.Get("pageSize")); err != nil || q.List.PageSize > maxPageSize {
		return fmt.Errorf("pageSize must be between 1 and %d", maxPageSize)
	}
	if _, err := count(q.rest.Get("historyLength")); err != nil {
		return errors.New("historyLength must be a whole number, 0 or more")
	}
	if after := q.rest.Get("statusTimestampAfter").Text(); after != "" {
		if q.List.After, err = time.Parse(time.RFC3339, after); err != nil {
			return errors.New("statusTimestampAfter must be a time such as 2026-01-02T15:04:05Z")
		}
	}
	if status := q.rest.Get("status"); status != nil {
		state, ok := states[status.Text()]
		if !ok {
			return errors.New("status must be a task state, such as " + StateWorking.spell(q.Dialect))
		}
		if state != StateUnknown {
			q.List.State = state
		}
	}
	q.List.PageToken = strings.Clone(q.rest.Get("pageToken").Text())
	return nil
}

// count reads a whole number, which ProtoJSON may write as a string.
func count(n *node) (int, error) {
	if n == nil {
		return 0, nil
	}
	i, err := strconv.ParseUint(n.Text(), 10, 31)
	return int(i), err
}

// params puts the request's params together again.
func (q *Request) params() *node {
	d := q.Dialect
	tenant := text("tenant", pick(d, q.Tenant, "", ""))
	switch q.Op {
	case Send, Stream:
		return q.rest.With(tenant, member("message", q.wholeMessage()), member("configuration", q.wholeConfiguration()))
	case Get, Cancel, Subscribe:
		return q.rest.With(tenant, q.task("id", "id", "name"))
	case List:
		return q.rest.With(tenant, text("contextId", q.ContextID))
	case PushCreate:
		config := q.Push.withTask(d, q.TaskID)
		if d == REST03 && !q.bareConfig {
			return q.rest.With(q.task("", "", "parent"), text("configId", q.Push.ID), member("config", config))
		}
		members := []*node{tenant}
		for c := range config.Children() {
			members = append(members, c)
		}
		return q.rest.With(members...)
	case PushGet, PushDelete:
		config := text(pick(d, "id", "pushNotificationConfigId", "configId"), q.ConfigID)
		return q.rest.With(tenant, q.task("taskId", "id", "parent"), config)
	case PushList:
		return q.rest.With(tenant, q.task("taskId", "id", "parent"))
	case ExtendedCard:
		return q.rest.With(tenant)
	}
	return q.extensionParams()
}

// task returns the task's id under the dialect's name for it.
func (q *Request) task(v1, rpc03, rest03 string) *node {
	if q.Dialect == REST03 {
		return text(rest03, "tasks/"+q.TaskID)
	}
	return text(pick(q.Dialect, v1, rpc03, rest03), q.TaskID)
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
	return q.message.With(text("taskId", q.TaskID), text("contextId", q.ContextID), references)
}

func (q *Request) wholeConfiguration() *node {
	if q.Push == nil {
		return q.configuration
	}
	return q.configuration.With(member(inlinePushNames(q.Dialect)[0], q.Push.webhook(q.Dialect)))
}

func (q *Request) extensionParams() *node {
	params, references := cmp.Or(q.rest, object()).Clone(), q.References
	visit(params, func(n *node) {
		switch {
		case n.Tag < roleTask || n.Text() == "":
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
