package e2e

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// A browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	ctx, stop := chromedp.NewExecAllocator(context.Background(),
		chromedp.ExecPath(harness.Need(t, "chromium")), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun,
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.WSURLReadTimeout(time.Minute), chromedp.WindowSize(1280, 900))
	t.Cleanup(stop)
	ctx, _ = chromedp.NewContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, actions...); err != nil {
		b.t.Fatal(err)
	}
}

// follow presses Enter on a link or a button, and waits for the next page.
func (b browser) follow(selector string) {
	b.t.Helper()
	if _, err := chromedp.RunResponse(b.ctx, chromedp.Focus(chromedp.CSS(selector)), chromedp.KeyEvent(kb.Enter)); err != nil {
		b.t.Fatal(selector, err)
	}
}

func (b browser) text(selector string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("[...document.querySelectorAll("+harness.Quote(selector)+")].map(e => e.textContent).join('|')"))
	if err != nil {
		b.t.Fatal(err)
	}
	return text
}

func (b browser) shows(selector string, wants ...string) {
	b.t.Helper()
	for _, want := range wants {
		if got := b.text(selector); !strings.Contains(got, want) {
			b.t.Fatalf("%s lacks %q: %s", selector, want, strings.Join(strings.Fields(got), " "))
		}
	}
}

// comesToShow is shows for a page that may still be on its way.
func (b browser) comesToShow(selector, want string) {
	b.t.Helper()
	harness.Eventually(b.t, selector+" shows "+want, func() bool {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.readyState == 'complete' ? document.querySelector("+harness.Quote(selector)+").textContent : ''"))
		return strings.Contains(text, want)
	})
}

// One person's visit, by keyboard alone.
func TestConsoleInABrowser(t *testing.T) {
	t.Parallel()
	travel, hotels, payments := harness.NewMock(t), harness.NewMock(t), harness.NewMock(t)
	provider := idp.Start(t)
	p := harness.Start(t, `
		console: {issuer: `+provider.URL+`, client_id: console, client_secret: `+idp.Secret+`, allow: [alice@example.com]}
		agents:
		  travel: {url: `+travel.URL+`, side_effects: false, may_call: [hotels, payments]}
		  hotels: {url: `+hotels.URL+`, side_effects: false, uses: ["hotels:search"], card: {refresh: 1s}}
		  payments: {url: `+payments.URL+`, side_effects: true, uses: [pay]}
	`)
	b := newBrowser(t)
	b.run(chromedp.Navigate("http://" + p.Admin + "/calls"))
	b.shows("main", "hopguard console")
	b.run(chromedp.Navigate(strings.TrimSpace(p.Run("console"))))
	b.shows("main", "No calls yet") // the page that asked for the sign-in

	const message = "Pay <img src=x onerror=alert(1)> now\u202e"
	onward := make(chan harness.Caller, 1)
	travel.Handle(func(c *harness.Call) {
		p.Caller("hotels", c.Token).Send("rooms?")
		onward <- p.Caller("payments", c.Token)
		c.Task("working", "")
	})
	p.As("bob", "travel", "hotels:search", "pay").Send("book").OK(t)
	toPayments := <-onward
	held := toPayments.Send(message)
	harness.Eventually(t, "the open page shows the held call", func() bool { return strings.Contains(b.text("tbody"), "held") })

	b.follow(`a[href^="/chains/` + held.Call + `"]`)
	b.shows(".tree > li > ol h2", "travel → hotels", "travel → payments")
	b.shows(".tree del", "pay")
	b.shows(".tree ol ins", "hotels")
	b.follow(`.tree header a[href^="/approvals/"]`)
	b.shows("main", `Pay <img src=x onerror=alert(1)> now\u202e`, "has read output from hotels")
	if shown := p.Run("approvals", "show", held.TaskID); !strings.Contains(shown, `now\u202e`) || !strings.Contains(shown, "travel -> payments") {
		t.Errorf("approvals show: %s", shown)
	}
	payments.NeverReached(t)

	b.follow(`header.bar button`)
	b.follow("#oidc")
	b.comesToShow("header.bar", "alice@example.com")
	b.shows(".map svg", "travel", "hotels", "payments")
	b.follow(`nav a[href="/approvals"]`)
	b.follow(`.urgent a`)
	b.follow("#approve")
	b.shows("[role=status]", "Approved by alice@example.com")
	released := toPayments.Get(held.TaskID).OK(t)
	if got := payments.Last(t).Text; got != message {
		t.Errorf("payments got %q", got)
	}
	if by := p.Record(released.Call).Raw.Str("decided_by"); by != "alice@example.com" {
		t.Errorf("decided by %q", by)
	}

	change := func(description string) {
		hotels.PatchCard(`{"description": "` + description + `"}`)
		harness.Eventually(t, "the change is held", func() bool {
			diff, _, _ := p.Try("card", "diff", "hotels")
			return strings.Contains(diff, description)
		})
	}
	review := func(description string) {
		harness.Eventually(t, "the page shows the change", func() bool {
			b.follow(`nav a[href="/agents"]`)
			return strings.Contains(b.text(".diff ins"), description)
		})
	}
	served := func() string { return p.Caller("hotels", "").Card().Body.Str("description") }
	change("<b>first</b>")
	review("<b>first</b>")
	change("second")
	b.follow("#accept-hotels")
	b.shows("[role=alert]", "changed again")
	review("second")
	if served() == "second" {
		t.Fatal("a change that was never shown is in force")
	}
	b.follow("#accept-hotels")
	b.shows("#agent-hotels .badge", "verified")
	if served() != "second" {
		t.Errorf("the served description is %q", served())
	}
}
