package commerce

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/mandate"
	"github.com/hopguard/hopguard/sanitize"
)

// errUnclean refuses a signed value. Cleaned, it would lose its signature, and
// as it is, it would carry past the cleaner what its reader decodes and gives to a model.
var errUnclean = errors.New("a signed value holds hidden text, a control token, a remote image or a credential")

// checkSigned refuses JSON with a signed value in it that cleaning would change, as it stands or decoded.
func checkSigned(value jsontext.Value, cleaner *sanitize.Cleaner) error {
	for t := range tokens(value) {
		clean, _ := cleaner.Clean(t.text)
		var sent map[string]bool
		if clean != t.text {
			sent = map[string]bool{}
			for signed := range mandate.Signed(t.text) {
				sent[signed] = true
			}
		}
		// One that cleaning takes out whole, such as an echo of the call's token, reaches nobody.
		for signed := range mandate.Signed(clean) {
			if sent != nil && !sent[signed] || !holdsCleanText(signed, cleaner) {
				return errUnclean
			}
		}
	}
	return nil
}

// holdsCleanText goes into the signed values that a signed value holds. That ends, since base64 shrinks as it is decoded.
func holdsCleanText(signed string, cleaner *sanitize.Cleaner) bool {
	for value := range mandate.Contents(signed) {
		for t := range tokens(value) {
			if clean, _ := cleaner.Clean(t.text); clean != t.text {
				return false
			}
			for inner := range mandate.Signed(t.text) {
				if !holdsCleanText(inner, cleaner) {
					return false
				}
			}
		}
	}
	return true
}
