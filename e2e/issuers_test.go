package e2e

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"testing"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func TestZitadelRolesMeetRequires(t *testing.T) {
	t.Parallel()
	issuer, agent := idp.StartZitadel(t, "2001"), harness.NewMock(t)
	p := harness.Start(t, `
		issuers: [{url: `+issuer.URL+`, profile: zitadel}]
		agents: {travel: {url: `+agent.URL+`, audience: "2001", requires: [plan]}}
	`)
	token := issuer.Access("alice", "2001", "openid "+idp.RoleScope+"plan "+idp.RoleScope+"pay")
	if claims := harness.Claims(token); claims.Get("scope") != "" {
		t.Fatalf("Zitadel writes no scope, and the token is %s", claims)
	}
	if got := letIn(t, agent, p.Caller("travel", token)).Claims().Str("scope"); got != "plan" {
		t.Errorf("the agent got the scopes %q", got)
	}
	shutOut(t, agent, p.Caller("travel", issuer.Access("bob", "2001", "plan "+idp.RoleScope+"pay")), 403, "insufficient_scope")
	shutOut(t, agent, p.Caller("travel", issuer.IDToken(idp.Token{Subject: "alice", Audience: []string{"2001"}})), 401, "invalid_token")
}

// nodeSignIn signs a user in to the client "portal" at e2e/js/issuer.js, by authorization code.
func nodeSignIn(t *testing.T, issuer, user, resource, scope string) *oauth2.Token {
	t.Helper()
	config := oauth2.Config{
		ClientID: "portal", ClientSecret: "secret", RedirectURL: issuer + "/done", Scopes: []string{"openid", scope},
		Endpoint: oauth2.Endpoint{AuthURL: issuer + "/auth", TokenURL: issuer + "/token"},
	}
	jar, _ := cookiejar.New(nil)
	browser := http.Client{Jar: jar}
	resp, err := browser.Get(config.AuthCodeURL("state", oauth2.SetAuthURLParam("login_hint", user), oauth2.SetAuthURLParam("resource", resource)))
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	token, err := config.Exchange(t.Context(), resp.Request.URL.Query().Get("code"))
	if err != nil {
		t.Fatalf("%v, after ending at %s", err, resp.Request.URL)
	}
	return token
}

func TestNodeOIDCProvider(t *testing.T) {
	t.Parallel()
	issuer, agent := harness.Script(t, "issuer.js"), harness.NewMock(t)
	p := harness.Start(t, `
		issuers: [{url: `+issuer+`, introspection: {client_id: hopguard, client_secret: secret}}]
		agents:
		  jwt: {url: `+agent.URL+`, side_effects: false, requires: [plan]}
		  opaque: {url: `+agent.URL+`, side_effects: false, requires: [plan]}
		  vendor:
		    url: `+agent.URL+`
		    side_effects: false
		    credential: {mode: client_credentials, issuer: `+issuer+`, client_id: hopguard, client_secret: secret}
		  job: {identity: {client_id: job}, standing_scopes: [plan], may_call: [jwt, opaque]}
	`)
	for name, other := range map[string]string{"jwt": "opaque", "opaque": "jwt"} {
		alice := nodeSignIn(t, issuer, "alice", p.AgentURL(name), "plan pay")
		if isJWT := harness.Claims(alice.AccessToken).Str("sub") != ""; isJWT != (name == "jwt") {
			t.Fatalf("the token for %s is %s", name, alice.AccessToken)
		}
		if got := letIn(t, agent, p.Caller(name, alice.AccessToken)).Claims(); got.Str("sub") != "alice" || got.Str("scope") != "plan" {
			t.Errorf("%s got %s", name, got)
		}
		shutOut(t, agent, p.Caller(other, alice.AccessToken), 401, "invalid_token")
		shutOut(t, agent, p.Caller(name, alice.RefreshToken), 401, "invalid_token")
		shutOut(t, agent, p.Caller(name, alice.Extra("id_token").(string)), 401, "invalid_token")
		shutOut(t, agent, p.Caller(name, nodeSignIn(t, issuer, "bob", p.AgentURL(name), "pay").AccessToken), 403, "insufficient_scope")

		job := clientcredentials.Config{ClientID: "job", ClientSecret: "secret", TokenURL: issuer + "/token", EndpointParams: url.Values{"resource": {p.AgentURL(name)}}}
		own, err := job.Token(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got := letIn(t, agent, p.Caller(name, own.AccessToken)).Claims().Str("sub"); got != "urn:hopguard:agent#job" {
			t.Errorf("at %s, the job's own token stands for %s", name, got)
		}
	}

	got := letIn(t, agent, p.Caller("vendor", nodeSignIn(t, issuer, "alice", p.AgentURL("vendor"), "plan").AccessToken))
	answer := harness.Caller{URL: issuer}.With("Content-Type", "application/x-www-form-urlencoded").With("Authorization", "Basic am9iOnNlY3JldA==").
		Do(http.MethodPost, "/token/introspection", "token="+got.Token)
	if answer.Body.Str("client_id") != "hopguard" {
		t.Errorf("the issuer says of the vendor's token: %s", answer)
	}
}
