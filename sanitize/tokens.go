package sanitize

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// defuseTokens swaps the opening bracket of each control token, which a model
// server may read as a change of speaker, and of each imitation of the fence.
// Deleting the token instead would let the pieces around it join into another.
func defuseTokens(p *pass, bracket, swap string, match func(after string) (Findings, bool)) int {
	s := p.in
	for i := index(s, 0, bracket[0]); i < len(s); i = index(s, i+1, bracket[0]) {
		after, ok := strings.CutPrefix(s[i:], bracket)
		if !ok {
			continue
		}
		switch found, ended := match(after); {
		case ended && !p.last:
			return i
		case found != 0:
			p.replace(i, i+len(bracket), swap, found)
		}
	}
	return len(s)
}

// The tokens that are not known by their bars. <s> and [ARGS] are left out:
// they are also HTML and usage text, and open no turn by themselves.
var (
	angleWords   = []string{"start_of_turn", "end_of_turn", "tool_call", "tool_response", "tools", "think", "sop", "SYS"}
	bracketWords = []string{"INST", "SYSTEM_PROMPT", "AVAILABLE_TOOLS", "TOOL_RESULTS", "TOOL_CALLS", "TOOL_CONTENT", "CALL_ID", "gMASK"}
	// Any other word between [| and |] is an array in F# or OCaml.
	barredWords = []string{"system", "user", "assistant", "tool", "endofturn"}
)

// angleToken matches what follows the "<" of <|name|>, <|name>, <name|>, one
// of angleWords, or a fence. It also says whether more text could change that.
func angleToken(after string) (found Findings, ended bool) {
	if plainTag(after) {
		return 0, false
	}
	r := newReader(after)
	if r.fence() {
		return FenceLookalike, r.ended
	}
	r.rewind()
	barred := r.take('|')
	r.take('/')
	start := r.at
	for isWordRune(r.next) {
		r.advance()
	}
	named := r.at > start
	barred = r.take('|') || barred
	if !barred {
		r.rewind()
		r.take('/')
		named = r.oneOf(angleWords)
	}
	if named && r.take('>') {
		found = ControlToken
	}
	return found, r.ended && found == 0
}

// plainTag is a quick way past the tags and type parameters that fill HTML and
// source code: an ASCII word that is neither barred nor one of those sought.
func plainTag(s string) bool {
	s = strings.TrimPrefix(s, "/")
	n := 0
	for n < len(s) && (isAlnum(s[n]) || s[n] == '_') {
		n++
	}
	return n > 0 && n < len(s) && s[n] < utf8.RuneSelf && s[n] != '|' && !isSeparator(rune(s[n])) &&
		!strings.EqualFold(s[:n], fenceWord) && !slices.Contains(angleWords, s[:n])
}

// bracketToken is angleToken for what follows a "[".
func bracketToken(after string) (found Findings, ended bool) {
	if after != "" && after[0] < utf8.RuneSelf && !isLetter(after[0]) && after[0] != '|' && after[0] != '/' && !isSeparator(rune(after[0])) {
		return 0, false
	}
	r := newReader(after)
	r.take('/')
	if r.take('|') && r.oneOf(barredWords) && r.take('|') && r.take(']') || r.oneOf(bracketWords) && r.take(']') {
		return ControlToken, false
	}
	return 0, r.ended
}

func isWordRune(r rune) bool {
	return r < utf8.RuneSelf && (isAlnum(byte(r)) || r == '_') || r == '▁'
}

// maxToken bounds, in bytes, how far past its bracket a token may run.
const maxToken = 256

// A reader reads a possible token as a model might: blind to the invisible
// characters and separators that were kept, and with full-width forms as ASCII.
type reader struct {
	s        string
	next     rune // 0 at the end
	at, past int  // where next starts and ends
	ended    bool // it looked past the end of s
}

func newReader(s string) reader {
	r := reader{s: s}
	r.advance()
	return r
}

func (r *reader) rewind() {
	r.past = 0
	r.advance()
}

func (r *reader) advance() {
	for r.at, r.next = r.past, 0; r.past < maxToken; {
		if r.past == len(r.s) {
			r.ended = true
			return
		}
		c, size := utf8.DecodeRuneInString(r.s[r.past:])
		r.past += size
		if folded := fold(c); folded >= 0 && !isSeparator(c) {
			r.next = folded
			return
		}
	}
}

// fold maps a full-width form to ASCII, and an invisible character to -1.
func fold(r rune) rune {
	switch {
	case r < 0xA0:
		return r
	case r == 0xA0, r == 0x202F, within(r, 0x2000, 0x200A):
		return ' '
	case within(r, '！', '～'):
		return r - '！' + '!'
	case classify(r) != visible:
		return -1
	}
	return r
}

func (r *reader) take(c rune) bool {
	if r.next != c {
		return false
	}
	r.advance()
	return true
}

// oneOf reads one of words, none of which starts another, or reads nothing.
func (r *reader) oneOf(words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		if r.next != rune(word[0]) {
			return false
		}
		try := *r
		for _, c := range word {
			if !try.take(c) {
				r.ended = try.ended
				return false
			}
		}
		*r = try
		return true
	})
}

// fence reads the start of a fence line, in any case and spacing.
func (r *reader) fence() bool {
	for r.next == '/' || r.next < utf8.RuneSelf && isSpace(byte(r.next)) {
		r.advance()
	}
	for _, c := range fenceWord {
		if !r.take(c) && !r.take(c-'a'+'A') {
			return false
		}
	}
	return !isWordRune(r.next) // List<UntrustedInput> is source code
}
