package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/store"
)

// adoptOlderTasks gives a caller the tasks from before hopguard was installed that it is the first
// to name, so that observing breaks no work that is under way. It returns the call's facts as they then are.
func (p *Proxy) adoptOlderTasks(ctx context.Context, t *trail, f *loaded, request call.Request) (*loaded, error) {
	lister, ok := request.(call.Lister)
	ids := f.owner.Adoptable(f.names, f.Facts)
	if !ok || len(ids) == 0 {
		return f, nil
	}
	for _, id := range ids {
		if approvals.IsID(id) { // it is not this owner's hold, and the agent has never heard of it
			return f, call.ErrNoTask
		}
		if err := p.adopt(ctx, *t, lister, id); err != nil {
			return f, err
		}
	}
	return p.load(ctx, &f.caller, t)
}

// adopt asks the target for a task, in a call of its own in the caller's name. So whose the task
// is has been settled before any message reaches it, and an id that does not exist yet cannot be claimed.
func (p *Proxy) adopt(ctx context.Context, t trail, lister call.Lister, id string) error {
	t.arrival, t.action, t.digest = t.arrive(t.headers), lister.Row(id).Action(), ""
	t.action.Names = call.Names{} // as in a list, the task is nobody's until the target has answered
	facts, err := p.load(ctx, &t.caller, &t)
	if err != nil {
		return err
	}
	t.verdict, err = p.decide(ctx, &t, facts)
	if err := p.waive(ctx, &t, facts, err); err != nil {
		return err
	}
	t.verdict.would = ruling{} // the caller's own call says that
	pm, err := p.commit(ctx, &t, facts)
	if err != nil {
		return err
	}
	result := forwarded(&t)
	result.task = id
	row, err := p.claimOlder(ctx, pm, lister, id)
	if err != nil {
		r := call.AsRefusal(err)
		return errors.Join(r, p.recordRefusal(ctx, &t, result.refused(r, max(r.Status, http.StatusNotFound))))
	}
	result.status, result.context, result.state = http.StatusOK, row.Context, row.State
	result.detail = "hopguard gave this caller a task from before it was installed"
	return p.store(ctx, facts.Facts, store.Change{Record: t.record(result)})
}

// claimOlder stores a task as the permit's owner's, unless another has been quicker or has its context.
func (p *Proxy) claimOlder(ctx context.Context, pm *permit, lister call.Lister, id string) (call.Task, error) {
	credential, err := p.credential(ctx, pm)
	if err != nil {
		return call.Task{}, err
	}
	shown, err := p.newPassage(pm, nil).fetch(ctx, lister, credential, call.Task{ID: id}, false)
	if err != nil {
		return call.Task{}, err
	}
	if shown.State.Name == "" {
		return call.Task{}, call.ErrNoTask
	}
	owner, facts := pm.facts.owner, pm.facts.Facts
	if err := p.lookup(ctx, facts, store.Query{Agent: pm.target.Name, Owner: owner.Key, Tasks: []string{id}, Context: shown.Context}); err != nil {
		return call.Task{}, err
	}
	if !facts.Pruned.IsZero() { // since it was first looked for
		return call.Task{}, call.ErrNoTask
	}
	row := owner.Adoption(shown, facts, time.Now())
	err = p.store(ctx, facts, store.Change{Tasks: []call.Task{row}})
	if errors.Is(err, ownership.ErrForeign) {
		return row, call.ErrNoTask.Because(errors.New("the task, or its context, is another owner's"))
	}
	return row, err
}
