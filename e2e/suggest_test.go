package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestSuggestedLinesLetTheObservedCallsPass(t *testing.T) {
	t.Parallel()
	travel, hotels, rates := harness.NewMock(t), harness.NewMock(t), harness.NewMock(t)
	mail := harness.NewServer(t, nil, nil, "send", "purge")
	addReadOnly(mail, "read")
	hotels.Require("rooms")
	rates.Handle(func(c *harness.Call) {
		if !strings.Contains(delegationScope(c), "quotes") {
			c.W.WriteHeader(http.StatusForbidden)
			return
		}
		c.Pass()
	})
	p := harness.Start(t, observing+`
		mcp: {mail: {url: `+mail.URL+`}}
		agents:
		  travel: {url: `+travel.URL+`, side_effects: false, may_call: [rates], uses: [calendar, fax]}
		  hotels: {url: `+hotels.URL+`, side_effects: false}
		  rates: {url: `+rates.URL+`, side_effects: false}
		  idle: {identity: {api_key: `+plannerKey+`}}`)
	cardsWant(t, p.Run("suggest"), "Of 0 calls")
	work := func() {
		p.As("alice", "travel", "rooms", "calendar").Send("ask").OK(t)
		token := travel.Last(t).Token
		p.Caller("hotels", token).Send("hi").OK(t)
		c := p.MCP("mail", token).Session(t, `{}`)
		c.Call("read", `{}`).OK(t)
		c.Call("send", `{}`).OK(t)
	}
	work()
	p.As("bob", "rates", "quotes").Send("hi").Refused(t, 502, "upstream_failed")
	p.Caller("hotels", plannerKey).Send("hi") // it is refused, and so needs nothing

	file, records := p.Read("hopguard.yaml"), len(p.Audit())
	const mayCall = "may_call: [hotels, mail/read, mail/send]"
	cardsWant(t, p.Run("suggest"), "enforcing what is observed would refuse 5 and hold 0", "  travel:\n    # needs hotels: 1 call\n", "# never used rates\n    "+mayCall,
		"# never used fax: no call brought it\n    uses: [calendar]", "uses: [quotes]", "mcp:\n  mail:\n    tools:\n      read:\n", "its server says that it only reads")
	cardsLack(t, p.Run("suggest"), "idle", "purge")
	if p.Read("hopguard.yaml") != file || len(p.Audit()) != records {
		t.Error("suggest has changed something")
	}

	reconfigure(t, p, "may_call: [rates]", mayCall)
	since := p.Audit("--last", "1")[0].Raw.Str("time")
	work()
	report := harness.JSON(p.Run("suggest", "--json", "--since", since))
	if report.Str("would_deny") != "0" || report.Str("would_hold") != "2" || strings.Contains(string(report), `"key":"may_call"`) {
		t.Errorf("with the suggested line: %s", report)
	}
}

func TestSuggestCountsAnApprovedCallOnce(t *testing.T) {
	w := toolStart(t, toolKeys{})
	c := w.MCP("mail", w.task(t, "alice").token).Session(t, `{}`)
	runs(t, w.mail, c, "read_inbox", `{}`)
	w.approve(t, waits(t, w.mail, c, "send_email", `{"to":"bo@acme.example"}`), "done")
	cardsWant(t, w.Run("suggest"), "holds 1 of 1 call for taint")
}
