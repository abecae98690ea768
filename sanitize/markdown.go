package sanitize

import (
	"hash/maphash"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
)

// markdown defuses remote Markdown images, and leaves vec![1] alone.
//
// An image and its URL can lie any distance apart: ![a] loads whatever a line
// "[a]: URL" names, before or after it. A stream cannot hold that much text
// back, so this remembers the labels, and breaks whichever of the two comes second.
type markdown struct {
	// An image in code is not edited. All the same it changes the state below
	// as any other does, so that code can never hide an image outside it.
	code codeTracker

	depth   int  // brackets open since the "![" of an image
	murky   bool // code or a tag in an image may hide brackets, so its paragraph is all suspect
	escaped bool // the last character was a backslash that escapes the next
	blank   bool // the line has only white space so far
	bang    bool // a "[" here would open an image, or the label of one

	inLabel bool
	label   [maxLabel]byte // the letters and digits since the last "["
	size    int
	images  labelSet // labels that an image used
	remotes labelSet // labels defined as a remote URL
}

const maxLabel = 64

func (m *markdown) scan(p *pass, hosts imageHosts) int {
	s := p.in
	for i, bracket := 0, -1; i < len(s); {
		if i > bracket && !m.inLabel && m.depth == 0 && !m.murky {
			// Only the "!" and backslashes just before the next bracket matter.
			bracket = index(s, i, '[')
			next := bracket
			for next > i && (s[next-1] == '!' || s[next-1] == '\\') {
				next--
			}
			if next > i {
				i, m.bang, m.escaped = next, false, false
				continue
			}
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		switch {
		case r == '[' && !m.escaped:
			if !m.open(p, i, hosts) {
				return i
			}
		case r == ']' && !m.escaped:
			if !m.close(p, i, hosts) {
				return i
			}
		default:
			m.text(r)
		}
		i += size
	}
	return len(s)
}

func (m *markdown) text(r rune) {
	m.bang, m.escaped = r == '!', r == '\\' && !m.escaped
	switch r {
	case '\n':
		if m.blank {
			m.depth, m.murky, m.inLabel = 0, false, false
		}
		m.blank = true
		return
	case ' ', '\t', '\r':
		return
	case '`', '<':
		m.murky = m.murky || m.depth > 0
	}
	m.blank = false
	if m.inLabel && m.size+utf8.UTFMax <= maxLabel && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
		m.size += utf8.EncodeRune(m.label[m.size:], r)
	}
}

// open handles the "[" at i. It returns false to wait for more text.
func (m *markdown) open(p *pass, i int, hosts imageHosts) bool {
	if m.bang {
		switch plainImage(p.in[i+1:], hosts, p.last) {
		case unsure:
			return false
		case yes: // the usual form becomes a link, which a person may choose to follow
			if !m.defuse(p, i, i, i, " ") {
				return false
			}
			m.bang = false
		case no:
		}
	}
	if m.bang || m.depth > 0 {
		m.depth++
	}
	m.inLabel, m.size, m.bang, m.blank = true, 0, false, false
	return true
}

// plainImage reports whether s starts with "short text](remote URL".
func plainImage(s string, hosts imageHosts, last bool) answer {
	end := strings.IndexAny(s[:min(len(s), maxImage)], "[]\n`") // see mayEndCode for the backtick
	switch {
	case end >= 0 && strings.HasPrefix(s[end:], "]("):
		return hosts.remote(s[end+2:], last)
	case !last && (end < 0 && len(s) < maxImage || end >= 0 && s[end:] == "]"):
		return unsure
	}
	return no
}

// close handles the "]" at i. It returns false to wait for more text.
func (m *markdown) close(p *pass, i int, hosts imageHosts) bool {
	image := m.depth > 0 || m.murky
	var next byte
	if i+1 < len(p.in) {
		next = p.in[i+1]
	} else if !p.last {
		return false
	}
	remote := no
	if next == '(' && image || next == ':' && m.inLabel {
		remote = hosts.remote(p.in[i+2:], p.last)
		if remote == unsure {
			return false
		}
	}
	if m.inLabel && (image || remote == yes) {
		key := labelKey(m.label[:m.size])
		if image && m.remotes.has(key) {
			if !m.defuse(p, i, i, i+1, "⟧") {
				return false
			}
			m.text('⟧')
			return true
		} else if image {
			m.images.add(key)
		}
		if next == ':' && remote == yes && !m.images.has(key) {
			m.remotes.add(key)
			remote = no
		}
	}
	if remote == yes && !m.defuse(p, i, i+1, i+1, blocked) {
		return false
	}
	// A link inside an image may have a bracket in its own URL or title.
	m.murky = m.murky || m.depth > 1 && next == '('
	m.depth = max(0, m.depth-1)
	m.inLabel, m.bang, m.blank = false, image, false
	return true
}

// defuse puts with in place of p.in[from:to], unless the bracket at i is in
// code. It returns false to wait for more text.
func (m *markdown) defuse(p *pass, i, from, to int, with string) bool {
	quoted := m.code.quotes(p, i, false)
	if quoted == no {
		p.replace(from, to, with, RemoteImage)
	}
	return quoted != unsure
}

var labelSeed = maphash.MakeSeed()

// labelKey is equal for any two labels that a renderer takes as equal.
func labelKey(label []byte) uint64 {
	s := strings.ToUpper(string(label))
	if utf8.RuneCountInString(s) != len(s) {
		s = strings.ToUpper(cases.Fold().String(s))
	}
	// Case folding changes a label's length, so two spellings may have been cut
	// at different letters. Only a start that is short enough for both is compared.
	return maphash.String(labelSeed, s[:min(len(s), maxLabel/4)])
}

// A labelSet has a bounded size. Once full it claims to have every label, so
// that an agent cannot hide an image behind a flood of other labels.
type labelSet map[uint64]struct{}

const maxLabels = 1024

func (set labelSet) has(key uint64) bool {
	_, ok := set[key]
	return ok || len(set) == maxLabels
}

func (set *labelSet) add(key uint64) {
	if *set == nil {
		*set = labelSet{}
	}
	if len(*set) < maxLabels {
		(*set)[key] = struct{}{}
	}
}
