package cardverify

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An object is a JSON object. Its values are object, []any, string, bool, nil
// or, for numbers, jsontext.Value, which keeps every digit. A card is not read into
// a struct, because its signature and its vendor's fields cover members that no struct has.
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
	var v any
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	if err := json.UnmarshalDecode(dec, &v, exactNumbers); err != nil {
		return nil, fmt.Errorf("the card is not valid JSON: %w", err)
	}
	if dec.InputOffset() < int64(len(raw)) {
		return nil, errors.New("the card is not valid JSON: text follows the first value")
	}
	doc, ok := v.(object)
	if !ok {
		return nil, errors.New("the card is not a JSON object")
	}
	return doc, nil
}

// exactNumbers has package json keep each number as it was written, and stop at maxDepth.
var exactNumbers = json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, v *any) error {
	if dec.StackDepth() > maxDepth {
		return fmt.Errorf("nested more than %d levels deep", maxDepth)
	}
	if dec.PeekKind() != '0' {
		return errors.ErrUnsupported // which leaves the value to package json
	}
	number, err := dec.ReadValue()
	*v = number.Clone()
	return err
}))

// encode returns v as JSON with sorted keys. It cannot fail, as v holds only what decode accepted, and plain values.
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

// mapTree returns a copy of v in which each value, from the leaves up, is replaced by
// what f returns for it, or left out. f gets the member's name, or "" for an item of a list.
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
