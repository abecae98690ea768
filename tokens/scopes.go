package tokens

import (
	"slices"
	"strings"
)

// Scopes is an immutable set of OAuth scopes. The zero value is the empty set.
type Scopes struct {
	sorted []string
}

// NewScopes returns the set of the given scopes. Each argument may be a
// space-separated list, as in a scope claim, so no member has a space.
func NewScopes(scopes ...string) Scopes {
	var all []string
	for _, s := range scopes {
		all = slices.AppendSeq(all, strings.FieldsSeq(s))
	}
	slices.Sort(all)
	return Scopes{slices.Compact(all)}
}

// List returns a sorted copy of the members. It is never nil.
func (s Scopes) List() []string { return append([]string{}, s.sorted...) }

// String returns the members as a scope claim spells them.
func (s Scopes) String() string { return strings.Join(s.sorted, " ") }

// Len returns the number of members.
func (s Scopes) Len() int { return len(s.sorted) }

// Has reports whether scope is a member.
func (s Scopes) Has(scope string) bool {
	_, ok := slices.BinarySearch(s.sorted, scope)
	return ok
}

// Covers reports whether s has every member of other.
func (s Scopes) Covers(other Scopes) bool {
	for _, scope := range other.sorted {
		if !s.Has(scope) {
			return false
		}
	}
	return true
}

// Union returns the scopes that are in either set.
func (s Scopes) Union(other Scopes) Scopes {
	switch {
	case s.Covers(other):
		return s
	case other.Covers(s):
		return other
	}
	return NewScopes(slices.Concat(s.sorted, other.sorted)...)
}

// Intersect returns the scopes that are in both sets.
func (s Scopes) Intersect(other Scopes) Scopes {
	if s.Covers(other) {
		return other
	}
	return s.drop(func(scope string) bool { return !other.Has(scope) })
}

// Without returns the scopes of s that are not in other.
func (s Scopes) Without(other Scopes) Scopes { return s.drop(other.Has) }

func (s Scopes) drop(unwanted func(string) bool) Scopes {
	if !slices.ContainsFunc(s.sorted, unwanted) {
		return s
	}
	return Scopes{slices.DeleteFunc(slices.Clone(s.sorted), unwanted)}
}
