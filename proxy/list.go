package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	defaultPage = 50 // as in A2A
	maxPage     = 100
	listFetches = 8 // at once, for one call
	// maxRefreshed bounds the unfinished tasks that one list asks about.
	maxRefreshed = 1000
)

// list pages and counts from hopguard's own table, and asks the target for each task by its id.
// The target's own list would give away, by its totals and page tokens, what others have.
func (s *passage) list(ctx context.Context, lister call.Lister, credential string) error {
	page := s.action.Page
	filter := store.TaskFilter{Owner: s.facts.owner.Key, Context: s.action.Names.Context}
	if page.Token == "" {
		if err := s.refresh(ctx, lister, credential, filter); err != nil {
			return err
		}
	}
	filter.State, filter.After, filter.Page, filter.Size = page.State, page.After, page.Token, min(cmp.Or(page.Size, defaultPage), maxPage)
	rows, next, total, err := s.p.Store.ListTasks(ctx, filter)
	if errors.Is(err, store.ErrBadPage) {
		return call.Invalid(call.InvalidParams, "the pageToken is not one from an earlier page")
	}
	if err != nil {
		return err
	}
	outputs, err := s.fetchAll(ctx, lister, credential, rows, true)
	if err != nil {
		return err
	}

	var pieces []call.Piece
	err = s.eachRow(ctx, rows, func(i int) error {
		row, err := s.receive(ctx, outputs[i], 0)
		pieces = append(pieces, row...)
		return err
	})
	if err != nil {
		return err
	}
	s.status = http.StatusOK
	s.audience.begin(nil, false)
	return s.deliver(ctx, []call.Piece{lister.List(pieces, next, total, filter.Size)}, true)
}

// refresh asks how the owner's unfinished tasks stand. One may have ended with nobody
// watching, and a poller that lists by state or by time would otherwise never learn of it.
func (s *passage) refresh(ctx context.Context, lister call.Lister, credential string, filter store.TaskFilter) error {
	filter.Unended, filter.Size = true, maxRefreshed
	rows, _, _, err := s.p.Store.ListTasks(ctx, filter)
	if err != nil {
		return err
	}
	outputs, err := s.fetchAll(ctx, lister, credential, rows, false)
	if err != nil {
		return err
	}
	if err := s.eachRow(ctx, rows, func(i int) error { return s.follow(ctx, outputs[i], time.Now()) }); err != nil {
		return err
	}
	change := s.pending
	s.pending = store.Change{}
	return s.p.store(ctx, s.facts.Facts, change)
}

// eachRow makes each row in turn the passage's task.
func (s *passage) eachRow(ctx context.Context, rows []call.Task, visit func(i int) error) error {
	var holders []call.Key
	for _, row := range rows {
		holders = append(holders, row.Memory, row.Handle)
	}
	if err := s.p.loadMarks(ctx, s.facts.Facts, holders...); err != nil {
		return err
	}
	for _, row := range rows {
		s.addAlias(row.ID, approvals.AliasOf(row, s.facts.Facts))
	}
	own := s.follower
	defer func() { s.follower = own }()
	for i, row := range rows {
		s.follower, s.authority = ownership.Follow(row, call.Reads, ""), row.Handle
		if err := visit(i); err != nil {
			return asTargets(err)
		}
	}
	return nil
}

// fetchAll gets the rows' tasks. Without whole, it keeps only how each stands.
func (s *passage) fetchAll(ctx context.Context, lister call.Lister, credential string, rows []call.Task, whole bool) ([]call.Output, error) {
	outputs := make([]call.Output, len(rows))
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(listFetches)
	for i, row := range rows {
		fetches.Go(func() (err error) {
			outputs[i], err = s.fetch(ctx, lister, credential, row, whole)
			return err
		})
	}
	return outputs, fetches.Wait()
}

func (s *passage) fetch(ctx context.Context, lister call.Lister, credential string, row call.Task, whole bool) (call.Output, error) {
	l := s.p.openLine(ctx, s.permit, call.Names{Task: row.ID}, credential)
	defer l.close()
	request := lister.Row(row.ID)
	reply, err := request.Send(l.ctx, l)
	if err != nil {
		return call.Output{}, l.failed(err)
	}
	defer reply.Close()
	out, err := reply.Next()
	l.heard()
	switch {
	case err != nil:
		return out, l.failed(err)
	case out.Kind != call.Said:
		// Agents have many errors for a task that they have forgotten. Leaving it out would make the count wrong.
		return lister.Forgotten(row), nil
	case out.Task != row.ID || out.State.Name == "":
		return out, l.failed(errors.New("the agent did not answer with the task that it was asked for"))
	case !whole:
		return call.Output{Task: out.Task, Context: out.Context, State: out.State}, nil
	}
	// A copy lets go of the rest of the reply, such as artifacts that were not asked for.
	stored := out.Piece.Store()
	if err := s.slot.TakeRequestMemory(int64(len(stored))); err != nil {
		return out, err
	}
	return request.Replay(stored)
}
