package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// reloadsUntil opens a page again and again, until it shows something.
func (b browser) reloadsUntil(url, selector, want string) {
	b.t.Helper()
	harness.Eventually(b.t, selector+" shows "+want, func() bool {
		b.run(chromedp.Navigate(url))
		return strings.Contains(b.text(selector), want)
	})
}

func (b browser) middle(selector string) (x, y float64) {
	b.t.Helper()
	box := "document.querySelector(" + harness.Quote(selector) + ").getBoundingClientRect()"
	return cardsMust(strconv.ParseFloat(b.evaluate(box+".x + "+box+".width/2"), 64)), cardsMust(strconv.ParseFloat(b.evaluate(box+".y + "+box+".height/2"), 64))
}

func TestADoubleClickAcceptsOneChange(t *testing.T) {
	t.Parallel()
	cars, hotels := harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, `
		agents:
		  cars: {url: `+cars.URL+`, side_effects: false, card: {refresh: 1s}}
		  hotels: {url: `+hotels.URL+`, side_effects: false, card: {refresh: 1s}}
	`)
	b, agents := newBrowser(t), "http://"+p.Admin+"/agents"
	b.run(chromedp.Navigate(strings.TrimSpace(p.Run("console"))))
	for round, gap := range []time.Duration{0, 150 * time.Millisecond, time.Second} {
		description := "Round " + strconv.Itoa(round)
		cars.PatchCard(`{"description": "` + description + `"}`)
		hotels.PatchCard(`{"description": "Unread"}`)
		b.reloadsUntil(agents, "#change-cars", description)
		b.reloadsUntil(agents, "#change-hotels", "Unread")
		x, y := b.middle("#accept-cars")
		b.run(chromedp.MouseClickXY(x, y))
		time.Sleep(gap)
		b.run(chromedp.MouseClickXY(x, y))
		b.comesToShow("[role=status]", "The change to the card of cars is in force. It was accepted by")
		b.shows("#onward", "the change that still waits")
		b.lacks("main button")
		if served := p.Caller("cars", "").Card().Body.Str("description"); served != description || len(p.Audit("--agent", "hotels")) > 0 {
			t.Fatalf("with %v between the clicks, cars is %q, and hotels has the records %v", gap, served, p.Audit("--agent", "hotels"))
		}
	}
	b.snapshot("console-accepted")
}

func TestAChangeIsShownAsItIs(t *testing.T) {
	t.Parallel()
	hotels, signed := harness.NewMock(t), harness.NewMock(t)
	const skills = `{"id":"a","name":"A","description":"a","tags":["a"]},{"id":"b","name":"B","description":"b","tags":["b"]}`
	hotels.PatchCard(`{"skills":[` + skills + `]}`)
	hotels.Require("rooms:read")
	card, jwks := cardsSignedByGo(t, signed.URL+"/keys")
	signed.Handle(func(c *harness.Call) { _, _ = c.W.Write([]byte(jwks)) })
	signed.SetCard(card)
	mail := harness.NewServer(t, nil, nil, "clock")
	p := harness.Start(t, `
		agents:
		  hotels: {url: `+hotels.URL+`, side_effects: false, card: {refresh: 1s}}
		  signed: {url: `+signed.URL+`, side_effects: false, card: {refresh: 1s}}
		mcp:
		  mail: {url: `+mail.URL+`}
	`)
	b, agents := newBrowser(t), "http://"+p.Admin+"/agents"
	b.run(chromedp.Navigate(strings.TrimSpace(p.Run("console"))))
	b.reloadsUntil(agents, "#agent-signed header", "verified")

	hotels.PatchCard(`{"skills":[{"id":"new","name":"New","description":"new","tags":["new"]},` + skills + `]}`)
	b.reloadsUntil(agents, "#change-hotels", "New")
	if paths := b.text("#change-hotels h3"); paths != "card.skills[0]" {
		t.Errorf("one new skill is shown as %s", paths)
	}

	hotels.Require("rooms:read", "rooms:book")
	b.reloadsUntil(agents, "#change-hotels", "rooms:book")
	p.As("alice", "hotels", "rooms:read").Send("hello").Refused(t, 403, "insufficient_scope")
	b.shows("#agent-hotels dd", "[rooms:book rooms:read]")

	signed.SetCard(cardsToSign)
	b.reloadsUntil(agents, "#change-signed", "hopguard card accept signed --unsigned")
	b.lacks("#change-signed button")

	mail.Tool("export", "Exports all mail.", sayOK)
	p.Run("card", "diff", "mail")
	b.reloadsUntil(agents, "#change-mail", "Exports all mail.")
	b.snapshot("console-changes")
	b.follow("#accept-mail")
	b.shows("[role=status]", "the tools of mail is in force")
	b.shows("#agent-mail .tools", "export", "clock")
}

func TestAConflictOverACardSaysWhoAccepted(t *testing.T) {
	t.Parallel()
	hotels := harness.NewMock(t)
	p := harness.Start(t, "agents: {hotels: {url: "+hotels.URL+", card: {refresh: 1s}}}")
	b, agents := newBrowser(t), "http://"+p.Admin+"/agents"
	b.run(chromedp.Navigate(strings.TrimSpace(p.Run("console"))))
	acceptElsewhere := func(description string) (by string) {
		hotels.PatchCard(`{"description": "` + description + `"}`)
		p.Run("card", "diff", "hotels")
		p.Run("card", "accept", "hotels")
		return p.Audit("--last", "1")[0].Raw.Str("decided_by")
	}

	hotels.PatchCard(`{"description": "first"}`)
	b.reloadsUntil(agents, "#change-hotels", "first")
	by := acceptElsewhere("first")
	b.follow("#accept-hotels")
	b.shows("[role=status]", "is in force. It was accepted by "+by)

	hotels.PatchCard(`{"description": "second"}`)
	b.reloadsUntil(agents, "#change-hotels", "second")
	acceptElsewhere("third")
	b.follow("#accept-hotels")
	b.shows("[role=alert]", "Nothing was accepted", "accepted by "+by)
	b.follow("main a")
	b.shows("#agent-hotels", "verified")
}

// Two replicas share only PostgreSQL. A balancer gives each page to one, and each form to the other.
func TestConsoleOnTwoReplicas(t *testing.T) {
	t.Parallel()
	payments := harness.NewMock(t)
	var replicas [2]*harness.Proxy
	var reader atomic.Int32
	balancer := httptest.NewUnstartedServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		replica := reader.Load()
		if r.In.Method == http.MethodPost {
			replica = 1 - replica
		}
		r.Out.URL.Scheme, r.Out.URL.Host = "http", replicas[replica].Admin
	}})
	console := "http://" + balancer.Listener.Addr().String()
	one := harness.New(t).Write("policies/p.rego", "package hopguard\nhold contains \"ask first\" if input.subject.id == \"bob\"").Configure(`
		database: ` + pgtest.URL(t) + `
		secret: a-secret-that-both-replicas-know
		policies: ./policies
		console: {url: ` + console + `}
		agents:
		  payments: {url: ` + payments.URL + `, card: {refresh: 1s}}
	`)
	replicas = [2]*harness.Proxy{one.Start(), one.Replica().Start()}
	balancer.Start()
	t.Cleanup(balancer.Close)
	b := newBrowser(t)
	b.run(chromedp.Navigate(strings.TrimSpace(one.Run("console"))))
	b.shows("h1", "Map")

	for i, p := range replicas {
		reader.Store(int32(i))
		for range 30 {
			p.Caller("payments", "").Send("hello").Refused(t, 401, "unauthenticated")
		}
		b.comesToShow(".stats .deny b", strconv.Itoa(30*(i+1)))
	}
	b.follow(".stats .deny")
	b.shows("#total", "60 calls match")
	reader.Store(0)
	b.follow("[rel=next]")
	if rows := b.evaluate("document.querySelectorAll('[data-row]').length"); rows != "10" {
		t.Errorf("the second page has %s rows", rows)
	}

	replicas[1].As("bob", "payments").Send(heldText)
	b.follow(`nav a[href="/approvals"]`)
	b.follow(".urgent a")
	b.follow("#approve")
	b.comesToShow("h1", "Sent to “payments”")
	if calls := payments.Calls(); len(calls) != 1 {
		t.Errorf("payments got %d calls", len(calls))
	}

	payments.PatchCard(`{"description": "changed"}`)
	b.reloadsUntil(console+"/agents", "#change-payments", "changed")
	b.follow("#accept-payments")
	b.shows("[role=status]", "is in force")

	b.follow("header.bar button")
	for i := range replicas {
		reader.Store(int32(i))
		b.run(chromedp.Navigate(console))
		b.shows("h1", "Sign in")
	}
}
