package wire

import "github.com/hopguard/hopguard/internal/protocol/jsontree"

// A node is one JSON value. Its Tag is its role.
type node = jsontree.Node

// parseOptions leave the values of data and metadata unparsed. They hold the
// application's own JSON, which can be of any size. A depth of 0 is no limit.
func parseOptions(depth int) jsontree.Options {
	return jsontree.Options{Depth: depth, Levels: func(key string) int {
		switch key {
		case "data":
			return 0
		case "metadata":
			return 1
		}
		return jsontree.AllLevels
	}}
}

func parse(src []byte, depth int) (*node, error) { return jsontree.Parse(src, parseOptions(depth)) }

// visit calls f for each node below n that a shape describes.
func visit(n *node, f func(*node)) {
	for c := range n.Children() {
		if c.Tag != roleUnknown {
			f(c)
			visit(c, f)
		}
	}
}

// The functions below make nodes that count as described by a shape, so that visit reaches them.

func object(members ...*node) *node { return jsontree.Object(members...).As(roleKnown) }

func array(elements ...*node) *node { return jsontree.Array(elements...).As(roleKnown) }

func member(name string, n *node) *node { return jsontree.Member(name, n) }

func number(name string, i int) *node { return jsontree.Int(name, i).As(roleKnown) }

func boolean(name string, b bool) *node { return jsontree.Bool(name, b).As(roleKnown) }

func literal(name string, raw []byte) *node { return jsontree.Literal(name, raw).As(roleKnown) }

// text returns a string member, or nil for the empty string.
func text(name, s string) *node {
	if s == "" {
		return nil
	}
	return jsontree.String(name, s).As(roleKnown)
}
