package wire

import (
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
	q.rest, q.from = params, q.callerForm()
	s := paramShape(q.Op, q.Dialect)
	if s == nil {
		return q.readExtension()
	}
	if err := s.check(params); err != nil {
		return err
	}
	if err := normalize(params, q.from); err != nil {
		return err
	}
	q.configStyle = configStyleOf(params, q.Op, q.Dialect)
	inline := takeInlinePush(params.Get("configuration"))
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
		q.Push = found.pushConfig()
		if q.Push.URL == "" {
			return errors.New("the push configuration needs a url")
		}
	}
	if q.TaskID == "" {
		return errors.New("the request must name a task")
	}
	return nil
}

func configStyleOf(params *node, op Op, d Dialect) configStyle {
	switch {
	case d == REST03 && op == PushCreate && params.Get("config") == nil:
		return bareConfig
	case d == V1 && op == PushCreate && params.Get("config") != nil,
		d == V1 && op.Sends() && params.Get("configuration").Get("pushNotificationConfig") != nil:
		return nestedConfig
	}
	return usualConfig
}

// takeInlinePush takes the push configuration out of a send's configuration, under
// each name that it has there. It returns them in an array, or nil if there is none.
func takeInlinePush(configuration *node) *node {
	var found []*node
	for c := configuration.Tagged(rolePush); c != nil; c = configuration.Tagged(rolePush) {
		found = append(found, configuration.Take(c.Name()))
	}
	if found == nil {
		return nil
	}
	return array(found...)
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
// They stay in the tree, because nothing says where they would have to be put back.
func (q *Request) readExtension() error {
	if err := extensionShape.check(q.rest); err != nil {
		return err
	}
	if err := normalize(q.rest, q.from); err != nil {
		return err
	}
	var found names
	var err error
	visit(q.rest, func(n *node) {
		switch {
		case err != nil:
		case n.Tag == rolePush:
			err = errors.New("an extension's method cannot set a webhook: create a push configuration")
		case isName(n):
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

// readList validates a List as an agent would, because hopguard answers it itself.
func (q *Request) readList() error {
	size, err := count(q.rest.Get("pageSize"))
	if err != nil || size > maxPageSize {
		return fmt.Errorf("pageSize must be between 1 and %d", maxPageSize)
	}
	q.List.PageSize = size
	if _, err := count(q.rest.Get("historyLength")); err != nil {
		return errors.New("historyLength must be a whole number, 0 or more")
	}
	if after := q.rest.Get("statusTimestampAfter").Text(); after != "" {
		q.List.After, err = time.Parse(time.RFC3339, after)
		if err != nil {
			return errors.New("statusTimestampAfter must be a time such as 2026-01-02T15:04:05Z")
		}
	}
	if status := q.rest.Get("status"); status != nil {
		state := stateOf(status)
		if state == "" {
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
