package console

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/hopguard/hopguard/internal/termtext"
)

// These are in pixels. A box's text has a fixed pitch, so that its width is known here.
const (
	letterWidth = 7.3 // at the size that console.css gives it
	lineHeight  = 16
	lineLength  = 20 // letters
	padding     = 8
	boxGap      = 14
	laneGap     = 6 // around an arrow that crosses a column
	columnGap   = 56
)

// A box is an agent or a server. One with no lines keeps a lane free for an arrow that crosses its column.
type box struct {
	Name                string
	Lines               []line
	X, Y, Width, Height int

	column      int
	next        []*box // that it calls, cycles aside
	left, right []*box // its neighbours along the arrows
}

type arrow struct {
	tally
	Path     string
	Backward bool // it closes a cycle, and points left

	through []*box
}

// lineOfName matches all that is left if it fits, or else as much as ends between two words, or else as much as fits.
var lineOfName = regexp.MustCompile(fmt.Sprintf(`.{1,%[1]d}$|.{3,%[2]d}[-_./]|.{%[1]d}`, lineLength, lineLength-1))

// wrap breaks a long name into lines. If it were cut, two could look the same.
func wrap(text, class string) (lines []line) {
	for _, part := range lineOfName.FindAllString(termtext.Safe(text), -1) {
		lines = append(lines, line{Text: part, Class: class})
	}
	return lines
}

func (b *box) reaches(target *box, seen map[*box]bool) bool {
	if seen[b] {
		return false
	}
	seen[b] = true
	return b == target || slices.ContainsFunc(b.next, func(next *box) bool { return next.reaches(target, seen) })
}

func (b *box) pushTo(column int) {
	if column > b.column {
		b.column = column
		for _, next := range b.next {
			next.pushTo(column + 1)
		}
	}
}

func (b *box) middle() int { return b.Y + b.Height/2 }

// arrange puts the boxes in columns, so that calls run from left to right. No tally may lead from an agent to itself.
func arrange(tallies []tally, linesOf func(name string) []line) *picture {
	p := &picture{}
	named := func(name string) *box {
		i := slices.IndexFunc(p.Boxes, func(b *box) bool { return b.Name == name })
		if i < 0 {
			i, p.Boxes = len(p.Boxes), append(p.Boxes, newBox(name, linesOf(name)))
		}
		return p.Boxes[i]
	}
	for _, t := range tallies {
		from, to := named(t.Caller), named(t.Agent)
		backward := to.reaches(from, map[*box]bool{})
		if backward {
			from, to = to, from
		}
		from.next = append(from.next, to)
		to.pushTo(from.column + 1)
		p.Arrows = append(p.Arrows, &arrow{tally: t, Backward: backward, through: []*box{from, to}})
	}
	columns := p.columns()
	untangle(columns)
	p.place(columns)
	for _, a := range p.Arrows {
		a.route()
	}
	return p
}

func newBox(name string, lines []line) *box {
	b := &box{Name: name, Lines: lines, Height: len(lines)*lineHeight + 2*padding}
	for i := range lines {
		lines[i].Y = padding + i*lineHeight + lineHeight/2
		b.Width = max(b.Width, int(float64(len([]rune(lines[i].Text)))*letterWidth)+2*padding+1)
	}
	return b
}

// columns sorts the boxes into columns, and gives each arrow a lane in those that it crosses.
func (p *picture) columns() (columns [][]*box) {
	for _, b := range p.Boxes {
		for len(columns) <= b.column {
			columns = append(columns, nil)
		}
		columns[b.column] = append(columns[b.column], b)
	}
	for _, a := range p.Arrows {
		for i, end := a.through[0].column+1, a.through[1].column; i < end; i++ {
			lane := &box{}
			columns[i] = append(columns[i], lane)
			a.through = slices.Insert(a.through, len(a.through)-1, lane)
		}
		for i, to := range a.through[1:] {
			from := a.through[i]
			from.right, to.left = append(from.right, to), append(to.left, from)
		}
	}
	return columns
}

// untangle moves each box level with its neighbours, to and fro, so that few arrows cross.
func untangle(columns [][]*box) {
	for range 4 {
		for _, column := range columns {
			level(column, func(b *box) []*box { return b.left })
		}
		for _, column := range slices.Backward(columns) {
			level(column, func(b *box) []*box { return b.right })
		}
	}
}

// level orders a column by where its boxes' neighbours are, and stacks it around the height 0.
func level(column []*box, neighbours func(*box) []*box) {
	wanted := map[*box]int{}
	for _, b := range column {
		total := 0
		for _, other := range neighbours(b) {
			total += other.middle()
		}
		wanted[b] = b.middle()
		if n := len(neighbours(b)); n > 0 {
			wanted[b] = total / n
		}
	}
	slices.SortStableFunc(column, func(a, b *box) int { return cmp.Compare(wanted[a], wanted[b]) })
	y := 0
	for _, b := range column {
		gap := boxGap
		if b.Lines == nil {
			gap = laneGap
		}
		b.Y = y + gap/2
		y += b.Height + gap
	}
	for _, b := range column {
		b.Y -= y / 2
	}
}

// place gives each column its width and its place, and moves all into view.
func (p *picture) place(columns [][]*box) {
	top := 0
	for _, column := range columns {
		top = min(top, column[0].Y-padding)
	}
	x := padding
	for _, column := range columns {
		width := slices.MaxFunc(column, func(a, b *box) int { return a.Width - b.Width }).Width
		for _, b := range column {
			b.X, b.Y, b.Width = x, b.Y-top, width
			p.Height = max(p.Height, b.Y+b.Height+padding)
		}
		p.Width = x + width + padding
		x += width + columnGap
	}
}

// route curves the arrow from each of its boxes and lanes to the next.
func (a *arrow) route() {
	height := func(b *box) int {
		if a.Backward && b.Lines != nil { // so that it does not cover the arrow that runs the other way
			return b.middle() + padding
		}
		return b.middle()
	}
	first := a.through[0]
	a.Path = fmt.Sprintf("M%d %d", first.X+first.Width, height(first))
	for i, to := range a.through[1:] {
		fromY, toY, middle := height(a.through[i]), height(to), to.X-columnGap/2
		a.Path += fmt.Sprintf(" H%d C%d %d %d %d %d %d", to.X-columnGap, middle, fromY, middle, toY, to.X, toY)
	}
}
