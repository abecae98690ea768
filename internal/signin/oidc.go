package signin

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// A Provider is an OpenID provider, and hopguard's client at it.
type Provider struct {
	Issuer, ClientID, ClientSecret string

	CA     string   // a PEM file of the authorities of its certificate; "" for the system's
	Scopes []string // to ask for beside openid and email
}

// AttemptHeader carries an attempt: from the server when a sign-in starts, and
// back when the provider has sent the browser home.
const AttemptHeader = "Hopguard-Attempt"

// An attempt is one sign-in at a provider: a random secret, a space, and the
// issuer. Only the browser keeps it, so strangers who start sign-ins put nothing
// in the store. The state, nonce and PKCE verifier are derived from it, so a
// code is of no use in any other browser, or for any other issuer.
type attempt string

func (a attempt) state() string    { return hashed("state" + string(a)) }
func (a attempt) nonce() string    { return hashed("nonce" + string(a)) }
func (a attempt) verifier() string { return hashed("verifier" + string(a)) }

func (a attempt) issuer() string {
	_, issuer, _ := strings.Cut(string(a), " ")
	return issuer
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// A client is a Provider whose endpoints have been discovered.
type client struct {
	issuer   string
	provider *oidc.Provider
	oauth    oauth2.Config
	http     *http.Client
}

// discover takes "" for the first provider.
func (s *Site) discover(ctx context.Context, issuer string) (*client, error) {
	i := slices.IndexFunc(s.Providers, func(p Provider) bool { return issuer == "" || p.Issuer == issuer })
	if i < 0 {
		return nil, refusal{http.StatusNotFound, "That identity provider is not set up here."}
	}
	p := s.Providers[i]
	roots, err := config.Authorities(p.CA)
	if err != nil {
		return nil, err
	}
	web := &http.Client{
		Timeout:   10 * time.Second,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		// A redirect could take the client secret to a host that the operator never named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ctx = oidc.ClientContext(ctx, web)
	provider, err := oidc.NewProvider(ctx, p.Issuer)
	// People write an issuer with and without its last slash.
	if other, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok && tokens.SameIssuer(other.Discovered, p.Issuer) {
		provider, err = oidc.NewProvider(ctx, other.Discovered)
	}
	if err != nil {
		return nil, fmt.Errorf("the identity provider %s: %w", p.Issuer, err)
	}
	return &client{p.Issuer, provider, oauth2.Config{
		ClientID: p.ClientID, ClientSecret: p.ClientSecret, Endpoint: provider.Endpoint(),
		RedirectURL: s.URL + "/oidc/callback", Scopes: slices.Concat([]string{oidc.ScopeOpenID, "email"}, p.Scopes),
	}, web}, nil
}

// Check reports why nobody could sign in at one of the site's providers now.
func (s *Site) Check(ctx context.Context, issuer string) error {
	_, err := s.discover(ctx, issuer)
	return err
}

// startOIDC gives signin.js a new attempt, and the URL to send the browser to.
func (s *Site) startOIDC(w http.ResponseWriter, r *http.Request) error {
	c, err := s.discover(r.Context(), r.URL.Query().Get("issuer"))
	if err != nil {
		return err
	}
	a := attempt(rand.Text() + " " + c.issuer)
	w.Header().Set(AttemptHeader, string(a))
	w.Header().Set("Location", c.oauth.AuthCodeURL(a.state(), oidc.Nonce(a.nonce()), oauth2.S256ChallengeOption(a.verifier())))
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Site) finishOIDC(w http.ResponseWriter, r *http.Request) error {
	a, answer := attempt(r.Header.Get(AttemptHeader)), r.URL.Query()
	if a == "" || !equal(answer.Get("state"), a.state()) {
		return refusal{http.StatusUnauthorized, "That sign-in was not started in this browser."}
	}
	c, err := s.discover(r.Context(), a.issuer())
	if err != nil {
		return err
	}
	person, err := c.identify(r.Context(), answer, a)
	if err != nil {
		s.Log.Warn("sign-in failed", "site", s.Name, "error", err)
		return refusal{http.StatusUnauthorized, "The identity provider did not confirm who you are."}
	}
	return s.begin(w, r, person)
}

// identify trades the code in the provider's answer for the person.
func (c *client) identify(ctx context.Context, answer url.Values, a attempt) (Person, error) {
	// One provider could send the browser on to another, and would then be
	// given that one's code (RFC 9207).
	if named := answer.Get("iss"); named != "" && !tokens.SameIssuer(named, a.issuer()) {
		return Person{}, fmt.Errorf("the answer is from %.200q, and the sign-in began at %s", named, a.issuer())
	}
	ctx = oidc.ClientContext(ctx, c.http)
	token, err := c.oauth.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(a.verifier()))
	if err != nil {
		return Person{}, err
	}
	raw, _ := token.Extra("id_token").(string)
	id, err := c.provider.VerifierContext(ctx, &oidc.Config{ClientID: c.oauth.ClientID}).Verify(ctx, raw)
	if err != nil {
		return Person{}, err
	}
	if !equal(id.Nonce, a.nonce()) {
		return Person{}, errors.New("the ID token is from another sign-in")
	}
	person, info := Person{Issuer: id.Issuer, Subject: id.Subject, Since: time.Now()}, &oidc.UserInfo{}
	if err := errors.Join(id.Claims(&person.Claims), id.Claims(info)); err != nil {
		return Person{}, err
	}
	// OIDC lets a provider give the address at its userinfo endpoint alone.
	if !info.EmailVerified && c.provider.UserInfoEndpoint() != "" {
		info, err = c.provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
		if err != nil {
			return Person{}, err
		}
	}
	if info.EmailVerified && info.Subject == id.Subject {
		person.Email = info.Email
	}
	return person, nil
}
