// Package termtext prepares text for people to read. Above all, it makes other people's text safe to show.
package termtext

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Safe writes control and invisible characters, line breaks and invalid bytes
// as escapes. Printed raw, they would let an agent redraw the operator's
// terminal, forge a line of output, or hide words from whoever approves a call.
func Safe(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case Visible(r):
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case r == '\t':
			b.WriteString(`\t`)
		case r <= 0xFFFF:
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			fmt.Fprintf(&b, `\U%08x`, r)
		}
		s = s[size:]
	}
	return b.String()
}

// Lines is Safe for text whose line breaks should stay line breaks.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Safe(line)
	}
	return strings.Join(lines, "\n")
}

// JSON lays a value out for the person who must judge it. Hidden characters
// become escapes, and needless escapes become characters: "\u0070ay" reads "pay".
func JSON(v jsontext.Value) string {
	v = v.Clone()
	_ = v.Indent(jsontext.WithIndent("  "), jsontext.PreserveRawStrings(false)) // left as it is on an error
	return Lines(string(v))
}

// Visible reports whether Safe leaves a character as it is.
func Visible(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPrint(r)
	}
	// Unicode counts variation selectors and the Hangul fillers as graphic, but
	// they draw nothing.
	return unicode.IsGraphic(r) && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Count spells a number of things.
func Count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
