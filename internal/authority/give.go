package authority

import (
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

// A Gift describes the authority that one call gives its target.
type Gift struct {
	Caller call.Caller
	Agent  string
	ID     call.Key // of the authority
	Task   call.Task
	Call   string
	Chain  string
	Grant  tokens.Grant
	// Poll is set for a call that brings no message. It renews the grant, and changes nothing else.
	Poll bool
}

// Give makes an agent's authority for a new task, or renews that of the named
// one. It returns the marks to store, and the agent's handle.
func (k Keeper) Give(g Gift, facts *call.Facts, now time.Time) ([]call.Mark, string) {
	a := authority{
		Ticket: call.Ticket{
			Agent: g.Agent, ID: g.ID, Memory: g.Task.Memory, Subject: g.Caller.Subject,
			Chain: g.Chain, Conversation: g.Task.Memory, Turn: g.Call,
		},
		Call: g.Call, Origin: g.Caller.Origin, Scopes: g.Grant.Scopes(), Expiry: g.Grant.Expiry(),
	}
	a.Origin.Path = slices.Concat(a.Origin.Path, []string{g.Agent})
	parent := g.Caller.Ticket
	if parent != nil {
		a.Ticket.Conversation, a.Ticket.Turn = parent.Conversation, parent.Turn
		a.Ticket.Above, a.Ticket.Cancels = slices.Concat(parent.Above, []call.Key{parent.ID}), parent.Cancels
	}
	if approval := g.Caller.Approval; approval != nil {
		a.Ticket.Above, a.Ticket.Cancels = nil, approval.Cancels
	}

	if old, err := k.read(g.ID, facts); err == nil && g.Poll {
		// A poll must not tie what a person approved to the poller's task again, or cut it short.
		approved := len(old.Ticket.Above) == 0 && len(old.Ticket.Cancels) > 0
		if approved && now.Before(old.Expiry) && (parent != nil || a.Expiry.Before(old.Expiry)) {
			return nil, k.Handle(old.Ticket)
		}
		if old.Ticket.Chain == g.Chain {
			a.Call, a.Ticket.Turn, a.Origin.Asked = old.Call, old.Ticket.Turn, old.Origin.Asked
		}
	}
	sealed := k.Sealer.Seal(authorityPurpose+g.ID.Raw(), encodeAuthority(a))
	return []call.Mark{{Holder: g.ID, Name: markAuthority, Value: sealed, Expires: a.Expiry}}, k.Handle(a.Ticket)
}

// TaskHolder returns the key that lists the authorities given for a task. A task
// has several if its agent continues it for a message that did not name it.
func (k Keeper) TaskHolder(task call.Task) call.Key { return k.Name("task", task.Owner.Raw(), task.ID) }

// Attach notes that an authority was given for a task, so that it ends with the task.
func (k Keeper) Attach(task call.Task, id call.Key, now time.Time) call.Mark {
	return call.Mark{Holder: k.TaskHolder(task), Name: markGiven + id.Hex(), Value: id[:], Expires: now.Add(MaxLife + k.HoldLife)}
}

// Attached lists the authorities of a task, that of the present call included.
func (k Keeper) Attached(task call.Task, present call.Key, facts *call.Facts) []call.Key {
	ids := []call.Key{present}
	for _, value := range facts.Marks(k.TaskHolder(task), markGiven) {
		if id := call.Key(value); id != present {
			ids = append(ids, id)
		}
	}
	return ids
}

// End ends authorities for good: the mark outlasts any grant, and a task that is
// over renews none. It also erases what each held of the user's.
func End(ids []call.Key, now time.Time) (marks []call.Mark) {
	for _, id := range ids {
		marks = append(marks,
			call.Mark{Holder: id, Name: markAuthority, Expires: now},
			call.Mark{Holder: id, Name: markEnded, Expires: now.Add(2 * MaxLife)})
	}
	return marks
}

// Cancel voids the holds, and the approvals, that stand under authorities.
func (k Keeper) Cancel(ids []call.Key, now time.Time) (marks []call.Mark) {
	for _, id := range ids {
		marks = append(marks, call.Mark{Holder: id, Name: markCanceled, Expires: now.Add(k.HoldLife + 2*MaxLife)})
	}
	return marks
}

// Cancels lists the authorities whose cancellation would void a hold of this
// caller's: those of every task above it, and that of the task which it is for.
func Cancels(c call.Caller, task call.Task) []call.Key {
	return append(Holders(c), task.Handle)
}
