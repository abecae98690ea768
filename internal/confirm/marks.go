package confirm

import (
	"cmp"
	"slices"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/sanitize"
)

// A Mark says why a value in a request needs a second look.
type Mark struct {
	Kind    string   `json:"kind"`    // of value, such as "account"
	Sources []string `json:"sources"` // the agents that it came from
	Label   string   `json:"label"`   // stands beside the value
}

var kindNames = map[string]string{
	sanitize.KindAccount: "account number", sanitize.KindEmail: "e-mail address", sanitize.KindURL: "link", sanitize.KindIdentifier: "code",
}

// reason is the mark's sentence among the reasons for asking.
func (m *Mark) reason(value, user string) string {
	return "The " + cmp.Or(kindNames[m.Kind], m.Kind) + " " + approvals.Excerpt(value, 100) + " came from " + quotedList(m.Sources) + ", not from " + user + "."
}

// marks are the values to mark in one request.
type marks struct {
	derived map[string]*Mark // by value, as sanitize.Values spells it
}

func marksOf(kept approvals.Request) marks {
	m := marks{derived: map[string]*Mark{}}
	for _, d := range kept.Derived {
		mark := cmp.Or(m.derived[d.Value], &Mark{Kind: d.Kind})
		mark.Sources = append(mark.Sources, d.Source)
		mark.Label = "copied from " + list(mark.Sources)
		m.derived[d.Value] = mark
	}
	return m
}

// A place is a marked value, which stands in text[start:end].
type place struct {
	start, end int
	mark       *Mark
}

// in returns the places to mark in one text or field, in order. None overlaps another.
func (m marks) in(text string) (places []place) {
	if len(m.derived) == 0 {
		return nil
	}
	found := sanitize.Locate(text, func(value string) bool { return m.derived[value] != nil })
	slices.SortStableFunc(found, func(a, b sanitize.Located) int { return a.Start - b.Start })
	for _, value := range found {
		if last := len(places) - 1; last >= 0 && value.Start < places[last].end {
			places[last].end = max(places[last].end, value.End)
			continue
		}
		places = append(places, place{value.Start, value.End, m.derived[value.Value]})
	}
	return places
}
