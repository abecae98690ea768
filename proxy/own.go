package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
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
	c.task, c.named = call.Task{}, nil
	var holders []call.Key
	for _, id := range c.namedTasks() {
		i := slices.IndexFunc(c.found.Tasks, func(t call.Task) bool { return t.ID == id })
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
		c.gives = newHolder() // only a plain message has named the task, and that ended its authority
	}
	if c.found.Context != nil {
		holders = append(holders, c.task.Memory)
	}
	holders = slices.DeleteFunc(holders, func(k call.Key) bool { return slices.Contains(c.found.Also, k) })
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
		c.task = call.Task{Agent: c.agent.Name, Owner: c.owner, Context: asked, Handle: newHolder()}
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
func uuid(k call.Key) string {
	k[6], k[8] = k[6]&0x0f|0x40, k[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", k[:4], k[4:6], k[6:8], k[8:10], k[10:])
}
