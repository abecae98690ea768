package idp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hopguard/hopguard/e2e/idp"
)

func TestStockClientSignsIn(t *testing.T) {
	p := idp.Start(t)
	p.Set(idp.Behaviour{User: "bob"})
	provider, err := oidc.NewProvider(t.Context(), p.URL)
	if err != nil {
		t.Fatal(err)
	}
	app := httptest.NewServer(http.NotFoundHandler())
	defer app.Close()
	config := oauth2.Config{
		ClientID: "console", ClientSecret: idp.Secret, Endpoint: provider.Endpoint(),
		RedirectURL: app.URL + "/login/callback", Scopes: []string{"openid", "email"},
	}
	pkce := oauth2.GenerateVerifier()
	resp, err := http.Get(config.AuthCodeURL("state", oidc.Nonce("nonce"), oauth2.S256ChallengeOption(pkce)))
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	token, err := config.Exchange(t.Context(), resp.Request.URL.Query().Get("code"), oauth2.VerifierOption(pkce))
	if err != nil {
		t.Fatalf("%v, after ending at %s", err, resp.Request.URL)
	}
	id, err := provider.Verifier(&oidc.Config{ClientID: "console"}).Verify(t.Context(), token.Extra("id_token").(string))
	if err != nil {
		t.Fatal(err)
	}
	var claims struct{ Email string }
	if err := id.Claims(&claims); err != nil || id.Subject != "bob" || id.Nonce != "nonce" || claims.Email != "bob@example.com" {
		t.Errorf("signed in as %+v, %+v: %v", id, claims, err)
	}
}
