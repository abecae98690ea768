package console

import (
	"cmp"
	"slices"

	"github.com/hopguard/hopguard/internal/audit"
)

// drawnEdges is as many as a picture can hold. The table has the rest.
const drawnEdges = 24

func calls(e audit.Edge) int { return e.Allowed + e.Refused + e.Held }

func (c *console) overview(v *visit) error {
	since := v.window("24h")
	edges, err := c.Store.Edges(v.Context(), audit.Filter{Since: since.start()})
	if err != nil {
		return err
	}
	waiting, err := c.desk.Holds.Waiting(v.Context())
	if err != nil {
		return err
	}
	slices.SortFunc(edges, func(a, b audit.Edge) int {
		return cmp.Or(calls(b)-calls(a), cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Agent, b.Agent))
	})
	var total audit.Edge
	var drawn []audit.Edge
	for _, e := range edges {
		total.Allowed += e.Allowed
		total.Refused += e.Refused
		total.Held += e.Held
		if len(drawn) < drawnEdges && e.Agent != audit.None && e.Agent != e.Caller {
			drawn = append(drawn, e)
		}
	}
	drawing := draw(drawn)
	for _, n := range drawing.Nodes {
		if a := c.Config.Agents[n.Name]; a != nil {
			n.SideEffects = a.SideEffects
		}
	}
	return v.render("overview", "Map", struct {
		Edges   []audit.Edge
		Total   audit.Edge
		Picture *picture
		Partial bool
		Waiting int
		Since   window
		Windows []window
	}{edges, total, drawing, len(drawn) == drawnEdges && len(edges) > drawnEdges, len(waiting), since, windows})
}
