package inspect

import (
	"strings"

	"github.com/hopguard/hopguard/sanitize"
)

// valueOverlap covers the longest account that is written in groups.
const valueOverlap = 64

// values looks for values in the next piece of t, together with the end of the
// last piece. It does not wait to see whether a value goes on. If it did, an agent
// could stall its stream while the caller acts on a value that has not been noted.
func (t *text) values(cleaner *sanitize.Cleaner, piece string, yield func(kind, value string)) {
	if piece == "" {
		return
	}
	s := t.recent + piece
	cleaner.Values(s, yield)
	start := max(0, len(s)-valueOverlap)
	floor := max(0, start-sanitize.MaxValue)
	t.recent = strings.Clone(s[floor+strings.LastIndexAny(s[floor:start], " \n")+1:])
}
