package call

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// Leaves yields each name, string and number in a JSON value, with its JSON
// Pointer after path. It reports false if yield did. The value must be valid.
func Leaves(path string, value jsontext.Value, yield func(Field) bool) bool {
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
			if !yield(Field{path + string(decoder.StackPointer()), token.String()}) {
				return false
			}
		}
	}
}
