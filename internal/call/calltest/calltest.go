// Package calltest lets the checks be tested with no store, network or keys.
package calltest

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// Noon is when tests begin.
var Noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// Name is a call.Namer with no secret.
func Name(purpose string, parts ...string) call.Key {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", purpose, parts))
	return call.Key(sum[:])
}

// Marks keeps marks as the store does.
type Marks map[call.Key]map[string]call.Mark

// Put keeps the newest value and the later expiry of each mark.
func (m Marks) Put(marks ...call.Mark) {
	for _, mark := range marks {
		if m[mark.Holder] == nil {
			m[mark.Holder] = map[string]call.Mark{}
		}
		if old := m[mark.Holder][mark.Name]; old.Expires.After(mark.Expires) {
			mark.Expires = old.Expires
		}
		m[mark.Holder][mark.Name] = mark
		if mark.Covered {
			delete(m[mark.Holder], mark.Name)
		}
	}
}

// Facts returns facts in which just those holders are loaded.
func (m Marks) Facts(now time.Time, holders ...call.Key) *call.Facts {
	facts := call.NewFacts(call.NewHolder(now))
	for _, holder := range holders {
		var live []call.Mark
		for _, name := range slices.Sorted(maps.Keys(m[holder])) {
			if mark := m[holder][name]; mark.Expires.After(now) {
				live = append(live, mark)
			}
		}
		facts.LoadMarks([]call.Key{holder}, live)
	}
	return facts
}

// Text is a call.Body of one text.
type Text string

// Content implements call.Body.
func (t Text) Content() call.Content { return call.Content{Texts: []string{string(t)}} }

// Fields implements call.Body.
func (t Text) Leaves() iter.Seq[string] {
	return slices.Values([]string{string(t)})
}

// Canonical implements call.Body.
func (t Text) Canonical() []byte { return []byte(t) }

// JSON implements call.Body.
func (t Text) JSON() []byte { return fmt.Appendf(nil, "%q", t) }

// Rest implements call.Body.
func (Text) Rest() []byte { return nil }
