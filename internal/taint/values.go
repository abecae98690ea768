package taint

import (
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/sanitize"
)

// A value is a URL, e-mail address, account number or long identifier: the kind
// of thing that an attacker plants for a model to copy. Who said each is kept
// under its keyed hash.
const (
	markSaid  = "said:" // + the source that said it; nothing for the user
	valueLife = 30 * 24 * time.Hour

	// maxRead bounds the values that are looked up for one request, and maxKept those
	// that one reply can store. Padding must not hide a planted value, so past
	// either bound every value that the user did not give counts as derived.
	maxRead = 2000
	maxKept = 256

	overflow     = "" // stands for the values that were not kept
	overflowLife = 24 * time.Hour
	// markFlooded stays on the overflow's key for as long as the values that were not kept would have.
	markFlooded = "flooded"
)

// Values are those in one request.
type Values struct {
	list     []value
	overflow call.Key
}

type value struct {
	kind, text string
	key        call.Key
}

func (t *Tracker) valueKey(subject call.Key, text string) call.Key {
	return t.name("value", subject.Raw(), text)
}

// Values finds those in a request.
func (t *Tracker) Values(subject call.Key, body call.Body) (vs Values) {
	seen := map[string]bool{}
	for leaf := range body.Leaves() {
		sanitize.Values(leaf, func(kind, text string) {
			if !seen[text] && len(vs.list) <= maxRead {
				seen[text] = true
				vs.list = append(vs.list, value{kind, strings.Clone(text), t.valueKey(subject, text)})
			}
		})
	}
	if len(vs.list) > 0 {
		vs.overflow = t.valueKey(subject, overflow)
	}
	return vs
}

// Holders returns the keys whose marks say who said the values.
func (vs Values) Holders() (holders []call.Key) {
	if len(vs.list) == 0 {
		return nil
	}
	for _, v := range vs.list {
		holders = append(holders, v.key)
	}
	return append(holders, vs.overflow)
}

// Derived lists the values that came from one of a call's sources.
func (vs Values) Derived(taint sources.Set, facts *call.Facts) (derived []call.Derived) {
	for i, v := range vs.list {
		for _, source := range vs.saidBy(i, taint, facts) {
			derived = append(derived, call.Derived{Kind: v.kind, Source: source, Value: v.text})
		}
	}
	return derived
}

// saidBy returns those of a call's sources that the i-th value may have come from.
func (vs Values) saidBy(i int, taint sources.Set, facts *call.Facts) (from []string) {
	if i == maxRead { // it stands for all that follow it
		return taint.List()
	}
	said := facts.Names(vs.list[i].key, markSaid)
	if slices.Contains(said, "") {
		return nil
	}
	for _, source := range sorted(append(said, facts.Names(vs.overflow, markSaid)...)) {
		if taint.Has(source) {
			from = append(from, source)
		}
	}
	return from
}

// SaidByUser returns the marks that remember what the start of a chain says of its own accord.
func (vs Values) SaidByUser(c call.Caller, taint sources.Set, facts *call.Facts, now time.Time) (marks []call.Mark) {
	if c.Ticket != nil || c.Approval != nil {
		return nil
	}
	for i, v := range vs.list {
		// A model that repeats an agent's value does not make it the user's, not even in a call back to that agent.
		repeated := c.Model() && (len(facts.Names(v.key, markSaid)) > 0 || facts.Has(vs.overflow, markFlooded))
		if !repeated && len(vs.saidBy(i, taint, facts)) == 0 {
			marks = append(marks, call.Mark{Holder: v.key, Name: markSaid, Expires: now.Add(valueLife)})
		}
	}
	return marks
}

// A Hearing gathers the values in one reply.
type Hearing struct {
	tracker  *Tracker
	source   string
	subjects []call.Key
	heard    map[saying]bool
	fresh    []saying // since Marks was last called
}

type saying struct{ source, text string }

// From says whose values follow. With "" they are trusted, and are not noted.
func (h *Hearing) From(source string) {
	if h != nil {
		h.source = source
	}
}

// Hear starts to gather what source says to a caller. It returns nil if only a person will read that.
func (t *Tracker) Hear(c call.Caller, source string) *Hearing {
	if !c.Model() && c.Ticket == nil {
		return nil
	}
	h := &Hearing{tracker: t, source: source, subjects: []call.Key{c.Subject}}
	if c.Agent != nil && c.Agent.StandingScopes != nil {
		h.subjects = append(h.subjects, t.standing(c.Agent))
	}
	return h
}

// Value notes one value.
func (h *Hearing) Value(_, text string) {
	said := saying{h.source, text}
	if len(h.heard) >= maxKept && !h.heard[said] {
		said.text = overflow
	}
	if h.source == "" || h.heard[said] {
		return
	}
	if h.heard == nil {
		h.heard = map[saying]bool{}
	}
	said.text = strings.Clone(said.text) // or it would keep its whole event in memory
	h.heard[said] = true
	h.fresh = append(h.fresh, said)
}

// Marks returns those for the values that were noted since it was last called.
func (h *Hearing) Marks(now time.Time) (marks []call.Mark) {
	if h == nil {
		return nil
	}
	for _, said := range h.fresh {
		for _, subject := range h.subjects {
			mark := call.Mark{Holder: h.tracker.valueKey(subject, said.text), Name: markSaid + said.source, Expires: now.Add(valueLife)}
			if said.text == overflow {
				marks = append(marks, call.Mark{Holder: mark.Holder, Name: markFlooded, Expires: mark.Expires})
				mark.Expires = now.Add(overflowLife)
			}
			marks = append(marks, mark)
		}
	}
	h.fresh = nil
	return marks
}

// Labels returns "kind:source" for each kind of derived value, as records have them.
func Labels(derived []call.Derived) (labels []string) {
	for _, d := range derived {
		labels = append(labels, d.Kind+":"+d.Source)
	}
	return sorted(labels)
}

func sorted(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
