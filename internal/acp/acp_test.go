package acp

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestCardNumbers(t *testing.T) {
	for request, want := range map[string]bool{
		`{"payment_data":{"instrument":{"number":"4242424242424242"}}}`:              true,
		`{"payment_data":{"instrument":{"number":4242424242424242}}}`:                true,
		`{"payment_data":{"instrument":{"id":"tok_5555555555554444"}}}`:              true,
		`{"order_notes":"Use 4242 4242 4242 4242 12 30 123."}`:                       true,
		`{"order_notes":"card 2 of 3: 3782-822463-10005"}`:                           true,
		`{"order_notes":"2 6200000000000005"}`:                                       true,
		`{"order_notes":"\u0034242424242424242"}`:                                    true,
		`{"order_notes":"4242424242424241"}`:                                         false,
		`{"order_notes":"EAN 4006381333931, at 1767225600003"}`:                      false,
		`{"rate":0.4242424242424242}`:                                                false,
		`{"hash":"ab4242424242424242cd"}`:                                            false,
		`{"meta":{"idempotency_key":"4242424242424242"}}`:                            false,
		`{"line_items":[{"id":"4242424242424242"}],"item_ids":["4242424242424242"]}`: false,
		`{"payment_data":{"instrument":{"token":"tok_visa_4242"}}}`:                  false,
	} {
		if got := HasCardNumber(jsontext.Value(request)); got != want {
			t.Errorf("%s: got %v", request, got)
		}
	}
}

func TestRandomIdentifiersAreNoCardNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 3))
	for range 50_000 {
		a, b := random.Uint64(), random.Uint64()
		uuid := fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>52, b&(1<<48-1))
		for _, text := range []string{uuid, strings.ReplaceAll(uuid, "-", "")} {
			if hasCardNumber(text) {
				t.Fatal(text)
			}
		}
	}
}

func TestHide(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"a": 1.0, "payment_data": {"instrument": {"type":"card-on-file","credential":{"token":"spt_123"}} , "b":"token"}}`: `{"a": 1.0, "payment_data": {"instrument": 0 , "b":"token"}}`,
		`{"x":[{"Authentication-Result":{"outcome":"authenticated","cryptogram":"spt_123"}}]}`:                               `{"x":[{"Authentication-Result":0}]}`,
		`{"payment_data":{"\u0074oken":"spt_123"}}`:                                                                          `{"payment_data":{"\u0074oken":0}}`,
		`{"payment_data":"spt_123"}`: `{"payment_data":0}`,
	} {
		got, secrets := Hide(jsontext.Value(arguments), func(jsontext.Value) jsontext.Value { return jsontext.Value("0") })
		if string(got) != want || !slices.Equal(secrets, []string{"spt_123"}) {
			t.Errorf("%s: got %s and %q", arguments, got, secrets)
		}
	}
}

func TestReadArguments(t *testing.T) {
	for _, wrong := range []string{`{"id":"a","ID":"b"}`, `{"id":7}`, `{"id":"a","payload":"{\"token\":\"spt_123\"}"}`} {
		if _, err := ReadArguments(jsontext.Value(wrong)); err == nil || strings.Contains(err.Error(), "spt_123") {
			t.Errorf("%s: got %v", wrong, err)
		}
	}
}

func TestReadCheckout(t *testing.T) {
	read := func(rest string) *Cart {
		id, cart := ReadCheckout(jsontext.Value(`{"id":"c","line_items":[{"item":{"id":"i"},"quantity":2}],` + rest + `}`))
		if id != "c" {
			t.Errorf("%s: the id is %q", rest, id)
		}
		return cart
	}
	const total = `"totals":[{"type":"subtotal","amount":1},{"type":"total","amount":430}]`
	yen := read(`"currency":"jpy","fulfillment_options":[{"totals":[{"type":"total","amount":9}]}],` + total)
	if got := fmt.Sprint(yen.Rows()); got != "[{2 × i } {Total 430 JPY}]" {
		t.Errorf("got %s", got)
	}
	at := func(city string) *Cart {
		return read(`"currency":"JPY","fulfillment_details":{"address":{"city":"` + city + `"}},` + total)
	}
	if !yen.Same(at("Kyoto")) || at("Kyoto").Same(at("Osaka")) || yen.Same(read(`"currency":"usd",`+total)) || yen.Same(nil) {
		t.Error("carts are compared wrongly")
	}
	for _, unpayable := range []string{
		`"currency":"usd"`, `"currency":"points",` + total, `"currency":"usd","totals":[{"type":"total","amount":4.3}]`,
		`"currency":"usd","totals":[{"type":"total","amount":1},{"type":"total","amount":2}]`,
	} {
		if cart := read(unpayable); cart != nil {
			t.Errorf("%s: got %+v", unpayable, cart)
		}
	}
}

// Spelling out each of these paths would copy a terabyte.
func TestAHugeNameHidesNoCardNumber(t *testing.T) {
	padding := `{"` + strings.Repeat("n", 2<<20) + `":[` + strings.Repeat("1,", 500_000) + `1]`
	if HasCardNumber([]byte(padding+`}`)) || !HasCardNumber([]byte(padding+`,"note":"4242424242424242"}`)) {
		t.Error("the padding changed the answer")
	}
}
