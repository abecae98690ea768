package proxy

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/tokens"
)

func TestAuthoritySurvivesEncoding(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		return strings.Repeat([]string{"a", " ", "\x00", "é", "\xff"}[rng.IntN(5)], rng.IntN(200))
	}
	for range 500 {
		want := &authority{
			Ticket: ticket{Agent: text(), ID: randomKey(), Memory: randomKey(), Subject: randomKey(), Chain: text()},
			Call:   text(), Scopes: tokens.NewScopes([]string{"", "a", "b:c a"}[rng.IntN(3)]), Expiry: time.UnixMicro(rng.Int64N(1 << 52)),
			From: origin{
				Subject: tokens.Subject{Issuer: text(), ID: text()}, Claims: []byte(text()), Token: text(), Client: text(), FormerID: text(),
				IssuedAt: time.UnixMicro(rng.Int64N(1 << 52)), Path: []string{"travel", "hotels", "a-b"}[:1+rng.IntN(3)],
			},
		}
		for range rng.IntN(4) {
			want.Ticket.Above = append(want.Ticket.Above, randomKey())
		}
		if got := decodeAuthority(want.encode()); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	// A token with no iat counts as older than any revocation.
	if got := decodeAuthority(new(authority).encode()); !got.From.IssuedAt.IsZero() {
		t.Errorf("no time became %v", got.From.IssuedAt)
	}
	// A field that is added must be encoded too.
	if n := reflect.TypeFor[authority]().NumField() + reflect.TypeFor[origin]().NumField() + reflect.TypeFor[ticket]().NumField(); n != 18 {
		t.Errorf("there are %d fields, and this test fills 18", n)
	}
}

func TestWithoutIsSetDifference(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	set := func() (names []string) {
		for range rng.IntN(8) {
			names = with(names, []string{"a", "ab", "b", "c", "c-1", "d"}[rng.IntN(6)])
		}
		return names
	}
	for range 1000 {
		a, b := set(), set()
		want := slices.DeleteFunc(sorted(slices.Clone(a)), func(s string) bool { return slices.Contains(b, s) })
		if got := without(a, b); !slices.Equal(got, want) {
			t.Fatalf("%q without %q is %q", a, b, got)
		}
	}
}
