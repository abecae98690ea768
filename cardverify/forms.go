package cardverify

import (
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

// No two official SDKs sign the same bytes of a card. These are their forms.
const (
	formServed   = "served"             // Go: the card as it is
	formSpec     = "specification"      // the 1.0 fields that are required or set
	formJS       = "JS"                 // the 1.0 fields that are not empty
	formJSBare   = "JS without schemes" // what JS signs of a card in its own types
	formPython   = "Python"             // as JS, in Python's JSON
	formPython03 = "Python 0.3"         // the 0.3 fields that are neither empty nor a default
)

// A form is a signature's payload, and the part of the card that it covers.
type form struct {
	name    string
	payload []byte
	covered object
}

// forms yields the forms of a card, starting with those that cover most of it.
// served is the card as it came. doc is the same card, respelled and without its signatures.
func forms(served, doc object) iter.Seq[form] {
	return func(yield func(form) bool) {
		if !yield(form{formServed, canonical(without(served, "signatures")), doc}) {
			return
		}
		spec, v03 := signedV10(doc), signedV03(doc)
		v10 := prune(spec)
		bare := without(v10, "securitySchemes")
		_ = yield(form{formSpec, canonical(spec), spec}) &&
			yield(form{formJS, canonical(v10), v10}) &&
			yield(form{formPython, appendPython(nil, v10, true), v10}) &&
			yield(form{formPython03, appendPython(nil, v03, false), v03}) &&
			yield(form{formJSBare, canonical(bare), bare})
	}
}

// canonical is RFC 8785. It cannot fail on what encode wrote.
func canonical(doc object) []byte {
	v := jsontext.Value(encode(doc))
	_ = v.Canonicalize()
	return v
}

// signedV10 is the card as protobuf sees it: a default value counts as absent,
// unless its field is required.
func signedV10(doc object) object {
	doc = project(doc, V10)
	cardShape.dropDefaults(doc)
	for i, skill := range objects(doc["skills"]) {
		as[[]any](doc["skills"])[i] = withDefaults(skill, object{"id": "", "name": "", "description": "", "tags": []any{}})
	}
	return withDefaults(doc, object{
		"name": "", "description": "", "version": "", "capabilities": object{},
		"skills": []any{}, "defaultInputModes": []any{}, "defaultOutputModes": []any{},
	})
}

func (s shape) dropDefaults(v any) {
	if s.kind == '[' {
		for _, item := range as[[]any](v) {
			s.each.dropDefaults(item)
		}
	}
	for name, value := range as[object](v) {
		_, field, _ := s.member(name)
		list, isList := value.([]any)
		// The capabilities are optional fields in protobuf, so a false one is not a default and stays.
		if s.fields != nil && (value == "" || isList && len(list) == 0 || value == false && (name == "required" || name == "pkceRequired")) {
			delete(as[object](v), name)
		} else if field.kind != 0 {
			field.dropDefaults(value)
		}
	}
}

func signedV03(doc object) object {
	doc = project(doc, V03)
	dropDefault(doc, "protocolVersion", "0.3.0")
	dropDefault(doc, "preferredTransport", JSONRPC)
	for _, scheme := range as[object](doc["securitySchemes"]) {
		delete(as[object](scheme), "type")
	}
	return prune(doc)
}

func dropDefault(o object, name, value string) {
	if o[name] == value {
		delete(o, name)
	}
}

// appendPython writes v as json.dumps does with sorted keys and no spaces.
// Numbers that went through a protobuf Struct are all floats.
func appendPython(b []byte, v any, floats bool) []byte {
	switch v := v.(type) {
	case object:
		b = append(b, '{')
		for i, name := range sortedKeys(v) {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendPython(append(appendPython(b, name, floats), ':'), v[name], floats)
		}
		return append(b, '}')
	case []any:
		b = append(b, '[')
		for i, item := range v {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendPython(b, item, floats)
		}
		return append(b, ']')
	case jsontext.Value:
		if !floats && !strings.ContainsAny(string(v), ".eE") {
			return append(b, v...)
		}
		f, _ := strconv.ParseFloat(string(v), 64) // a JSON number; out of range gives infinity
		if size := math.Abs(f); size >= 1e16 || size != 0 && size < 1e-4 {
			return strconv.AppendFloat(b, f, 'e', -1, 64)
		}
		if f == math.Trunc(f) {
			return strconv.AppendFloat(b, f, 'f', 1, 64)
		}
		return strconv.AppendFloat(b, f, 'f', -1, 64)
	}
	for _, unit := range utf16.Encode([]rune(string(encode(v)))) {
		if unit < 0x7f {
			b = append(b, byte(unit))
		} else {
			b = fmt.Appendf(b, `\u%04x`, unit)
		}
	}
	return b
}
