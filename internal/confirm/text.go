package confirm

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hopguard/hopguard/internal/termtext"
)

// A Text is what an agent wrote, made so that none of it can hide.
type Text []Span

// A Span is a piece of a Text.
type Span struct {
	Text string `json:"text"`
	// StandIn says that Text is hopguard's, and stands for blank space or for characters that cannot be seen.
	StandIn bool  `json:"stand_in,omitzero"`
	Mark    *Mark `json:"mark,omitzero"`
}

const (
	// More blank space than this could push what follows out of sight.
	maxLineBreaks = 2
	maxSpaces     = 32
	// More accents than this on one letter could cover the lines around it.
	maxAccents = 4
)

// plainText is for text in which nothing is marked.
func plainText(s string) (t Text) {
	s = strings.ReplaceAll(s, "\r\n", "\n")
	shown := 0 // s[:shown] is in t
	for i := 0; i < len(s); {
		size, standIn := nextRun(s, i)
		if standIn != nil {
			if i > shown {
				t = append(t, Span{Text: s[shown:i]})
			}
			t, shown = append(t, standIn...), i+size
		}
		i += size
	}
	if shown < len(s) {
		t = append(t, Span{Text: s[shown:]})
	}
	return t
}

// nextRun measures the run of like characters at s[i:], and returns what to show in its place, or nil.
func nextRun(s string, i int) (size int, standIn Text) {
	if blank := leading(s[i:], isBlank); blank != "" {
		return len(blank), shortened(blank)
	}
	if accents := leading(s[i:], isAccent); accents != "" {
		if utf8.RuneCountInString(accents) <= maxAccents {
			return len(accents), nil
		}
		return len(accents), Text{{Text: termtext.Count(utf8.RuneCountInString(accents), "accent"), StandIn: true}}
	}
	if hidden := leading(s[i:], isHidden); hidden != "" {
		before, _ := utf8.DecodeLastRuneInString(s[:i])
		if before >= utf8.RuneSelf && joiners[hidden] {
			return len(hidden), nil
		}
		return len(hidden), Text{{Text: termtext.Safe(hidden), StandIn: true}}
	}
	r, size := utf8.DecodeRuneInString(s[i:])
	if r == utf8.RuneError && size == 1 {
		return size, Text{{Text: termtext.Safe(s[i : i+1]), StandIn: true}}
	}
	return size, nil
}

// joiners are invisible, but emoji and some scripts are not written without them.
var joiners = map[string]bool{"\u200c": true, "\u200d": true, "\ufe0f": true, "\ufe0f\u200d": true}

func leading(s string, is func(rune) bool) string {
	return s[:len(s)-len(strings.TrimLeftFunc(s, is))]
}

func isBlank(r rune) bool {
	const brailleBlank = '\u2800'
	return r == '\n' || r == '\t' || r == brailleBlank || unicode.Is(unicode.Zs, r)
}

func isAccent(r rune) bool { return unicode.In(r, unicode.Mn, unicode.Me) && termtext.Visible(r) }
func isHidden(r rune) bool { return !termtext.Visible(r) && !isBlank(r) }

// shortened returns what stands for a run of blank space, or nil if it can stay.
func shortened(blank string) Text {
	breaks := strings.Count(blank, "\n")
	spaces := utf8.RuneCountInString(blank) - breaks
	switch {
	case breaks > maxLineBreaks:
		return Text{{Text: "\n"}, {Text: termtext.Count(breaks-1, "blank line"), StandIn: true}, {Text: "\n"}}
	case spaces > maxSpaces:
		return Text{{Text: strings.Repeat("\n", breaks) + " "}, {Text: termtext.Count(spaces, "space"), StandIn: true}, {Text: " "}}
	}
	return nil
}

// markedText is plainText with the values marked where they stand.
func markedText(s string, m marks) (t Text) {
	shown := 0
	for _, p := range m.in(s) {
		t = append(t, plainText(s[shown:p.start])...)
		t, shown = append(t, Span{Text: termtext.Safe(s[p.start:p.end]), Mark: p.mark}), p.end
	}
	return append(t, plainText(s[shown:])...)
}

// lines guesses how many lines t takes on a phone.
func (t Text) lines() int {
	const width = 40
	breaks, size := 0, 0
	for _, span := range t {
		breaks, size = breaks+strings.Count(span.Text, "\n"), size+len(span.Text)
	}
	return 1 + breaks + size/width
}
