package mandate

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// fillsByTrying tries every way to deal out the units.
func fillsByTrying(units []string, wanted []requirement) bool {
	if len(units) == 0 {
		return !slices.ContainsFunc(wanted, func(r requirement) bool { return r.quantity > 0 })
	}
	for i, r := range wanted {
		if r.quantity > 0 && slices.Contains(r.acceptable, units[0]) {
			rest := slices.Clone(wanted)
			rest[i].quantity--
			if fillsByTrying(units[1:], rest) {
				return true
			}
		}
	}
	return false
}

func TestFillsAgreesWithTrying(t *testing.T) {
	random, filled := rand.New(rand.NewPCG(20, 1)), 0
	item := func() string { return strconv.Itoa(random.IntN(4)) }
	for range 5000 {
		var units []string
		cart, wanted := map[string]int64{}, make([]requirement, 1+random.IntN(4))
		for i := range wanted {
			wanted[i] = requirement{[]string{item(), item(), item()}[:random.IntN(4)], 1 + random.Int64N(2)}
			for range wanted[i].quantity + random.Int64N(20)/19 {
				id := item()
				units, cart[id] = append(units, id), cart[id]+1
			}
		}
		got := fills(cart, wanted)
		if got != fillsByTrying(units, wanted) {
			t.Fatalf("%v for %v: got %v", cart, wanted, got)
		}
		if got {
			filled++
		}
	}
	if filled < 250 {
		t.Errorf("only %d carts were filled", filled)
	}
}

// hardCart is the largest cart, with huge quantities. Its last requirement makes every other one change its item.
func hardCart() (map[string]int64, []requirement) {
	cart, wanted := map[string]int64{}, []requirement{}
	for i := range maxCartLines {
		cart[strconv.Itoa(i)] = MaxAmount
		wanted = append(wanted, requirement{[]string{strconv.Itoa(i), strconv.Itoa(i + 1)}, MaxAmount})
	}
	wanted[maxCartLines-1].acceptable = []string{"0"}
	return cart, wanted
}

func TestFillsTheLargestCart(t *testing.T) {
	if !fills(hardCart()) {
		t.Error("not filled")
	}
}

func BenchmarkLargestCart(b *testing.B) {
	cart, wanted := hardCart()
	for b.Loop() {
		fills(cart, wanted)
	}
}

func TestMinorReadsWhatFormatWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 2))
	for currency := range exponents {
		for range 50 {
			want := random.Int64N(MaxAmount) >> random.IntN(53)
			whole, _, _ := strings.Cut(Format(want, currency), " ")
			if got, err := Minor(whole, currency); got != want || err != nil {
				t.Fatalf("%s %s: got %d, %v", whole, currency, got, err)
			}
		}
	}
	for want, got := range map[string]string{"0.05 USD": Format(5, "USD"), "5 JPY": Format(5, "JPY"), "-1.005 KWD": Format(-1005, "KWD")} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for _, wrong := range []string{"", "-1", "1.005", "1e2", "01", "1,00", " 1", "9999999999999999"} {
		if got, err := Minor(wrong, "USD"); err == nil {
			t.Errorf("%q is %d", wrong, got)
		}
	}
}
