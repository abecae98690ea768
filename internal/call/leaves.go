package call

import (
	"bytes"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Leaves yields each name, string and number in a JSON value.
// It reports false if yield did. The value must be valid.
func Leaves(value jsontext.Value, yield func(string) bool) bool {
	text := string(value) // most leaves are cut from this one copy
	// To look for duplicates again would take longer than the rest.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for {
		kind := decoder.PeekKind()
		if kind != '"' && kind != '0' {
			if _, err := decoder.ReadToken(); err != nil {
				return true
			}
			continue
		}
		raw, err := decoder.ReadValue()
		if err != nil {
			return true
		}
		end := int(decoder.InputOffset())
		leaf := text[end-len(raw) : end]
		if strings.Contains(leaf, `\`) {
			unquoted, _ := jsontext.AppendUnquote(nil, raw) // the decoder has checked it
			leaf = string(unquoted)
		} else if kind == '"' {
			leaf = leaf[1 : len(leaf)-1]
		}
		if !yield(leaf) {
			return false
		}
	}
}
