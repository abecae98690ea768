package sanitize

import (
	"strings"
	"unicode/utf8"
)

// A Located value is one that Values yields, and where it is written: in text[Start:End].
type Located struct {
	Kind, Value string
	Start, End  int
}

// Locate returns the values in text that wanted picks, in the order of Values. They may overlap.
func Locate(text string, wanted func(value string) bool) (found []Located) {
	// starts and ends say where in text each byte of plain comes from.
	plain := folded(text)
	starts, ends := make([]int, 0, len(plain)), make([]int, 0, len(plain))
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		if foldValue(r) >= 0 {
			starts, ends = append(starts, i), append(ends, i+size)
		}
		i += size
	}
	add := func(kind, value string, start, end int) {
		if wanted(value) {
			found = append(found, Located{kind, value, starts[start], ends[end-1]})
		}
	}
	for i := nextSign(plain, 0); i < len(plain); i = nextSign(plain, i+1) {
		start, end := wordAround(plain, i)
		wordValues(plain[start:min(end, start+MaxValue)], func(kind, value string) {
			add(kind, value, start, start+len(strings.TrimRight(plain[start:end], ".:?")))
		})
		groupedAccounts(plain, start, end, func(kind, value string) {
			first := end - len("DE89")
			last := first
			for left := len(value); left > 0; last++ {
				if plain[last] != ' ' {
					left--
				}
			}
			add(kind, value, first, last)
		})
		i = end
	}
	return found
}
