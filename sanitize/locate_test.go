package sanitize

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestLocateFindsEachValueWhereItIsWritten(t *testing.T) {
	words := []string{
		"DE89 3704 0044 0532 0130 00", "de89370400440532013000", "９９８８７７６６", "9988\u200b7766", "Bob@Example.com.", "https://www.example.com/pay?to=12345678",
		"ACCT-99887766", "2026-01-02", "1234", "é", "\xff", "\u00a0", " ", " ", "\n", `"`, ",", "pay",
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		var b strings.Builder
		for range rng.IntN(8) {
			b.WriteString(words[rng.IntN(len(words))])
		}
		text := b.String()
		var want, got []string
		Values(text, func(_, value string) { want = append(want, value) })
		for _, found := range Locate(text, func(string) bool { return true }) {
			got = append(got, found.Value)
			there := false
			Values(text[found.Start:found.End], func(_, value string) { there = there || value == found.Value })
			if !there {
				t.Fatalf("in %q, %s is not at %q", text, found.Value, text[found.Start:found.End])
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("in %q: located %q, want %q", text, got, want)
		}
	}
}
