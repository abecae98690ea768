package console

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// chainSize is how many records of a chain one page has, beside the ancestors of the one that was opened.
const chainSize = 500

type chainPage struct {
	Opened *audit.Record
	Roots  []*audit.Node
	// Earlier and Later are the calls next to those shown, if the chain goes on.
	Earlier, Later *audit.Record
}

// chain takes the id of a chain, or of a call or task in it.
func (c *console) chain(v *visit) error {
	id := v.PathValue("id")
	opened, err := c.call(v.Context(), id)
	if err == nil && opened == nil {
		opened, err = c.newest(v.Context(), audit.Filter{ID: id})
	}
	if err != nil {
		return err
	}
	if opened == nil {
		return problem{Status: http.StatusNotFound, Message: "No call, chain or task with that id is on record."}
	}
	page, err := c.around(v.Context(), opened)
	if err != nil {
		return err
	}
	return v.render("chain", "Chain", page)
}

// newest returns nil if nothing matches.
func (c *console) newest(ctx context.Context, f audit.Filter) (*audit.Record, error) {
	f.Last = 1
	for r, err := range c.Store.Calls(ctx, f) {
		return r, err
	}
	return nil, nil
}

// call returns nil if there is none of that id. An id says when its call began, which spares a search of the whole log.
func (c *console) call(ctx context.Context, id string) (*audit.Record, error) {
	began, ok := audit.TimeOf(id)
	if !ok {
		return nil, nil
	}
	return c.newest(ctx, audit.Filter{Call: id, Since: began, Until: began.Add(time.Millisecond)})
}

// around returns the part of a chain that is nearest in time to a call, and the calls that led to it.
func (c *console) around(ctx context.Context, opened *audit.Record) (chainPage, error) {
	page := chainPage{Opened: opened}
	if opened.Chain == "" { // it was refused before it joined one
		page.Roots = audit.Tree([]*audit.Record{opened})
		return page, nil
	}
	before, err := c.records(ctx, audit.Filter{Chain: opened.Chain, Until: opened.Time, Last: chainSize + 1})
	if err != nil {
		return page, err
	}
	after, err := c.records(ctx, audit.Filter{Chain: opened.Chain, Since: opened.Time, First: chainSize + 1})
	if err != nil {
		return page, err
	}
	all := slices.Concat(before, after)
	start := max(0, min(len(before)-chainSize/2, len(all)-chainSize))
	end := min(start+chainSize, len(all))
	if start > 0 {
		page.Earlier = all[start-1]
	}
	if end < len(all) {
		page.Later = all[end]
	}
	shown, err := c.withAncestors(ctx, all[start:end], opened)
	page.Roots = audit.Tree(shown)
	return page, err
}

// withAncestors adds a call and its ancestors to records, where they are missing.
func (c *console) withAncestors(ctx context.Context, records []*audit.Record, r *audit.Record) (_ []*audit.Record, err error) {
	for seen := map[string]bool{}; r != nil && !seen[r.Call]; {
		seen[r.Call] = true
		if !slices.ContainsFunc(records, func(other *audit.Record) bool { return other.Call == r.Call }) {
			records = slices.Insert(records, 0, r)
		}
		r, err = c.call(ctx, r.Parent)
	}
	slices.SortStableFunc(records, func(a, b *audit.Record) int { return a.Time.Compare(b.Time) })
	return records, err
}
