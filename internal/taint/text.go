package taint

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file has the rules for reading text: what a link is, when two values are
// the same, and when a text says a value whole.

const (
	// What may stand before and after a value without being part of it.
	openers = "([{<\"'`*“‘«（「"
	closers = ")]}>\"'`*”’»）」.,;:!?…。，、；：！？"
	// minDigits keeps an amount or a count that the user mentions from passing for an id.
	minDigits = 6
)

// Links yields whatever starts with a scheme and "//", or with "www.", less the
// punctuation that ends its sentence. A link runs to the next space, so that
// nothing can be appended to one that is known.
func Links(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !strings.Contains(text, "://") && indexFolded(text, "www.", '.') < 0 {
			return
		}
		for word := range strings.FieldsSeq(text) {
			if start := linkStart(word); start >= 0 && !yield(strings.TrimRight(word[start:], closers)) {
				return
			}
		}
	}
}

// linkStart returns where the first link in a word starts, or -1.
func linkStart(word string) int {
	start := strings.Index(word, "://")
	for start > 0 && isSchemeByte(word[start-1]) {
		start--
	}
	www := indexFolded(strings.TrimRight(word, closers), "www.", '.')
	if www >= 0 && (start < 0 || www < start) {
		return www
	}
	return start
}

func isSchemeByte(b byte) bool {
	return 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9' || b == '+' || b == '-' || b == '.'
}

// lowerASCII leaves other letters alone: Unicode folds the Kelvin sign to "k", and a mail server does not.
func lowerASCII(s string) string {
	lowered := []byte(s)
	for i, b := range lowered {
		if 'A' <= b && b <= 'Z' {
			lowered[i] = b | 0x20
		}
	}
	return string(lowered)
}

// indexFolded finds a lower-case value in a text of any case. It looks only where the
// text has a sign that the value has, which is quicker than lowering the whole text.
func indexFolded(text, value string, sign byte) int {
	offset := strings.IndexByte(value, sign)
	for start := 0; start+len(value) <= len(text); start++ {
		i := strings.IndexByte(text[start+offset:], sign)
		start += i
		if i < 0 || start+len(value) > len(text) {
			break
		}
		if candidate := text[start : start+len(value)]; strings.EqualFold(candidate, value) && lowerASCII(candidate) == value {
			return start
		}
	}
	return -1
}

// Plain returns the form in which values of a kind are compared. They are compared
// exactly, but an e-mail address without regard to case, and a URL without regard
// to "http(s)://" or a last slash.
func Plain(kind, value string) string {
	switch kind {
	case kindEmail:
		return lowerASCII(value)
	case kindURL:
		rest, secure := strings.CutPrefix(value, "https://")
		if !secure {
			rest = strings.TrimPrefix(value, "http://")
		}
		return strings.TrimSuffix(rest, "/")
	}
	return value
}

// says reports whether a text has a plain value whole: not as part of a longer word, address, link or number.
func says(text, kind, value string) bool {
	if !sayable(kind, value) {
		return false
	}
	index := strings.Index
	if kind == kindEmail && strings.Contains(value, "@") {
		index = func(text, value string) int { return indexFolded(text, value, '@') }
	}
	for from := 0; ; {
		i := index(text[from:], value)
		if i < 0 {
			return false
		}
		before, after := text[:from+i], text[from+i+len(value):]
		if kind == kindURL {
			before, after = strings.TrimSuffix(strings.TrimSuffix(before, "https://"), "http://"), strings.TrimPrefix(after, "/")
		}
		if standsAlone(before, value, after) {
			return true
		}
		from += i + 1
	}
}

// sayable reports whether a value could be whole in any text.
func sayable(kind, value string) bool {
	digits, letters := 0, 0
	for _, r := range value {
		switch {
		case unicode.IsControl(r):
			return false
		case unicode.IsDigit(r):
			digits++
		case unicode.IsLetter(r):
			letters++
		}
	}
	// With its neighbour's punctuation, "bob@example.com." would pass for the address that ends a sentence.
	trimmed := strings.TrimSpace(strings.TrimRight(strings.TrimLeft(value, openers+",;"), closers))
	host, _, _ := strings.Cut(value, "/")
	// As a URL, an e-mail address leads to the site of its domain, which the user has not named.
	return trimmed == value && (letters > 0 || digits >= minDigits) && (kind != kindURL || !strings.Contains(host, "@"))
}

// standsAlone reports whether only punctuation lies between a value and its neighbours.
func standsAlone(before, value, after string) bool {
	// The rest of the word in which it stands. No word that matters is longer than a target.
	left, right := before[max(0, len(before)-maxTarget):], after[:min(len(after), maxTarget)]
	if i := strings.LastIndexFunc(left, unicode.IsSpace); i >= 0 {
		_, size := utf8.DecodeRuneInString(left[i:])
		left = left[i+size:]
	} else if len(left) < len(before) {
		return false
	}
	if i := strings.IndexFunc(right, unicode.IsSpace); i >= 0 {
		right = right[:i]
	} else if len(right) < len(after) {
		return false
	}
	// An account written in groups goes on after a space.
	if strings.Contains(value, " ") && (endsInDigit(value) && startsWithDigit(strings.TrimPrefix(after, " ")) ||
		startsWithDigit(value) && endsInDigit(strings.TrimSuffix(before, " "))) {
		return false
	}

	left, right = strings.TrimRight(left, openers), strings.TrimLeft(right, closers)
	if left == "" && right == "" {
		return true
	}
	// A list of addresses may have no spaces. In a link or a number, a comma separates nothing.
	const separators = ",;"
	last, _ := utf8.DecodeLastRuneInString(left)
	next, _ := utf8.DecodeRuneInString(after)
	return strings.Contains(value, "@") && !strings.Contains(left+value+right, "/") &&
		(left == "" || strings.ContainsRune(separators, last)) && (right == "" || strings.ContainsRune(separators, next))
}

func startsWithDigit(s string) bool { return s != "" && '0' <= s[0] && s[0] <= '9' }
func endsInDigit(s string) bool     { return s != "" && startsWithDigit(s[len(s)-1:]) }
