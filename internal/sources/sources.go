// Package sources has the set of agents, servers and tools whose output a caller has read.
package sources

import (
	"crypto/sha256"
	"iter"
	"slices"
	"strings"
)

// A Set is names in order, with a space between each and the next. A caller of many tools may have a thousand,
// and from one call to the next they hardly change. As one string they can be compared, hashed and stored whole.
type Set string

// Of returns the set of the given names, none of which may have a space.
func Of(names ...string) Set {
	return Set(strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " "))
}

// All yields the names in order.
func (s Set) All() iter.Seq[string] {
	return strings.FieldsFuncSeq(string(s), func(r rune) bool { return r == ' ' })
}

// List returns the names in order.
func (s Set) List() []string { return slices.Collect(s.All()) }

// IsLong reports whether the set is worth storing once, under its Digest.
func (s Set) IsLong() bool { return len(s) > 256 }

// Digest names the set.
func (s Set) Digest() [sha256.Size]byte { return sha256.Sum256([]byte(s)) }

// Has reports whether a name is in the set.
func (s Set) Has(name string) bool {
	_, found := s.find(name)
	return found
}

// find returns where a name starts, or else where the first name after it does.
func (s Set) find(name string) (at int, found bool) {
	low, high := 0, len(s)
	for low < high {
		start := strings.LastIndexByte(string(s[:(low+high)/2]), ' ') + 1
		middle, _, _ := strings.Cut(string(s[start:]), " ")
		switch {
		case middle == name:
			return start, true
		case middle < name:
			low = start + len(middle) + 1
		default:
			high = start
		}
	}
	return min(low, len(s)), false
}

// Union returns the names that are in either set.
func (s Set) Union(other Set) Set {
	if len(other) > len(s) {
		s, other = other, s
	}
	added := other.Without(s)
	if added == "" {
		return s
	}
	var pieces []Set
	for name := range added.All() {
		at, _ := s.find(name)
		pieces, s = append(pieces, s[:at], Set(name)), s[at:]
	}
	return join(append(pieces, s))
}

// Without returns the names that are in s and not in other.
func (s Set) Without(other Set) Set {
	var pieces []Set
	whole, removed := s, false
	for s != "" && other != "" {
		if n := samePrefix(s, other); n > 0 {
			s, other, removed = s[n:].trim(), other[n:].trim(), true
			continue
		}
		// Whichever starts lower goes on to where the other starts.
		first, othersFirst := s.first(), other.first()
		if first < othersFirst {
			at, _ := s.find(othersFirst)
			pieces, s = append(pieces, s[:at]), s[at:]
		} else {
			at, _ := other.find(first)
			other = other[at:]
		}
	}
	if !removed {
		return whole
	}
	return join(append(pieces, s))
}

func (s Set) first() string {
	name, _, _ := strings.Cut(string(s), " ")
	return name
}

func (s Set) trim() Set { return Set(strings.Trim(string(s), " ")) }

// samePrefix returns the length of the whole names that both sets start with.
func samePrefix(a, b Set) (n int) {
	const block = 128 // compared at once
	shorter := min(len(a), len(b))
	for n+block <= shorter && a[n:n+block] == b[n:n+block] {
		n += block
	}
	for n < shorter && a[n] == b[n] {
		n++
	}
	if (n == len(a) || a[n] == ' ') && (n == len(b) || b[n] == ' ') {
		return n
	}
	return max(0, strings.LastIndexByte(string(a[:n]), ' '))
}

func join(pieces []Set) Set {
	var names []string
	for _, piece := range pieces {
		if piece.trim() != "" {
			names = append(names, string(piece.trim()))
		}
	}
	return Set(strings.Join(names, " "))
}
