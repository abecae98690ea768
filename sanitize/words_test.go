package sanitize

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestScansFindEveryByteAtEveryPosition(t *testing.T) {
	const size = 75 // blocks, words and a tail
	for b := range 256 {
		plain, sign := b >= ' ' && b <= '~' || b == '\n' || b == '\t', isDigit(byte(b)) || b == '/' || b == '@'
		for at := range size {
			want := map[bool]int{true: at, false: size}
			for _, filler := range []string{"\t", "\n", " ", "~"} {
				s := strings.Repeat(filler, at) + string([]byte{byte(b)}) + strings.Repeat(filler, size-at-1)
				if plainPrefix(s) != want[!plain] || asciiPrefix(s) != want[b >= utf8.RuneSelf] || b < utf8.RuneSelf && nextSign(s, 0) != want[sign] {
					t.Fatalf("a scan misreads %q", s)
				}
			}
		}
	}
}

func TestOnlyVisibleCharactersAreSkipped(t *testing.T) {
	for first := range 256 {
		for second := range 256 {
			for third := 0x7F; third <= 0xC0; third++ {
				s := string([]byte{byte(first), byte(second), byte(third)})
				_, end := scriptPrefix(s)
				if r, size := utf8.DecodeRuneInString(s); end > 0 && (end != size || r == utf8.RuneError || classify(r) != visible) {
					t.Fatalf("%d bytes of %+q are skipped", end, s)
				}
			}
		}
	}
}

func TestTheShortestShapeIsFoundAtEveryPosition(t *testing.T) {
	const key = "AKIAIOSFODNN7EXAMPLE"
	for n := range 40 {
		for _, filler := range []string{" ", ".", "é", "a.", strings.Repeat("a", n) + "/"} {
			before := strings.Repeat(filler, n)
			if !hasSecretShape(before+key) || !hasSecretShape(before+key+" and more") {
				t.Errorf("missed after %q", before)
			}
			if hasSecretShape(before+"x"+key) || hasSecretShape(before+key[:len(key)-1]+" and more") {
				t.Errorf("found after %q", before)
			}
		}
	}
}

func TestFoldingByRunsEqualsFoldingByCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.OneOf(texts(fragments), rapid.String()).Draw(t, "text")
		if got, want := folded(s), strings.Map(foldValue, s); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
