package mandate

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

const vectorFolder = "../../../shared/ap2/"

// A vector was made with AP2's SDK. Want is model-labelled.
type vector struct {
	Name, Mandate, Why, Aud, Currency, Payee, After string
	Kind                                            Kind
	Want                                            bool
	Now, Amount, Spent, Uses, LastUsed              int64
	CheckoutHash, OpenCheckoutHash                  string
}

func readVectors(t testing.TB) (*Trust, []vector) {
	lines, err := os.ReadFile(vectorFolder + "ap2-vectors.jsonl")
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("../shared is absent")
	}
	var vectors []vector
	for line := range bytes.Lines(lines) {
		var v vector
		if err := json.Unmarshal(line, &v, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatal(err)
		}
		vectors = append(vectors, v)
	}
	keys := func(name string) Keys {
		raw, err := os.ReadFile(vectorFolder + name)
		if err != nil {
			t.Fatal(err)
		}
		return mustKeys(string(raw))
	}
	return &Trust{Roots: []Root{{Keys: keys("ap2-roots.jwks"), User: orla}}, Merchants: keys("ap2-merchant.jwks")}, vectors
}

// use verifies a vector, and spends it from usage.
func (v vector) use(trust *Trust, usage map[string]Usage) (Mandate, error) {
	now := time.Unix(v.Now, 0)
	m, err := trust.Verify(v.Mandate, Expect{User: orla, Audiences: []string{v.Aud}, Now: now})
	for _, a := range m.Allowances {
		u, used := usage[a.ID]
		if !used && v.Uses > 0 {
			u = Usage{Uses: v.Uses, Spent: v.Spent, Last: time.Unix(v.LastUsed, 0)}
		}
		if err == nil {
			usage[a.ID], err = a.Spend(u, m.Amount, now)
		}
	}
	return m, err
}

func TestVectors(t *testing.T) {
	trust, vectors := readVectors(t)
	if len(vectors) != 28 {
		t.Fatalf("%d vectors", len(vectors))
	}
	named := func(name string) vector {
		return vectors[slices.IndexFunc(vectors, func(v vector) bool { return v.Name == name })]
	}
	for _, v := range vectors {
		t.Run(v.Name, func(t *testing.T) {
			usage := map[string]Usage{}
			if v.After != "" {
				for _, first := range []struct {
					vector
					usage map[string]Usage
				}{{v, map[string]Usage{}}, {named(v.After), usage}} {
					if _, err := first.use(trust, first.usage); err != nil {
						t.Fatalf("%s alone: %v", first.Name, err)
					}
				}
			}
			m, err := v.use(trust, usage)
			if (err == nil) != v.Want {
				t.Fatalf("got %v, but: %s", err, v.Why)
			}
			if err != nil {
				t.Log(err)
				return
			}
			if m.Kind != v.Kind || m.Amount != v.Amount || m.Currency != v.Currency || m.Payee != v.Payee || v.CheckoutHash != "" && m.Checkout != v.CheckoutHash {
				t.Errorf("got %+v", m)
			}
			if v.OpenCheckoutHash != "" {
				checkout, _ := named("checkout-line-items").use(trust, usage)
				if err := checkout.Covers(m); err != nil || !slices.Equal(m.References, []string{v.OpenCheckoutHash}) {
					t.Errorf("references %v: %v", m.References, err)
				}
			}
		})
	}
}
