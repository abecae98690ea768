package taint

import (
	"cmp"
	"encoding/hex"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/sources"
)

// This file is how a holder's taint is kept in marks. Each mark is a set of sources, and the
// holder's taint is their union. Calls that race each add a mark, so neither can undo the other.

const (
	markTaint = "taint:" // + a name for the set
	// Likewise, on a program: the sources pass through it, and hold none of its own calls.
	markRelayed = "relayed:"
)

func setIn(m call.Mark) sources.Set { return cmp.Or(m.Sources, sources.Set(m.Value)) }

// taintOf returns what the holders are tainted by.
func taintOf(facts *call.Facts, kind string, holders ...call.Key) (all sources.Set) {
	for _, holder := range holders {
		for _, m := range facts.All(holder) {
			if strings.HasPrefix(m.Name, kind) {
				all = all.Union(setIn(m))
			}
		}
	}
	return all
}

// add returns the marks that add sources to a holder's taint. All that it is known to have
// goes into one mark, or a caller of a thousand tools would read a thousand marks for each call.
func add(facts *call.Facts, kind string, holder call.Key, set sources.Set, until time.Time) (marks []call.Mark) {
	whole := call.Mark{Holder: holder, Expires: until}
	if facts.Loaded(holder) {
		set = set.Union(taintOf(facts, kind, holder))
		for _, m := range facts.All(holder) {
			if !strings.HasPrefix(m.Name, kind) {
				continue
			}
			if later := m.Expires.Add(-call.Slack); later.After(whole.Expires) {
				whole.Expires = later
			}
			// A mark gives way only to a larger set, or to an equal one with an earlier name. So two calls cannot each remove the other's.
			if whole.Name == "" && setIn(m) == set {
				whole.Name = m.Name
			} else {
				marks = append(marks, call.Mark{Holder: holder, Name: m.Name, Covered: true})
			}
		}
	}
	if whole.Name == "" {
		digest := set.Digest()
		whole.Name = kind + hex.EncodeToString(digest[:16])
	}
	if set.IsLong() {
		whole.Sources = set
	} else {
		whole.Value = []byte(set)
	}
	return append(marks, whole)
}

// Kept returns the marks that store a memory's taint again, should pruning have
// taken it since it was loaded. They outlast the stored ones, so that a commit does not leave them out.
func Kept(memory call.Key, facts *call.Facts) (marks []call.Mark) {
	for _, m := range facts.All(memory) {
		if strings.HasPrefix(m.Name, markTaint) || strings.HasPrefix(m.Name, markRelayed) {
			m.Expires = m.Expires.Add(time.Microsecond)
			marks = append(marks, m)
		}
	}
	return marks
}
