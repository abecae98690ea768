// Package ownership keeps each user's tasks and contexts apart from everyone else's.
package ownership

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// An Owner is a subject and a calling agent, at one target. Tasks and contexts belong to it.
type Owner struct {
	Key       call.Key
	target    string
	agent     string // the calling one, or ""
	anonymous bool
	name      call.Namer
}

// Of returns the owner that a caller is at a target.
func Of(c call.Caller, target string, name call.Namer) Owner {
	return Owner{name("owner", target, c.Name(), c.Subject.Raw()), target, c.Name(), c.Anonymous(), name}
}

// OfSession returns the owner of a session that this caller opens. One that is opened with
// a user's own token is theirs. Any other is the agent's, which may use it for each of its users.
func (o Owner) OfSession(c call.Caller) call.Key {
	if o.agent == "" || c.Ticket == nil && c.ShowsUser() {
		return o.Key
	}
	return o.shared()
}

func (o Owner) shared() call.Key { return o.name("session owner", o.target, o.agent) }

// checkIssued refuses ids that hopguard gave to another.
func (o Owner) checkIssued(names call.Names) error {
	if s := names.Session; s != nil && *s != o.Key && (o.agent == "" || *s != o.shared()) {
		return call.ErrNoSession.Because(errors.New("the session is another caller's"))
	}
	for _, owner := range names.Issued {
		if owner != o.Key {
			return call.ErrNotIssued.Because(errors.New("the id was given to another owner"))
		}
	}
	return nil
}

// A Placement says where a call stands among its owner's tasks.
type Placement struct {
	// Task is the named task, or what a new one will be.
	Task call.Task
	// Named lists the stored tasks that the call names, with those that it only refers to.
	Named []call.Task
	// Names are what the target is sent.
	Names call.Names
	// Authority is the id of the authority that goes with Task.
	Authority call.Key
}

// Holders returns the keys of the marks that belong to the tasks and the context that a call names.
func (o Owner) Holders(names call.Names, facts *call.Facts) (holders []call.Key) {
	for _, id := range names.Tasks() {
		if task := facts.Task(id); task != nil && task.Owner == o.Key {
			holders = append(holders, task.Handle, task.Memory)
		}
	}
	switch {
	case facts.Context != nil:
		return append(holders, facts.Context.Memory)
	case names.Context != "":
		return append(holders, o.Chosen("memory", names.Context, facts.Pruned))
	}
	return holders
}

// Chosen derives a key for a context whose id the caller chose. It changes when
// old tasks are pruned: a context whose taint has been deleted must not lead
// back to the conversation that the agent still remembers.
func (o Owner) Chosen(purpose, context string, pruned time.Time) call.Key {
	if pruned.IsZero() {
		return o.name(purpose, o.Key.Raw(), context)
	}
	return o.name(purpose, o.Key.Raw(), context, strconv.FormatInt(pruned.UnixMicro(), 10))
}

// Place checks that each task that a call names is the owner's, and picks the context that the target sees.
func (o Owner) Place(effect call.Effect, names call.Names, facts *call.Facts) (Placement, error) {
	if o.anonymous && effect == call.Lists {
		// Anonymous callers are all one owner, kept apart only by not knowing each other's ids.
		return Placement{}, call.Refuse(call.Unauthenticated, "an anonymous caller cannot list tasks")
	}
	if err := o.checkIssued(names); err != nil {
		return Placement{}, err
	}
	p := Placement{Names: names}
	for _, id := range names.Tasks() {
		task := facts.Task(id)
		if task == nil {
			return Placement{}, call.ErrNoTask
		}
		if task.Owner != o.Key {
			return Placement{}, call.ErrNoTask.Because(errors.New("the task is another owner's"))
		}
		if id == names.Task {
			p.Task = *task
		}
		p.Named = append(p.Named, *task)
	}

	if p.Task.ID == "" {
		task, err := o.newTask(names.Context, facts)
		if err != nil {
			return Placement{}, err
		}
		p.Task = task
	} else if names.Context != "" && names.Context != p.Task.Context {
		return Placement{}, call.Invalid(call.InvalidParams, "the contextId is not that of the task")
	}
	if names.Context != "" {
		p.Names.Context = cmp.Or(p.Task.Upstream, names.Context)
	}
	p.Authority = p.Task.Handle
	if p.Task.State == "" {
		p.Authority = facts.Fresh // if the task is not new, only a plain message has named it, and that ended its authority
	}
	return p, nil
}

func (o Owner) newTask(context string, facts *call.Facts) (call.Task, error) {
	task := call.Task{Agent: o.target, Owner: o.Key, Context: context, Handle: facts.Fresh}
	switch known := facts.Context; {
	case known != nil:
		task.Upstream, task.Memory = known.Upstream, known.Memory
	case context == "":
		task.Memory = facts.Fresh
	case o.anonymous:
		return task, call.Invalid(call.InvalidParams, "an anonymous caller cannot choose a contextId; leave it out, and use the one that the agent gives")
	default:
		// Agents key their memory on this id. Sent as it is, it would open another user's conversation.
		task.Upstream = o.Chosen("context", context, facts.Pruned).UUID()
		task.Memory = o.Chosen("memory", context, facts.Pruned)
	}
	return task, nil
}

// ContextRow returns the row that records a task's context alone.
func ContextRow(task call.Task, now time.Time) call.Task {
	return call.Task{Agent: task.Agent, Owner: task.Owner, Context: task.Context, Upstream: task.Upstream, Memory: task.Memory, Handle: task.Memory, Updated: now}
}
