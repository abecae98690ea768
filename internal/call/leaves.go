package call

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// Leaves yields each name, string and number in a JSON value.
// It reports false if yield did. The value must be valid.
func Leaves(value jsontext.Value, yield func(string) bool) bool {
	if len(value) == 0 {
		return true
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return true
		}
		if kind := token.Kind(); kind == '"' || kind == '0' {
			if !yield(token.String()) {
				return false
			}
		}
	}
}
