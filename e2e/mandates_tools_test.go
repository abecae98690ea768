package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hopguard/hopguard/e2e/harness"
	mt "github.com/hopguard/hopguard/internal/mandate/mandatetest"
)

// commerceExample returns a proxy, not yet started, with a folder of examples/commerce. The pairs replace its URLs.
func commerceExample(t *testing.T, name, more string, urls ...string) *harness.Proxy {
	p, folder := harness.New(t), os.DirFS(filepath.Join(harness.Root(), "examples/commerce", name))
	if err := os.CopyFS(p.Dir, folder); err != nil {
		t.Fatal(err)
	}
	yaml, err := fs.ReadFile(folder, "hopguard.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p.Configure(strings.NewReplacer(urls...).Replace(string(yaml)) + more)
}

func TestExampleOfMandates(t *testing.T) {
	t.Parallel()
	catalogue, payments, bank := harness.NewMock(t), harness.NewMock(t), harness.NewServer(t, nil, nil, "pay")
	p := commerceExample(t, "ap2", "", "https://catalogue.example.com", catalogue.URL, "https://payments.internal", payments.URL, "https://bank.internal/mcp", bank.URL).Start()
	file := func(name string) string { return strings.TrimSpace(p.Read(name + ".sdjwt")) }
	cardsWant(t, p.Run("mandate", "verify", "transfer.sdjwt"), "19.99 USD to books", `it is for "bank"`)

	p.As("orla", "catalogue").Send("hello").OK(t)
	mandateRefused(t, payments, mandateSend(p.As("orla", "payments"), file("too-much")), "above the maximum")
	mandateReaches(t, payments, mandateSend(p.As("orla", "payments"), file("payment")))
	mandateRefused(t, payments, mandateSend(p.As("orla", "payments"), file("payment")), "already")
	c := p.MCP("bank", p.Token("orla", "bank")).Session(t, `{}`)
	pay := func(amount string) string {
		return fmt.Sprintf(`{"mandate":%q,"amount":%s,"currency":"USD","payee":"books"}`, file("transfer"), amount)
	}
	stopped(t, bank, c, "pay", pay("1999")).Declined(t, "mandate_invalid")
	runs(t, bank, c, "pay", pay("19.990"))
}

func TestMandateOnATool(t *testing.T) {
	t.Parallel()
	bank := harness.NewServer(t, nil, &mcp.StreamableHTTPOptions{Stateless: true}, "pay", "wire", "news")
	p := harness.New(t).Write("orla.jwks", orlaKey.JWKS()).Configure(`
		mandates: {roots: [{jwks: ./orla.jwks, subject: orla}]}
		mcp:
		  bank:
		    url: ` + bank.URL + `
		    tools:
		      news: {side_effects: false}
		      pay: {mandate: {audience: bank, in: mandate, minor_amount: cents, currency: currency, payee: payee}}
		      wire: {mandate: {audience: bank, in: proof}}
	`).Start()
	token := p.Token("orla", "bank")
	c := p.MCP("bank", token).Stateless(`{}`)
	runs(t, bank, c, "news", `{}`)
	open := mandateOpen(mt.Recurs("ON_DEMAND", 2))
	mandate := mandateClosed(open, 2500)
	const honest = `"cents":2500,"currency":"usd","payee":"books"`
	with := func(mandate, rest string) string { return fmt.Sprintf(`{"mandate":%q,%s}`, mandate, rest) }

	for _, arguments := range []string{
		with(mandate, `"cents":900000,"currency":"USD","payee":"books"`), with(mandate, `"cents":2500,"currency":"KWD","payee":"books"`),
		with(mandate, `"cents":2500,"currency":"USD","payee":"mallory"`), with(mandate, `"cents":2500,"payee":"books"`),
		with(mandate, honest+`,"Cents":900000`), with(mandate, honest+`,"Mandate":"x"`), with("trust me", honest),
		`{"mandate":{"signed":true},` + honest + `}`, `{"memo":"` + mandate + `",` + honest + `}`,
	} {
		stopped(t, bank, c, "pay", arguments).Declined(t, "mandate_invalid")
	}
	stopped(t, bank, p.MCP("bank", p.Token("tavi", "bank")).Stateless(`{}`), "pay", with(mandate, honest)).Declined(t, "mandate_invalid")

	bank.Down()
	c.Call("pay", with(mandate, honest)).Declined(t, "upstream_failed")
	bank.Up()
	r := runs(t, bank, c, "pay", with(mandate, honest+`,"memo":null`))
	if raw := p.Record(r.Call).Raw; raw.Str("amount") != "2500" || raw.Str("tool") != "pay" || raw.Str("stood_in") != "true" || bank.Got("tools/call")[0].Params.Str("arguments.mandate") != mandate {
		t.Errorf("recorded %s", raw)
	}
	cardsWant(t, stopped(t, bank, c, "pay", with(mandate, honest)).Declined(t, "mandate_invalid").Text, "used at bank/pay already")
	runs(t, bank, c, "wire", `{"proof":"`+mandate+`"}`) // the same purchase, so one use is left

	// A call in two rounds is one call.
	bank.Answer("tools/call", func(c *harness.Call) {
		if c.Params.Str("requestState") == "" {
			c.Result(`{"resultType":"input_required","requestState":"theirs"}`)
		} else {
			c.Result(`{"resultType":"complete","content":[]}`)
		}
	})
	second := with(mandateClosed(open, 2500), honest)
	state := `"requestState":` + string(c.Call("pay", second).Body.Get("result.requestState"))
	if r := c.Call("pay", second, state); r.Body.Str("result.resultType") != "complete" || r.Reason != "" {
		t.Errorf("the second round: %s", r)
	}
	bank.Handle(nil)
	stopped(t, bank, c, "pay", with(mandateClosed(open, 2500), honest)).Declined(t, "mandate_invalid")

	// Each of these is at a tool with no earlier hold, which would hold it by itself.
	hold := waits(t, bank, c, "pay", with(mandateClosed(mandateOpen(), 2500), honest+`,"iban":"DE89"`))
	cardsWant(t, p.Run("approvals", "show", hold), "To books  25.00 USD")
	waits(t, bank, c.WithMeta("to", "mallory"), "wire", `{"proof":"`+mandateClosed(mandateOpen(), 1)+`"}`)
}
