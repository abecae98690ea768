package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// A company has 30 agents in four tiers, with long names that start alike, and five servers that they use.
type company struct {
	*harness.Proxy
	provider         *idp.Provider
	agents, tools    []string
	longUser, longID string // a subject with no place to break it, and the id of its hold
}

func startCompany(t *testing.T) *company {
	c := &company{Proxy: harness.New(t), provider: idp.Start(t), longUser: strings.Repeat("u", 120) + "@example.com"}
	for i := range 29 {
		c.agents = append(c.agents, fmt.Sprintf("%s_%02d", []string{"front_desk", "planner_for_europe", "expense_reports", "payments_gateway_eu_west"}[i*4/29], i))
	}
	c.agents = append(c.agents, strings.Repeat("w", 63))
	c.tools = []string{"search", "read_document", "send_message", "delete_everything_in_the_shared_folder_for_good"}
	servers := []string{"mail", "files", "calendar", "crm", "warehouse"}
	server := harness.NewServer(t, nil, nil, c.tools...)
	yaml := "policies: ./policies\nconsole: {issuer: " + c.provider.URL + ", client_id: console, client_secret: " + idp.Secret + ", allow: [" + c.longUser + "]}\nagents:\n"
	for _, name := range c.agents {
		yaml += fmt.Sprintf("  %s: {url: %s, side_effects: %[3]v, may_call: ['*'], standing_scopes: [], identity: {api_key: %[1]s-0123456789}}\n", name, harness.NewMock(t).URL, strings.HasPrefix(name, "payments"))
	}
	yaml += "mcp:\n"
	for _, name := range servers {
		yaml += fmt.Sprintf("  %s: {url: %s, audience: %[1]s, tools: {search: {side_effects: false}, read_document: {side_effects: false}}}\n", name, server.URL)
	}
	c.Write("policies/p.rego", "package hopguard\nhold contains \"ask first\" if startswith(input.subject.id, \"uuu\")\n"+
		"deny contains \"no\" if startswith(input.tool.name, \"delete\")").Configure(yaml).Start()

	for i, name := range c.agents {
		key, nextTier := name+"-0123456789", i*4/29*7+8
		if i < 8 || i == 28 {
			c.As("alice", name).Send("hello").OK(t)
		}
		if nextTier < 29 {
			c.Caller(c.agents[nextTier+i%8], key).Send("hello")
		}
		if i%2 == 1 {
			c.MCP(servers[i%len(servers)], key).Session(t, `{}`).Call(c.tools[i/2%len(c.tools)], `{}`)
		}
	}
	c.longID = c.As(c.longUser, c.agents[29]).Send("Pay " + strings.Repeat("9", 200)).TaskID
	return c
}

func TestALargeCompanyIsReadableAtAnyWidth(t *testing.T) {
	t.Parallel()
	c, b := startCompany(t), newBrowser(t)
	console := "http://" + c.Admin
	b.signInAt(console, c.provider, idp.Behaviour{User: strings.TrimSuffix(c.longUser, "@example.com")})

	// In the picture each name is whole and in its box, at its full size, and no two boxes touch.
	for _, name := range append(c.agents, c.tools...) {
		if !strings.Contains(strings.ReplaceAll(b.text(".node text"), "|", ""), name) {
			t.Errorf("the picture lacks %s", name)
		}
	}
	if faults := b.evaluate(`(() => {
		const box = (e) => e.getBoundingClientRect(), rects = [...document.querySelectorAll(".node rect")].map(box);
		const spilt = [...document.querySelectorAll(".node text")].filter((e) => box(e).right > box(e.parentNode.firstElementChild).right || box(e).height < 11);
		const touching = rects.filter((a) => rects.some((b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
		return [spilt.length, touching.length];
	})()`); faults != "0,0" {
		t.Errorf("texts that spill or are too small, and boxes that touch: %s", faults)
	}

	for _, width := range []int64{1280, 390} {
		b.run(chromedp.EmulateViewport(width, 844))
		for name, path := range map[string]string{
			"map": "/", "around": "/?around=mail", "calls": "/calls", "chain": "/chains/" + c.longID, "agents": "/agents",
			"approvals": "/approvals", "approval": "/approvals/" + c.longID, "problem": "/chains/none",
		} {
			b.run(chromedp.Navigate(console + path))
			b.snapshot(fmt.Sprintf("company-%s-%d", name, width))
			if fits := b.evaluate(`[document.documentElement.scrollWidth, document.querySelector(".bar button").getBoundingClientRect().right].map((x) => x <= ` + fmt.Sprint(width) + `)`); fits != "true,true" {
				t.Errorf("%s at %d px: whether the page fits, and Sign out: %s", path, width, fits)
			}
		}
		b.run(chromedp.Navigate(console + "/calls"))
		b.shows("td", c.longUser)
		if cut := b.evaluate(`[...document.querySelectorAll("td")].some((td) => td.scrollWidth > td.clientWidth)`); cut != "false" {
			t.Errorf("at %d px, a cell cuts its text", width)
		}
	}
}
