package jsontree

import (
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// JSON returns n's encoding, on one line.
func (n *Node) JSON() []byte {
	e := encoder{buf: make([]byte, 0, n.Size())}
	e.value(n)
	return e.buf
}

// Canonical returns an encoding that is the same for equal values, whatever
// their key order, spacing and escapes. Numbers stay as they were written,
// because rounding could make two different amounts look the same.
func (n *Node) Canonical() []byte {
	canonical, _ := jsontext.AppendFormat(nil, n.JSON(), jsontext.ReorderRawObjects(true)) // a tree is always valid JSON
	return canonical
}

// Size estimates the length of n's encoding.
func (n *Node) Size() int {
	size := len(n.name) + len(n.raw) + len(`"":{},`)
	for c := n.first; c != nil; c = c.next {
		size += c.Size()
	}
	return size
}

// Write writes n's encoding to w, between two texts such as "data: " and "\n\n".
// A small tree takes one write. Large values are written from where they lie.
func (n *Node) Write(w io.Writer, before, after string) error {
	buf := buffers.Get().(*[]byte)
	e := encoder{buf: append((*buf)[:0], before...), w: w}
	e.value(n)
	e.buf = append(e.buf, after...)
	e.flush()
	if cap(e.buf) <= 4*largeValue {
		*buf = e.buf
		buffers.Put(buf)
	}
	return e.err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// largeValue is the size from which a value is not worth copying into the buffer.
const largeValue = 16 << 10

// An encoder appends JSON to buf. If w is set, it empties buf into w before each large value.
type encoder struct {
	buf []byte
	w   io.Writer
	err error
}

func (e *encoder) value(n *Node) {
	switch {
	case len(n.raw) >= largeValue && e.w != nil:
		e.flush()
		e.write(n.raw)
	case n.raw != nil:
		e.buf = append(e.buf, n.raw...)
	default:
		e.children(n)
	}
}

func (e *encoder) children(n *Node) {
	e.buf = append(e.buf, byte(n.kind))
	for c := n.first; c != nil; c = c.next {
		if c != n.first {
			e.buf = append(e.buf, ',')
		}
		if n.kind == '{' {
			e.key(c)
		}
		e.value(c)
	}
	e.buf = append(e.buf, byte(closing(n.kind)))
}

func (e *encoder) key(member *Node) {
	if member.plainName || isPlain(member.name) {
		e.buf = append(append(append(e.buf, '"'), member.name...), '"', ':')
	} else {
		e.buf = append(append(e.buf, Quote(member.name)...), ':')
	}
}

// isPlain reports whether s is ASCII that needs no escaping.
func isPlain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

func closing(opening jsontext.Kind) jsontext.Kind {
	if opening == '{' {
		return '}'
	}
	return ']'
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
