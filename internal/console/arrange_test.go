package console

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAnyGraphIsDrawnWithoutOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func(i int) string { return strings.Repeat("name_", i%9) + strings.Repeat("x", i%4*9) + fmt.Sprint(i) }
	for range 300 {
		tallies, size := make([]tally, 1+random.IntN(drawnArrows)), 2+random.IntN(40)
		for i := range tallies {
			pair := random.Perm(size)
			tallies[i].Caller, tallies[i].Agent = name(pair[0]), name(pair[1])
		}
		p := arrange(tallies, func(name string) []line { return wrap(name, "") })
		boxes := map[*box]bool{} // lanes too
		for _, a := range p.Arrows {
			for i, b := range a.through {
				boxes[b] = true
				if b.Y < 0 || b.X+b.Width > p.Width || b.Y+b.Height > p.Height || i > 0 && b.X <= a.through[i-1].X+a.through[i-1].Width {
					t.Fatalf("%+v is misplaced", b)
				}
			}
		}
		for _, b := range p.Boxes {
			shown := ""
			for _, l := range b.Lines {
				shown += l.Text
			}
			if shown != b.Name {
				t.Fatalf("%s is shown as %s", b.Name, shown)
			}
			for other := range boxes {
				if other != b && other.X == b.X && other.Y <= b.Y+b.Height && b.Y <= other.Y+other.Height {
					t.Fatalf("%+v touches %+v", b, other)
				}
			}
		}
	}
}
