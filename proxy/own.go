package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/wire"
)

// namedTasks lists every task that the request names, in whatever field.
func (c *Call) namedTasks() []string {
	ids := slices.Clone(c.out.References)
	if c.out.TaskID != "" {
		ids = append(ids, c.out.TaskID)
	}
	return ids
}

// own checks that each named task is the caller's, and keeps its context apart from everyone else's.
func (c *Call) own() error {
	if c.anonymous() && c.out.Op == wire.List {
		// Anonymous callers are all one owner, kept apart only by not knowing each other's ids.
		return refuse(unauthenticated, "an anonymous caller cannot list tasks")
	}
	c.task, c.named = store.Task{}, nil
	var holders []store.Key
	for _, id := range c.namedTasks() {
		i := slices.IndexFunc(c.found.Tasks, func(t store.Task) bool { return t.ID == id })
		if i < 0 {
			return errNoTask
		}
		task := c.found.Tasks[i]
		if task.Owner != c.owner {
			return errNoTask.because(errors.New("the task is another owner's"))
		}
		if id == c.out.TaskID {
			c.task = task
			holders = append(holders, task.Handle)
		}
		c.named = append(c.named, task)
		holders = append(holders, task.Memory)
	}
	if err := c.mapContext(); err != nil {
		return err
	}
	if c.gives = c.task.Handle; c.task.ID != "" && c.task.State == "" {
		c.gives = randomKey() // only a plain message has named the task, and that ended its authority
	}
	if c.found.Context != nil {
		holders = append(holders, c.task.Memory)
	}
	if len(holders) > 0 {
		if _, err := c.lookup(store.Query{Holders: holders}); err != nil {
			return err
		}
	}
	if err := c.findHold(); err != nil {
		return err
	}
	return c.findChain()
}

// mapContext sets the context that the agent will see, and fills in c.task for a task that is yet to be.
func (c *Call) mapContext() error {
	asked := c.out.ContextID
	if c.task.ID != "" {
		if asked != "" && asked != c.task.Context {
			return invalid(wire.CodeInvalidParams, "the contextId is not that of the task")
		}
	} else {
		c.task = store.Task{Agent: c.agent.Name, Owner: c.owner, Context: asked, Handle: randomKey()}
		switch known := c.found.Context; {
		case known != nil:
			c.task.Upstream, c.task.Memory = known.Upstream, known.Memory
		case asked == "":
			c.task.Memory = c.task.Handle
		case c.anonymous():
			return invalid(wire.CodeInvalidParams, "an anonymous caller cannot choose a contextId; leave it out, and use the one that the agent gives")
		default:
			// Agents key their memory on this id. Sent as it is, it would open another user's conversation.
			c.task.Upstream = uuid(c.p.key("context", string(c.owner[:]), asked))
			c.task.Memory = c.p.key("memory", string(c.owner[:]), asked)
		}
	}
	if asked != "" {
		c.out.ContextID = cmp.Or(c.task.Upstream, asked)
	}
	return nil
}

// findChain settles the chain of a call that came with no authority: that of the task or hold that it names, or a new one.
// What a revoked chain began stays shut. Taken up in another chain, its agents' tokens would come back to life.
func (c *Call) findChain() error {
	var held string
	if a := cmp.Or(c.approval, c.permit); a != nil {
		held = a.Chain
	}
	if c.ticket == nil {
		c.rec.Chain = cmp.Or(held, c.task.Chain, c.rec.Call)
	}
	if c.closedChain = c.revoked(held) || c.revoked(c.task.Chain); !c.closedChain {
		c.task.Chain = c.rec.Chain
	} else if c.out.Op != wire.Get && c.out.Op != wire.Cancel {
		return errRevoked // its owner may still look at the task and stop it, which renews nothing
	}
	return nil
}

// uuid gives a key the only form of context id that some agents accept.
func uuid(k store.Key) string {
	k[6], k[8] = k[6]&0x0f|0x40, k[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", k[:4], k[4:6], k[6:8], k[8:10], k[10:])
}

// maxNamed keeps one reply from holding up the store for everyone.
const maxNamed = 1000

var errForeign = errAgent.because(errors.New("the agent's reply names a task of another owner; an agent must never use a task id twice, not even after a restart"))

// ownEvent checks the tasks that an event names, and notes a new one as the caller's.
func (c *Call) ownEvent(e *wire.Event) error {
	others := slices.DeleteFunc(e.OtherTasks(), func(id string) bool { _, ok := c.seen[id]; return ok || id == c.task.ID })
	if len(others)+len(c.seen) > maxNamed {
		return errAgent.because(fmt.Errorf("the agent's reply names over %d tasks", maxNamed))
	}
	if len(others) > 0 {
		found, err := c.lookup(store.Query{Tasks: others})
		if err != nil {
			return errCheck.because(err)
		}
		if slices.ContainsFunc(found.Tasks, func(t store.Task) bool { return t.Owner != c.owner }) {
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
	if last, ok := c.seen[row.ID]; ok && (e.State == "" || e.State == last) {
		return nil
	}
	if c.seen == nil {
		c.seen = map[string]wire.State{}
	}
	c.seen[row.ID] = e.State
	if e.State != "" {
		c.rec.State = string(e.State)
	}
	if row.State == "" || e.State != "" && row.State != string(e.State) || c.out.Op.Sends() { // polling an unchanged task writes no row
		row.State, row.Updated = string(e.State), time.Now()
		c.tasks = append(c.tasks, row)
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
