package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hopguard/hopguard/internal/config"
)

// The cookie holds a sign-in's one secret, from which its state, nonce and PKCE
// verifier follow. So strangers who start sign-ins put nothing in the store.
const signInCookie = "hopguard_signin"

// A person is someone whom the identity provider has vouched for.
type person struct {
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
	Email   string `json:"email"` // only if verified: anyone can claim an address
}

func (c *console) lists(p *person) bool {
	return p.Issuer == c.Config.Console.Issuer && slices.ContainsFunc(c.Config.Console.Allow, func(entry string) bool {
		// Not EqualFold, to which the Kelvin sign is a k.
		return entry == p.Subject || p.Email != "" && len(entry) == len(p.Email) && strings.EqualFold(entry, p.Email)
	})
}

type provider struct {
	*oidc.Provider
	oauth  oauth2.Config
	client *http.Client
}

// issuerClient trusts the CA that `issuers` gives for the console's issuer, if any.
func (c *console) issuerClient() (*http.Client, error) {
	entry, _ := c.Config.ListedIssuer(c.Config.Console.Issuer)
	roots, err := config.Authorities(entry.CA)
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Timeout:   10 * time.Second,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		// A redirect would take the client secret somewhere that nobody named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

func (c *console) discover(ctx context.Context) (*provider, error) {
	settings := c.Config.Console
	client, err := c.issuerClient()
	if err != nil {
		return nil, err
	}
	p, err := oidc.NewProvider(oidc.ClientContext(ctx, client), settings.Issuer)
	if err != nil {
		return nil, fmt.Errorf("console.issuer: %w", err)
	}
	return &provider{p, oauth2.Config{
		ClientID: settings.ClientID, ClientSecret: settings.ClientSecret, Endpoint: p.Endpoint(),
		RedirectURL: settings.URL + "/oidc/callback", Scopes: []string{oidc.ScopeOpenID, "email"},
	}, client}, nil
}

func (c *console) startSignIn(v *visit) error {
	p, err := c.discover(v.Context())
	if err != nil {
		return err
	}
	secret := rand.Text()
	c.setCookie(v, signInCookie, secret, 10*time.Minute)
	return v.redirect(p.oauth.AuthCodeURL(hashed("state"+secret),
		oidc.Nonce(hashed("nonce"+secret)), oauth2.S256ChallengeOption(hashed("verifier"+secret))))
}

func (c *console) finishSignIn(v *visit) error {
	cookie, err := v.Cookie(signInCookie)
	if err != nil || !equal(v.FormValue("state"), hashed("state"+cookie.Value)) {
		return problem{http.StatusUnauthorized, "That sign-in was not started in this browser, or took too long."}
	}
	c.setCookie(v, signInCookie, "", -time.Second)
	p, err := c.discover(v.Context())
	if err != nil {
		return err
	}
	who, err := p.identify(v.Context(), v.FormValue("code"), cookie.Value)
	if err != nil {
		c.Log.Warn("console sign-in failed", "error", err)
		return problem{http.StatusUnauthorized, "The identity provider did not confirm who you are."}
	}
	if !c.lists(who) {
		c.Log.Warn("console sign-in refused: not in console.allow", "subject", who.Subject, "verified_email", who.Email)
		return problem{http.StatusForbidden, "You are not among the people in console.allow."}
	}
	return c.begin(v, session{Name: cmp.Or(who.Email, who.Subject), Person: who})
}

func (p *provider) identify(ctx context.Context, code, secret string) (*person, error) {
	ctx = oidc.ClientContext(ctx, p.client)
	token, err := p.oauth.Exchange(ctx, code, oauth2.VerifierOption(hashed("verifier"+secret)))
	if err != nil {
		return nil, err
	}
	raw, _ := token.Extra("id_token").(string)
	id, err := p.VerifierContext(ctx, &oidc.Config{ClientID: p.oauth.ClientID}).Verify(ctx, raw)
	if err != nil {
		return nil, err
	}
	if !equal(id.Nonce, hashed("nonce"+secret)) {
		return nil, errors.New("the ID token is from another sign-in")
	}
	info := &oidc.UserInfo{}
	if err := id.Claims(info); err != nil {
		return nil, err
	}
	// OIDC lets a provider give the address at its userinfo endpoint alone.
	if !info.EmailVerified && p.UserInfoEndpoint() != "" {
		if info, err = p.UserInfo(ctx, oauth2.StaticTokenSource(token)); err != nil {
			return nil, err
		}
	}
	who := &person{Issuer: id.Issuer, Subject: id.Subject}
	if info.EmailVerified && info.Subject == id.Subject {
		who.Email = info.Email
	}
	return who, nil
}
