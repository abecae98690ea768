package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

const (
	chatKey  = "chat-key-0123456789abcdef"
	approval = `{"decision":"approve","remember":false}`
)

// A frontEndWorld has two front ends that confirm: chat, with a key, and kiosk, with a listener.
type frontEndWorld struct {
	*harness.Proxy
	issuer   *idp.Provider
	payments *harness.Agent
	kiosk    string
}

func startFrontEndWorld(t *testing.T) *frontEndWorld {
	t.Parallel()
	w := &frontEndWorld{harness.New(t), idp.Start(t), harness.NewMock(t), harness.Addr(t)}
	w.Write("policies/p.rego", largeRule+"confirm contains \"Payments need your word.\"").Configure(`
		policies: ./policies
		issuers: [{url: ` + w.issuer.URL + `}]
		agents:
		  payments: {url: ` + w.payments.URL + `, audience: payments, side_effects: true}
		  mail: {url: ` + harness.NewMock(t).URL + `, audience: mail, side_effects: false, may_call: [payments]}
		  chat: {confirms: true, model: false, may_call: [payments], identity: {client_id: chat, api_key: ` + chatKey + `}}
		  kiosk: {confirms: true, model: false, may_call: [payments], identity: {listener: '` + w.kiosk + `'}}
		  script: {model: false, may_call: [payments], identity: {client_id: script, api_key: ` + plannerKey + `}}
	`).Start()
	return w
}

func (w *frontEndWorld) token(user, client, audience string) string {
	return w.issuer.Token(idp.Token{Subject: user, ClientID: client, Audience: []string{audience}})
}

func (w *frontEndWorld) hold(user, client, text string) string {
	return w.Caller("payments", w.token(user, client, "payments")).Send(text, inContext(text)).TaskID
}

func (w *frontEndWorld) chat(user string) harness.Caller {
	return harness.Caller{URL: w.URL + "/confirm/", Token: w.token(user, "chat", "payments")}.With("X-API-Key", chatKey)
}

func TestAFrontEndAsksItsUser(t *testing.T) {
	w := startFrontEndWorld(t)
	alice := w.chat("alice")
	if list := alice.Do("GET", "", "").OK(t).Body; list != "[]" {
		t.Errorf("the empty list is %s", list)
	}
	denied, id := w.hold("alice", "chat", "pay 7"), w.hold("alice", "chat", "pay 5")
	list := alice.Do("GET", "", "").OK(t).Body
	if first := list.Get("0"); len(list.List()) != 2 || first.Str("id") != id || first.Str("state") != "pending" || first.Get("may_approve") != "true" ||
		first.Str("request.parts.0.text.0.text") != "pay 5" || !strings.Contains(first.Str("why.0"), "Payments need your word.") {
		t.Fatalf("the list is %s", list)
	}
	for _, body := range []string{"", "approve", `{}`, `{"decision":"yes"}`, `{"decision":"approve","remembr":true}`, `{"decision":"deny","decision":"approve"}`} {
		alice.Do("POST", id, body).Refused(t, 400, "bad_request")
	}
	alice.Do("POST", id, approval+strings.Repeat(" ", 5000)).Refused(t, 413, "too_large")
	alice.Do("PUT", id, approval).Refused(t, 405, "bad_request")
	alice.Do("POST", denied, `{"decision":"deny"}`).OK(t)
	alice.Do("POST", denied, approval).Refused(t, 409, "bad_request")
	w.payments.NeverReached(t)

	for range 2 {
		alice.Do("POST", id, `{"decision":"approve","remember":true}`).OK(t)
	}
	harness.Eventually(t, "it has the answer", func() bool { return alice.Do("GET", id, "").Body.Str("answer") == "echo: pay 5" })
	if by := harness.JSON(w.Run("approvals", "show", id, "--json")).Str("decided_by"); by != "alice (through chat)" || len(w.payments.Calls()) != 1 {
		t.Errorf("decided by %q, and sent %d times", by, len(w.payments.Calls()))
	}

	token := w.token("alice", "app", "payments")
	id = harness.Caller{URL: "http://" + w.kiosk + "/agents/payments", Token: token}.Send("pay 6").TaskID
	harness.Caller{URL: "http://" + w.kiosk + "/confirm/", Token: token}.Do("POST", id, approval).OK(t)
	harness.Eventually(t, "the kiosk's is sent", func() bool { return len(w.payments.Calls()) == 2 })
}

func TestAFrontEndDecidesOnlyWhatItStartedForThatUser(t *testing.T) {
	w := startFrontEndWorld(t)
	id, others, large := w.hold("alice", "chat", "pay 5"), w.hold("alice", "script", "pay 6"), w.hold("alice", "chat", "pay 9000")
	alice := w.chat("alice")
	with := func(key, token string) harness.Caller {
		return harness.Caller{URL: alice.URL, Token: token}.With("X-API-Key", key)
	}
	for name, c := range map[string]struct {
		caller harness.Caller
		hold   string
		status int
	}{
		"the user's token, which names the front end": {with("", alice.Token), id, 403},
		"the key alone":                        {with("", chatKey), id, 401},
		"its own token":                        {with(chatKey, w.token("chat", "chat", "payments")), id, 401},
		"a token for an agent it may not call": {with(chatKey, w.token("alice", "chat", "mail")), id, 401},
		"another user":                         {w.chat("bob"), id, 404},
		"a chain that another started":         {alice, others, 404},
		"another front end":                    {harness.Caller{URL: "http://" + w.kiosk + "/confirm/", Token: w.token("alice", "app", "payments")}, id, 404},
		"a caller without confirms":            {with(plannerKey, w.token("alice", "script", "payments")), others, 403},
		"an operator's hold":                   {alice, large, 403},
	} {
		r := c.caller.Do("POST", c.hold, approval)
		if record := w.Record(r.Call); r.Status != c.status || r.Body.Str("error.message") == "" || record.Decision != "deny" || record.Task != c.hold {
			t.Errorf("%s: %s", name, r)
		}
		if list := c.caller.Do("GET", "", ""); c.hold != large && strings.Contains(string(list.Body), c.hold) {
			t.Errorf("%s is listed the hold", name)
		}
	}
	w.Run("revoke", "--subject", "alice")
	harness.Eventually(t, "a revoked token is refused", func() bool { return alice.Do("GET", "", "").Status == http.StatusForbidden })
	if waiting := w.Run("approvals", "list"); strings.Count(waiting, "pending") != 3 {
		t.Errorf("still waiting:\n%s", waiting)
	}
	w.payments.NeverReached(t)
}
