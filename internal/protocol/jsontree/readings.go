package jsontree

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrKeyThrice means that a text has more readings than Readings gives.
var ErrKeyThrice = errors.New("an object has the same key three times")

// Readings returns what a program could take a text for, if the whole text is a
// JSON object or array, and otherwise nothing.
//
// There are two readings if an object has a key twice: parsers take either the
// first or the last, so a rule must see both. It is an error if a key comes
// three times, or if the nesting is deeper than depth, because to call such a
// text "not JSON" would let it pass a rule on its data.
func Readings(text string, depth int) ([]jsontext.Value, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") {
		return nil, nil
	}
	src := []byte(text)
	if n, err := parse(src, Options{Depth: depth}, 0); err == nil {
		return []jsontext.Value{n.raw}, nil
	} else if errors.Is(err, ErrTooLarge) {
		return nil, err
	}
	// This also turns half a surrogate pair, which lenient parsers accept, into U+FFFD.
	src, err := jsontext.AppendFormat(nil, src, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, nil
	}
	first, err := parse(src, Options{Depth: depth, duplicates: true}, AllLevels)
	if err != nil {
		return nil, err
	}
	last := first.Clone()
	if !keepOneOfEach(first, 1) || !keepOneOfEach(last, 2) {
		return nil, ErrKeyThrice
	}
	return slices.CompactFunc([]jsontext.Value{first.JSON(), last.JSON()}, func(a, b jsontext.Value) bool { return bytes.Equal(a, b) }), nil
}

// keepOneOfEach keeps the first or the second member of each key that comes twice,
// at every level. It reports false if a key comes more often than that.
func keepOneOfEach(n *Node, which int) bool {
	if n.kind == '{' {
		total, seen := map[string]int{}, map[string]int{}
		for c := range n.Children() {
			total[c.name]++
			if total[c.name] > 2 {
				return false
			}
		}
		n.Remove(func(c *Node) bool {
			seen[c.name]++
			return seen[c.name] != min(which, total[c.name])
		})
	}
	for c := range n.Children() {
		if !keepOneOfEach(c, which) {
			return false
		}
	}
	return true
}
