// Package jsontree parses JSON into a tree that can be checked, edited and
// written out again. hopguard forwards the tree and never the bytes that it
// received, so the next parser cannot read a message differently.
//
// The parser is strict: it refuses duplicate keys and invalid UTF-8. Values
// that nobody edits keep their bytes, so numbers keep every digit and a large
// file is never copied. The package knows no protocol.
package jsontree

import (
	"iter"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// A Tag is a mark that a protocol puts on a node, such as "this is a task id".
// Nodes start with the zero Tag, and this package only copies it.
type Tag uint8

// A Node is one JSON value. The methods that only read accept a nil node, which
// stands for an absent value, so that calls of Get can be chained.
//
// Children form a linked list, so a node can be the child of only one parent.
// Use Member to put a value into a second place.
type Node struct {
	name        string // as a member of an object
	raw         []byte // the JSON of a scalar, or of an object or array that was left unparsed
	first, next *Node
	kind        jsontext.Kind
	Tag         Tag
	plainName   bool // name is known to need no escaping
}

// Kind returns the kind of value, or 0 for a nil node.
func (n *Node) Kind() jsontext.Kind {
	if n == nil {
		return 0
	}
	return n.kind
}

// Is reports whether n is present and of that kind.
func (n *Node) Is(kind jsontext.Kind) bool { return n != nil && n.kind == kind }

// Name returns the key under which n is a member of an object.
func (n *Node) Name() string { return n.name }

// Rename changes n's key. Its object must have no other member of that name.
func (n *Node) Rename(name string) {
	if name != n.name {
		n.name, n.plainName = name, false
	}
}

// Raw returns the JSON of a scalar, or of an object or array that was left
// unparsed, and otherwise nil. The caller must not change it.
func (n *Node) Raw() []byte {
	if n == nil {
		return nil
	}
	return n.raw
}

// Text returns the value of a string, or the JSON of any other scalar. The
// result may share memory with the whole input, so clone what is kept for long.
func (n *Node) Text() string {
	if n.Is('"') {
		return unquote(n.raw)
	}
	return view(n.Raw())
}

// SetText makes n the string s.
func (n *Node) SetText(s string) { n.kind, n.raw, n.first = '"', Quote(s), nil }

// Wrap puts text before and after a string, without decoding the string.
func (n *Node) Wrap(before, after string) {
	head, tail := Quote(before), Quote(after)
	n.raw = slices.Concat(head[:len(head)-1], n.raw[1:len(n.raw)-1], tail[1:])
}

// Children yields an object's members or an array's elements. A value that was
// left unparsed has none until Open is called.
func (n *Node) Children() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for c := n.First(); c != nil && yield(c); {
			c = c.next
		}
	}
}

// First returns the first child, or nil.
func (n *Node) First() *Node {
	if n == nil {
		return nil
	}
	return n.first
}

// Last returns the last child, or nil.
func (n *Node) Last() *Node {
	c := n.First()
	for c != nil && c.next != nil {
		c = c.next
	}
	return c
}

// Get returns the member with exactly that name, or nil.
func (n *Node) Get(name string) *Node {
	c := n.First()
	for c != nil && c.name != name {
		c = c.next
	}
	return c
}

// Tagged returns the first child with that tag, or nil.
func (n *Node) Tagged(tag Tag) *Node {
	c := n.First()
	for c != nil && c.Tag != tag {
		c = c.next
	}
	return c
}

// As sets n's tag and returns n, which may be nil.
func (n *Node) As(tag Tag) *Node {
	if n != nil {
		n.Tag = tag
	}
	return n
}

// Remove unlinks the children for which drop is true. n may be nil.
func (n *Node) Remove(drop func(*Node) bool) {
	if n == nil {
		return
	}
	for link := &n.first; *link != nil; {
		if drop(*link) {
			*link = (*link).next
		} else {
			link = &(*link).next
		}
	}
}

// Take removes a member and returns it, or nil if there is none.
func (n *Node) Take(name string) *Node {
	c := n.Get(name)
	if c != nil {
		n.Remove(func(other *Node) bool { return other == c })
		c.next = nil
	}
	return c
}

// Set adds a member to an object, in place of any that has the same name.
// A nil member changes nothing.
func (n *Node) Set(member *Node) {
	if member == nil {
		return
	}
	link := &n.first
	for *link != nil && (*link).name != member.name {
		link = &(*link).next
	}
	var next *Node
	if *link != nil {
		next = (*link).next
	}
	*link, member.next = member, next
}

// Append makes child the last of n's children. An object must have no other member of that name.
func (n *Node) Append(child *Node) {
	child.next = nil
	if last := n.Last(); last != nil {
		last.next = child
	} else {
		n.first = child
	}
}

// Prepend makes child the first of n's children. An object must have no other member of that name.
func (n *Node) Prepend(child *Node) { n.first, child.next = child, n.first }

// Clone copies n and every node below it. The copy shares their bytes, which
// nothing ever writes to.
func (n *Node) Clone() *Node {
	if n == nil {
		return nil
	}
	copies := make([]Node, n.count())
	n.copyInto(copies)
	return &copies[0]
}

func (n *Node) count() int {
	count := 1
	for c := n.first; c != nil; c = c.next {
		count += c.count()
	}
	return count
}

// copyInto copies n's tree to the start of spare, and returns the rest of spare.
func (n *Node) copyInto(spare []Node) []Node {
	c := &spare[0]
	*c = *n
	c.next, spare = nil, spare[1:]
	link := &c.first
	for child := n.first; child != nil; child = child.next {
		*link, link = &spare[0], &spare[0].next
		spare = child.copyInto(spare)
	}
	return spare
}

// With returns a new object that has the given members, less the nil ones, and
// then those of n. n may be nil, and is not changed. The two objects share n's
// members, so the result is for writing out and not for editing.
func (n *Node) With(members ...*Node) *Node {
	o := &Node{kind: '{'}
	link := &o.first
	for _, m := range members {
		if m != nil {
			*link, link = m, &m.next
		}
	}
	*link = n.First()
	return o
}

// Object returns an object of the members that are not nil.
func Object(members ...*Node) *Node { return (*Node)(nil).With(members...) }

// Array returns an array of the elements that are not nil.
func Array(elements ...*Node) *Node {
	a := Object(elements...)
	a.kind = '['
	return a
}

// Member returns a copy of n under a name, or nil if n is nil. The copy shares n's children.
func Member(name string, n *Node) *Node {
	if n == nil {
		return nil
	}
	c := *n
	c.next = nil
	c.Rename(name)
	return &c
}

// String returns a member whose value is s. For an element of an array, name is "".
func String(name, s string) *Node { return &Node{name: name, raw: Quote(s), kind: '"'} }

// Int returns a member whose value is i.
func Int(name string, i int) *Node { return Literal(name, strconv.AppendInt(nil, int64(i), 10)) }

// Bool returns a member whose value is b.
func Bool(name string, b bool) *Node { return Literal(name, strconv.AppendBool(nil, b)) }

// Literal returns a member whose value is raw, which must be valid JSON on one
// line and must not be changed afterwards.
func Literal(name string, raw []byte) *Node {
	return &Node{name: name, raw: raw, kind: jsontext.Value(raw).Kind()}
}
