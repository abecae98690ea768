package e2e

import (
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func TestTasksOutliveAChangeOfPublicURL(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agents := "\nagents: {travel: {url: " + agent.URL + ", side_effects: false}}"
	p := harness.Start(t, agents)
	task := p.As("alice", "travel").Send("ask", `"contextId":"trip"`).OK(t)
	upstreamContext := agent.Last(t).ContextID
	carol := p.As("carol", "travel")
	carol.Send("hello").OK(t)

	p.Kill()
	newURL := strings.Replace(p.URL, "127.0.0.1", "localhost", 1)
	p.Configure("public_url: " + newURL + agents).Start()
	alice := p.As("alice", "travel")
	alice.Get(task.TaskID).OK(t)
	alice.Send("hi", `"contextId":"trip"`).OK(t)
	if got := agent.Last(t).ContextID; got != upstreamContext {
		t.Errorf("the agent got the context %s, and knows it as %s", got, upstreamContext)
	}
	agent.Reset()
	if r := p.As("bob", "travel").Get(task.TaskID); r.Reason != "not_found" {
		t.Errorf("bob got %s", r)
	}

	// Going back would bring the first URL's tokens back to life.
	p.Run("revoke", "--subject", "carol", "--issuer", newURL)
	p.Kill()
	p.Configure(agents).Start()
	carol.Send("hello").Forbidden(t, "authority_ended")
	agent.NeverReached(t)
	p.As("alice", "travel").Get(task.TaskID).OK(t)
}

// oktaWorld has travel, which may call hotels, and a batch job that is known by its login.
type oktaWorld struct {
	*harness.Proxy
	issuer         *idp.Provider
	travel, hotels *harness.Agent
}

// oktaStart serves with the subject in `sub`, as the first release read Okta's tokens.
func oktaStart(t *testing.T) *oktaWorld {
	w := &oktaWorld{harness.New(t), idp.Start(t), harness.NewMock(t), harness.NewMock(t)}
	w.serve("claims: {subject: sub}")
	return w
}

func (w *oktaWorld) serve(issuerKeys string) {
	w.Kill()
	w.Configure(`
		issuers: [{url: ` + w.issuer.URL + `, profile: okta, ` + issuerKeys + `}]
		agents:
		  travel: {url: ` + w.travel.URL + `, side_effects: false, may_call: [hotels]}
		  hotels: {url: ` + w.hotels.URL + `, side_effects: false}
		  job: {identity: {subject: job@acme.example}, standing_scopes: [], may_call: [travel]}
	`).Start()
}

func (w *oktaWorld) user(login, uid string) harness.Caller {
	return w.Caller("travel", w.issuer.Token(idp.Token{
		Subject: login, Audience: []string{w.AgentURL("travel")}, Claims: map[string]any{"uid": uid, "cid": "app", "scp": []string{"openid"}},
	}))
}

func TestOktaTasksStayWithThePersonAndNotTheLogin(t *testing.T) {
	t.Parallel()
	w := oktaStart(t)
	task := w.user("alice@acme.example", "00u1").Send("ask").OK(t)
	w.serve("")

	r := w.user("alice@acme.example", "00u1").Get(task.TaskID).OK(t)
	if got := w.Record(r.Call).Subject; got != "00u1" {
		t.Errorf("the subject is %s", got)
	}
	w.Restart()
	w.travel.Reset()
	successor := w.user("alice@acme.example", "00u2")
	if r := successor.Get(task.TaskID); r.Reason != "not_found" {
		t.Errorf("the login's next holder got %s", r)
	}
	if r := successor.RPC("ListTasks", `{}`).OK(t); strings.Contains(string(r.Body), task.TaskID) {
		t.Errorf("the login's next holder lists %s", r.Body)
	}
	w.travel.NeverReached(t)
	w.user("alice.smith@acme.example", "00u1").Get(task.TaskID).OK(t)

	for _, c := range [][2]string{{"00u3", "job"}, {"00u4", ""}} {
		r := w.user("job@acme.example", c[0]).Send("hi").OK(t)
		if got := w.Record(r.Call).Caller; got != c[1] {
			t.Errorf("%s, with the login in identity.subject, is the caller %q", c[0], got)
		}
	}
}

func TestOktaUsersAreRevokedByTheirLogin(t *testing.T) {
	t.Parallel()
	w := oktaStart(t)
	bob := w.user("bob@acme.example", "00u2")
	w.Run("revoke", "--subject", "bob@acme.example")
	w.serve("")
	bob.Send("hi").Forbidden(t, "authority_ended")
	w.travel.NeverReached(t)

	w.user("alice@acme.example", "00u1").Send("ask").OK(t)
	onward := w.Caller("hotels", w.travel.Last(t).Token)
	onward.Send("rooms").OK(t)
	w.Run("revoke", "--subject", "alice@acme.example")
	harness.Eventually(t, "alice's chain has ended", func() bool { return onward.Send("rooms").Reason == "authority_ended" })
}
