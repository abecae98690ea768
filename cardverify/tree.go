package cardverify

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An object is a JSON object. Its values are object, []any, string, bool, nil
// or, for numbers, jsontext.Value, which keeps every digit. Cards are held this
// way because signatures and vendors' fields need what no struct knows of.
type object = map[string]any

const maxDepth = 64

func trimBOM(raw []byte) []byte { return bytes.TrimPrefix(raw, []byte("\xef\xbb\xbf")) }

// decode reads one JSON object. It refuses duplicate names and invalid UTF-8,
// which two parsers could read as two different cards.
func decode(raw []byte) (object, error) {
	raw = bytes.TrimSpace(trimBOM(raw))
	switch {
	case len(raw) == 0:
		return nil, errors.New("the card is empty")
	case bytes.IndexByte(raw[:min(4, len(raw))], 0) >= 0:
		return nil, errors.New("the card is UTF-16 or binary; save it as UTF-8")
	case raw[0] == '<':
		return nil, errors.New("this is HTML or XML, and a card is JSON")
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	v, err := decodeValue(dec)
	if err != nil {
		return nil, fmt.Errorf("the card is not valid JSON: %w", err)
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the card is not valid JSON: text follows the first value")
	}
	doc, ok := v.(object)
	if !ok {
		return nil, errors.New("the card is not a JSON object")
	}
	return doc, nil
}

func decodeValue(dec *jsontext.Decoder) (any, error) {
	if dec.StackDepth() > maxDepth {
		return nil, fmt.Errorf("nested more than %d levels deep", maxDepth)
	}
	token, err := dec.ReadToken()
	if err != nil {
		return nil, err
	}
	kind := token.Kind()
	switch kind {
	case 'n':
		return nil, nil
	case 't', 'f':
		return token.Bool(), nil
	case '"':
		return token.String(), nil
	case '0':
		return jsontext.Value(token.String()), nil
	}
	items := []any{}
	for next := dec.PeekKind(); next != '}' && next != ']'; next = dec.PeekKind() {
		item, err := decodeValue(dec)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := dec.ReadToken(); err != nil || kind == '[' {
		return items, err
	}
	members := object{}
	for member := range slices.Chunk(items, 2) {
		members[member[0].(string)] = member[1]
	}
	return members, nil
}

// encode cannot fail: a tree holds only what decode accepted and plain values.
func encode(v any) []byte {
	out, _ := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return out
}

// as returns v as a T, or the zero T if it is anything else.
func as[T any](v any) T {
	t, _ := v.(T)
	return t
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func without(o object, names ...string) object {
	o = maps.Clone(o)
	for _, name := range names {
		delete(o, name)
	}
	return o
}

// mapTree rebuilds v from the leaves up, leaving out what f does not keep.
// The name is that of the member, or "" in a list.
func mapTree(name string, v any, f func(name string, v any) (_ any, keep bool)) (any, bool) {
	switch node := v.(type) {
	case object:
		out := object{}
		for name, member := range node {
			if member, keep := mapTree(name, member, f); keep {
				out[name] = member
			}
		}
		v = out
	case []any:
		out := []any{}
		for _, item := range node {
			if item, keep := mapTree("", item, f); keep {
				out = append(out, item)
			}
		}
		v = out
	}
	return f(name, v)
}

// prune removes null, "", [] and {}, and whatever that leaves empty.
func prune(doc object) object {
	pruned, _ := mapTree("", doc, func(_ string, v any) (any, bool) {
		switch v := v.(type) {
		case object:
			return v, len(v) > 0
		case []any:
			return v, len(v) > 0
		}
		return v, v != nil && v != ""
	})
	return as[object](pruned)
}
