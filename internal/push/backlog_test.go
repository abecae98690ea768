package push

import (
	"slices"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/store"
)

func TestBacklogIsBoundedByCountAndBytes(t *testing.T) {
	waiting := func(webhook string, count, size int) []store.Doc {
		return slices.Repeat([]store.Doc{{Key: newKey("alice", time.Now(), size), Group: webhook}}, count)
	}
	for name, c := range map[string]struct {
		waiting []store.Doc
		full    bool
	}{
		"nothing":                   {nil, false},
		"nearly too many":           {waiting("this", 999, 1), false},
		"too many":                  {waiting("this", 1000, 1), true},
		"nearly too large":          {waiting("this", 63, 1<<20), false},
		"too large":                 {waiting("this", 64, 1<<20), true},
		"another webhook is full":   {waiting("other", 1000, 128<<10), false},
		"too many for the subject":  {waiting("other", 5000, 1), true},
		"too large for the subject": {waiting("other", 16, 16<<20), true},
		"too large together":        {slices.Concat(waiting("other", 15, 16<<20), waiting("this", 1, 16<<20)), true},
	} {
		if got := full(c.waiting, "this"); got != c.full {
			t.Errorf("%s: full is %v", name, got)
		}
	}
}
