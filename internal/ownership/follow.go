package ownership

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// maxNamed keeps one reply from holding up the store for everyone.
const maxNamed = 1000

// ErrForeign refuses a reply that names another owner's task.
var ErrForeign = call.ErrTarget.Because(errors.New("the agent's reply names a task of another owner, and its history does not hold the message that was just sent"))

// A Follower notes which tasks one reply is about, output by output.
type Follower struct {
	// Task is the call's own. It has no ID until the target has named one.
	Task call.Task
	// State is the last that the reply gave.
	State string

	sent bool   // the call brought a message, which may have made a task
	told string // the context that the caller was told while the message was held
	seen []sighting
}

// A sighting is the last state in which a reply showed a task.
type sighting struct{ task, state string }

// Follow starts to follow the reply to a call. heldIn is the context that its hold had, if it was held.
func Follow(task call.Task, effect call.Effect, heldIn string) *Follower {
	return &Follower{Task: task, sent: effect == call.Works, told: heldIn}
}

// HasTask reports whether the target has shown a task for the call. Some put a
// task id on a plain message, and keep no such task.
func (f *Follower) HasTask() bool { return f.Task.ID != "" && (f.Task.State != "" || f.State != "") }

// Unchecked returns the tasks that an output mentions, and that must be loaded for See.
func (f *Follower) Unchecked(out call.Output) ([]string, error) {
	others := slices.DeleteFunc(out.OtherTasks, func(id string) bool { return id == f.Task.ID || f.sighting(id) != nil })
	if len(others)+len(f.seen) > maxNamed {
		return nil, call.ErrTarget.Because(fmt.Errorf("the agent's reply names over %d tasks", maxNamed))
	}
	return others, nil
}

// CheckMentioned refuses an output that mentions another owner's task.
func (f *Follower) CheckMentioned(ids []string, facts *call.Facts) error {
	for _, id := range ids {
		if task := facts.Task(id); task != nil && task.Owner != f.Task.Owner {
			return ErrForeign
		}
	}
	return nil
}

// See returns the row to store for an output, if it says anything new. The store
// refuses that row if the task is another owner's.
func (f *Follower) See(out call.Output, now time.Time) (row call.Task, changed bool) {
	if out.Task == "" && out.Context == "" {
		return row, false
	}
	first := f.Task.ID == ""
	if first {
		row = f.adopt(out)
	} else {
		row = f.rowOf(out)
	}

	state := out.State.Name
	switch last := f.sighting(row.ID); {
	case last == nil:
		f.seen = append(f.seen, sighting{row.ID, state})
	case state == "" || state == last.state:
		return row, false
	default:
		last.state = state
	}
	f.State = cmp.Or(state, f.State)
	// Polling a task that has not changed writes no row.
	changed = f.sent || row.State == "" || state != "" && (row.State != state || out.State.Since.Truncate(time.Microsecond).After(row.Updated))
	row.State, row.Ended, row.Updated = state, out.State.Ended, out.State.Since
	if row.Updated.IsZero() {
		row.Updated = now
	}
	return row, changed
}

// adopt takes the first sight of what the target made for the call.
func (f *Follower) adopt(out call.Output) call.Task {
	sentIn := cmp.Or(f.Task.Upstream, f.Task.Context)
	issued := out.Context != "" && out.Context != sentIn
	switch {
	case issued && sentIn == "" && f.told != "":
		f.Task.Context, f.Task.Upstream = f.told, out.Context
	case issued:
		f.Task.Context, f.Task.Upstream = out.Context, ""
	}
	f.Task.ID = out.Task

	row := f.Task
	row.NewContext = issued
	// An agent that has restarted may give this user an id that was another's. That
	// other must lose it at once, or they could read the new task. This user gets it
	// only if it is provably theirs, since a steered agent could name any id.
	if f.sent && out.Task != "" {
		row.Claim = call.Void
		if out.Echoes {
			row.Claim = call.Take
		}
	}
	return row
}

// rowOf returns the row of the task that an output is about, which need not be the call's own.
func (f *Follower) rowOf(out call.Output) call.Task {
	row := f.Task
	if out.Task == row.ID {
		return row
	}
	row.ID, row.State = out.Task, ""
	if out.Context != "" && out.Context != cmp.Or(row.Upstream, row.Context) {
		row.Context, row.Upstream, row.NewContext = out.Context, "", f.sent
	}
	return row
}

func (f *Follower) sighting(task string) *sighting {
	if i := slices.IndexFunc(f.seen, func(s sighting) bool { return s.task == task }); i >= 0 {
		return &f.seen[i]
	}
	return nil
}
