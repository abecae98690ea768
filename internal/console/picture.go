package console

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hopguard/hopguard/internal/audit"
)

// A picture holds this many. The table has the rest.
const (
	drawnArrows = 100
	drawnTools  = 8 // in one server's box
)

// A picture has a box for each agent and server, and an arrow for each that calls another.
// It has no counts, which would cover each other.
type picture struct {
	Width, Height int
	Boxes         []*box
	Arrows        []*arrow
	Partial       bool
}

// A line is one line of text in a box.
type line struct {
	Text, Class string
	Y           int
}

// picture draws the calls to what is configured. A name that a caller made up is only in the table.
func (c *console) picture(rows []tally) *picture {
	pairs, tools := map[[2]string]tally{}, map[string]map[string]int{}
	for _, row := range rows {
		if c.Config.Agents[row.Agent] == nil || row.Agent == row.Caller {
			continue
		}
		if row.Tool != audit.None {
			if tools[row.Agent] == nil {
				tools[row.Agent] = map[string]int{}
			}
			tools[row.Agent][row.Tool] += row.Total()
		}
		pair := [2]string{row.Caller, row.Agent}
		row.Tool, row.Counts = "", row.Plus(pairs[pair].Counts)
		pairs[pair] = row
	}
	p := arrange(busiest(slices.Collect(maps.Values(pairs)), drawnArrows), func(name string) []line { return c.linesOf(name, tools[name]) })
	p.Partial = len(pairs) > drawnArrows
	return p
}

// linesOf returns what a box says, given the number of calls to each of its tools.
func (c *console) linesOf(name string, calls map[string]int) []line {
	if name == audit.None {
		return wrap("clients", "name quiet")
	}
	lines, a := wrap(name, "name"), c.Agents.Get(name)
	switch {
	case a == nil:
		return lines
	case a.MCP != nil:
		lines = append(lines, wrap("MCP server", "note quiet")...)
	case a.URL != "" && a.SideEffects:
		lines = append(lines, wrap("side effects", "note hold")...)
	}
	if a.Observed() {
		lines = append(lines, wrap("only observed", "note observed")...)
	}
	tools := slices.SortedFunc(maps.Keys(calls), func(a, b string) int { return cmp.Or(calls[b]-calls[a], cmp.Compare(a, b)) })
	card := a.Card()
	for _, tool := range slices.Sorted(slices.Values(tools[:min(len(tools), drawnTools)])) {
		if card == nil || card.SideEffects(tool) {
			lines = append(lines, wrap("! "+tool, "tool hold")...)
		} else {
			lines = append(lines, wrap("· "+tool, "tool")...)
		}
	}
	if len(tools) > drawnTools {
		lines = append(lines, wrap("and "+number(len(tools)-drawnTools)+" more", "note quiet")...)
	}
	return lines
}
