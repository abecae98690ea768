package wire

import (
	"bytes"
	"io"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// A node is one JSON value. Its bytes are a slice of the input until it is
// changed, so numbers keep every digit and a large file is never copied.
// Members form a linked list, which lets a new object share an old one's.
// The methods that only read accept a nil node, which stands for "absent".
type node struct {
	name        string // as a member of an object
	raw         []byte // the JSON of a scalar, or of a container that was left unparsed
	first, next *node
	kind        jsontext.Kind
	role        role
	quoteName   bool // name needs escaping
}

func (n *node) is(kind jsontext.Kind) bool { return n != nil && n.kind == kind }

// children yields an object's members or an array's elements.
func (n *node) children() iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if n == nil {
			return
		}
		for c := n.first; c != nil && yield(c); {
			c = c.next
		}
	}
}

func (n *node) get(name string) *node {
	for c := range n.children() {
		if c.name == name {
			return c
		}
	}
	return nil
}

// str returns the value of a string, or the JSON of any other scalar. It may
// share memory with the whole input: clone what is to be kept.
func (n *node) str() string {
	switch {
	case n == nil:
		return ""
	case n.kind == '"':
		return unquote(n.raw)
	}
	return view(n.raw)
}

// visit calls f for each node below n that a shape describes.
func (n *node) visit(f func(*node)) {
	for c := range n.children() {
		if c.role != roleUnknown {
			f(c)
			c.visit(f)
		}
	}
}

// remove unlinks the children for which drop is true.
func (n *node) remove(drop func(*node) bool) {
	for link := &n.first; *link != nil; {
		if drop(*link) {
			*link = (*link).next
		} else {
			link = &(*link).next
		}
	}
}

// take removes a member and returns it.
func (n *node) take(name string) *node {
	c := n.get(name)
	if c != nil {
		n.remove(func(other *node) bool { return other == c })
	}
	return c
}

// set adds a member, in place of any of that name.
func (n *node) set(c *node) {
	link := &n.first
	for *link != nil && (*link).name != c.name {
		link = &(*link).next
	}
	c.next = nil
	if *link != nil {
		c.next = (*link).next
	}
	*link = c
}

// clone copies n and all below it, but not their bytes.
func (n *node) clone() *node {
	c := *n
	for link := &c.first; *link != nil; link = &(*link).next {
		*link = (*link).clone()
	}
	return &c
}

// with returns a new object of the members that are not nil, followed by those
// of n, which stays as it is.
func (n *node) with(members ...*node) *node {
	o := &node{kind: '{', role: roleKnown}
	link := &o.first
	for _, m := range members {
		if m != nil {
			*link, link = m, &m.next
		}
	}
	*link = nil
	if n != nil {
		*link = n.first
	}
	return o
}

func object(members ...*node) *node { return (*node)(nil).with(members...) }

func array(elements ...*node) *node {
	a := object(elements...)
	a.kind = '['
	return a
}

// member returns a shallow copy of n under a name, or nil for nil.
func member(name string, n *node) *node {
	if n == nil {
		return nil
	}
	c := *n
	c.name, c.quoteName, c.next = name, false, nil
	return &c
}

// text returns a string member, or nil for the empty string.
func text(name, s string) *node {
	if s == "" {
		return nil
	}
	return literal(name, quote(s))
}

func number(name string, i int) *node { return literal(name, strconv.AppendInt(nil, int64(i), 10)) }

func boolean(name string, b bool) *node { return literal(name, strconv.AppendBool(nil, b)) }

func literal(name string, raw []byte) *node {
	return &node{name: name, raw: raw, kind: jsontext.Value(raw).Kind(), role: roleKnown}
}

// as gives a node that was made here the role that parsing would have.
func (n *node) as(r role) *node {
	if n != nil {
		n.role = r
	}
	return n
}

// view returns b as a string without copying. Nothing in this package writes
// to bytes that a node refers to.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// unquote returns the value of a valid JSON string. It copies by runs, where
// the library would validate each byte again.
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
	if r = unit(s); utf16.IsSurrogate(r) && strings.HasPrefix(s[escapeLen:], `\u`) {
		if pair := utf16.DecodeRune(r, unit(s[escapeLen:])); pair != utf8.RuneError {
			return pair, 2 * escapeLen
		}
	}
	return r, escapeLen
}

func quote(s string) []byte {
	// The only error is invalid UTF-8, which is written as U+FFFD.
	b, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+len(s)/16+2), s)
	// Some clients split an event stream at every Unicode line break.
	for _, sep := range [...][2]string{{"\u0085", `\u0085`}, {"\u2028", `\u2028`}, {"\u2029", `\u2029`}} {
		if strings.Contains(s, sep[0]) {
			b = bytes.ReplaceAll(b, []byte(sep[0]), []byte(sep[1]))
		}
	}
	return b
}

// An encoder writes nodes as JSON on one line. With w set, large values go
// straight there and buf holds only what follows the last of them.
type encoder struct {
	buf []byte
	w   io.Writer
	err error
}

const largeValue = 16 << 10

func (e *encoder) value(n *node) {
	switch {
	case len(n.raw) >= largeValue && e.w != nil:
		e.flush()
		e.write(n.raw)
	case n.raw != nil:
		e.buf = append(e.buf, n.raw...)
	default:
		e.container(n)
	}
}

func (e *encoder) container(n *node) {
	e.buf = append(e.buf, byte(n.kind))
	for c := n.first; c != nil; c = c.next {
		if c != n.first {
			e.buf = append(e.buf, ',')
		}
		if c.quoteName {
			e.buf = append(append(e.buf, quote(c.name)...), ':')
		} else if n.kind == '{' {
			e.buf = append(append(append(e.buf, '"'), c.name...), '"', ':')
		}
		e.value(c)
	}
	e.buf = append(e.buf, byte(n.kind)+2) // ASCII has each closing bracket two after the opening one
}

func (e *encoder) flush() {
	e.write(e.buf)
	e.buf = e.buf[:0]
}

func (e *encoder) write(b []byte) {
	if e.err == nil {
		_, e.err = e.w.Write(b)
	}
}

// json returns n's encoding.
func (n *node) json() []byte {
	e := encoder{buf: make([]byte, 0, n.size())}
	e.value(n)
	return e.buf
}

// size estimates the length of n's encoding.
func (n *node) size() int {
	size := len(n.name) + len(n.raw) + len(`"":{},`)
	for c := n.first; c != nil; c = c.next {
		size += c.size()
	}
	return size
}
