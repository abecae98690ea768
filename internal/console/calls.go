package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

const pageSize = 50

func (c *console) records(ctx context.Context, f audit.Filter) ([]*audit.Record, error) {
	var all []*audit.Record
	for r, err := range c.Store.Calls(ctx, f) {
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

type callsPage struct {
	Query        query
	Calls        []*audit.Record // newest first
	Total        int             // of calls on all pages; 0 if they cannot be counted
	Newer, Older string          // the addresses of those pages, if there are any

	Windows             []window
	Names, Reasons      []string
	Issuers             bool // there are several, so that a subject alone does not say who it is
	Observing, Drafting bool // the form has the fields for that
}

func (c *console) calls(v *visit) error {
	before, errBefore := v.pageStart("before")
	after, errAfter := v.pageStart("after")
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return err
	}
	q := v.query()
	page := callsPage{Query: q, Windows: windows, Names: c.Config.Names(), Reasons: audit.Reasons, Issuers: len(c.Config.Issuers) > 1}
	f := q.filter()
	if after.IsZero() {
		f.Until, f.Last = before, pageSize+1
	} else {
		f.Since, f.First = slices.MaxFunc([]time.Time{f.Since, after.Add(time.Nanosecond)}, time.Time.Compare), pageSize+1
	}
	calls, more, err := c.pageOf(v.Context(), f)
	switch {
	case err != nil:
		return err
	case !after.IsZero() && !more: // this is the newest page, which should be full and live
		v.Form.Del("after")
		v.Form.Del("before")
		return c.calls(v)
	case len(calls) == 0 && !before.IsZero():
		page.Newer = q.pageURL("after", before.Add(-time.Nanosecond))
	case !before.IsZero() || !after.IsZero():
		page.Newer = q.pageURL("after", calls[0].Time)
	}
	if more {
		page.Older = q.pageURL("before", calls[len(calls)-1].Time)
	}
	page.Calls = calls
	page.Observing = len(c.Config.Observed()) > 0 || q.Would != "" || q.WouldReason != "" || slices.ContainsFunc(calls, func(r *audit.Record) bool { return r.Would != "" })
	page.Drafting = c.Config.DraftPolicies != "" || q.Draft != "" || slices.ContainsFunc(calls, func(r *audit.Record) bool { return r.Draft != "" })
	page.Total, err = c.total(v.Context(), page)
	if err != nil {
		return err
	}
	return v.render("calls", "Calls", page)
}

// pageOf returns the page at the end of f that Last or First asks for, newest first, and whether
// there is more beyond it. Calls that began at one instant stay together, since the next page
// starts at a time.
func (c *console) pageOf(ctx context.Context, f audit.Filter) (calls []*audit.Record, more bool, err error) {
	calls, err = c.records(ctx, f)
	more = len(calls) > pageSize
	if more {
		edge, beyond := calls[1].Time, calls[0].Time
		if f.First > 0 {
			edge, beyond = calls[pageSize-1].Time, calls[pageSize].Time
		}
		calls = slices.DeleteFunc(calls, func(r *audit.Record) bool { return r.Time.Equal(beyond) })
		if edge.Equal(beyond) {
			f.Since, f.Until, f.Last, f.First = edge, edge.Add(time.Nanosecond), 0, 0
			var together []*audit.Record
			together, err = c.records(ctx, f)
			calls = append(calls, together...)
		}
	}
	slices.SortFunc(calls, func(a, b *audit.Record) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Call, a.Call)) })
	return calls, more, err
}

// total returns how many calls match the page's query, or 0 if it would take reading them all.
func (c *console) total(ctx context.Context, page callsPage) (n int, err error) {
	if page.Newer == "" && page.Older == "" {
		for _, r := range page.Calls {
			if r.IsCall() {
				n += r.Calls()
			}
		}
		return n, nil
	}
	if !page.Query.Filtered() || !page.Query.Countable() {
		return 0, nil
	}
	edges, err := c.Store.Edges(ctx, page.Query.filter())
	return sum(edges).Total(), err
}
