package sanitize

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A client that shows an image fetches its URL with no click, and so sends
// whatever a steered model wrote into that URL. markdown and htmlMedia find the
// images; this file judges their URLs.

// blocked breaks the syntax that ties an image to its URL.
const blocked = "⊘"

// maxImage bounds, in bytes, each look ahead for an image's URL.
const maxImage = 640

type imageHosts []string

// How a URL that names a host can start. Browsers need no slashes after a
// scheme, read a backslash as a slash, and decode entities first.
var (
	plainStarts     = []string{"https://", "http://", "//"}
	otherStarts     = []string{"https:", "http:", "ftp:", "file:", "//"}
	disguisedStarts = []string{`\/`, `\\`, "&#", "&sol", "&bsol", "&tab", "&newline"}
)

// remote reports whether the URL that s starts with, after any space and
// quotes, may load from a host that is not listed. What it cannot read plainly
// counts as remote.
func (hosts imageHosts) remote(s string, last bool) answer {
	window := s[:min(len(s), maxImage)]
	a := hosts.judge(window)
	switch {
	case a != unsure:
		return a
	case len(window) == maxImage:
		return yes
	case !last:
		return unsure
	case hosts.judge(window+" ") == yes: // the text ends inside a host name
		return yes
	}
	return no
}

func (hosts imageHosts) judge(s string) answer {
	s = skipLead(s)
	for _, start := range plainStarts {
		if n := shared(s, start); n == len(start) {
			return hosts.unlisted(s[n:])
		} else if n == len(s) {
			return unsure
		}
	}
	for _, start := range otherStarts {
		// An entity, an escape or a line break may stand in the middle of one.
		if n := shared(s, start); n == len(start) || n > 0 && n < len(s) && strings.IndexByte("&\\\t\r\n", s[n]) >= 0 {
			return yes
		} else if n == len(s) {
			return unsure
		}
	}
	for _, start := range disguisedStarts {
		if n := shared(s, start); n == len(start) {
			return yes
		} else if n == len(s) {
			return unsure
		}
	}
	return no
}

// shared counts the bytes of prefix, which is in lower case, that s starts with
// in either case.
func shared(s, prefix string) int {
	n := 0
	for n < len(prefix) && n < len(s) && lower(s[n]) == prefix[n] {
		n++
	}
	return n
}

// skipLead skips what may stand before a URL: a block quote's marker, quotes,
// escaped ones too, and the separators and white space that readers trim.
func skipLead(s string) string {
	for {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case !utf8.FullRuneInString(s):
			return ""
		case unicode.IsSpace(r) || isSeparator(r) || strings.ContainsRune(`<>"'`, r):
			s = s[size:]
		case strings.HasPrefix(s, `\"`):
			s = s[2:]
		default:
			return s
		}
	}
}

// unlisted judges what follows the "//" of a URL.
func (hosts imageHosts) unlisted(s string) answer {
	if len(hosts) == 0 {
		return yes
	}
	n := 0
	for n < len(s) && (isBase64(s[n]) || s[n] == '.' || s[n] == ':') {
		n++
	}
	if n == len(s) {
		return unsure
	}
	// After any other character, an "@" could yet turn the host into a user name.
	if s[n] != '/' && s[n] != '?' && s[n] != '#' {
		return yes
	}
	if slices.Contains(hosts, strings.ToLower(s[:n])) {
		return no
	}
	return yes
}
