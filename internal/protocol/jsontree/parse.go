package jsontree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxNodes bounds a tree, because a node takes 64 bytes for a value that can be
// written in two. What is left unparsed does not count.
const MaxNodes = 1 << 19

// The errors of Parse. None quotes the input, so they may be shown to anyone.
var (
	ErrTooLarge     = errors.New("past the size limit")
	ErrDuplicateKey = errors.New("an object has the same key twice")
	ErrSyntax       = errors.New("not one valid JSON value in UTF-8")

	errTooMany = fmt.Errorf("%w of %d JSON values outside data and metadata", ErrTooLarge, MaxNodes)
	errTooDeep = fmt.Errorf("%w: the JSON is nested too deeply", ErrTooLarge)
)

// AllLevels is what Options.Levels returns for a member that is parsed in full.
const AllLevels = -1

// Options say how much of the input becomes nodes. All of it is validated.
type Options struct {
	// Depth is the deepest nesting that is accepted. Zero means no limit.
	Depth int
	// Levels, if set, is given the key of each member, and returns how many
	// levels of its value get nodes: 0 leaves the value unparsed, and 1 gives
	// nodes to its direct children only. Use it for members that hold an
	// application's own JSON, which can be of any size.
	Levels func(key string) int

	duplicates bool // are not looked for: Readings wants them, and a tree's own bytes have none
}

var byteOrderMark = []byte("\ufeff")

// Parse reads one JSON value, and ignores a byte order mark before it.
// The tree refers to src, which must not be changed afterwards.
func Parse(src []byte, o Options) (*Node, error) { return parse(src, o, AllLevels) }

// Open gives nodes to the direct children of an object or array that was left
// unparsed. It does nothing to any other node, or to nil.
func (n *Node) Open() error {
	if n.Raw() == nil || n.kind != '{' && n.kind != '[' {
		return nil
	}
	parsed, err := parse(n.raw, Options{}, 1)
	if err != nil {
		return err
	}
	n.first, n.raw = parsed.first, nil
	return nil
}

func parse(src []byte, o Options, levels int) (*Node, error) {
	p := newParser(bytes.TrimPrefix(src, byteOrderMark), o)
	defer p.release()
	// One allocation is about enough for a small input, where most values follow a colon.
	start := src[:min(len(src), 2<<10)]
	p.spare = make([]Node, 1+bytes.Count(start, []byte(":"))+bytes.Count(start, []byte("[")))
	n, err := p.value(levels)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return nil, ErrDuplicateKey
	case err != nil || !p.atEnd():
		return nil, fmt.Errorf("%w (after byte %d)", ErrSyntax, p.dec.InputOffset())
	}
	return n, nil
}

// A parser builds a tree over its input, which jsontext validates in place.
type parser struct {
	Options
	dec   jsontext.Decoder
	buf   bytes.Buffer
	src   []byte
	count int    // of the nodes so far
	spare []Node // allocated, and not yet used
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

func newParser(src []byte, o Options) *parser {
	p := parsers.Get().(*parser)
	p.Options, p.buf, p.src, p.count = o, *bytes.NewBuffer(src), src, 0
	p.dec.Reset(&p.buf, jsontext.AllowDuplicateNames(o.duplicates))
	return p
}

func (p *parser) release() {
	p.buf, p.src, p.spare = bytes.Buffer{}, nil, nil
	p.dec.Reset(&p.buf)
	parsers.Put(p)
}

func (p *parser) atEnd() bool {
	_, err := p.dec.ReadToken()
	return errors.Is(err, io.EOF)
}

func (p *parser) value(levels int) (*Node, error) {
	p.count++
	if p.count > MaxNodes {
		return nil, errTooMany
	}
	if len(p.spare) == 0 {
		p.spare = make([]Node, min(4+p.count/4, 1024))
	}
	n := &p.spare[0]
	p.spare = p.spare[1:]
	n.kind = p.dec.PeekKind()
	var err error
	switch {
	case n.kind != '{' && n.kind != '[':
		n.raw, err = p.scalar()
	case levels == 0:
		n.raw, err = p.unparsed()
	default:
		err = p.children(n, levels-1)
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
	if p.Depth > 0 && p.dec.StackDepth() > p.Depth {
		return errTooDeep
	}
	return nil
}

// children reads an object or array. Negative levels mean that no limit is in force.
func (p *parser) children(n *Node, levels int) error {
	if err := p.token(); err != nil {
		return err
	}
	for link := &n.first; p.dec.PeekKind() != closing(n.kind); link = &(*link).next {
		name, plain, inner := "", true, levels
		if n.kind == '{' {
			key, err := p.scalar()
			if err != nil {
				return err
			}
			name = unquote(key)
			plain = len(name) == len(key)-len(`""`)
			if levels < 0 && p.Levels != nil {
				inner = p.Levels(name)
			}
		}
		c, err := p.value(inner)
		if err != nil {
			return err
		}
		c.name, c.plainName, *link = name, plain, c
	}
	return p.token()
}

// unparsed validates an object or array and returns its bytes, on one line.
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
