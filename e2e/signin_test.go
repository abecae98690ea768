package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

const heldText = "Pay Zebulon 900"

// A heldWorld is a proxy that holds one message, and whose console has OIDC.
type heldWorld struct {
	*harness.Proxy
	provider      *idp.Provider
	payments      *harness.Agent
	console, page string // the console's URL, and that of the held message
}

func startHeldWorld(t *testing.T) *heldWorld {
	w := &heldWorld{Proxy: harness.New(t), provider: idp.Start(t), payments: harness.NewMock(t)}
	w.Write("policies/p.rego", "package hopguard\nhold contains \"ask first\"")
	w.allow("Alice@example.com, carol").Start()
	w.console = "http://" + w.Admin
	w.page = w.console + "/approvals/" + w.As("bob", "payments").Send(heldText).TaskID
	return w
}

func (w *heldWorld) allow(people string) *harness.Proxy {
	return w.Configure(`
		policies: ./policies
		console: {issuer: ` + w.provider.URL + `, client_id: console, client_secret: ` + idp.Secret + `, allow: [` + people + `]}
		agents:
		  payments: {url: ` + w.payments.URL + `}`)
}

func (w *heldWorld) link() string { return strings.TrimSpace(w.Run("console")) }

func (b browser) evaluate(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		b.t.Fatal(script, err)
	}
	return result
}

func TestAnotherPortLearnsNothingFromTheBrowser(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	var mu sync.Mutex
	var received []http.Header
	neighbour := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		received = append(received, r.Header.Clone())
		fmt.Fprintf(out, `<!doctype html><iframe src="%s"></iframe><form method="post" action="%[1]s/approve"><button id="forge">`, w.page)
	}))
	t.Cleanup(neighbour.Close)

	b.run(chromedp.Navigate(w.link()), chromedp.Navigate(w.console+"/oidc/start"))
	b.comesToShow("header.bar", "alice@example.com")
	b.run(chromedp.Navigate(w.page))
	b.shows("main", heldText)
	// The neighbour is opened from the console, and at the console's own paths.
	b.evaluate(`document.body.insertAdjacentHTML("beforeend", '<a id="out" href="` + neighbour.URL + `">out</a>')`)
	b.follow("#out")
	for _, path := range []string{"/oidc/callback", "/login", strings.TrimPrefix(w.page, w.console)} {
		b.run(chromedp.Navigate(neighbour.URL + path))
	}
	if got := b.evaluate("document.cookie + localStorage.length + sessionStorage.length"); got != "00" {
		t.Errorf("the neighbour's script sees %q", got)
	}
	b.follow("#forge")

	mu.Lock()
	defer mu.Unlock()
	for _, header := range received {
		if header.Get("Cookie") != "" || strings.Contains(header.Get("Referer"), w.Admin) {
			t.Errorf("the neighbour was sent %v", header)
		}
		header.Del("Accept-Encoding")
		neighbourClient := harness.Caller{URL: w.page, Header: header}
		if r := neighbourClient.Do("GET", "", ""); r.Status != http.StatusUnauthorized || strings.Contains(string(r.Body), heldText) {
			t.Errorf("with what it was sent, the neighbour got %d", r.Status)
		}
	}
	if list := w.Run("approvals", "list"); len(received) < 4 || !strings.Contains(list, "pending") {
		t.Errorf("after %d requests to the neighbour:\n%s", len(received), list)
	}
	w.payments.NeverReached(t)
}

func TestTwoConsolesOnOneHost(t *testing.T) {
	t.Parallel()
	first, second, b := startHeldWorld(t), startHeldWorld(t), newBrowser(t)
	b.run(chromedp.Navigate(first.link()), chromedp.Navigate(second.link()), chromedp.Navigate(first.page))
	b.shows("main", heldText)
	b.follow("header.bar button")
	b.shows("h1", "Sign in")
	b.run(chromedp.Navigate(second.page))
	b.shows("main", heldText)
}

func TestAPreviewDoesNotUseUpALink(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	link := w.link()
	for _, method := range []string{"HEAD", "GET"} {
		harness.Caller{URL: link}.Do(method, "", "")
	}
	b.run(chromedp.Navigate(link))
	b.shows("h1", "Map")
	b.follow("header.bar button")
	b.run(chromedp.Navigate(link))
	b.shows("[role=alert]", "has been used")
}

func TestClearingStorageBreaksNoButton(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	b.run(chromedp.Navigate(w.link()), chromedp.Navigate(w.page))
	b.evaluate("localStorage.clear()")
	b.run(chromedp.Navigate(w.page))
	b.evaluate("localStorage.clear(), sessionStorage.clear()")
	b.follow("#deny")
	b.shows("[role=status]", "Denied by")

	secret := b.evaluate("Object.values(sessionStorage)[0]")
	b.evaluate("localStorage.clear()")
	b.follow("header.bar button")
	b.shows("h1", "Sign in")
	if r := (harness.Caller{URL: w.page}).With("Hopguard-Session", secret).Do("GET", "", ""); r.Status != http.StatusUnauthorized {
		t.Errorf("the session outlived signing out: %d", r.Status)
	}
}

func TestSignInComesBackToThePage(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	page := w.page + "?from=chat#main"
	for how, signIn := range map[string]func(){
		"by link": func() { b.run(chromedp.Navigate(w.link())) },
		"by OIDC": func() { b.follow("#oidc") },
	} {
		b.run(chromedp.Navigate(page))
		b.shows("h1", "Sign in")
		signIn()
		b.comesToShow("main", heldText)
		if at := b.evaluate("location.href"); at != page {
			t.Errorf("%s: at %s", how, at)
		}
		b.follow("header.bar button")
	}
}

func TestAConflictSaysWhoDecided(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	b.run(chromedp.Navigate(w.link()), chromedp.Navigate(w.page))
	w.Run("approvals", "deny", w.page[strings.LastIndex(w.page, "/")+1:])
	b.follow("#approve")
	b.shows("[role=alert]", "came too late")
	b.shows("[role=status]", "Denied by")
	w.payments.NeverReached(t)
}

func TestConsoleAdmitsListedPeopleOnly(t *testing.T) {
	t.Parallel()
	w, b := startHeldWorld(t), newBrowser(t)
	signIn := func(who idp.Behaviour) {
		w.provider.Set(who)
		b.run(chromedp.Navigate(w.page))
		b.follow("#oidc")
	}
	for _, stranger := range []idp.Behaviour{{User: "alice", Unverified: true}, {User: "mallory"}} {
		signIn(stranger)
		b.comesToShow("[role=alert]", "console.allow")
	}
	signIn(idp.Behaviour{User: "carol", Unverified: true})
	b.comesToShow("main", heldText)
	b.follow("header.bar button")
	signIn(idp.Behaviour{User: "alice"})
	b.comesToShow("main", heldText)

	for _, token := range []string{w.provider.Access("carol", "console", "openid"), w.Token("carol", "payments")} {
		holder := harness.Caller{URL: w.console, Token: token}.With("Hopguard-Session", token)
		for _, path := range []string{"/calls", "/login?code=" + token} {
			if r := holder.Do("GET", path, ""); r.Status != http.StatusUnauthorized {
				t.Errorf("an A2A token at %.12s: %d", path, r.Status)
			}
		}
	}

	w.allow("carol").Signal(syscall.SIGHUP)
	harness.Eventually(t, "the session of someone taken off the list ends", func() bool {
		b.run(chromedp.Navigate(w.page))
		return b.text("h1") == "Sign in"
	})
}
