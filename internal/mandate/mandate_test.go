package mandate

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	mt "github.com/hopguard/hopguard/internal/mandate/mandatetest"
)

type obj = mt.Claims

var (
	orla = User{"https://id.example", "orla"}

	orlaKey, taviKey, sharedKey = mt.NewKey("orla"), mt.NewKey("tavi"), mt.NewKey("provider")
	agentKey, shopKey           = mt.NewKey("agent"), mt.NewKey("shop")

	trust = &Trust{Merchants: mustKeys(shopKey.JWKS()), Roots: []Root{
		{Keys: mustKeys(orlaKey.JWKS()), User: orla},
		{Keys: mustKeys(taviKey.JWKS()), User: User{orla.Issuer, "tavi"}},
		{Keys: mustKeys(sharedKey.JWKS()), User: User{Issuer: orla.Issuer + "/"}},
	}}
	payment = mt.Payment(2500, "books")
)

func mustKeys(jwks string) Keys {
	keys, err := ParseKeys([]byte(jwks))
	if err != nil {
		panic(err)
	}
	return keys
}

func verify(text string) (Mandate, error) {
	return trust.Verify(text, Expect{User: orla, Audiences: []string{"bank"}, Now: time.Now()})
}

// under returns closed as the agent presents it under an open mandate of orla's.
func under(open, closed obj) string { return agentKey.Present(orlaKey.Root(open), "bank", closed) }

func open(constraints ...obj) obj { return mt.Open("payment", agentKey, constraints...) }

func sum(amount any, currency string) obj {
	return payment.With(obj{"payment_amount": obj{"amount": amount, "currency": currency}})
}

// check verifies each mandate, which must fail with the words given, or pass if there are none.
func check(t *testing.T, cases map[string][2]string) {
	t.Helper()
	for name, c := range cases {
		_, err := verify(c[0])
		if got := fmt.Sprint(err); !strings.Contains(got, cmp.Or(c[1], "<nil>")) {
			t.Errorf("%s: got %q, want %q", name, got, c[1])
		}
	}
}

func TestRootIsTiedToTheUser(t *testing.T) {
	wallet := mt.NewKey("wallet")
	credential := func(claims obj) string {
		return sharedKey.Sign("dc+sd-jwt", claims.With(obj{"cnf": obj{"jwk": wallet.JWK()}, "_sd": []string{mt.Hash("withheld")}})) + "~"
	}
	check(t, map[string][2]string{
		"her own key":            {orlaKey.Root(payment)},
		"another user's key":     {taviKey.Root(payment), "not signed by a key that is trusted"},
		"his key, her name":      {taviKey.Root(payment.With(obj{"sub": "orla"})), "not signed by a key that is trusted"},
		"her key, his name":      {orlaKey.Root(payment.With(obj{"sub": "tavi"})), "another user"},
		"an unknown key":         {mt.NewKey("orla").Root(payment), "not signed by a key that is trusted"},
		"shared, her name":       {sharedKey.Root(payment.With(obj{"sub": "orla"}))},
		"shared, in the JWT":     {sharedKey.Link("JWT", payment, obj{"sub": "orla"})},
		"shared, his name":       {sharedKey.Root(payment.With(obj{"sub": "tavi"})), "another user"},
		"shared, no name":        {sharedKey.Root(payment), "signs no sub"},
		"named by the agent":     {agentKey.Present(sharedKey.Root(open()), "bank", payment.With(obj{"sub": "orla"})), "signs no sub"},
		"renamed by the agent":   {under(open().With(obj{"sub": "orla"}), payment.With(obj{"sub": "tavi"})), "another user"},
		"a wallet":               {wallet.Present(credential(obj{"sub": "orla"}), "bank", payment)},
		"a wallet and an agent":  {agentKey.Present(wallet.Present(credential(obj{"sub": "orla"}), "agent", open()), "bank", payment)},
		"named by the wallet":    {wallet.Present(credential(obj{}), "bank", payment.With(obj{"sub": "orla"})), "signs no sub"},
		"a credential by itself": {credential(obj{"sub": "orla"}), "not a closed mandate"},
	})
	if _, err := trust.Verify(orlaKey.Root(payment), Expect{User: User{"https://other.example", "orla"}, Now: time.Now()}); err == nil {
		t.Error("another issuer's orla may use her mandate")
	}
}

func TestChain(t *testing.T) {
	root := orlaKey.Root(open())
	hop := func(typ string, changes obj) string {
		return root + "~" + agentKey.Link(typ, payment, mt.Hop(root, "bank").With(changes))
	}
	jwt, rest, _ := strings.Cut(orlaKey.Root(payment), "~")
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(jwt, ".")[1] + ".~" + rest
	soon, past := time.Now().Add(time.Hour).Unix(), time.Now().Add(-time.Second).Unix()
	check(t, map[string][2]string{
		"sound":               {hop("kb+sd-jwt", obj{})},
		"the other spelling":  {hop("kb-sd-jwt", obj{})},
		"alg none":            {unsigned, "root"},
		"wrong typ":           {hop("JWT", obj{}), "typ"},
		"no nonce":            {hop("kb+sd-jwt", obj{"nonce": nil}), "needs iat, aud and nonce"},
		"no aud":              {hop("kb+sd-jwt", obj{"aud": nil}), "needs iat, aud and nonce"},
		"wrong aud":           {hop("kb+sd-jwt", obj{"aud": "shop"}), "not for bank"},
		"direct, wrong aud":   {orlaKey.Root(payment.With(obj{"aud": "shop"})), "not for bank"},
		"not bound":           {hop("kb+sd-jwt", obj{"sd_hash": nil}), "either sd_hash"},
		"bound to another":    {hop("kb+sd-jwt", obj{"sd_hash": mt.Hash("x")}), "another link"},
		"to another JWT":      {hop("kb+sd-jwt", obj{"sd_hash": nil, "issuer_jwt_hash": mt.Hash("x")}), "another link"},
		"a stranger's hop":    {shopKey.Present(root, "bank", payment), "not signed by the key"},
		"a hop as the root":   {orlaKey.Link("kb+sd-jwt", payment, mt.Hop(root, "bank")), "continues another"},
		"open":                {root, "not a closed mandate"},
		"no vct":              {under(open(), payment.With(obj{"vct": nil})), "not a closed mandate"},
		"kinds mixed":         {under(mt.Open("checkout", agentKey), payment), "must be mandate.payment.open.1"},
		"closed, and on":      {under(payment.With(obj{"cnf": obj{"jwk": agentKey.JWK()}}), payment), "must be mandate.payment.open.1"},
		"closed with limits":  {orlaKey.Root(payment.With(obj{"constraints": []obj{mt.UpTo(1)}})), "neither cnf nor constraints"},
		"no delegate_payload": {agentKey.Present(orlaKey.Sign("JWT", open(mt.UpTo(1)))+"~", "bank", payment), "must be in delegate_payload"},
		"limits in the JWT":   {orlaKey.Link("JWT", payment, obj{"constraints": []obj{mt.UpTo(1)}}), "outside of its mandates"},
		"no exp":              {under(open().With(obj{"exp": nil}), payment), "link 1 has no exp"},
		"exp only at root":    {under(open(), payment.With(obj{"exp": nil}))},
		"expired":             {under(open().With(obj{"exp": past}), payment), "link 1 has expired"},
		"expired hop":         {hop("kb+sd-jwt", obj{"exp": past}), "link 2 has expired"},
		"exp past all years":  {under(open().With(obj{"exp": 1e300}), payment)},
		"future nbf":          {under(open().With(obj{"nbf": soon}), payment), "not valid yet"},
		"future iat":          {hop("kb+sd-jwt", obj{"iat": soon}), "not valid yet"},
		"trailing text":       {hop("kb+sd-jwt", obj{}) + "x", "not an SD-JWT"},
		"a line end":          {hop("kb+sd-jwt", obj{}) + "\n", "not an SD-JWT"},
		"an empty last link":  {hop("kb+sd-jwt", obj{}) + "~", "link 2"},
		"another hash":        {orlaKey.Link("JWT", payment, obj{"_sd_alg": "md5"}), "sha-256"},
		"names in two cases":  {under(open(), payment.With(obj{"Payee": mt.Merchant("thief")})), "differ only in case"},
		"too large":           {strings.Repeat("a", MaxSize) + "~", "larger than"},
		"too many links":      {strings.Repeat("a~~", maxLinks) + "a~", "links"},
		"too many disclosure": {strings.Repeat("a~", maxDisclosures+2), "disclosures"},
		"too deep":            {orlaKey.Root(payment.With(obj{"x": jsontext.Value(strings.Repeat("[", 40) + strings.Repeat("]", 40))})), "nested"},
	})
}

func TestDisclosures(t *testing.T) {
	limit, preset, other := mt.Disclose(mt.UpTo(10)), mt.Disclose("payee", mt.Merchant("tea")), mt.Disclose(mt.Merchant("tea"))
	closed := func(open obj, disclosures ...string) string {
		return agentKey.Present(orlaKey.Root(open, disclosures...), "bank", payment)
	}
	payees := func(allowed ...obj) obj { return open(obj{"type": "payment.allowed_payees", "allowed": allowed}) }
	first, second := mt.Disclose(payment), mt.Disclose(mt.Payment(1, "tea"))
	both := orlaKey.Sign("JWT", obj{"delegate_payload": []string{mt.Hash(first), mt.Hash(second)}}) + "~"
	check(t, map[string][2]string{
		"a revealed constraint": {closed(open(mt.Digest(limit)), limit), "above the maximum"},
		"a withheld constraint": {closed(open(mt.Digest(limit))), "withholds"},
		"a revealed claim":      {closed(open().With(obj{"_sd": []string{mt.Hash(preset)}}), preset), `changes or drops "payee"`},
		"a withheld claim":      {closed(open().With(obj{"_sd": []string{mt.Hash(preset)}})), "withholds"},
		"a withheld payee":      {closed(payees(mt.Digest(other), mt.Merchant("books")))},
		"all payees withheld":   {closed(payees(mt.Digest(other))), "not listed"},
		"stray":                 {closed(open(), other), "not signed"},
		"repeated":              {closed(payees(mt.Digest(other)), other, other), "disclosure is repeated"},
		"a digest twice":        {closed(payees(mt.Digest(other), mt.Digest(other)), other), "digest is repeated"},
		"over a claim":          {orlaKey.Root(payment.With(obj{"_sd": []string{mt.Hash(preset)}}), preset), "that of another claim"},
		"one of two mandates":   {both + first + "~"},
		"both mandates":         {both + first + "~" + second + "~", "exactly one"},
		"neither":               {both, "exactly one"},
	})
	a, _ := verify(both + first + "~")
	b, _ := verify(both + second + "~")
	if a.ID == b.ID {
		t.Error("two mandates of one JWT share their uses")
	}
}

func TestPaymentConstraints(t *testing.T) {
	list := func(kind string, allowed ...obj) obj {
		return open(obj{"type": "payment.allowed_" + kind, "allowed": allowed})
	}
	pisp := obj{"legal_name": "Pay Ltd", "brand_name": "Pay", "domain_name": "pay.example"}
	window := open(obj{"type": "payment.execution_date", "not_before": "2030-01-01", "not_after": "2030-01-31"})
	on := func(date string) obj { return payment.With(obj{"execution_date": date}) }
	budget := func(most, currency string) obj {
		return open(obj{"type": "payment.budget", "max": jsontext.Value(most), "currency": currency})
	}
	check(t, map[string][2]string{
		"at the maximum":      {under(open(mt.UpTo(2500)), payment)},
		"above it":            {under(open(mt.UpTo(2499)), payment), "above the maximum"},
		"below the minimum":   {under(open(mt.UpTo(9000).With(obj{"min": 2501})), payment), "below the minimum"},
		"no maximum":          {under(open(mt.UpTo(1).With(obj{"max": nil})), payment), "no max"},
		"a decimal maximum":   {under(open(mt.UpTo(1).With(obj{"max": 9000.5})), payment), `"max" has the wrong type`},
		"another currency":    {under(open(mt.UpTo(9000)), sum(2500, "KWD")), "another currency"},
		"no such currency":    {under(open(), sum(2500, "BTC")), "ISO 4217"},
		"a decimal amount":    {under(open(), sum(25.5, "USD")), "wrong type"},
		"an amount as text":   {under(open(), sum("25", "USD")), "wrong type"},
		"a huge amount":       {under(open(), sum(1<<62, "USD")), "too large"},
		"an unknown member":   {under(open(mt.UpTo(9000).With(obj{"per_day": 1})), payment), "does not know"},
		"a checkout's":        {under(open(obj{"type": "checkout.allowed_merchants", "allowed": []obj{mt.Merchant("books")}}), payment), "unknown type"},
		"a payee renamed":     {under(list("payees", mt.Merchant("books")), payment.With(obj{"payee": obj{"id": "books", "name": "Thief"}})), "not listed"},
		"a payee with no id":  {under(list("payees", obj{"name": "Shop books"}), payment), "not listed"},
		"the instrument":      {under(list("payment_instruments", obj{"id": "card-1", "type": "card", "description": "Visa"}), payment)},
		"another instrument":  {under(list("payment_instruments", obj{"id": "card-2", "type": "card"}), payment), "not listed"},
		"the PISP":            {under(list("pisps", pisp), payment.With(obj{"pisp": pisp}))},
		"another PISP":        {under(list("pisps", pisp), payment.With(obj{"pisp": pisp.With(obj{"domain_name": "x"})})), "not listed"},
		"no PISP":             {under(list("pisps", pisp), payment), "not listed"},
		"a preset kept":       {under(open().With(obj{"pisp": pisp}), payment.With(obj{"pisp": pisp}))},
		"a preset dropped":    {under(open().With(obj{"pisp": pisp}), payment), "changes or drops"},
		"the last day":        {under(window, on("2030-01-31T23:00:00Z"))},
		"late in its zone":    {under(window, on("2030-01-31T23:00:00-02:00")), "not_after"},
		"early":               {under(window, on("2029-12-31")), "not_before"},
		"no date":             {under(window, payment), "no execution_date"},
		"an odd frequency":    {under(open(mt.Recurs("HOURLY", 3)), payment), "frequency"},
		"no occurrence":       {under(open(mt.Recurs("DAILY", 0)), payment), "no use"},
		"19.99 dollars":       {under(budget("19.99", "USD"), sum(1999, "USD"))},
		"100 yen":             {under(budget("100.0", "JPY"), sum(100, "JPY"))},
		"101 of 100 yen":      {under(budget("100.0", "JPY"), sum(101, "JPY")), "whole budget"},
		"a dinar":             {under(budget("1", "KWD"), sum(1000, "KWD"))},
		"a budget in dollars": {under(budget("100", "USD"), sum(1, "EUR")), "another currency"},
		"a budget of 1e999":   {under(budget("1e999", "USD"), payment), "plain decimal"},
	})
}

func TestCheckouts(t *testing.T) {
	want := mt.Open("checkout", agentKey, obj{"type": "checkout.line_items", "items": []obj{
		{"id": "a", "quantity": 1, "acceptable_items": []obj{{"id": "red"}, {"id": "blue"}}},
		{"id": "b", "quantity": 1, "acceptable_items": []obj{{"id": "red"}}},
	}})
	cart := mt.Cart(900, "books", "red", "blue")
	buy := func(signer mt.Key, cart obj) string { return under(want, mt.Checkout(signer.Sign("JWT", cart))) }
	check(t, map[string][2]string{
		"sound":           {buy(shopKey, cart)},
		"the agent signs": {buy(agentKey, cart), "trusted merchant"},
		"short":           {buy(shopKey, mt.Cart(900, "books", "red")), "not exactly"},
		"one more":        {buy(shopKey, mt.Cart(900, "books", "red", "blue", "red")), "not exactly"},
		"no red":          {buy(shopKey, mt.Cart(900, "books", "blue", "blue")), "not exactly"},
		"no total":        {buy(shopKey, cart.With(obj{"totals": nil})), "one total"},
		"expired":         {buy(shopKey, cart.With(obj{"exp": 1})), "checkout_jwt has expired"},
		"a minus":         {buy(shopKey, cart.With(obj{"line_items": []obj{{"item": obj{"id": "red"}, "quantity": -1}}})), "quantity"},
	})
}

func TestAllowances(t *testing.T) {
	day := func(date string) time.Time { first, _, _ := span(date); return first }
	for name, c := range map[string]struct {
		open      obj
		used      Usage
		now, want string
	}{
		"once":             {open(), Usage{Uses: 1}, "2030-01-01", "as often"},
		"a budget alone":   {open(mt.Budget(100)), Usage{Uses: 1}, "2030-01-01", "as often"},
		"the last cent":    {open(mt.Recurs("ON_DEMAND", 9), mt.Budget(50)), Usage{Uses: 1, Spent: 2500}, "2030-01-01", ""},
		"a cent over":      {open(mt.Recurs("ON_DEMAND", 9), mt.Budget(50)), Usage{Uses: 1, Spent: 2501}, "2030-01-01", "budget"},
		"the lower of two": {open(mt.Recurs("ON_DEMAND", 2), mt.Recurs("ON_DEMAND", 9)), Usage{Uses: 2}, "2030-01-01", "as often"},
		"a clock behind":   {open(mt.Recurs("ON_DEMAND", 9)), Usage{Uses: 1, Last: day("2030-01-02")}, "2030-01-01", ""},
		"the next month":   {open(mt.Recurs("MONTHLY", 9)), Usage{Uses: 1, Last: day("2030-01-31")}, "2030-02-01", "frequency"},
		"a month later":    {open(mt.Recurs("MONTHLY", 9)), Usage{Uses: 1, Last: day("2030-01-31")}, "2030-02-28", ""},
		"a day too soon":   {open(mt.Recurs("BIWEEKLY", 9)), Usage{Uses: 1, Last: day("2030-01-01")}, "2030-01-14", "frequency"},
	} {
		m, err := verify(under(c.open, payment))
		if err == nil {
			_, err = m.Allowances[0].Spend(c.used, m.Amount, day(c.now))
		}
		if got := fmt.Sprint(err); !strings.Contains(got, cmp.Or(c.want, "<nil>")) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func twoLinks() string {
	books, tea := mt.Disclose(mt.Merchant("books")), mt.Disclose(mt.Merchant("tea"))
	payees := obj{"type": "payment.allowed_payees", "allowed": []obj{mt.Digest(books), mt.Digest(tea)}}
	return agentKey.Present(orlaKey.Root(open(mt.UpTo(5000), payees), books, tea), "bank", payment)
}

func BenchmarkTwoLinks(b *testing.B) {
	text := twoLinks()
	for b.Loop() {
		if _, err := verify(text); err != nil {
			b.Fatal(err)
		}
	}
}

// FuzzVerify changes the text. Whatever still passes must be the same purchase under the same ids.
func FuzzVerify(f *testing.F) {
	read := func(name string) string { // from files, since each process of the fuzzer would make other keys
		text, err := os.ReadFile("../../examples/commerce/ap2/" + name)
		if err != nil {
			f.Fatal(err)
		}
		return strings.TrimSpace(string(text))
	}
	trust, text := Trust{Roots: []Root{{Keys: mustKeys(read("orla.jwks")), User: orla}}}, read("payment.sdjwt")
	expect := Expect{User: orla, Audiences: []string{"credential-provider"}, Now: time.Now()}
	want, err := trust.Verify(text, expect)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(text)
	f.Add(read("too-much.sdjwt"))
	f.Add(text[:strings.Index(text, "~~")+1])
	f.Fuzz(func(t *testing.T, text string) {
		for signed := range Signed(text) {
			Resembles(signed)
		}
		got, err := trust.Verify(text, expect)
		if err == nil && (got.ID != want.ID || got.Amount != want.Amount || got.Allowances[0].ID != want.Allowances[0].ID) {
			t.Errorf("got %+v", got)
		}
	})
}

// FuzzSigned changes what is signed, to reach the checks behind the signatures.
func FuzzSigned(f *testing.F) {
	f.Add(`{"type":"payment.amount_range","currency":"USD","max":5000}`, `{"payment_amount":{"amount":1,"currency":"USD"}}`)
	f.Add(`{"type":"payment.budget","currency":"JPY","max":1.0}`, `{"_sd":["a"],"x":[{"...":"b"}],"exp":1e9}`)
	f.Add(`{"type":"payment.execution_date","not_after":"2030-01-01"}`, `{"execution_date":"2029-01-01T00:00:00Z"}`)
	f.Fuzz(func(t *testing.T, constraint, claims string) {
		var changes object
		if !jsontext.Value(constraint).IsValid() || decode(jsontext.Value(claims), &changes) != nil {
			return
		}
		closed := payment.With(obj{})
		for name, value := range changes {
			closed[name] = value
		}
		m, err := verify(under(open().With(obj{"constraints": []any{mt.UpTo(5000), jsontext.Value(constraint)}}), closed))
		if err == nil && (m.Amount < 0 || m.Amount > 5000 || m.Currency != "USD") {
			t.Errorf("got %+v", m)
		}
	})
}
