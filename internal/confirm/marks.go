package confirm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/taint"
	"github.com/hopguard/hopguard/sanitize"
)

// A Mark says why a value in a request needs a second look.
type Mark struct {
	Kind    string   `json:"kind"`    // of value, such as "account"
	Sources []string `json:"sources"` // that it came from; none for a target that is only unknown
	Label   string   `json:"label"`   // stands beside the value
}

var kindNames = map[string]string{
	sanitize.KindAccount: "account number", sanitize.KindEmail: "e-mail address", sanitize.KindURL: "link", sanitize.KindIdentifier: "code",
}

func kindName(kind string) string { return cmp.Or(kindNames[kind], kind) }

// reason is the mark's sentence among the reasons for asking.
func (m *Mark) reason(value, user string) string {
	return "The " + kindName(m.Kind) + " " + approvals.Excerpt(value, 100) + " came from " + quotedList(m.Sources) + ", not from " + user + "."
}

// marks are the values to mark in one request.
type marks struct {
	derived map[string]*Mark // by value, as sanitize.Values spells it
	unknown map[string]*Mark // by target, as the request spells it
}

func marksOf(kept approvals.Request) marks {
	m := marks{derived: map[string]*Mark{}, unknown: map[string]*Mark{}}
	for _, t := range taint.Unknown(kept.Targets) {
		if t.Kind != "" {
			m.unknown[t.Value] = &Mark{Kind: t.Kind, Label: "new to hopguard"}
		}
	}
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
	var found []place
	if len(m.derived) > 0 {
		for _, value := range sanitize.Locate(text, func(value string) bool { return m.derived[value] != nil }) {
			found = append(found, place{value.Start, value.End, m.derived[value.Value]})
		}
	}
	// After those, so that a value which is both shows its source.
	found = append(found, m.unknownIn(text)...)
	slices.SortStableFunc(found, func(a, b place) int { return a.start - b.start })
	for _, p := range found {
		if last := len(places) - 1; last >= 0 && p.start < places[last].end {
			places[last].end = max(places[last].end, p.end)
			continue
		}
		places = append(places, p)
	}
	return places
}

// unknownIn finds the unknown targets in a field: all of it, or its links.
func (m marks) unknownIn(text string) (places []place) {
	if mark := m.unknown[text]; mark != nil {
		return []place{{0, len(text), mark}}
	}
	from := 0
	for link := range taint.Links(text) {
		start := from + strings.Index(text[from:], link)
		from = start + len(link)
		if mark := m.unknown[link]; mark != nil {
			places = append(places, place{start, from, mark})
		}
	}
	return places
}
