package approvals

import (
	"strings"
	"unicode"

	"github.com/hopguard/hopguard/internal/call"
)

// maxSummary is in bytes.
const maxSummary = 1000

// Summarize returns the gist of what a request says.
func Summarize(body call.Body) string {
	content := body.Content()
	said := append([]string{string(content.Arguments)}, content.Texts...)
	for _, data := range content.Data[:len(content.Data)-content.Readings] {
		said = append(said, string(data))
	}
	for _, file := range content.Files {
		said = append(said, "[file "+strings.TrimSpace(file.Name+" "+file.URL)+"]")
	}
	return Gist(strings.Join(said, " "), maxSummary)
}

// Gist puts text on one line of about size bytes. Of a longer text it keeps the
// start, and then the numbers with the words beside them: two payments often
// differ only in an amount near their end.
func Gist(text string, size int) string {
	const maxWords = 20_000 // bounds the work; a gist is never all that an approver is shown
	var words []string
	length := 0
	for word := range strings.FieldsSeq(text) {
		// JSON has no spaces, so its commas part words too.
		for piece := range strings.SplitAfterSeq(word, `,"`) {
			if len(words) == maxWords {
				break
			}
			words, length = append(words, piece), length+len(piece)+1
		}
	}
	hasDigit := func(i int) bool { return i >= 0 && i < len(words) && strings.ContainsFunc(words[i], unicode.IsDigit) }
	var b strings.Builder
	for i, word := range words {
		switch {
		case length <= size || b.Len() < size/3 || hasDigit(i-1) || hasDigit(i) || hasDigit(i+1):
			b.WriteString(Excerpt(word, size))
			if !strings.HasSuffix(word, `,"`) {
				b.WriteString(" ")
			}
		case !strings.HasSuffix(b.String(), "… "):
			b.WriteString("… ")
		}
		if b.Len() > size+1 {
			break
		}
	}
	return Excerpt(strings.TrimSpace(b.String()), size)
}

// Excerpt cuts s to about size bytes, and shows that it did.
func Excerpt(s string, size int) string {
	if len(s) <= size {
		return strings.Clone(s)
	}
	return strings.ToValidUTF8(s[:size], "") + "…"
}
