package console

import (
	"math/rand/v2"
	"testing"

	"github.com/hopguard/hopguard/internal/audit"
)

func TestAnyGraphIsDrawnWithoutOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var edges []audit.Edge
		size := 2 + random.IntN(12)
		for range 1 + random.IntN(drawnEdges) {
			pair := random.Perm(size)
			edges = append(edges, audit.Edge{Caller: string(rune('a' + pair[0])), Agent: string(rune('a' + pair[1]))})
		}
		p := draw(edges)
		places := map[[2]int]*node{}
		for _, a := range p.Arrows {
			for i, n := range a.through {
				other := places[[2]int{n.X, n.Y}]
				if other != nil && other != n || n.X+nodeWidth > p.Width || n.Y+nodeHeight/2 > p.Height || i > 0 && n.X <= a.through[i-1].X {
					t.Fatalf("%v: %+v is misplaced", edges, n)
				}
				places[[2]int{n.X, n.Y}] = n
			}
		}
	}
}
