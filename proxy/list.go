package proxy

import (
	"cmp"
	"errors"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	defaultPage = 50 // as in A2A
	maxPage     = 100
	listFetches = 8 // at once, for one call
)

// listTasks pages and counts from hopguard's own table, and asks the agent for each task by its id.
// The agent's own list would give away, by its totals and page tokens, what others have.
func (c *Call) listTasks() (source, error) {
	q := c.out.List
	size := min(cmp.Or(q.PageSize, defaultPage), maxPage)
	rows, next, total, err := c.p.Store.ListTasks(c.ctx, store.TaskFilter{
		Owner: c.owner, Context: c.in.ContextID, State: string(q.State), After: q.After, Size: size, Page: q.PageToken,
	})
	if errors.Is(err, store.ErrBadPage) {
		return nil, invalid(wire.CodeInvalidParams, "the pageToken is not one from an earlier page")
	} else if err != nil {
		return nil, err
	}

	tasks, memories := make([]*wire.Event, len(rows)), make([]call.Key, len(rows))
	var fetches errgroup.Group
	fetches.SetLimit(listFetches)
	for i, row := range rows {
		memories[i] = row.Memory
		get := c.out.GetFor(row.ID)
		fetches.Go(func() (err error) {
			tasks[i], err = c.fetchTask(get, row)
			return err
		})
	}
	if err := fetches.Wait(); err != nil {
		return nil, c.failed(err)
	}
	if _, err := c.lookup(store.Query{Holders: memories}); err != nil {
		return nil, err
	}

	list, blank := c.out, c.task
	for i, row := range rows {
		c.out, c.task, c.gives = list.GetFor(row.ID), row, row.Handle
		if _, err := c.receive(tasks[i], 0); err != nil {
			return nil, c.failed(err)
		}
	}
	c.out, c.task, c.status, c.rec.State = list, blank, http.StatusOK, ""
	return &oneEvent{wire.NewTaskList(list, tasks, next, total, size)}, nil
}

func (c *Call) fetchTask(get *wire.Request, row call.Task) (*wire.Event, error) {
	req, err := c.upstream(c.ctx, get)
	if err != nil {
		return nil, err
	}
	resp, err := c.agent.Transport(get).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	reply, err := c.readReply(get, resp)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	switch e, err := reply.Next(); {
	case err != nil:
		return nil, err
	case e.NotFound(): // the agent has forgotten it; leaving it out would make the count wrong
		return wire.NewTask(get.Dialect, row.ID, row.Context, wire.State(cmp.Or(row.State, "unknown")), nil), nil
	case e.Kind != wire.KindTask || e.TaskID != row.ID:
		return nil, errors.New("the agent did not answer GetTask with that task")
	default:
		return e, nil
	}
}

type oneEvent struct{ event *wire.Event }

func (o *oneEvent) Streaming() bool            { return false }
func (o *oneEvent) Next() (*wire.Event, error) { return o.event, nil }
func (o *oneEvent) Close()                     {}
