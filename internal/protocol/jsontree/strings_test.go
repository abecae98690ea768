package jsontree

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"
)

func TestUnquoteAgreesWithTheLibrary(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "u", "n", "é", `\n`, `\"`, `\\`, `\t`, `\/`, `\r`, `\b`, `\f`, `\u00e9`, `\ud83d\ude00`, `\uD83D\uDE00`, `\u005c`, `\u0000`, `\u20AC`, `\ufffd`})
	rapid.Check(t, func(t *rapid.T) {
		raw := []byte(`"` + strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "") + `"`)
		want, err := jsontext.AppendUnquote(nil, raw)
		if got := unquote(raw); err != nil || got != string(want) {
			t.Fatalf("%s gives %q, want %q (%v)", raw, got, want, err)
		}
	})
}
