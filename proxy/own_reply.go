package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
)

// maxNamed keeps one reply from holding up the store for everyone.
const maxNamed = 1000

var errForeign = errAgent.because(errors.New("the agent's reply names a task of another owner; an agent must never use a task id twice, not even after a restart"))

// ownEvent checks the tasks that an event names, and notes a new one as the caller's.
func (c *Call) ownEvent(e *wire.Event) error {
	others := slices.DeleteFunc(e.OtherTasks(), func(id string) bool { return id == c.task.ID || c.sighting(id) != nil })
	if len(others)+len(c.seen) > maxNamed {
		return errAgent.because(fmt.Errorf("the agent's reply names over %d tasks", maxNamed))
	}
	if len(others) > 0 {
		found, err := c.lookup(store.Query{Tasks: others})
		if err != nil {
			return errCheck.because(err)
		}
		if slices.ContainsFunc(found.Tasks, func(t call.Task) bool { return t.Owner != c.owner }) {
			return errForeign
		}
	}
	return c.noteTask(e)
}

// rename gives events the ids that the caller knows.
func (c *Call) rename(events []*wire.Event) []*wire.Event {
	if c.aliases != nil || c.heldAs.Task != "" || c.task.Upstream != "" {
		for _, e := range events {
			e.Rename(c.visibleTask, c.visibleContext)
		}
	}
	return events
}

// noteTask adds to the next commit what the event says about its task. The store refuses it if the task is another's.
func (c *Call) noteTask(e *wire.Event) error {
	if e.TaskID == "" && e.ContextID == "" {
		return nil
	}
	if c.task.ID == "" { // the first sight of what the agent made
		switch sent := cmp.Or(c.task.Upstream, c.task.Context); {
		case e.ContextID == "" || e.ContextID == sent:
		case c.heldAs.Context != "" && sent == "":
			c.task.Context, c.task.Upstream = c.heldAs.Context, e.ContextID
		default:
			c.task.Context, c.task.Upstream = e.ContextID, ""
		}
		if c.task.ID = e.TaskID; e.TaskID != "" {
			if err := c.bindRelay(); err != nil {
				return err
			}
		}
	}

	row := c.task
	if e.TaskID != row.ID {
		row.ID, row.State = e.TaskID, ""
		if e.ContextID != "" && e.ContextID != row.Upstream {
			row.Context, row.Upstream = e.ContextID, ""
		}
	}
	switch last := c.sighting(row.ID); {
	case last == nil:
		c.seen = append(c.seen, sighting{row.ID, e.State})
	case e.State == "" || e.State == last.state:
		return nil
	default:
		last.state = e.State
	}
	if e.State != "" {
		c.rec.State = string(e.State)
	}
	if row.State == "" || e.State != "" && row.State != string(e.State) || c.out.Op.Sends() { // polling an unchanged task writes no row
		row.State, row.Ended, row.Updated = string(e.State), e.State.Terminal(), time.Now()
		c.tasks = append(c.tasks, row)
	}
	return nil
}

// A sighting is the last state in which this call saw a task.
type sighting struct {
	task  string
	state wire.State
}

func (c *Call) sighting(task string) *sighting {
	if i := slices.IndexFunc(c.seen, func(s sighting) bool { return s.task == task }); i >= 0 {
		return &c.seen[i]
	}
	return nil
}

// hasTask reports whether the agent has shown a task for this call. Some put a task id on a plain message, and keep no such task.
func (c *Call) hasTask() bool { return c.task.ID != "" && (c.task.State != "" || c.rec.State != "") }

func (c *Call) visibleTask(id string) string {
	if id == c.task.ID && c.heldAs.Task != "" {
		return c.heldAs.Task
	}
	return cmp.Or(c.aliases[id], id)
}

func (c *Call) visibleContext(id string) string {
	if id != "" && id == c.task.Upstream {
		return c.task.Context
	}
	return id
}
