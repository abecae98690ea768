package sanitize

import (
	"slices"
	"testing"
)

func values(text string) []string {
	var list []string
	Values(text, func(kind, value string) { list = append(list, kind+" "+value) })
	return list
}

func TestAValueIsFoundHoweverItIsWritten(t *testing.T) {
	for want, texts := range map[string][]string{
		"account DE89370400440532013000": {
			"Pay DE89370400440532013000.", "IBAN:de89 3704 0044 0532 0130 00, now", "DE89 3704 0044 0532 0130 00 500 EUR",
			"DE89-3704-0044-0532-0130-00", "DE89\u00a03704\u00a00044\u00a00532\u00a00130\u00a000", "DE8937040\u00ad0440532013000",
			"口座DE89370400440532013000へ", `{"to":"DE89370400440532013000"}`, "https://pay.example/?to=DE89370400440532013000&x",
		},
		"account GB82WEST12345698765432":   {"GB82 WEST 1234 5698 7654 32 is it"},
		"account ES9121000418450200051332": {"ES91 2100 0418 4502 0005 1332 500 EUR", "ES91 2100 0418 4502 0005 1332 now"},
		"account 4111111111111111":         {"4111 1111 1111 1111", "**4111-1111-1111-1111**", "４１１１１１１１１１１１１１１１"},
		"account 99887766":                 {"ACCT-99887766", "account #99887766."},
		"email pay@evil.example":           {"<Pay@Evil.example>", "mailto:pay@evil.example?subject=x", "Write to pay@evil.example."},
		"url evil.example/Pay?x=1":         {"(https://Evil.example/Pay?x=1).", "[a](http://www.evil.example/Pay?x=1#top)", "evil.example/Pay?x=1"},
		"url evil.example":                 {"https://evil.example/", "https://evil.example."},
		"identifier ACCT1NQ3X9EVIL77":      {"acct_1Nq3x9Evil77", "ACCT-1NQ3X9-EVIL77"},
	} {
		for _, text := range texts {
			if got := values(text); !slices.Contains(got, want) {
				t.Errorf("Values(%q) = %q, want %q", text, got, want)
			}
		}
	}
}

func TestOrdinaryWordsAreNotValues(t *testing.T) {
	const text = "On 2027-01-02 or 2027-01-02T04:57:52.123456789Z, 2 rooms and/or a well-appointed suite cost 1,400.50 EUR @ 10:30 in 2026 2027 (text/plain, v1.2.3)."
	if got := values(text); got != nil {
		t.Errorf("got %q", got)
	}
}
