package mandate

import (
	"bytes"
	"encoding/base64"
	"iter"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Signed yields each JWT or SD-JWT in a text.
// Mandates, checkout JWTs and receipts are all such values.
func Signed(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; ; {
			start := strings.Index(rest, "eyJ") // which is how base64 spells the start of a JWT's header
			if start < 0 {
				return
			}
			word := rest[start:]
			if end := strings.IndexFunc(word, outsideAlphabet); end >= 0 {
				word = word[:end]
			}
			rest = rest[start+len(word):]
			word = strings.TrimRight(word, ".") // of the sentence around it
			if strings.Count(word, ".") >= 2 && !yield(word) {
				return
			}
		}
	}
}

// Contents yields the JSON that a signed value holds: its headers, payloads and disclosures.
func Contents(signed string) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		for piece := range strings.FieldsFuncSeq(signed, func(r rune) bool { return r == '.' || r == '~' }) {
			raw, err := base64.RawURLEncoding.DecodeString(piece)
			value := jsontext.Value(raw)
			if err != nil || value.Kind() != '{' && value.Kind() != '[' {
				continue
			}
			// A reader that is lax about these would still show the strings to its model.
			if value.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) && !yield(value) {
				return
			}
		}
	}
}

// Resembles reports whether a signed value is meant as a mandate, sound or not.
func Resembles(signed string) bool {
	for value := range Contents(signed) {
		if bytes.Contains(value, []byte(`"delegate_payload"`)) {
			return true
		}
	}
	return false
}
