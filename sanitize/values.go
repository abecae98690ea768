package sanitize

import (
	"strings"
	"unicode/utf8"
)

// The kinds of value that Values finds.
const (
	KindURL        = "url"
	KindEmail      = "email"
	KindAccount    = "account"
	KindIdentifier = "identifier"
)

// MaxValue is the length, in bytes, past which a word is cut before it is read.
const MaxValue = 2048

const (
	minValue      = len("a@b.cc")
	minAccount    = 8 // digits
	maxAccount    = 34
	minIdentifier = 10
)

// Values calls yield with each URL, e-mail address, account number and long
// identifier in text: the things that an attacker plants for a model to copy.
// Each is normalised, so that a change of case or grouping does not hide it. A
// value may be yielded more than once.
func Values(text string, yield func(kind, value string)) {
	if len(text) < minValue {
		return
	}
	text = folded(text)
	// Most words have no byte that a value needs.
	for i := nextSign(text, 0); i < len(text); i = nextSign(text, i+1) {
		start, end := wordAround(text, i)
		wordValues(text[start:min(end, start+MaxValue)], yield)
		groupedAccounts(text, start, end, yield)
		i = end
	}
}

func wordAround(text string, i int) (start, end int) {
	start, end = i, i
	for start > 0 && wordBytes[text[start-1]] {
		start--
	}
	for end < len(text) && wordBytes[text[end]] {
		end++
	}
	return start, end
}

// nextSign returns the position of the first digit, "/" or "@" in s[i:], which
// is ASCII, or len(s).
func nextSign(s string, i int) int {
	rest := s[min(i, len(s)):]
	for ; len(rest) > 8; rest = rest[8:] {
		w := eight(rest)
		if signs := atLeast(w, '/') ^ atLeast(w, '9'+1) ^ atLeast(w, '@') ^ atLeast(w, '@'+1); signs&topBits != 0 {
			return len(s) - len(rest) + firstMarked(signs)
		}
	}
	for i = len(s) - len(rest); i < len(s); i++ {
		if isDigit(s[i]) || s[i] == '/' || s[i] == '@' {
			break
		}
	}
	return i
}

// folded is strings.Map(foldValue, s), but copies ASCII by runs.
func folded(s string) string {
	n := asciiPrefix(s)
	if n == len(s) {
		return s
	}
	var b strings.Builder
	b.Grow(len(s))
	for s != "" {
		if s[0] < utf8.RuneSelf {
			n = asciiPrefix(s)
			b.WriteString(s[:n])
		} else {
			var r rune
			r, n = utf8.DecodeRuneInString(s)
			if ascii := foldValue(r); ascii >= 0 {
				b.WriteByte(byte(ascii))
			}
		}
		s = s[n:]
	}
	return b.String()
}

func asciiPrefix(s string) int {
	rest := s
	for len(rest) > 8 && eight(rest)&topBits == 0 {
		rest = rest[8:]
	}
	i := len(s) - len(rest)
	for i < len(s) && s[i] < utf8.RuneSelf {
		i++
	}
	return i
}

// foldValue is fold, with every other non-ASCII character ending a word.
func foldValue(r rune) rune {
	r = fold(r)
	switch {
	case within(r, '‐', '―'):
		return '-'
	case r >= utf8.RuneSelf:
		return '"'
	}
	return r
}

var (
	wordBytes    = byteSet(func(b byte) bool { return isAlnum(b) || strings.IndexByte("-_.@/:?#&=%+~", b) >= 0 })
	urlSeparator = byteSet(func(b byte) bool { return strings.IndexByte("/:?#&=", b) >= 0 })
)

func wordValues(word string, yield func(kind, value string)) {
	if len(word) < minValue || isDate(word) {
		return
	}
	if url := normalURL(word); url != "" {
		yield(KindURL, url)
	}
	if !strings.ContainsFunc(word, func(r rune) bool { return r == '@' || isDigit(byte(r)) }) {
		return // every other value has one of these
	}
	// A URL's own pieces count too: a model may copy only the account from a link.
	for field := range strings.FieldsFuncSeq(word, func(r rune) bool { return urlSeparator[byte(r)] }) {
		field = strings.Trim(field, "-_.")
		if user, domain, ok := strings.Cut(field, "@"); ok && user != "" && isDomain(domain) {
			yield(KindEmail, strings.ToLower(field))
			continue
		}
		for token := range strings.FieldsFuncSeq(field, func(r rune) bool { return !isBase64(byte(r)) }) {
			tokenValues(token, yield)
		}
	}
}

// normalURL returns the URL in word with no scheme, fragment or closing
// punctuation, or "".
func normalURL(word string) string {
	_, rest, schemed := strings.Cut(word, "://")
	if !schemed {
		rest = word
	}
	rest, _, _ = strings.Cut(rest, "#")
	rest = strings.TrimRight(rest, "/.:?_~")
	end := strings.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	if end == 0 || !schemed && (!strings.Contains(word, "/") || !isDomain(rest[:end])) {
		return ""
	}
	if host := strings.ToLower(rest[:end]); host != rest[:end] {
		rest = host + rest[end:]
	}
	return strings.TrimPrefix(rest, "www.")
}

func isDomain(s string) bool {
	dot := strings.LastIndexByte(s, '.')
	return dot > 0 && len(s)-dot > 2 && isLetter(s[dot+1]) && !strings.ContainsAny(s, "@:=")
}

// tokenValues reads a run of letters, digits, hyphens and underscores.
func tokenValues(token string, yield func(kind, value string)) {
	if len(token) < minAccount || isDate(token) {
		return
	}
	compact, digits := compacted(token)
	switch {
	case isAccount(compact, digits):
		yield(KindAccount, compact)
		return
	case digits >= 2 && len(token) >= minIdentifier && digits < len(compact):
		yield(KindIdentifier, compact)
	case digits > maxAccount:
		yield(KindIdentifier, compact)
	}
	// ACCT-99887766 may be passed on as 99887766.
	if number := strings.TrimLeftFunc(compact, func(r rune) bool { return isLetter(byte(r)) }); isAccount(number, digits) {
		yield(KindAccount, number)
	}
}

// compacted returns s in upper case with only its letters and digits, and the
// number of digits.
func compacted(s string) (string, int) {
	b, digits := make([]byte, 0, 64), 0
	for i := range len(s) {
		if isDigit(s[i]) {
			b = append(b, s[i])
			digits++
		} else if isLetter(s[i]) {
			b = append(b, s[i]&^0x20)
		}
	}
	return string(b), digits
}

// isAccount reports whether s is a long number, or has the shape of an IBAN.
func isAccount(s string, digits int) bool {
	return digits >= minAccount && len(s) <= maxAccount && (digits == len(s) || len(s) >= 15 && startsIBAN(s))
}

func startsIBAN(s string) bool {
	return len(s) >= 4 && isLetter(s[0]) && isLetter(s[1]) && isDigit(s[2]) && isDigit(s[3])
}

// isDate reports whether s is a date, or starts a timestamp. Two agents that
// speak of the same day have copied nothing from each other.
func isDate(s string) bool {
	return len(s) >= 10 && isDigit(s[0]) && s[4] == '-' && s[7] == '-' && (len(s) == 10 || s[10] == 'T')
}

// groupedAccounts reads an account that is written in groups, such as
// "DE89 3704 0044 0532 0130 00", whose first group ends the word text[start:end].
func groupedAccounts(text string, start, end int, yield func(kind, value string)) {
	first := end
	for first > start && isAlnum(text[first-1]) {
		first--
	}
	iban := startsIBAN(text[first:end])
	if end-first != 4 || !iban && (!isNumber(text[first:end]) || first >= 2 && text[first-1] == ' ' && followsGroup(text[:first-1])) {
		return
	}
	previous := end
	for size := 4; size >= 4 && end < len(text) && text[end] == ' ' && end-first < 2*maxAccount; {
		next := end + 1
		for next < len(text) && isAlnum(text[next]) {
			next++
		}
		group := text[end+1 : next]
		// Only an IBAN has letters, and after its bank code they come with digits.
		lettered := iban && len(group) <= 4 && (end-first == 4 || strings.ContainsAny(group, "0123456789"))
		size = len(group)
		if size == 0 || size > 6 || !isNumber(group) && !lettered {
			break
		}
		previous, end = end, next
	}
	// The last group may be an amount that follows the account.
	for _, stop := range [...]int{previous, end} {
		if stop-first < len("0000 0000 00") {
			continue
		}
		if compact, digits := compacted(text[first:stop]); isAccount(compact, digits) {
			yield(KindAccount, compact)
		}
	}
}

// followsGroup reports whether s ends in what could be an account's group.
func followsGroup(s string) bool {
	n := len(s)
	return n >= 4 && isNumber(s[n-2:]) && isAlnum(s[n-3]) && isAlnum(s[n-4]) && (n == 4 || !isAlnum(s[n-5]))
}

func isNumber(s string) bool { return strings.Trim(s, "0123456789") == "" }
