package tokens

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var (
	scopeNames = []string{"a", "b", "c", "A", "a:b", "é"}
	anyScopes  = rapid.Map(rapid.SliceOf(rapid.SampledFrom(scopeNames)), func(s []string) Scopes { return NewScopes(s...) })
)

func TestScopesAreSets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := anyScopes.Draw(t, "a"), anyScopes.Draw(t, "b")
		before := a.String() + "|" + b.String()
		for _, s := range scopeNames {
			inA, inB := slices.Contains(a.List(), s), slices.Contains(b.List(), s)
			if a.Union(b).Has(s) != (inA || inB) || a.Intersect(b).Has(s) != (inA && inB) || a.Without(b).Has(s) != (inA && !inB) {
				t.Fatalf("wrong about %q", s)
			}
		}
		if a.Covers(b) != (b.Without(a).Len() == 0) || NewScopes(a.String()).String() != a.String() {
			t.Fatal("Covers or String disagrees with the members")
		}
		clear(a.List())
		if after := a.String() + "|" + b.String(); after != before {
			t.Fatalf("the operands changed from %q to %q", before, after)
		}
	})
}

func TestScopesShareAnEqualOperand(t *testing.T) {
	wide, narrow, other := NewScopes("a b c"), NewScopes("b"), NewScopes("z")
	if n := testing.AllocsPerRun(10, func() {
		_, _, _, _ = wide.Intersect(narrow), narrow.Intersect(wide), narrow.Union(wide), wide.Without(other)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNarrowNeverWidens(t *testing.T) {
	anyTime := rapid.Map(rapid.Int64Range(0, 100), func(s int64) time.Time { return time.Unix(s, 0) })
	rapid.Check(t, func(t *rapid.T) {
		g := NewGrant(Subject{"i", "alice"}, anyScopes.Draw(t, "root"), anyTime.Draw(t, "expiry"))
		for range 5 {
			want, until := anyScopes.Draw(t, "want"), anyTime.Draw(t, "until")
			next := g.Narrow(want, until)
			if !g.Scopes().Covers(next.Scopes()) || !want.Covers(next.Scopes()) ||
				next.Expiry().After(g.Expiry()) || next.Expiry().After(until) || next.Subject() != g.Subject() {
				t.Fatalf("%v narrowed to %v", g, next)
			}
			g = next
		}
	})
	if g := (Grant{}).Narrow(NewScopes("a"), time.Now()); g.Scopes().Len() > 0 || !g.Expiry().IsZero() {
		t.Errorf("the zero Grant narrowed to %v", g)
	}
}
