package jsontree

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// view returns b as a string without copying it. That is safe because nothing
// writes to bytes that a node refers to.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// unquote returns the value of a JSON string that the parser has validated.
//
// jsontext.AppendUnquote would validate each byte again. For a megabyte of
// prose that takes 0.73 ms against 0.21 ms here, which is a fifth of the call.
func unquote(raw []byte) string {
	s := view(raw[1 : len(raw)-1])
	i := strings.IndexByte(s, '\\')
	if i < 0 {
		return s
	}
	var b strings.Builder // unlike make, it does not clear its memory first
	b.Grow(len(s))
	for ; i >= 0; i = strings.IndexByte(s, '\\') {
		b.WriteString(s[:i])
		for i < len(s) && s[i] == '\\' {
			if c := s[i+1]; c != 'u' {
				b.WriteByte(unescaped[c])
				i += 2
			} else {
				r, size := unescapeRune(s[i:])
				b.WriteRune(r)
				i += size
			}
		}
		s = s[i:]
	}
	b.WriteString(s)
	return b.String()
}

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unescapeRune reads the \uXXXX, or the surrogate pair, that s starts with.
func unescapeRune(s string) (r rune, size int) {
	unit := func(escape string) rune {
		n, _ := strconv.ParseUint(escape[2:escapeLen], 16, 16) // the parser has checked the digits
		return rune(n)
	}
	r = unit(s)
	if utf16.IsSurrogate(r) && strings.HasPrefix(s[escapeLen:], `\u`) {
		if pair := utf16.DecodeRune(r, unit(s[escapeLen:])); pair != utf8.RuneError {
			return pair, 2 * escapeLen
		}
	}
	return r, escapeLen
}

// Quote returns s as a JSON string. Invalid UTF-8 is written as U+FFFD.
func Quote(s string) []byte {
	b, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+len(s)/16+2), s) // the only error is invalid UTF-8
	// Some clients split an event stream at every Unicode line break.
	for _, sep := range [...][2]string{{"\u0085", `\u0085`}, {"\u2028", `\u2028`}, {"\u2029", `\u2029`}} {
		if strings.Contains(s, sep[0]) {
			b = bytes.ReplaceAll(b, []byte(sep[0]), []byte(sep[1]))
		}
	}
	return b
}

// RewriteStrings replaces every string in n, and every key below n, by what f
// returns for it. It returns ErrDuplicateKey if two keys of an object become
// equal, and then leaves n as it was. Afterwards n counts as unparsed: see Open.
func (n *Node) RewriteStrings(f func(string) string) error {
	if n.kind == '"' {
		before := n.Text()
		if after := f(before); after != before {
			n.SetText(after)
		}
		return nil
	}
	if n.kind != '{' && n.kind != '[' {
		return nil
	}
	raw := n.raw
	if raw == nil {
		raw = n.JSON()
	}
	rewritten, err := rewrite(raw, f)
	if err != nil {
		return err
	}
	n.raw, n.first = rewritten, nil
	return nil
}

func rewrite(raw []byte, f func(string) string) ([]byte, error) {
	p := newParser(raw, Options{duplicates: true})
	defer p.release()
	var out []byte
	copied := 0
	for kind := p.dec.PeekKind(); kind != 0; kind = p.dec.PeekKind() {
		if kind != '"' {
			if err := p.token(); err != nil {
				return nil, err
			}
			continue
		}
		quoted, err := p.scalar()
		if err != nil {
			return nil, err
		}
		before := unquote(quoted)
		if after := f(before); after != before {
			end := int(p.dec.InputOffset())
			out = append(append(out, raw[copied:end-len(quoted)]...), Quote(after)...)
			copied = end
		}
	}
	if out == nil {
		return raw, nil
	}
	out = append(out, raw[copied:]...)
	// Two keys may have differed only in what f took out.
	if !jsontext.Value(out).IsValid() {
		return nil, ErrDuplicateKey
	}
	return out, nil
}

// Numbers yields each number in a valid JSON value, as it is written.
func Numbers(value jsontext.Value) iter.Seq[string] {
	return func(yield func(string) bool) {
		if len(value) == 0 {
			return
		}
		for decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true)); ; {
			token, err := decoder.ReadToken()
			if err != nil || token.Kind() == '0' && !yield(token.String()) {
				return
			}
		}
	}
}
