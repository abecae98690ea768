package mcp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A shape is the names that a schema gives to the members of a value, at every level.
type shape struct {
	members map[string]*shape
	folded  map[string]string // each name, by its form without case
	items   *shape
}

func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }

// shapeOf returns nil for a schema that names no member. known keeps a schema that refers to itself from looping.
func shapeOf(schema, root *node, known map[*node]*shape) *shape {
	if s, seen := known[schema]; seen || !schema.Is('{') {
		return s
	}
	s := &shape{members: map[string]*shape{}, folded: map[string]string{}}
	known[schema] = s
	for _, alternative := range alternatives(schema, root, map[*node]bool{}) {
		for property := range alternative.Get("properties").Children() {
			s.folded[fold(property.Name())] = property.Name()
			if s.members[property.Name()] == nil {
				s.members[property.Name()] = shapeOf(property, root, known)
			}
		}
		if s.items == nil {
			s.items = shapeOf(alternative.Get("items"), root, known)
		}
	}
	if len(s.members) == 0 && s.items == nil {
		known[schema] = nil
	}
	return known[schema]
}

// alternatives returns a schema and all that it refers to or combines.
func alternatives(schema, root *node, seen map[*node]bool) []*node {
	const maxAlternatives = 256
	if !schema.Is('{') || seen[schema] || len(seen) >= maxAlternatives {
		return nil
	}
	seen[schema] = true
	all := []*node{schema}
	if path, ok := strings.CutPrefix(schema.Get("$ref").Text(), "#"); ok {
		target := root
		for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
			target = target.Get(name)
		}
		all = append(all, alternatives(target, root, seen)...)
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		for other := range schema.Get(keyword).Children() {
			all = append(all, alternatives(other, root, seen)...)
		}
	}
	return all
}

// checkSpelling refuses an argument that the schema names in another case. A rule
// on "amount" would not see "Amount", which many servers take for it.
func (s *shape) checkSpelling(value *node) error {
	if s == nil {
		return nil
	}
	if err := value.Open(); err != nil {
		return err
	}
	for child := range value.Children() {
		inner, named := s.members[child.Name()]
		if value.Is('[') {
			inner = s.items
		} else if !named && s.folded[fold(child.Name())] != "" {
			return fmt.Errorf("the argument %q must be written in exactly that case", s.folded[fold(child.Name())])
		}
		if err := inner.checkSpelling(child); err != nil {
			return err
		}
	}
	return nil
}

// ErrNoSuchArgument says that `targets` or `content` has a path which the tool's schema lacks.
var ErrNoSuchArgument = errors.New("the tool has no such argument")

// checkPath refuses a dotted path that the schema lacks, where it lists names. It is a typing
// slip, and would leave the argument that was meant in neither list, so that every call is held.
func (s *shape) checkPath(path string) error {
	for name := range strings.SplitSeq(path, ".") {
		for seen := map[*shape]bool{}; s != nil && len(s.members) == 0 && !seen[s]; s = s.items {
			seen[s] = true
		}
		if s == nil || len(s.members) == 0 {
			return nil
		}
		inner, named := s.members[name]
		if !named {
			return fmt.Errorf("%q: %w, only %s", path, ErrNoSuchArgument, strings.Join(slices.Sorted(maps.Keys(s.members)), ", "))
		}
		s = inner
	}
	return nil
}
