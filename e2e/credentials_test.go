package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// stockVerify checks a token as an agent would, knowing only the issuer's URL
// and its own audience.
func stockVerify(t *testing.T, issuer, audience, token string) *oidc.IDToken {
	t.Helper()
	provider, err := oidc.NewProvider(t.Context(), issuer)
	if err != nil {
		t.Fatal(err)
	}
	verified, err := provider.Verifier(&oidc.Config{ClientID: audience}).Verify(t.Context(), token)
	if err != nil {
		t.Fatal(err)
	}
	return verified
}

func TestMintedCredential(t *testing.T) {
	t.Parallel()
	issuer, a, b := idp.Start(t), harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s}]
		agents:
		  a: {url: %s, side_effects: false, requires: [plan], uses: [calendar]}
		  b: {url: %[3]s, side_effects: false, audience: %[2]s}`, issuer.URL, a.URL, b.URL))
	alice := p.Caller("a", issuer.Token(idp.Token{Subject: "alice", Audience: []string{p.AgentURL("a")}, Scope: "plan calendar mail", TTL: 5 * time.Minute}))
	got := letIn(t, a, alice)
	verified := stockVerify(t, p.URL, a.URL, got.Token)
	if verified.Subject != "alice" || got.Claims().Str("scope") != "calendar plan" || got.Claims().Str("exp") != harness.Claims(alice.Token).Str("exp") {
		t.Errorf("the agent got %s", got.Claims())
	}
	// Even where its audience fits, an agent's token is no user's token.
	shutOut(t, b, p.Caller("b", got.Token), 403, "delegation_denied")

	p.Run("keys", "rotate")
	header := func(token string) string { return token[:strings.IndexByte(token, '.')] }
	harness.Eventually(t, "the new key signs", func() bool { return header(letIn(t, a, alice).Token) != header(got.Token) })
	stockVerify(t, p.URL, a.URL, a.Last(t).Token)
	stockVerify(t, p.URL, a.URL, got.Token)
}

func TestRejectedCredential(t *testing.T) {
	t.Parallel()
	a := harness.NewMock(t)
	a.Handle(func(c *harness.Call) {
		c.W.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
		c.W.WriteHeader(http.StatusUnauthorized)
	})
	p := harness.Start(t, "agents: {a: {url: "+a.URL+"}}")
	r := p.As("alice", "a").Send("hello").Refused(t, 502, "upstream_failed")
	if r.Header.Get("WWW-Authenticate") != "" {
		t.Error("the caller was told that its own token is bad")
	}
	if detail := p.Record(r.Call).Raw.Str("detail"); !strings.Contains(detail, "credential.mode") || !strings.Contains(p.Log(), "credential.mode") {
		t.Errorf("the operator was told %q", detail)
	}
}

func TestStaticAndForwardedCredentials(t *testing.T) {
	t.Parallel()
	const secret = "vendor-secret-0123456789"
	keyed := securedAgent(t, `"k": {"type": "apiKey", "in": "header", "name": "X-Key"}`, `"security": [{"k": []}]`)
	bare, old := harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		agents:
		  keyed: {url: %[1]s, side_effects: false, requires: [search], credential: {mode: static, value: %[4]s}}
		  bare: {url: %[2]s, side_effects: false, credential: {mode: static, value: %[4]s}}
		  old: {url: %[3]s, side_effects: false, credential: {mode: forward}}`, keyed.URL, bare.URL, old.URL, secret))

	alice := p.As("alice", "keyed", "search")
	if got := letIn(t, keyed, alice); got.Header.Get("X-Key") != secret || got.Header.Get("Authorization") != "" {
		t.Errorf("the agent got %v", got.Header)
	}
	shutOut(t, keyed, p.As("alice", "keyed"), 403, "insufficient_scope")
	if r := p.Caller("keyed", "").With("X-Key", secret).Send("hello"); r.Status != 401 {
		t.Errorf("the vendor's key opened hopguard: %s", r)
	}
	keyed.NeverReached(t)

	bare.Handle(func(c *harness.Call) { c.Task("completed", "you sent "+c.Token) })
	if r := p.As("alice", "bare").Send("hello").OK(t); bare.Last(t).Token != secret || strings.Contains(string(r.Body), secret) {
		t.Errorf("the agent got %q, and the caller %s", bare.Last(t).Token, r)
	}

	alice = p.As("alice", "old", "mail")
	r := alice.Send("hello").OK(t)
	if old.Last(t).Token != alice.Token || p.Record(r.Call).Raw.Str("unnarrowed") != "true" {
		t.Errorf("the agent got %q, and the record is %s", old.Last(t).Token, p.Record(r.Call).Raw)
	}
	if report, _, _ := p.Try("check"); !strings.Contains(strings.ToLower(report), "not narrowed") {
		t.Errorf("check does not warn of forward:\n%s", report)
	}
}

func TestClientCredentials(t *testing.T) {
	t.Parallel()
	vendor := idp.Start(t)
	a := securedAgent(t, `"o": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "`+vendor.URL+idp.TokenPath+`", "scopes": {"rooms": ""}}}}`,
		`"security": [{"o": ["rooms"]}]`)
	p := harness.Start(t, fmt.Sprintf(`
		agents: {a: {url: %s, requires: [search], credential: {mode: client_credentials, client_id: acme, client_secret: %s}}}`, a.URL, idp.Secret))
	alice := p.As("alice", "a", "search")
	first := letIn(t, a, alice)
	if stockVerify(t, vendor.URL, "acme", first.Token).Subject != "acme" || first.Claims().Str("scope") != "rooms" {
		t.Errorf("the agent got %s", first.Claims())
	}
	neverShown(t, first, alice.Token, idp.Secret)
	if letIn(t, a, p.As("bob", "a", "search")).Token != first.Token || vendor.Requests(idp.TokenPath) != 1 {
		t.Error("the token was not reused")
	}
	shutOut(t, a, p.As("alice", "a", "rooms"), 403, "insufficient_scope")
	shutOut(t, a, p.Caller("a", first.Token), 401, "invalid_token")

	a.Handle(func(c *harness.Call) { c.W.WriteHeader(http.StatusUnauthorized) })
	alice.Send("hello").Refused(t, 502, "upstream_failed")
	a.Handle(nil)
	vendor.Stop()
	shutOut(t, a, alice, 503, "unavailable")
	vendor.Resume()
	if letIn(t, a, alice).Token == first.Token {
		t.Error("a rejected token was sent again")
	}
}

func exchangeAt(audience string) string {
	return fmt.Sprintf("credential: {mode: exchange, client_id: hopguard, client_secret: %s, audience: %s}", idp.Secret, audience)
}

func TestExchangeThroughThreeHops(t *testing.T) {
	t.Parallel()
	issuer := idp.Start(t)
	travel, expense, payments := harness.NewMock(t), harness.NewMock(t), harness.NewMock(t)
	// Callers' tokens have the same audiences as exchanged ones, so that only
	// hopguard's memory tells the two apart.
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s, introspection: {client_id: hopguard, client_secret: %s}}]
		agents:
		  travel: {url: %s, side_effects: false, audience: travel, requires: [plan], may_call: [expense], %s}
		  expense: {url: %s, side_effects: false, audience: expense, requires: [file], may_call: [payments], %s}
		  payments: {url: %s, side_effects: false, audience: payments, requires: [pay], %s}`,
		issuer.URL, idp.Secret, travel.URL, exchangeAt("travel"), expense.URL, exchangeAt("expense"), payments.URL, exchangeAt("payments")))
	for a, next := range map[*harness.Agent]string{travel: "expense", expense: "payments"} {
		a.Handle(func(c *harness.Call) {
			if r := p.Caller(next, c.Token).Send(c.Text); !r.Succeeded() {
				t.Errorf("the call to %s failed: %s", next, r)
			}
			c.Pass()
		})
	}
	alice := p.Caller("travel", issuer.Access("alice", "travel", "plan file pay mail"))
	r := alice.Send("hello").OK(t)

	records := p.Audit("--chain", r.Call)
	if len(records) != 3 {
		t.Fatalf("the chain has the calls %+v", records)
	}
	for i, hop := range []struct {
		agent               *harness.Agent
		name, caller, scope string
	}{{travel, "travel", "", "file pay plan"}, {expense, "expense", "travel", "file pay"}, {payments, "payments", "expense", "pay"}} {
		got := hop.agent.Last(t)
		neverShown(t, got, alice.Token)
		if stockVerify(t, issuer.URL, hop.name, got.Token).Subject != "alice" || got.Claims().Str("scope") != hop.scope {
			t.Errorf("%s got %s", hop.name, got.Claims())
		}
		if record := records[i]; record.Agent != hop.name || record.Caller != hop.caller || record.Subject != "alice" {
			t.Errorf("hop %d is recorded as %s", i, record.Raw)
		}
	}

	// The issuer still honours these tokens. hopguard does not: their tasks are over.
	travelToken, paymentsToken := travel.Last(t).Token, payments.Last(t).Token
	shutOut(t, expense, p.Caller("expense", travelToken), 403, "authority_ended")
	shutOut(t, travel, p.Caller("travel", travelToken), 403, "authority_ended")
	shutOut(t, payments, p.Caller("payments", paymentsToken), 403, "delegation_denied")

	if letIn(t, travel, alice).Token == travelToken {
		t.Error("two chains shared a token at an agent that calls onward")
	}
	if payments.Last(t).Token != paymentsToken {
		t.Error("a token was not reused at an agent that calls nobody")
	}

	issuer.Set(idp.Behaviour{Opaque: true})
	payments.Reset()
	p.Caller("travel", issuer.Access("bob", "travel", "plan file pay")).Send("hello").OK(t)
	if token := payments.Last(t).Token; harness.Claims(token).Str("sub") != "" {
		t.Errorf("the provider's token is not opaque: %s", token)
	}
}

func TestExchangeRefusesWiderToken(t *testing.T) {
	t.Parallel()
	issuer, strict, tolerant := idp.Start(t), harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s}]
		agents:
		  strict: {url: %s, side_effects: false, requires: [file], %s}
		  tolerant: {url: %s, side_effects: false, requires: [file], credential: {mode: exchange, client_id: hopguard, client_secret: %s, ignore_scopes: [profile]}}
		  job: {identity: {api_key: %s}, standing_scopes: [file], may_call: [strict]}`,
		issuer.URL, strict.URL, exchangeAt("strict"), tolerant.URL, idp.Secret, portalKey))
	alice := userOf(p, issuer, "alice", "strict", "file profile")

	issuer.Set(idp.Behaviour{ExtraScope: "profile"})
	r := shutOut(t, strict, alice, 503, "unavailable")
	if record := p.Record(r.Call); record.Decision != "deny" || !strings.Contains(record.Raw.Str("detail"), `adds the scopes "profile"`) {
		t.Errorf("the record is %s", record.Raw)
	}
	stockVerify(t, issuer.URL, tolerant.URL, letIn(t, tolerant, userOf(p, issuer, "alice", "tolerant", "file")).Token)

	issuer.Set(idp.Behaviour{})
	issuer.Stop()
	shutOut(t, strict, alice, 503, "unavailable")
	issuer.Resume()
	letIn(t, strict, alice)
	shutOut(t, strict, p.Caller("strict", portalKey), 403, "delegation_denied") // no user's token to exchange
}
