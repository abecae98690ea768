package sanitize

import "unicode/utf8"

// hidden removes what a person cannot see and a model still reads. It keeps
// the invisible characters that scripts and emoji are spelt with, where they
// can mean something. The ranges are those of Unicode 17.
type hidden struct {
	prev    rune    // the last character kept, joiners aside
	joiners [2]rune // the run since prev, whose fate depends on what follows
	run     int     // its length
	keepsCR bool    // a carriage return stays even with no line feed after it
}

func (h *hidden) scan(p *pass) int {
	s := p.in
	for i := 0; i < len(s); {
		if h.run == 0 && s[i] < utf8.RuneSelf {
			if end := i + plainPrefix(s[i:]); end > i {
				h.prev, i = rune(s[end-1]), end
				continue
			}
		}
		if h.run == 0 {
			if last, end := scriptPrefix(s[i:]); end > 0 {
				h.prev, _ = utf8.DecodeRuneInString(s[i+last:])
				i += end
				continue
			}
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		switch c := classify(r); {
		case c == visible && size > 1:
			h.keep(p, i, r)
		case c == joiner:
			if h.run < len(h.joiners) {
				h.joiners[h.run] = r
			}
			h.run++
			p.replace(i, i+size, "", 0)
		default:
			size = h.other(p, i, r, size, c)
			if size == 0 {
				return i
			}
		}
		i += size
	}
	if p.last {
		h.keep(p, len(s), 0)
	}
	return len(s)
}

// other handles the rarer characters. It returns how many bytes it took, or 0
// to wait for more.
func (h *hidden) other(p *pass, i int, r rune, size int, c class) int {
	s := p.in[i:]
	switch {
	case r == utf8.RuneError:
		if !p.last && !utf8.FullRuneInString(s) {
			return 0
		}
		h.keep(p, i, r)
		p.replace(i, i+size, string(r), HiddenText)
	case r == '\r' && h.keepsCR:
		h.keep(p, i, r)
	case r == '\r':
		crlf := startsWith(s, "\r\n")
		if p.waits(crlf) {
			return 0
		}
		h.keep(p, i, r)
		if crlf != yes { // on a terminal, what follows would overwrite the line
			p.replace(i, i+1, "\n", TerminalEscape)
		}
	case c == visible, c == separator, c == selector && h.run == 0 && selects(r, h.prev):
		h.keep(p, i, r)
	case c == control:
		n, whole := escapeSequence(s, r, size)
		if p.waits(whole) {
			return 0
		} else if whole == yes {
			size = n
		}
		p.replace(i, i+size, "", TerminalEscape)
	default:
		if h.prev == blackFlag && h.run == 0 {
			if flag := flagTags(s); p.waits(flag) {
				return 0
			} else if flag == yes {
				h.prev = cancelTag
				return len(flags[0])
			}
		}
		p.replace(i, i+size, "", HiddenText)
	}
	return size
}

// keep notes that next stays, at i, which settles the joiners before it.
func (h *hidden) keep(p *pass, i int, next rune) {
	if h.run > 0 {
		h.settle(p, i, next)
	}
	h.prev = next
}

// settle puts back the joiners that spell something. No script needs three in
// a row, and between ASCII letters they only split a word that a filter seeks.
func (h *hidden) settle(p *pass, i int, next rune) {
	run := h.run
	h.run = 0
	if run > len(h.joiners) {
		p.found |= HiddenText
		return
	}
	for _, r := range h.joiners[:run] {
		if isMark(r) || h.prev >= utf8.RuneSelf || next >= utf8.RuneSelf {
			p.replace(i, i, string(r), 0)
		} else {
			p.found |= HiddenText
		}
	}
}

// plainPrefix counts the printable ASCII, tabs and line feeds that start s.
func plainPrefix(s string) int {
	rest := s
	for len(rest) > 32 &&
		plainBytes(eight(rest))&plainBytes(eight(rest[8:]))&plainBytes(eight(rest[16:]))&plainBytes(eight(rest[24:]))&topBits == topBits {
		rest = rest[32:]
	}
	for ; len(rest) > 8; rest = rest[8:] {
		if others := ^plainBytes(eight(rest)); others&topBits != 0 {
			return len(s) - len(rest) + firstMarked(others)
		}
	}
	i := len(s) - len(rest)
	for i < len(s) && (s[i]-' ' <= '~'-' ' || s[i] == '\n' || s[i] == '\t') {
		i++
	}
	return i
}

// plainBytes marks the plain bytes of w, and is right up to and including the
// first that is not.
func plainBytes(w uint64) uint64 {
	return (atLeast(w, '\t') ^ atLeast(w, '\n'+1) ^ atLeast(w, ' ')) &^ atLeast(w, '~'+1)
}

// scriptPrefix measures the spaces, and the characters that visibleSize vouches
// for, that start s. It also returns where the last of them is.
func scriptPrefix(s string) (last, end int) {
	for end+2 < len(s) {
		switch size := visibleSize[s[end]%64][s[end+1]]; {
		case s[end] == ' ':
			last, end = end, end+1
		case s[end] < 0xC0:
			return last, end
		case size == 2:
			last, end = end, end+2
		case size == 3 && !utf8.RuneStart(s[end+2]):
			last, end = end, end+3
		default:
			return last, end
		}
	}
	return last, end
}

// visibleSize gives the size of a character from its first two bytes, if every
// character that starts so is visible. It is 0 for invalid UTF-8 and past U+FFFF.
var visibleSize = func() (sizes [64][256]uint8) {
	var b [utf8.UTFMax]byte
	for r := rune(utf8.RuneSelf); r <= 0xFFFF; {
		size := utf8.EncodeRune(b[:], r)
		end := r + 1<<(6*(size-2)) // a third byte holds six bits
		for ; r < end; r++ {
			if classify(r) != visible || !utf8.ValidRune(r) {
				size = 0
			}
		}
		sizes[b[0]%64][b[1]] = uint8(size)
	}
	return sizes
}()

type class uint8

const (
	visible   class = iota
	separator       // parts pages, lines or fields, which would run together without it
	control         // acts on a terminal
	invisible       // needed by no script: tags, bidi overrides, fillers
	selector        // picks a glyph for the character before it
	joiner          // joins, parts or orders the characters around it
)

func classify(r rune) class {
	switch {
	case r < 0xA0:
		if isSeparator(r) {
			return separator
		}
		if r >= 0x7F || r < ' ' && r != '\n' && r != '\t' {
			return control
		}
	case r < 0x2000:
		switch r {
		case 0x00AD, 0x034F, 0x061C, 0x115F, 0x1160, 0x180E:
			return joiner
		case 0x17B4, 0x17B5:
			return invisible
		case 0x180B, 0x180C, 0x180D, 0x180F:
			return selector
		}
	case r < 0xFE00:
		switch {
		case within(r, 0x200B, 0x200F), r == 0x2060:
			return joiner
		case within(r, 0x202A, 0x202E), within(r, 0x2061, 0x206F), r == 0x3164:
			return invisible
		}
	case r <= 0xFE0F, within(r, 0xE0100, 0xE01EF):
		return selector
	case r == 0xFEFF, r == 0xFFA0, within(r, 0xFFF0, 0xFFFB), within(r, 0x1BCA0, 0x1BCA3),
		within(r, 0x1D173, 0x1D17A), within(r, 0xE0000, 0xE0FFF):
		return invisible
	}
	return visible
}

// isSeparator reports whether r is a vertical tab, a form feed, NEL, or ASCII's
// file, group, record or unit separator. None of them hides text on a terminal.
func isSeparator(r rune) bool { return r == '\v' || r == '\f' || r == 0x85 || within(r, 0x1C, 0x1F) }

func within(r, lo, hi rune) bool { return lo <= r && r <= hi }

// isMark reports whether r is a joiner that has a use even among ASCII: a
// direction mark or a soft hyphen.
func isMark(r rune) bool { return r == 0x200E || r == 0x200F || r == 0x061C || r == 0x00AD }

// selects reports whether a selector can apply to base. Each of the 256
// selectors stands for a byte, so a run of them could spell a whole message.
func selects(sel, base rune) bool {
	switch {
	case classify(base) != visible:
		return false
	case sel >= 0xE0100:
		return within(base, 0x3400, 0x9FFF) || within(base, 0xF900, 0xFAFF) || within(base, 0x20000, 0x3FFFF)
	case sel >= 0xFE00:
		return base >= utf8.RuneSelf || base == '#' || base == '*' || within(base, '0', '9')
	}
	return within(base, 0x1820, 0x18AA)
}

const blackFlag, cancelTag = 0x1F3F4, 0xE007F

// The tags of England, Scotland and Wales. Accepting a flag with any tags
// would let hidden text through behind it.
var flags = [...]string{
	"\U000E0067\U000E0062\U000E0065\U000E006E\U000E0067\U000E007F",
	"\U000E0067\U000E0062\U000E0073\U000E0063\U000E0074\U000E007F",
	"\U000E0067\U000E0062\U000E0077\U000E006C\U000E0073\U000E007F",
}

func flagTags(s string) answer {
	for _, tags := range flags {
		if a := startsWith(s, tags); a != no {
			return a
		}
	}
	return no
}

const (
	escape    = 0x1B
	maxEscape = 2048 // bytes; a longer sequence loses its opener and shows as text
)

// escapeSequence measures the terminal sequence that r, the first character of
// s, opens.
func escapeSequence(s string, r rune, size int) (int, answer) {
	if r == escape {
		if len(s) == 1 {
			return 0, unsure
		}
		if s[1] < '@' || s[1] > '_' {
			return 0, no
		}
		r, size = rune(s[1])+0x40, 2 // ESC [ is the 7-bit spelling of U+009B, and so on
	}
	window := s[:min(len(s), maxEscape)]
	n, a := 0, no
	switch r {
	case 0x9B:
		n, a = controlSequence(window, size)
	case 0x90, 0x98, 0x9D, 0x9E, 0x9F:
		n, a = controlString(window, size)
	}
	if a == unsure && len(window) == maxEscape {
		a = no
	}
	return n, a
}

// controlSequence finds the end of a colour or cursor command.
func controlSequence(s string, i int) (int, answer) {
	for i < len(s) && '0' <= s[i] && s[i] <= '?' {
		i++
	}
	for i < len(s) && ' ' <= s[i] && s[i] <= '/' {
		i++
	}
	switch {
	case i == len(s):
		return 0, unsure
	case '@' <= s[i] && s[i] <= '~':
		return i + 1, yes
	}
	return 0, no
}

// controlString finds the end of a title, link or clipboard command. It gives
// up at the next opener, which keeps a text full of them linear.
func controlString(s string, i int) (int, answer) {
	for ; i < len(s); i++ {
		switch b := s[i]; {
		case b == '\a':
			return i + 1, yes
		case b != escape && b != 0xC2:
		case i+1 == len(s):
			return 0, unsure
		case s[i:i+2] == "\x1b\\", s[i:i+2] == "\u009c":
			return i + 2, yes
		case b == escape || s[i+1] < 0xA0:
			return 0, no
		}
	}
	return 0, unsure
}
