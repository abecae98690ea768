package console

import (
	"cmp"
	"slices"

	"github.com/hopguard/hopguard/internal/audit"
)

// listedEdges bounds the table, since callers can make up the names of agents and tools.
const listedEdges = 1000

// A tally is some counts, and the query that finds their calls.
type tally struct {
	query
	audit.Counts
}

// A figure is a number that opens the calls that it counts.
type figure struct {
	Label, Tone string
	Count       int
	URL         string
}

// Key tells the tally from the others on its page.
func (t tally) Key() string { return t.values().Encode() }

func (t tally) figure(label, tone string, count int, only audit.Filter) figure {
	t.Decision, t.Would, t.Draft = only.Decision, only.Would, only.Draft
	return figure{label, tone, count, t.URL()}
}

// Figures returns the numbers that the page has for a tally.
func (p mapPage) Figures(t tally) []figure {
	figures := []figure{
		t.figure("Allowed", "allow", t.Allowed, audit.Filter{Decision: audit.Allow}),
		t.figure("Refused", "deny", t.Refused, audit.Filter{Decision: audit.Deny}),
		t.figure("Held", "hold", t.Held, audit.Filter{Decision: audit.Hold}),
	}
	if p.Observing {
		figures = append(figures,
			t.figure("Would be refused", "deny", t.WouldRefuse, audit.Filter{Would: audit.Deny}),
			t.figure("Would be held", "hold", t.WouldHold, audit.Filter{Would: audit.Hold}))
	}
	if p.Drafting {
		figures = append(figures, t.figure("Draft differs", "draft", t.DraftDiffers, audit.Filter{Draft: audit.Any}))
	}
	return figures
}

func sum(edges []audit.Edge) (total audit.Counts) {
	for _, e := range edges {
		total = total.Plus(e.Counts)
	}
	return total
}

// busiest returns the n tallies with most calls, in the order of their names. In the
// order of their counts, they would change places while someone reads them.
func busiest(tallies []tally, n int) []tally {
	byName := func(a, b tally) int {
		return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Tool, b.Tool))
	}
	byCount := slices.SortedFunc(slices.Values(tallies), func(a, b tally) int { return cmp.Or(b.Total()-a.Total(), byName(a, b)) })
	return slices.SortedFunc(slices.Values(byCount[:min(n, len(byCount))]), byName)
}

type mapPage struct {
	All      tally
	Around   string // the one agent or server whose calls are shown, if any
	Rows     []tally
	Unlisted int // rows that are left out
	Picture  *picture
	Waiting  int
	Windows  []window

	Observing, Drafting bool // now, or at some time in the period
}

func (c *console) overview(v *visit) error {
	all := query{audit.Filter{OnlyCalls: true}, v.window("24h")}
	edges, err := c.Store.Edges(v.Context(), all.filter())
	if err != nil {
		return err
	}
	waiting, err := c.desk.Holds.Waiting(v.Context())
	if err != nil {
		return err
	}
	page := mapPage{All: tally{all, sum(edges)}, Around: v.FormValue("around"), Waiting: len(waiting), Windows: windows}
	page.Observing = len(c.Config.Observed()) > 0 || page.All.WouldRefuse+page.All.WouldHold > 0
	page.Drafting = c.Config.DraftPolicies != "" || page.All.DraftDiffers > 0
	var rows []tally
	for _, e := range edges {
		if page.Around == "" || page.Around == e.Caller || page.Around == e.Agent {
			q := all
			q.Caller, q.Agent, q.Tool = e.Caller, e.Agent, e.Tool
			rows = append(rows, tally{q, e.Counts})
		}
	}
	page.Rows, page.Unlisted = busiest(rows, listedEdges), max(0, len(rows)-listedEdges)
	page.Picture = c.picture(rows)
	return v.render("overview", "Map", page)
}
