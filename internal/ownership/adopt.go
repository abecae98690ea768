package ownership

import (
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// Adoptable returns the named tasks that may be from before hopguard was installed. Once
// a task of the target has been pruned there are none: an id that is not stored may then be another user's.
func (o Owner) Adoptable(names call.Names, facts *call.Facts) (ids []string) {
	if o.anonymous || !facts.Pruned.IsZero() {
		return nil
	}
	for _, id := range names.Tasks() {
		if facts.Task(id) == nil && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Adoption returns the row that makes such a task the owner's. shown is the task as its target
// shows it, and facts has been asked for that context. The caller's word for the context would
// not do: with a made-up task, it could name its way into another user's conversation.
func (o Owner) Adoption(shown call.Output, facts *call.Facts, now time.Time) call.Task {
	row := call.Task{
		Agent: o.target, ID: shown.Task, Owner: o.Key, Context: shown.Context, Memory: facts.Fresh, Handle: facts.Fresh,
		State: shown.State.Name, Ended: shown.State.Ended, Updated: shown.State.Since, Claim: call.Adopt,
	}
	switch {
	case facts.Context != nil:
		row.Memory = facts.Context.Memory
	case shown.Context != "":
		row.Memory = o.Chosen("memory", shown.Context, facts.Pruned)
	}
	if row.Updated.IsZero() {
		row.Updated = now
	}
	return row
}
