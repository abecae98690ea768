package taint

import "slices"

// Sets of sources are sorted lists of names.

func sorted(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// with adds a name to a sorted list, in place.
func with(names []string, name string) []string {
	if i, found := slices.BinarySearch(names, name); !found {
		return slices.Insert(names, i, name)
	}
	return names
}

// without returns those of names that are not in others. Both are sorted, and may list a thousand agents.
func without(names, others []string) (left []string) {
	for _, name := range names {
		for len(others) > 0 && others[0] < name {
			others = others[1:]
		}
		if len(others) > 0 && others[0] == name {
			others = others[1:]
		} else {
			left = append(left, name)
		}
	}
	return left
}
