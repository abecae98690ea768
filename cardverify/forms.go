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

// forms yields the forms of a card, those that cover most first. The card is
// given as it was served, and respelled without its signatures.
func forms(served, doc object) iter.Seq[form] {
	return func(yield func(form) bool) {
		if !yield(form{formServed, canonical(without(served, "signatures")), doc}) {
			return
		}
		v10, v03 := signedV10(doc), signedV03(doc)
		bare := without(v10, "securitySchemes")
		_ = yield(form{formJS, canonical(v10), v10}) &&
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

func signedV10(doc object) object {
	doc = project(doc, V10)
	for _, extension := range objects(as[object](doc["capabilities"])["extensions"]) {
		dropDefault(extension, "required", false)
	}
	for _, scheme := range as[object](doc["securitySchemes"]) {
		for _, flow := range as[object](as[object](as[object](scheme)[wrappers["oauth2"]])["flows"]) {
			dropDefault(as[object](flow), "pkceRequired", false)
		}
	}
	return prune(doc)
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

func dropDefault[T comparable](o object, name string, value T) {
	if v, ok := o[name].(T); ok && v == value {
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
