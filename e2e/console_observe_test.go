package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestTheConsoleSaysWhatIsOnlyObserved(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	p.Write("policies/p.rego", "package hopguard\nhold contains \"large\" if input.message.text == \"large\"")
	p.Write("draft/p.rego", "package hopguard\nhold contains \"large\" if input.message.text == \"large\"\ndeny contains \"no trains\" if input.message.text == \"train\"")
	p.Configure(`
		policies: ./policies
		draft_policies: ./draft
		agents:
		  hotels: {url: ` + harness.NewMock(t).URL + `, side_effects: false, requires: [rooms], mode: observe}
		  travel: {url: ` + harness.NewMock(t).URL + `, side_effects: false}
	`).Start()
	p.As("alice", "hotels", "rooms").Send("hello").OK(t)
	wouldRefuse := p.As("bob", "hotels").Send("hello").OK(t).Call
	wouldHold := p.As("carol", "hotels", "rooms").Send("large").OK(t).Call
	drafted := p.As("dave", "travel").Send("train").OK(t).Call

	b, console := newBrowser(t), "http://"+p.Admin
	b.run(chromedp.Navigate(strings.TrimSpace(p.Run("console"))))
	for _, page := range []string{"approvals", "agents", "calls", ""} {
		b.run(chromedp.Navigate(console + "/" + page))
		b.shows("#observed b", "Only observed: hotels.")
		b.snapshot("observed-" + page)
	}
	b.shows(".node", "only observed")
	b.shows(".stats a", "Allowed4", "Would be refused1", "Would be held1", "Draft differs1")
	lists := func(calls ...string) {
		t.Helper()
		if got := b.evaluate(`[...document.querySelectorAll("[data-row]")].map((row) => row.id.slice(4))`); got != strings.Join(calls, ",") {
			t.Errorf("%s lists %s, want %s", b.evaluate("location.search"), got, calls)
		}
	}
	b.follow("#observed a")
	lists(wouldHold, wouldRefuse)
	b.shows("tbody", "would be refused insufficient_scope", "would be held approval_required")
	b.lacks(".badge.allow")
	for field, c := range map[string][2]string{"would": {"hold", wouldHold}, "would_reason": {"insufficient_scope", wouldRefuse}, "draft": {"deny", drafted}} {
		b.run(chromedp.Navigate(console + "/calls"))
		b.evaluate(`document.querySelector("[name=` + field + `]").value = "` + c[0] + `"`)
		b.follow(".filters button")
		lists(c[1])
	}
	b.run(chromedp.Navigate(console + "/chains/" + drafted))
	b.shows(".tree", "draft: refused", "no trains")
	b.run(chromedp.Navigate(console + "/agents"))
	b.shows("#agent-hotels", "only observed", "scopes are not enforced")
	b.lacks("#agent-travel .observed")
}
