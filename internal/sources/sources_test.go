package sources

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSetsAgreeWithLists(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	universe := []string{"a", "ab", "b", "c", "c-1", "c/d", "é"}
	for i := range 200 {
		universe = append(universe, fmt.Sprint("mail/tool-", i))
	}
	random := func() (names []string) {
		share := []float64{0, 0.01, 0.5, 0.99, 1}[rng.IntN(5)]
		for _, name := range universe[:[]int{7, len(universe)}[rng.IntN(2)]] {
			if rng.Float64() < share {
				names = append(names, name)
			}
		}
		return names
	}
	for range 5000 {
		a, b := random(), random()
		if got := Of(a...).Union(Of(b...)); got != Of(slices.Concat(a, b)...) {
			t.Fatalf("%q with %q is %q", a, b, got)
		}
		left := slices.DeleteFunc(slices.Clone(a), func(name string) bool { return slices.Contains(b, name) })
		if got := Of(a...).Without(Of(b...)); got != Of(left...) {
			t.Fatalf("%q without %q is %q", a, b, got)
		}
		if name := universe[rng.IntN(len(universe))]; Of(a...).Has(name) != slices.Contains(a, name) || Of(a...).Has("") {
			t.Fatalf("%q is wrong about %q", a, name)
		}
	}
}
