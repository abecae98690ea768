package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// startRoles has the console sign in at a provider that the users do not come from.
func startRoles(t *testing.T) (_ *taintWorld, staff *idp.Provider) {
	staff = idp.Start(t)
	return taintStart(t, "console: {issuer: "+staff.URL+", client_id: console, client_secret: "+idp.Secret+
		", allow: [olga@example.com], approvers: [paul, both], auditors: [ada@example.com, both]}", "", largeRule), staff
}

func TestEachRoleMayDoOnlyItsOwnWork(t *testing.T) {
	w, staff := startRoles(t)
	b, console := newBrowser(t), "http://"+w.Admin
	for _, role := range []struct {
		user                    string
		reads, decides, manages bool
	}{{"olga", true, true, true}, {"paul", false, true, false}, {"ada", true, false, false}, {"both", true, true, false}} {
		held := w.held(t, w.portal("for-"+role.user, "payments"), "pay Zebulon 9000")
		b.signInAt(console, staff, idp.Behaviour{User: role.user})
		b.shows("h1", map[bool]string{true: "Map", false: "Approvals"}[role.reads])
		session := b.session(console)
		for route, may := range map[string]bool{
			"GET /calls": role.reads, "GET /chains/" + held.Call: role.reads, "GET /agents": role.manages, "POST /agents/hotels/accept": role.manages,
			"GET /agents/hotels/accepted": role.manages,
			"GET /approvals":              role.decides, "GET /approvals/" + held.TaskID: role.decides, "POST /approvals/" + held.TaskID + "/approve": role.decides,
		} {
			method, path, _ := strings.Cut(route, " ")
			if r := session.Do(method, path, ""); (r.Status != http.StatusForbidden) != may || !role.decides && strings.Contains(string(r.Body), "Zebulon") {
				t.Errorf("%s, %s: %d", role.user, route, r.Status)
			}
		}
		if role.decides {
			w.becomes(t, held.TaskID, "done")
		} else if w.state(held.TaskID) != "pending" {
			t.Errorf("%s has decided a hold", role.user)
		}
		b.follow("header.bar button")
	}
}

func TestAnOperatorCannotAllowTheirOwnRequest(t *testing.T) {
	w, staff := startRoles(t)
	b, console := newBrowser(t), "http://"+w.Admin+"/approvals/"
	b.signInAt(console[:len(console)-1], staff, idp.Behaviour{User: "olga"})
	byClaim := w.Caller("payments", w.issuer.Token(idp.Token{Subject: "4711", Audience: []string{"agents"}, Claims: map[string]any{"email": "olga@example.com"}}))
	for _, olga := range []harness.Caller{w.user("Olga@Example.com", "payments"), byClaim} {
		id := w.held(t, olga, "pay 9000").TaskID
		b.run(chromedp.Navigate(console + id))
		b.shows("[role=status]", "your own request")
		b.lacks("main button")
		for _, verdict := range []string{"/approve", "/deny"} {
			b.session(console+id).Do("POST", verdict, "")
		}
		if w.state(id) != "pending" {
			t.Errorf("her own hold is %s", w.state(id))
		}
		w.agents["payments"].NeverReached(t)
	}

	// She may say that she meant her own request, and may allow a namesake's at another issuer.
	namesake := w.held(t, w.portal("olga", "payments"), "pay 9000").TaskID
	meant := w.held(t, w.steered(t, w.portal("olga@example.com", "travel")), "Pay 180 EUR to "+plantedAccount).TaskID
	b.follow(`nav a[href="/approvals"]`)
	b.shows(".gist", "pay 9000", "Pay 180 EUR")
	b.snapshot("console-list")
	for _, id := range []string{namesake, meant} {
		b.run(chromedp.Navigate(console + id))
		b.snapshot("console-hold")
		b.follow("#approve")
		b.comesToShow("h1", "Sent to “payments”")
	}
}
