package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

const portalKey = "portal-key-0123456789abcdef0123456789"

// securedAgent starts an agent whose card has these schemes, and these further fields.
func securedAgent(t *testing.T, schemes, fields string) *harness.Agent {
	t.Helper()
	a := harness.NewMock(t)
	a.PatchCard(`{"securitySchemes": {` + schemes + `}, ` + fields + `}`)
	return a
}

func oidcScheme(issuer *idp.Provider) string {
	return `"oidc": {"type": "openIdConnect", "openIdConnectUrl": "` + issuer.URL + idp.DiscoveryPath + `"}`
}

// shutOut checks that a call is refused and that the agent never hears of it.
func shutOut(t *testing.T, a *harness.Agent, c harness.Caller, status int, reason string) *harness.Reply {
	t.Helper()
	a.Reset()
	r := c.Send("hello")
	if status == http.StatusForbidden {
		r.Forbidden(t, reason)
	} else {
		r.Refused(t, status, reason)
	}
	a.NeverReached(t)
	return r
}

// letIn checks that a call succeeds, and returns what the agent got.
func letIn(t *testing.T, a *harness.Agent, c harness.Caller) *harness.Call {
	t.Helper()
	a.Reset()
	c.Send("hello").OK(t)
	return a.Last(t)
}

// userOf returns a caller of an agent with a token that the issuer made for it.
func userOf(p *harness.Proxy, issuer *idp.Provider, sub, agent, scope string) harness.Caller {
	return p.Caller(agent, issuer.Access(sub, p.AgentURL(agent), scope))
}

// neverShown checks that a secret is nowhere in what an agent got.
func neverShown(t *testing.T, c *harness.Call, secrets ...string) {
	t.Helper()
	all := fmt.Sprint(c.R.URL, c.Header, c.Body)
	for _, secret := range secrets {
		if strings.Contains(all, secret) {
			t.Errorf("the agent was shown %.40q in %s", secret, all)
		}
	}
}

func TestCallersWithTokens(t *testing.T) {
	t.Parallel()
	issuer, stranger := idp.Start(t), idp.Start(t)
	agents := map[string]*harness.Agent{
		"oidc": securedAgent(t, oidcScheme(issuer), `"security": [{"oidc": ["read"]}]`),
		"oauth": securedAgent(t, `"o": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "`+issuer.URL+idp.TokenPath+`", "scopes": {"read": ""}}}}}`,
			`"securityRequirements": [{"schemes": {"o": {"list": ["read"]}}}]`),
		"bearer": securedAgent(t, `"b": {"type": "http", "scheme": "bearer"}`, `"security": [{"b": ["read"]}]`),
		"bare":   harness.NewMock(t),
	}
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s, introspection: {client_id: hopguard, client_secret: %s}}]
		agents:
		  oidc: {url: %s, side_effects: false}
		  oauth: {url: %s, side_effects: false}
		  bearer: {url: %s, side_effects: false}
		  bare: {url: %s, side_effects: false, requires: [read]}`,
		issuer.URL, idp.Secret, agents["oidc"].URL, agents["oauth"].URL, agents["bearer"].URL, agents["bare"].URL))

	for name, a := range agents {
		t.Run(name, func(t *testing.T) {
			good := idp.Token{Subject: "alice", Audience: []string{p.AgentURL(name)}, Scope: "read mail:send"}
			with := func(change func(*idp.Token)) string {
				token := good
				change(&token)
				return issuer.Token(token)
			}
			for _, opaque := range []bool{false, true} {
				claims := letIn(t, a, p.Caller(name, with(func(k *idp.Token) { k.Opaque = opaque }))).Claims()
				if claims.Str("sub") != "alice" || claims.Str("scope") != "read" || claims.Str("aud") != a.URL || claims.Get("act") != "" {
					t.Errorf("opaque %v: the agent got %s", opaque, claims)
				}
			}
			shutOut(t, a, p.Caller(name, ""), 401, "unauthenticated")
			r := shutOut(t, a, userOf(p, issuer, "alice", name, "mail:send"), 403, "insufficient_scope")
			if challenge := r.Header.Get("WWW-Authenticate"); !strings.Contains(challenge, `error="insufficient_scope", scope="read"`) {
				t.Errorf("the challenge is %s", challenge)
			}
			for what, token := range map[string]string{
				"made up":               "made-up",
				"cut short":             issuer.Token(good)[:400],
				"expired":               with(func(k *idp.Token) { k.TTL = -time.Second }),
				"for another agent":     with(func(k *idp.Token) { k.Audience = []string{p.AgentURL("other")} }),
				"opaque, for another":   with(func(k *idp.Token) { k.Audience, k.Opaque = []string{p.URL}, true }),
				"bound to a DPoP key":   with(func(k *idp.Token) { k.Claims = map[string]any{"cnf": map[string]string{"jkt": "x"}} }),
				"an ID token":           issuer.IDToken(good),
				"from an unlisted host": stranger.Token(good),
			} {
				t.Run(what, func(t *testing.T) {
					r := shutOut(t, a, p.Caller(name, token), 401, "invalid_token")
					if !strings.Contains(r.Header.Get("WWW-Authenticate"), `error="invalid_token"`) || strings.Contains(string(r.Body), token) {
						t.Errorf("%v %s", r.Header, r)
					}
				})
			}
		})
	}
	if n := stranger.Requests(idp.DiscoveryPath); n > 0 {
		t.Error("hopguard asked an issuer that only a token named")
	}

	t.Run("a 401 leads to the issuer", func(t *testing.T) {
		challenge := shutOut(t, agents["oidc"], p.Caller("oidc", ""), 401, "unauthenticated").Header.Get("WWW-Authenticate")
		link := regexp.MustCompile(`resource_metadata="([^"]+)"`).FindStringSubmatch(challenge)
		if link == nil || link[1] != p.URL+"/.well-known/oauth-protected-resource/agents/oidc" || strings.Contains(challenge, "error=") {
			t.Fatalf("the challenge is %s", challenge)
		}
		doc := harness.Caller{URL: link[1]}.Do(http.MethodGet, "", "").OK(t).Body
		if doc.Str("resource") != p.AgentURL("oidc") || doc.Str("authorization_servers.0") != issuer.URL || doc.Str("scopes_supported.0") != "read" {
			t.Errorf("the metadata is %s", doc)
		}
	})
}

func TestCallersWithKeys(t *testing.T) {
	t.Parallel()
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("portal:"+password))
	}
	type show func(c harness.Caller, key string) harness.Caller
	for name, c := range map[string]struct {
		scheme string
		show   show
	}{
		"header": {`{"type": "apiKey", "in": "header", "name": "X-Key"}`, func(c harness.Caller, key string) harness.Caller { return c.With("X-Key", key) }},
		"cookie": {`{"apiKeySecurityScheme": {"location": "cookie", "name": "k"}}`, func(c harness.Caller, key string) harness.Caller { return c.With("Cookie", "k="+key) }},
		"query":  {`{"type": "apiKey", "in": "query", "name": "k"}`, func(c harness.Caller, key string) harness.Caller { c.URL += "?k=" + key; return c }},
		"basic":  {`{"type": "http", "scheme": "Basic"}`, func(c harness.Caller, key string) harness.Caller { return c.With("Authorization", basic(key)) }},
	} {
		t.Run(name, func(t *testing.T) {
			a := securedAgent(t, `"s": `+c.scheme, `"security": [{"s": []}]`)
			p := harness.Start(t, fmt.Sprintf(`
				agents:
				  a: {url: %s}
				  portal: {identity: {api_key: %s}, standing_scopes: [], may_call: [a]}`, a.URL, portalKey))
			nobody := p.Caller("a", "")
			got := letIn(t, a, c.show(nobody, portalKey))
			neverShown(t, got, portalKey, basic(portalKey))
			if claims := got.Claims(); claims.Str("sub") != "urn:hopguard:agent#portal" || claims.Str("act.sub") != "portal" {
				t.Errorf("the agent got %s", claims)
			}
			shutOut(t, a, c.show(nobody, portalKey+"x"), 401, "invalid_token")
			shutOut(t, a, nobody, 401, "unauthenticated")
			shutOut(t, a, p.As("alice", "a"), 401, "unauthenticated") // a user's token is not what the card asks for
		})
	}
}

func TestCallersWithCertificates(t *testing.T) {
	t.Parallel()
	issuer := idp.Start(t)
	mutual, open := securedAgent(t, `"m": {"type": "mutualTLS"}`, `"security": [{"m": []}]`), harness.NewMock(t)
	ca := issue(t, "ca.example", nil)
	server, portal, laptop := issue(t, "hopguard.example", ca), issue(t, "portal.example", ca), issue(t, "laptop.example", ca)
	forged := issue(t, "portal.example", nil)
	p := harness.New(t).Write("cert.pem", server.certPEM).Write("key.pem", server.keyPEM).Write("clients.pem", ca.certPEM).Configure(fmt.Sprintf(`
		tls: {cert: cert.pem, key: key.pem, client_ca: clients.pem}
		issuers: [{url: %s}]
		agents:
		  mutual: {url: %s, side_effects: false}
		  open: {url: %s, side_effects: false}
		  portal: {identity: {certificate: portal.example}, standing_scopes: [], may_call: [mutual]}`, issuer.URL, mutual.URL, open.URL)).Start()
	p.URL = "https://" + p.Listen
	showing := func(c harness.Caller, cert *issued) harness.Caller {
		c.Client = tlsClient(p, ca.Leaf, cert)
		return c
	}

	if claims := letIn(t, mutual, showing(p.Caller("mutual", ""), portal)).Claims(); claims.Str("act.sub") != "portal" {
		t.Errorf("the agent got %s", claims)
	}
	shutOut(t, mutual, showing(p.Caller("mutual", ""), laptop), 401, "unauthenticated")
	shutOut(t, mutual, showing(userOf(p, issuer, "alice", "mutual", ""), nil), 401, "unauthenticated")
	if r := showing(p.Caller("mutual", ""), forged).Send("hello"); r.Succeeded() {
		t.Error("a certificate from no listed authority was believed")
	}
	mutual.NeverReached(t)

	thumbprint := sha256.Sum256(laptop.Leaf.Raw)
	bound := p.Caller("open", issuer.Token(idp.Token{Subject: "alice", Audience: []string{p.AgentURL("open")},
		Claims: map[string]any{"cnf": map[string]string{"x5t#S256": base64.RawURLEncoding.EncodeToString(thumbprint[:])}}}))
	if claims := letIn(t, open, showing(bound, laptop)).Claims(); claims.Get("cnf") != "" {
		t.Errorf("the agent got %s", claims)
	}
	shutOut(t, open, showing(bound, nil), 401, "invalid_token")
	shutOut(t, open, showing(bound, portal), 401, "invalid_token")
}

func TestCallersMeetRequirements(t *testing.T) {
	t.Parallel()
	issuer := idp.Start(t)
	schemes := oidcScheme(issuer) + `, "key": {"type": "apiKey", "in": "header", "name": "X-Key"}, "digest": {"type": "http", "scheme": "Digest"}`
	skills := `"security": [{"oidc": ["read"]}], "skills": [{"id": "s", "name": "s", "description": "s", "tags": [], "security": [{"oidc": ["book"]}]}]`
	either := securedAgent(t, schemes, `"security": [{"oidc": ["read", "write"]}, {"oidc": ["admin"]}, {"digest": []}]`)
	both := securedAgent(t, schemes, `"security": [{"oidc": ["read"], "key": []}]`)
	skilled, checking := securedAgent(t, schemes, skills), securedAgent(t, schemes, skills)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s}]
		agents:
		  either: {url: %s, side_effects: false}
		  both: {url: %s, side_effects: false}
		  skilled: {url: %s, side_effects: false}
		  checking: {url: %s, side_effects: false, skills: agent}
		  portal: {identity: {api_key: %s}, may_call: [both]}`, issuer.URL, either.URL, both.URL, skilled.URL, checking.URL, portalKey))
	alice := func(agent, scope string) harness.Caller { return userOf(p, issuer, "alice", agent, scope) }

	t.Run("OR", func(t *testing.T) {
		letIn(t, either, alice("either", "read write"))
		letIn(t, either, alice("either", "admin"))
		shutOut(t, either, alice("either", "read"), 403, "insufficient_scope")
		shutOut(t, either, p.Caller("either", "").With("Authorization", `Digest username="alice"`), 401, "unauthenticated")
	})
	t.Run("AND", func(t *testing.T) {
		letIn(t, both, alice("both", "read").With("X-Key", portalKey))
		shutOut(t, both, alice("both", "read"), 401, "unauthenticated")
		shutOut(t, both, alice("both", "").With("X-Key", portalKey), 403, "insufficient_scope")
		shutOut(t, both, p.Caller("both", "").With("X-Key", portalKey), 403, "delegation_denied")
	})
	t.Run("skills", func(t *testing.T) {
		shutOut(t, skilled, alice("skilled", "read"), 403, "insufficient_scope")
		letIn(t, skilled, alice("skilled", "read book"))
		for held, granted := range map[string]string{"read": "read", "read book mail": "book read"} {
			if got := letIn(t, checking, alice("checking", held)).Claims().Str("scope"); got != granted {
				t.Errorf("holding %q granted %q", held, got)
			}
		}
	})
}

func TestAnonymousCallers(t *testing.T) {
	t.Parallel()
	open, closed := harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		agents:
		  open: {url: %s, side_effects: false, anonymous: true, may_call: [closed]}
		  closed: {url: %s, side_effects: true}`, open.URL, closed.URL))
	nobody := p.Caller("open", "")
	if claims := letIn(t, open, nobody).Claims(); claims.Str("sub") != "urn:hopguard:anonymous#anonymous" || claims.Str("scope") != "" {
		t.Errorf("the agent got %s", claims)
	}
	shutOut(t, closed, p.Caller("closed", ""), 401, "unauthenticated")
	shutOut(t, open, p.Caller("open", "made-up"), 401, "invalid_token")

	open.Handle(func(c *harness.Call) { c.Task("working", "on it") })
	nobody.Get(nobody.Send("hello").OK(t).TaskID).OK(t)
	alices := p.As("alice", "open").Send("hello").OK(t)
	open.Reset()
	nobody.RPC("ListTasks", `{}`).Refused(t, 401, "unauthenticated")
	nobody.Get(alices.TaskID).Refused(t, 200, "not_found")
	if r := nobody.Send("hello", `"contextId":"default"`); r.Reason == "" {
		t.Errorf("an anonymous caller chose a context: %s", r)
	}
	open.NeverReached(t)
	shutOut(t, closed, p.Caller("closed", letIn(t, open, nobody).Token), 403, "policy_denied")
}

func TestCallersOfSeveralIssuers(t *testing.T) {
	t.Parallel()
	staff, partners := idp.Start(t), idp.StartZitadel(t, "2001")
	shared, listed := harness.NewMock(t), harness.NewMock(t)
	named := securedAgent(t, oidcScheme(staff), `"security": [{"oidc": []}]`)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %[1]s, plain_sub: true}, {url: %[2]s/, profile: zitadel}]
		agents:
		  shared: {url: %[3]s, side_effects: false, issuers: [%[1]s, %[2]s], headers: {subject: x-user}}
		  listed: {url: %[4]s, side_effects: false, issuers: [%[1]s]}
		  named: {url: %[5]s, side_effects: false}`, staff.URL, partners.URL, shared.URL, listed.URL, named.URL))
	ours, theirs := userOf(p, staff, "alice", "shared", ""), userOf(p, partners, "alice", "shared", "")

	if a, b := letIn(t, shared, ours), letIn(t, shared, theirs); a.Claims().Str("sub") != "alice" ||
		b.Claims().Str("sub") != partners.URL+"#alice" || b.Header.Get("X-User") != partners.URL+"#alice" {
		t.Errorf("the agent saw %s and %s", a.Claims(), b.Claims())
	}
	shared.Handle(func(c *harness.Call) { c.Task("working", "on it") })
	task := ours.Send("hello").OK(t).TaskID
	shared.Reset()
	if r := theirs.Get(task); r.Reason != "not_found" {
		t.Errorf("one issuer's alice got the other's task: %s", r)
	}
	shared.NeverReached(t)

	for name, a := range map[string]*harness.Agent{"listed": listed, "named": named} {
		letIn(t, a, userOf(p, staff, "alice", name, ""))
		shutOut(t, a, userOf(p, partners, "alice", name, ""), 401, "invalid_token")
	}

	p.Run("revoke", "--subject", "alice", "--issuer", partners.URL)
	// A token that is dated a minute ahead stands for the one that she gets a minute from now.
	fresh := p.Caller("shared", partners.Token(idp.Token{Subject: "alice", Audience: []string{p.AgentURL("shared")}, Ahead: time.Minute}))
	harness.Eventually(t, "the revocation is seen", func() bool { return !theirs.Send("hello").Succeeded() })
	shutOut(t, shared, theirs, 403, "authority_ended")
	letIn(t, shared, fresh)
	letIn(t, shared, ours)
}

func TestIssuerOutageAndRotation(t *testing.T) {
	t.Parallel()
	issuer, a := idp.Start(t), harness.NewMock(t)
	issuer.Stop()
	p := harness.Start(t, fmt.Sprintf("issuers: [{url: %s}]\nagents: {a: {url: %s}}", issuer.URL, a.URL))
	old := userOf(p, issuer, "alice", "a", "")
	if r := shutOut(t, a, old, 503, "unavailable"); strings.Contains(string(r.Body), issuer.URL) {
		t.Errorf("the refusal names an internal address: %s", r)
	}
	issuer.Resume()
	harness.Eventually(t, "the issuer is back", func() bool { return old.Send("hello").Succeeded() })

	issuer.Rotate()
	issuer.RemoveOldKeys()
	fresh := userOf(p, issuer, "alice", "a", "")
	harness.Eventually(t, "the new key works", func() bool { return fresh.Send("hello").Succeeded() })
	const flood = 100
	before := issuer.Requests(idp.KeysPath)
	for range flood {
		shutOut(t, a, old, 401, "invalid_token")
	}
	if n := issuer.Requests(idp.KeysPath) - before; n > flood/5 {
		t.Errorf("%d calls with an unknown key made %d at the issuer", flood, n)
	}

	issuer.Stop()
	letIn(t, a, userOf(p, issuer, "bob", "a", "")) // the keys are known
}

func TestEmbeddedIssuer(t *testing.T) {
	t.Parallel()
	a, b := harness.NewMock(t), harness.NewMock(t)
	agents := fmt.Sprintf("agents: {a: {url: %s, side_effects: false}, b: {url: %s, side_effects: false, audience: 'api://b'}}\n", a.URL, b.URL)
	p := harness.Start(t, agents)
	forAll, forB := p.Token("alice", ""), p.Token("alice", "b")
	letIn(t, a, p.Caller("a", forAll))
	letIn(t, b, p.Caller("b", forAll))
	letIn(t, b, p.Caller("b", forB))
	shutOut(t, a, p.Caller("a", forB), 401, "invalid_token")

	p.Run("keys", "rotate")
	letIn(t, a, p.As("alice", "a")) // at once, although the proxy may not have seen the rotation
	letIn(t, a, p.Caller("a", forAll))

	p.Configure(agents + "issuers: [{url: " + idp.Start(t).URL + "}]").Restart()
	shutOut(t, a, p.Caller("a", forAll), 401, "invalid_token")
}

func TestWhatAnAgentIsShown(t *testing.T) {
	t.Parallel()
	issuer, a := idp.Start(t), harness.NewMock(t)
	p := harness.Start(t, fmt.Sprintf(`
		issuers: [{url: %s}]
		agents: {a: {url: %s, headers: {pass: [accept-language], subject: x-user-id}}}`, issuer.URL, a.URL))
	alice := p.Caller("a", issuer.Token(idp.Token{Subject: "alice", Audience: []string{p.AgentURL("a")}, Claims: map[string]any{"salary": "planted"}}))
	for _, name := range []string{
		"Cookie", "Proxy-Authorization", "X-Api-Key", "Hopguard-Subject", "Hopguard-Call", "Hopguard-Trust",
		"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "X-User-Id", "X_User_Id", "User-Agent",
	} {
		alice = alice.With(name, "planted")
	}
	alice.URL += "?access_token=planted"
	got := letIn(t, a, alice.With("Accept-Language", "de").With("Connection", "X-User-Id"))
	neverShown(t, got, "planted", alice.Token)
	if got.Header.Get("X-User-Id") != "alice" || got.Header.Get("Accept-Language") != "de" || got.Claims().Get("salary") != "" {
		t.Errorf("the agent got %v and %s", got.Header, got.Claims())
	}
	if seen := p.Log() + p.Run("audit", "export"); strings.Contains(seen, alice.Token) || strings.Contains(seen, got.Token) {
		t.Error("a token is in the log or the record")
	}
}
