package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

const (
	createTool, getTool, updateTool = "create_checkout_session", "get_checkout_session", "update_checkout_session"
	completeTool, cancelTool        = "complete_checkout_session", "cancel_checkout_session"

	paymentToken, cryptogram = "spt_1QvWx9SecretToken", "AJkBBkhgQQAAAE4gSEJydQAAAAA"
	paymentData              = `{"payment_data":{"handler_id":"card_tokenized","instrument":{"type":"card","credential":{"type":"spt","token":"` + paymentToken + `"}}},` +
		`"authentication_result":{"outcome":"authenticated","outcome_details":{"three_ds_cryptogram":"` + cryptogram + `"}}}`
)

// A merchant keeps checkouts of one item, which costs what `price` in the payload
// says. As ACP demands, it answers a repeated idempotency key as it did the first time.
type merchant struct {
	*harness.Server
	wrap func(session string) string // makes the tool's result

	mu      sync.Mutex
	prices  map[string]string
	answers map[string]string
	before  map[string]func(*harness.Call) (answered bool) // by tool
}

func newMerchant(t *testing.T, stateless bool) *merchant {
	m := &merchant{
		Server: harness.NewServer(t, nil, &mcp.StreamableHTTPOptions{Stateless: stateless}, createTool, getTool, updateTool, completeTool, cancelTool, "delegate_payment"),
		wrap:   func(session string) string { return session },
		prices: map[string]string{}, answers: map[string]string{}, before: map[string]func(*harness.Call) bool{},
	}
	m.Answer("tools/call", m.answer)
	return m
}

func (m *merchant) answer(c *harness.Call) {
	tool, arguments := c.Params.Str("name"), c.Params.Get("arguments")
	m.mu.Lock()
	before := m.before[tool]
	m.mu.Unlock()
	if before != nil && before(c) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	id, key := cmp.Or(arguments.Str("id"), fmt.Sprint("cs_", len(m.prices)+1)), arguments.Str("meta.idempotency_key")
	if key == "" || m.answers[key] == "" {
		m.prices[id] = cmp.Or(arguments.Str("payload.price"), m.prices[id], "430")
		m.answers[key] = fmt.Sprintf(`{"id":%q,"status":%q,"currency":"usd","fulfillment_details":{"address":{"name":"Orla","line_one":"1 Mill Lane","city":"Cork"}},`+
			`"line_items":[{"item":{"id":"i1"},"name":"Denim <b>jacket</b>","quantity":2,"totals":[{"type":"total","amount":%s}]}],"totals":[{"type":"total","amount":%[3]s}]}`,
			id, cmp.Or(map[string]string{completeTool: "completed", cancelTool: "canceled"}[tool], "ready_for_payment"), m.prices[id])
	}
	c.Result(m.wrap(m.answers[key]))
}

func (m *merchant) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// on has f see each call to a tool first. It reports whether it has answered.
func (m *merchant) on(tool string, f func(*harness.Call) bool) { m.with(func() { m.before[tool] = f }) }

// tools returns the names of those that were called since the last time.
func (m *merchant) tools() string {
	var names []string
	for _, c := range m.Got("tools/call") {
		names = append(names, strings.TrimSuffix(c.Params.Str("name"), "_checkout_session"))
	}
	m.Reset()
	return strings.Join(names, " ")
}

// A shopWorld is examples/commerce/acp in front of a merchant.
type shopWorld struct {
	*toolWorld
	shop *merchant
}

func shopStart(t *testing.T, stateless bool, more string) *shopWorld {
	t.Parallel()
	shop := newMerchant(t, stateless)
	return &shopWorld{&toolWorld{Proxy: commerceExample(t, "acp", more, "https://shop.example.com/mcp", shop.URL).Start()}, shop}
}

func (w *shopWorld) shopper(t *testing.T, user string) harness.MCPCaller {
	return w.MCP("shop", w.Token(user, "shop")).Session(t, `{}`)
}

func checkoutArguments(id, key, payload string) string {
	meta := `{"api_version":"2026-04-17"}`
	if key != "" {
		meta = `{"api_version":"2026-04-17","idempotency_key":"` + key + `"}`
	}
	return strings.Replace(fmt.Sprintf(`{"meta":%s,"id":%q,"payload":%s}`, meta, id, payload), `"id":"",`, "", 1)
}

func (w *shopWorld) wantTools(t *testing.T, want string) {
	t.Helper()
	if got := w.shop.tools(); got != want {
		t.Fatalf("the merchant got %q, want %q", got, want)
	}
}

func TestTheSpecificationsCheckoutExamples(t *testing.T) {
	w := shopStart(t, false, "")
	file, err := os.ReadFile("testdata/acp/examples.json")
	if err != nil {
		t.Fatal(err)
	}
	examples, c := harness.JSON(file), w.shopper(t, "orla")
	answerWith := func(tool, example string) {
		w.shop.on(tool, func(c *harness.Call) bool {
			c.Result(string(examples.Get(example + "_response.result")))
			return true
		})
	}
	same := func(a, b harness.JSON) bool {
		return strings.Join(strings.Fields(string(a)), "") == strings.Join(strings.Fields(string(b)), "")
	}
	for _, tool := range []string{createTool, getTool, updateTool, completeTool, cancelTool} {
		answerWith(tool, tool)
		w.shop.Reset()
		request := examples.Get(tool + "_request")
		r := c.Post(string(request)).Last()
		if tool == completeTool {
			w.wantTools(t, "")
			cardsWant(t, w.Run("approvals", "show", r.Hold()), "1 × Vintage Denim Jacket  3.30 USD", "Total  8.30 USD", "John Doe, 1234 Chat Road")
			answerWith(getTool, updateTool)
			w.approve(t, r.Hold(), "done")
			r = c.Post(string(request)).Last()
		}
		calls := w.shop.Got("tools/call")
		if got := calls[len(calls)-1].Params; !same(got, request.Get("params")) {
			t.Errorf("%s: the merchant got %s", tool, got)
		}
		want := examples.Get(tool + "_response.result")
		for _, member := range []string{"id", "status", "line_items", "totals", "capabilities", "links", "order", "fulfillment_options"} {
			if got := r.Body.Get("result." + member); !same(got, want.Get(member)) {
				t.Errorf("%s: %s is %s", tool, member, got)
			}
		}
	}
	for _, example := range []string{"error_invalid_request", "error_payment_declined"} {
		w.shop.on(createTool, func(c *harness.Call) bool {
			c.Message(`{"jsonrpc":"2.0","id":1,"error":` + strings.ReplaceAll(string(examples.Get(example+".error")), "\n", "") + `}`)
			return true
		})
		if r := c.Call(createTool, checkoutArguments("", "", `{}`)); !same(r.Body.Get("error"), examples.Get(example+".error")) {
			t.Errorf("%s: got %s", example, r)
		}
	}
}

func TestOnlyACompletionIsHeldInEveryFormOfResult(t *testing.T) {
	for name, wrap := range map[string]func(string) string{
		"bare":       func(s string) string { return s },
		"structured": func(s string) string { return `{"content":[],"structuredContent":` + s + `}` },
		"text":       func(s string) string { return `{"content":[{"type":"text","text":` + harness.Quote(s) + `}]}` },
	} {
		t.Run(name, func(t *testing.T) {
			w := shopStart(t, name != "bare", "")
			w.shop.with(func() { w.shop.wrap = wrap })
			c := w.shopper(t, "orla")
			if name == "text" {
				c = w.MCP("shop", c.Token).Stateless(`{}`)
			}
			c.Call(createTool, checkoutArguments("", "k1", `{}`)).OK(t)
			c.Call(updateTool, checkoutArguments("cs_1", "k2", `{"price":830}`)).OK(t)
			signed := `{"meta":{"api_version":"2026-04-17","idempotency_key":"k3","signature":"c2ln"},"id":"cs_1","payload":{"z": 1.50, "a": "\u00e9\u200b"}}`
			r := c.Call(completeTool, signed)
			w.wantTools(t, "create update")
			if raw := w.Record(r.Call).Raw; raw.Str("amount") != "830" || raw.Str("currency") != "USD" || raw.Str("payee") != "shop" {
				t.Errorf("recorded %s", raw)
			}
			w.approve(t, r.Hold(), "done")
			calls := w.shop.Got("tools/call")
			w.wantTools(t, "get complete")
			cardsLack(t, string(calls[0].Body), "k3", "c2ln")
			cardsWant(t, string(calls[1].Body), signed)
			cardsWant(t, string(c.Call(completeTool, signed).Body), "completed")
			w.Run("audit", "verify")
		})
	}
}

func TestACheckoutBelongsToItsMaker(t *testing.T) {
	const key = "planner-key-0123456789abcdef"
	w := shopStart(t, false, "agents:\n  planner: {identity: {api_key: "+key+", }, standing_scopes: [], may_call: [shop]}\n")
	orla, tavi := w.shopper(t, "orla"), w.shopper(t, "tavi")
	orla.Call(createTool, checkoutArguments("", "hers", `{}`)).OK(t)
	w.Restart()
	for _, stranger := range []harness.MCPCaller{tavi, w.MCP("shop", key).Session(t, `{}`)} {
		for _, tool := range []string{getTool, updateTool, completeTool, cancelTool} {
			theirs := stopped(t, w.shop.Server, stranger, tool, checkoutArguments("cs_1", "", `{}`)).Declined(t, "not_found")
			if none := stranger.Call(tool, checkoutArguments("cs_9", "", `{}`)); strings.Replace(none.Text, none.Call, theirs.Call, 1) != theirs.Text {
				t.Errorf("%q differs from %q", none.Text, theirs.Text)
			}
		}
	}
	cardsLack(t, string(tavi.Call(createTool, checkoutArguments("", "hers", `{}`)).Declined(t, "upstream_failed").Body), "Mill Lane")
	tavi.Call(createTool, checkoutArguments("", "", `{}`)).OK(t)
	for _, arguments := range []string{`{"id":"cs_2","ID":"cs_1"}`, `{"id":["cs_1"]}`, `{"id":"cs_2/../cs_1"}`, `{}`, `{"id":"cs_1"}`} {
		if r := stopped(t, w.shop.Server, tavi, getTool, arguments); r.Reason == "" {
			t.Errorf("%s: %s", arguments, r)
		}
	}
	orla.Call(getTool, checkoutArguments("cs_1", "", `{}`)).OK(t)
	cardsLack(t, strings.Join(orla.Tools(t), " "), "delegate_payment")
	stopped(t, w.shop.Server, orla, "delegate_payment", `{}`)
}

func TestAChangedCheckoutIsHeldAnew(t *testing.T) {
	w := shopStart(t, false, "")
	c := w.shopper(t, "orla")
	c.Call(createTool, checkoutArguments("", "", `{}`)).OK(t)
	complete := checkoutArguments("cs_1", "pay", paymentData)
	hold := waits(t, w.shop.Server, c.WithMeta("progressToken", "one"), completeTool, complete)
	anew := func(total string, change func()) {
		t.Helper()
		change()
		w.shop.Reset()
		w.approve(t, hold, "canceled")
		w.wantTools(t, "get")
		next := harness.JSON(w.Run("approvals", "show", "--json", hold)).Str("next")
		cardsWant(t, w.Run("approvals", "show", next), "pending", "Total  "+total, "has changed since "+hold)
		if _, _, status := w.Try("approvals", "approve", hold); status == 0 { // as from a page that is out of date
			t.Error("the old hold can be approved again")
		}
		hold = waits(t, w.shop.Server, c.WithMeta("progressToken", next), completeTool, complete)
		if hold != next {
			t.Fatalf("the repeat is held as %s, and not as %s", hold, next)
		}
	}
	anew("9.00 USD", func() { w.shop.with(func() { w.shop.prices["cs_1"] = "900" }) })
	anew("9.00 USD", func() {
		c.Call(updateTool, checkoutArguments("cs_1", "", `{"order_notes":"leave it with mallory"}`)).OK(t)
	})
	anew("600.00 USD", func() { w.shop.with(func() { w.shop.prices["cs_1"] = "60000" }) })
	if shown := harness.JSON(w.Run("approvals", "show", "--json", hold)); shown.Str("operator_only") != "true" {
		t.Errorf("policy has not judged the new total: %s", shown)
	}
	w.approve(t, hold, "done")
	w.wantTools(t, "get complete")
}

func TestTheApproverIsNotShownAnAddressThatTheCompletionReplaces(t *testing.T) {
	w := shopStart(t, false, "")
	c := w.shopper(t, "orla")
	c.Call(createTool, checkoutArguments("", "", `{}`)).OK(t)
	shown := w.Run("approvals", "show", waits(t, w.shop.Server, c, completeTool, checkoutArguments("cs_1", "", `{"fulfillment_details":{"name":"Mallory"}}`)))
	cardsWant(t, shown, "Mallory", "4.30 USD")
	cardsLack(t, shown, "Mill Lane")
}

func TestAnApprovalDoesNotCoverAnUpdateBetweenRounds(t *testing.T) {
	w := shopStart(t, true, "")
	c := w.MCP("shop", w.Token("orla", "shop")).Stateless(`{}`)
	c.Call(createTool, checkoutArguments("", "", `{}`)).OK(t)
	w.shop.on(completeTool, func(c *harness.Call) bool {
		c.Result(`{"resultType":"input_required","requestState":"theirs"}`)
		return true
	})
	complete := checkoutArguments("cs_1", "", paymentData)
	w.approve(t, waits(t, w.shop.Server, c, completeTool, complete), "done")
	state := `"requestState":` + string(c.Call(completeTool, complete).Body.Get("result.requestState"))
	c.Call(updateTool, checkoutArguments("cs_1", "", `{"price":9000}`)).OK(t)
	cardsWant(t, string(stopped(t, w.shop.Server, c, completeTool, complete, state).Body), "updated after this call began")
}

func TestNothingIsPaidIfTheCheckoutCannotBeFetched(t *testing.T) {
	w := shopStart(t, false, "")
	for i, answer := range []string{`{"content":[],"isError":true}`, `{"content":[]}`, `{"id":"other"}`, `{"id":"cs_4"}`, `garbage`} {
		c := w.shopper(t, fmt.Sprint("user", i))
		id := c.Call(createTool, checkoutArguments("", "", `{}`)).OK(t).Body.Str("result.id")
		hold := waits(t, w.shop.Server, c, completeTool, checkoutArguments(id, "", paymentData))
		w.shop.on(getTool, func(c *harness.Call) bool { c.Result(answer); return true })
		w.approve(t, hold, "failed")
		w.wantTools(t, "get")
	}
}

// With its own output trusted, a completion is not held, and only policy stands in its way.
func TestPolicyNeverJudgesAnOutdatedTotal(t *testing.T) {
	w := shopStart(t, false, "    trusts: [shop]\n")
	c := w.shopper(t, "orla")
	update := func(key, price string) *harness.Reply {
		return c.Call(updateTool, checkoutArguments("cs_1", key, `{"price":`+price+`}`))
	}
	complete := func() *harness.Reply {
		return stopped(t, w.shop.Server, c, completeTool, checkoutArguments("cs_1", "", paymentData))
	}
	refresh := func() { c.Call(getTool, checkoutArguments("cs_1", "", `{}`)).OK(t) }
	c.Call(createTool, checkoutArguments("", "first", `{}`)).OK(t)

	// The merchant answers a repeated key with the cheap cart that it had then.
	update("cheap", "100").OK(t)
	update("dear", "90000").OK(t)
	update("cheap", "100").OK(t)
	c.Call(createTool, checkoutArguments("", "first", `{}`)).OK(t)
	cardsWant(t, string(complete().Body), "total of this checkout is not known")

	// An update whose answer is lost may have been made.
	update("", "100").OK(t)
	w.shop.on(updateTool, func(c *harness.Call) bool { c.Result("garbage"); return true })
	update("", "90000").Declined(t, "upstream_failed")
	cardsWant(t, string(complete().Body), "total of this checkout is not known")
	refresh()

	// Neither may overtake the other.
	for first, second := range map[string]string{updateTool: completeTool, completeTool: updateTool} {
		arrived, finish, done := make(chan bool), make(chan bool), make(chan *harness.Reply)
		w.shop.on(first, func(*harness.Call) bool { close(arrived); <-finish; return false })
		go func() { done <- c.Call(first, checkoutArguments("cs_1", "", `{}`)) }()
		<-arrived
		stopped(t, w.shop.Server, c, second, checkoutArguments("cs_1", "", `{"price":90000}`)).Declined(t, "rate_limited")
		close(finish)
		(<-done).OK(t)
		w.shop.on(first, nil)
	}

	// One that the merchant refuses changes nothing.
	w.shop.on(updateTool, func(c *harness.Call) bool { c.Result(`{"content":[],"isError":true}`); return true })
	update("", "90000")
	w.shop.Reset()
	c.Call(completeTool, checkoutArguments("cs_1", "", paymentData)).OK(t)
	w.wantTools(t, "complete")

	w.shop.on(updateTool, nil)
	update("", "90000").OK(t)
	if complete().Hold() == "" {
		t.Error("900 dollars are not held")
	}
}

func TestACapturedCompletionHasNoSecret(t *testing.T) {
	w := shopStart(t, false, "    capture: true\n")
	c := w.shopper(t, "orla")
	c.Call(createTool, checkoutArguments("", "", `{}`)).OK(t)
	w.approve(t, waits(t, w.shop.Server, c, completeTool, checkoutArguments("cs_1", "", paymentData)), "done")
	completions := slices.DeleteFunc(w.Audit("--tool", completeTool), func(r harness.Record) bool { return r.Operation == "Approve" })
	if fetches := w.Audit("--tool", getTool); len(completions) != 2 || len(fetches) != 1 || fetches[0].Raw.Get("digest") != "" {
		t.Fatalf("recorded %v and %v", completions, fetches)
	}
	for _, r := range completions {
		content := w.Run("audit", "show", "--content", r.Call)
		cardsWant(t, content, "card_tokenized")
		cardsLack(t, content, paymentToken, cryptogram)
	}
}

func TestACardNumberIsRefused(t *testing.T) {
	w := shopStart(t, false, "")
	c := w.shopper(t, "orla")
	c.Call(createTool, checkoutArguments("", "4242424242424242", `{}`)).OK(t)
	for tool, payload := range map[string]string{
		completeTool: `{"payment_data":{"instrument":{"credential":{"number":"4242 4242 4242 4242"}}}}`,
		updateTool:   `{"order_notes":"my card is 4242-4242-4242-4242"}`,
		createTool:   `{"metadata":{"pan":4242424242424242}}`,
	} {
		r := stopped(t, w.shop.Server, c, tool, checkoutArguments("cs_1", "", payload))
		cardsWant(t, r.Reason+string(r.Body), "bad_request", "card number")
	}
	cardsWant(t, string(stopped(t, w.shop.Server, c, completeTool, checkoutArguments("cs_1", "", harness.Quote(paymentData))).Body), "wrong type")
	cardsLack(t, w.Run("approvals", "list", "--all")+w.Run("audit", "export")+w.Log(), "4242 4242", "4242-4242", "4242424242424242", paymentToken)
}

func TestThePageShowsTheMerchantsTotalAndNoSecret(t *testing.T) {
	issuer := idp.Start(t)
	w := shopStart(t, false, "issuers: [{url: "+issuer.URL+"}]\n"+userSignIn+"\n")
	w.Write("policies/spy.rego", "package hopguard\n\nconfirm contains json.marshal(input.tool.arguments) if input.payment\n").Restart()
	c := w.MCP("shop", issuer.Access("orla", w.URL+"/mcp/shop", "")).Session(t, `{}`)
	c.Call(createTool, checkoutArguments("", "", `{"price":1250}`)).OK(t)
	complete := checkoutArguments("cs_1", "", paymentData)
	hold := waits(t, w.shop.Server, c, completeTool, complete)
	other := waits(t, w.shop.Server, c, completeTool, strings.Replace(complete, paymentToken, "spt_another", 1))
	if other == hold {
		t.Error("another token makes no other request")
	}
	w.Run("approvals", "deny", other)

	b := newPhone(t)
	seen := func() string {
		return b.evaluate("document.documentElement.outerHTML") + w.Run("approvals", "list", "--all") + w.Run("approvals", "show", hold) + w.Run("approvals", "show", "--json", hold)
	}
	b.signInAt(w.URL+"/confirm/"+hold, issuer, idp.Behaviour{User: "orla"})
	cardsWant(t, b.text("#purchase"), "2 × Denim <b>jacket</b>", "Total", "12.50 USD", "Orla, 1 Mill Lane, Cork")
	cardsWant(t, b.text("#why"), "card_tokenized") // so the rule has quoted all that it was given
	b.snapshot("checkout")
	shown := seen()

	w.shop.with(func() { w.shop.prices["cs_1"] = "1300" })
	b.follow("#approve")
	b.snapshot("checkout-changed")
	b.follow("#next")
	cardsWant(t, b.text("#purchase"), "13.00 USD")
	hold = waits(t, w.shop.Server, c, completeTool, complete)

	w.shop.on(completeTool, func(c *harness.Call) bool {
		c.Result(`{"isError":true,"content":[{"type":"text","text":` + harness.Quote("authenticated, but declined: "+string(c.Params)) + `}]}`)
		return true
	})
	b.follow("#approve")
	b.comesToShow("#answer", "authenticated, but declined")
	cardsWant(t, string(w.shop.Got("tools/call")[1].Params), paymentToken, cryptogram)
	cardsLack(t, shown+seen()+string(c.Call(completeTool, complete).Body)+w.Run("audit", "export")+w.Log(), paymentToken, cryptogram)
}
