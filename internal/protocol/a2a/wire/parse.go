package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxNodes bounds a tree, which takes 64 bytes for a value that can be written
// in two. What is inside data and metadata values does not count.
const maxNodes = 1 << 19

var (
	errTooMany = fmt.Errorf("%w of %d JSON values outside data and metadata", ErrTooLarge, maxNodes)
	errTooDeep = fmt.Errorf("%w: the JSON is nested too deeply", ErrTooLarge)
	errRepeat  = errors.New("an object has the same key twice")
	errSyntax  = errors.New("not one valid JSON value in UTF-8")

	byteOrderMark = []byte("\ufeff")
)

// A parser builds a tree over its input, which jsontext validates in place.
type parser struct {
	dec   jsontext.Decoder
	buf   bytes.Buffer
	src   []byte
	depth int
	count int
	slab  []node
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

func newParser(src []byte, depth int) *parser {
	p := parsers.Get().(*parser)
	p.buf, p.src, p.depth, p.count = *bytes.NewBuffer(src), src, depth, 0
	p.dec.Reset(&p.buf)
	return p
}

func (p *parser) release() {
	p.buf, p.src, p.slab = bytes.Buffer{}, nil, nil
	p.dec.Reset(&p.buf)
	parsers.Put(p)
}

// allLevels has parse build nodes at any depth.
const allLevels = -1

// parse reads one JSON value, and builds nodes for so many levels of
// containers. Its errors quote nothing of the input.
func parse(src []byte, depth, levels int) (*node, error) {
	p := newParser(bytes.TrimPrefix(src, byteOrderMark), depth)
	defer p.release()
	// About enough for a small input: each value follows a colon, or is one of few in an array.
	start := src[:min(len(src), 2<<10)]
	p.slab = make([]node, 1+bytes.Count(start, []byte(":"))+bytes.Count(start, []byte("[")))
	n, err := p.value(levels)
	if err == nil {
		if _, err = p.dec.ReadToken(); errors.Is(err, io.EOF) {
			return n, nil
		}
	}
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return nil, errRepeat
	}
	return nil, fmt.Errorf("%w (after byte %d)", errSyntax, p.dec.InputOffset())
}

func (p *parser) value(levels int) (*node, error) {
	if p.count++; p.count > maxNodes {
		return nil, errTooMany
	}
	if len(p.slab) == 0 {
		p.slab = make([]node, min(4+p.count/4, 1024))
	}
	n := &p.slab[0]
	p.slab = p.slab[1:]
	var err error
	switch n.kind = p.dec.PeekKind(); {
	case n.kind != '{' && n.kind != '[':
		n.raw, err = p.scalar()
	case levels == 0:
		n.raw, err = p.unparsed()
	default:
		err = p.container(n, levels-1)
	}
	return n, err
}

func (p *parser) scalar() ([]byte, error) {
	v, err := p.dec.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(p.dec.InputOffset())
	return p.src[end-len(v) : end : end], nil
}

func (p *parser) token() error {
	if _, err := p.dec.ReadToken(); err != nil {
		return err
	}
	if p.dec.StackDepth() > p.depth {
		return errTooDeep
	}
	return nil
}

func (p *parser) container(n *node, levels int) error {
	if err := p.token(); err != nil {
		return err
	}
	for link := &n.first; p.dec.PeekKind() != n.kind+2; link = &(*link).next {
		name, escaped, inner := "", false, levels
		if n.kind == '{' {
			key, err := p.scalar()
			if err != nil {
				return err
			}
			name = unquote(key)
			escaped = len(name) != len(key)-2
		}
		// These two hold the application's own JSON, of any size. It is
		// validated, and costs no node for each value.
		if levels < 0 && name == "data" {
			inner = 0
		} else if levels < 0 && name == "metadata" {
			inner = 1
		}
		c, err := p.value(inner)
		if err != nil {
			return err
		}
		c.name, c.quoteName, *link = name, escaped, c
	}
	return p.token()
}

// unparsed validates a container and returns its bytes, on one line.
func (p *parser) unparsed() ([]byte, error) {
	outside := p.dec.StackDepth()
	err := p.token()
	start := p.dec.InputOffset() - 1
	for err == nil && p.dec.StackDepth() > outside {
		err = p.token()
	}
	if err != nil {
		return nil, err
	}
	end := p.dec.InputOffset()
	raw := p.src[start:end:end]
	// A line break between two tokens would end an event's data line early.
	if bytes.IndexByte(raw, '\n') >= 0 || bytes.IndexByte(raw, '\r') >= 0 {
		return jsontext.AppendFormat(nil, raw, jsontext.PreserveRawStrings(true))
	}
	return raw, nil
}

// anyDepth is for JSON whose depth has been checked already.
const anyDepth = 1 << 30

// open builds nodes for the members of a container that was left unparsed.
func (n *node) open() error {
	if n.raw == nil {
		return nil
	}
	parsed, err := parse(n.raw, anyDepth, 1)
	if err == nil {
		n.first, n.raw = parsed.first, nil
	}
	return err
}

// rewrite returns valid JSON with f applied to each string and key in it.
func rewrite(raw []byte, f func(string) string) ([]byte, error) {
	p := newParser(raw, anyDepth)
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
			out = append(append(out, raw[copied:end-len(quoted)]...), quote(after)...)
			copied = end
		}
	}
	if out == nil {
		return raw, nil
	}
	// Two keys may have differed only in what f took out.
	if out = append(out, raw[copied:]...); !jsontext.Value(out).IsValid() {
		return nil, errRepeat
	}
	return out, nil
}
