package console

import (
	"fmt"
	"slices"

	"github.com/hopguard/hopguard/internal/audit"
)

// In the units of the SVG.
const (
	nodeWidth  = 140
	nodeHeight = 48 // as in overview.html
	columnGap  = 180
	rowHeight  = 84
	margin     = 8
)

// A picture lays agents out in columns, so that calls run from left to right.
type picture struct {
	Width, Height int
	Nodes         []*node
	Arrows        []*arrow
}

// A node is an agent, or a place kept free for an arrow that crosses a column.
type node struct {
	Name        string
	SideEffects bool
	X, Y        int // of the left edge's middle

	column int
	next   []*node
}

// Label is the name, cut to fit the box.
func (n *node) Label() string {
	if name := []rune(n.Name); len(name) > 16 {
		return string(name[:15]) + "…"
	}
	return n.Name
}

type arrow struct {
	audit.Edge
	Path           string
	LabelX, LabelY int
	Backward       bool // it closes a cycle, and points left

	through []*node
}

func (n *node) reaches(target *node) bool {
	return n == target || slices.ContainsFunc(n.next, func(next *node) bool { return next.reaches(target) })
}

func (n *node) pushTo(column int) {
	if column > n.column {
		n.column = column
		for _, next := range n.next {
			next.pushTo(column + 1)
		}
	}
}

// draw lays out the edges. They must be sorted with the busiest first, and none
// may lead from an agent to itself.
func draw(edges []audit.Edge) *picture {
	p := &picture{}
	named := func(name string) *node {
		i := slices.IndexFunc(p.Nodes, func(n *node) bool { return n.Name == name })
		if i < 0 {
			i, p.Nodes = len(p.Nodes), append(p.Nodes, &node{Name: name})
		}
		return p.Nodes[i]
	}
	for _, e := range edges {
		from, to := named(e.Caller), named(e.Agent)
		backward := to.reaches(from)
		if backward {
			from, to = to, from
		}
		from.next = append(from.next, to)
		to.pushTo(from.column + 1)
		p.Arrows = append(p.Arrows, &arrow{Edge: e, Backward: backward, through: []*node{from, to}})
	}

	columns := make([][]*node, len(p.Nodes))
	for _, n := range p.Nodes {
		columns[n.column] = append(columns[n.column], n)
	}
	for _, a := range p.Arrows {
		for i, end := a.through[0].column+1, a.through[1].column; i < end; i++ {
			free := &node{}
			columns[i] = append(columns[i], free)
			a.through = slices.Insert(a.through, len(a.through)-1, free)
		}
	}
	for _, column := range columns {
		p.Height = max(p.Height, len(column)*rowHeight)
	}
	for i, column := range columns {
		for row, n := range column {
			n.X, n.Y = margin+i*(nodeWidth+columnGap), (p.Height+(2*row+1-len(column))*rowHeight)/2
			p.Width = n.X + nodeWidth + margin
		}
	}
	labels := map[[2]int]bool{}
	for _, a := range p.Arrows {
		a.route(labels)
	}
	return p
}

// route curves the arrow between its nodes, and puts its label where no other is.
func (a *arrow) route(labels map[[2]int]bool) {
	shift := 0
	if a.Backward { // moved aside, so that it does not cover the arrow that runs the other way
		shift = nodeHeight / 3
	}
	a.Path = fmt.Sprintf("M%d %d", a.through[0].X+nodeWidth, a.through[0].Y+shift)
	for i, to := range a.through[1:] {
		fromY, toY, middle := a.through[i].Y+shift, to.Y+shift, to.X-columnGap/2
		a.Path += fmt.Sprintf(" H%d C%d %d %d %d %d %d", to.X-columnGap, middle, fromY, middle, toY, to.X, toY)
		a.LabelX, a.LabelY = middle, (fromY+toY)/2
	}
	for labels[[2]int{a.LabelX, a.LabelY}] {
		a.LabelY += 17
	}
	labels[[2]int{a.LabelX, a.LabelY}] = true
}
