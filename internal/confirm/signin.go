package confirm

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

// This file finds out which subject a person at the user's pages is.

// Path is where the pages are, under the public URL.
var Path = strings.TrimSuffix(approvals.ConfirmPath, "/")

var (
	errNoLinks    = errors.New("links are only for users of the embedded issuer, and this hopguard has `issuers`")
	errNoProvider = errors.New("signing in at that identity provider is no longer set up")
	errRevoked    = errors.New("an operator has just revoked your access; try again in two minutes")
)

func signInSite(cfg *config.Config, st *store.Store) *signin.Site {
	site := &signin.Site{Name: "confirm", URL: cfg.PublicURL + Path, Store: st}
	for _, client := range cfg.Approvals.SignIn {
		site.Providers = append(site.Providers, Provider(cfg, client))
	}
	return site
}

// Provider returns how to sign in with a client, so that the ID token has the claim by which its issuer's users are known.
func Provider(cfg *config.Config, client config.SignIn) signin.Provider {
	listed, _ := cfg.ListedIssuer(client.Issuer)
	p := signin.Provider{Issuer: client.Issuer, ClientID: client.ClientID, ClientSecret: client.ClientSecret, CA: listed.CA}
	// Only where it is needed, since a provider refuses a scope that its client has not been given.
	// An operator may sign in at the other of Entra ID's two issuers, so any issuer's profile counts.
	if slices.ContainsFunc(cfg.Issuers, func(is config.Issuer) bool { return is.Profile == "entra" }) || listed.Profile == "okta" || listed.Claims.Subject != "" {
		p.Scopes = []string{"profile"}
	}
	return p
}

// Link returns a URL that signs a user of the embedded issuer in, once.
func Link(ctx context.Context, cfg *config.Config, st *store.Store, user string) (string, error) {
	if len(cfg.Issuers) > 0 {
		return "", errors.New(errNoLinks.Error() + "\nhint: its users sign in at their own issuer, once approvals.sign_in is set")
	}
	if err := tokens.CheckSubject(user); err != nil {
		return "", err
	}
	return signInSite(cfg, st).Link(ctx, signin.Person{Subject: user})
}

// CheckSignIn returns the redirect URI that hopguard's client at an issuer must allow, and why nobody could sign in there now.
func CheckSignIn(ctx context.Context, cfg *config.Config, issuer string) (redirectURI string, err error) {
	site := signInSite(cfg, nil)
	return site.URL + "/oidc/callback", site.Check(ctx, issuer)
}

// CanSignIn reports whether an issuer's users can sign in.
func CanSignIn(cfg *config.Config, issuer string) bool {
	return slices.ContainsFunc(cfg.Approvals.SignIn, func(client config.SignIn) bool { return tokens.SameIssuer(client.Issuer, issuer) })
}

// principal returns who a person is in their access tokens.
func (s *site) principal(p signin.Person) (*tokens.Principal, error) {
	switch {
	case p.ByLink && len(s.Config.Issuers) > 0:
		return nil, errNoLinks
	case p.ByLink:
		return &tokens.Principal{Subject: tokens.Subject{Issuer: s.Config.PublicURL, ID: p.Subject}}, nil
	case !CanSignIn(s.Config, p.Issuer):
		return nil, errNoProvider
	}
	return s.Verifier.SignedIn(p.Issuer, p.Claims, p.Email)
}

// admit ends a revoked user's session, or whoever had taken over their account could go on confirming.
func (s *site) admit(p signin.Person) error {
	user, err := s.principal(p)
	if err == nil && s.Subjects.Revoked(s.Revocations, "", user.Subject, user.FormerID, p.Since) {
		return errRevoked
	}
	return err
}

func (s *site) decider(ctx context.Context, p signin.Person) (approvals.Decider, error) {
	user, err := s.principal(p)
	if err != nil {
		return approvals.Decider{}, err
	}
	key, err := s.Subjects.OfSignedIn(ctx, user.Subject, user.FormerID)
	return approvals.Decider{Name: p.Name(), User: key}, err
}

type signInPage struct {
	Message  string
	Choices  []choice
	Embedded bool // users get a link from the command line
	Partial  bool // some issuer's users cannot sign in
}

type choice struct{ Name, URL string }

func (s *site) prompt(w http.ResponseWriter, p signin.Prompt) {
	page := &signInPage{Message: p.Message, Embedded: len(s.Config.Issuers) == 0, Partial: len(p.Choices) < len(s.Config.Issuers)}
	for _, c := range p.Choices {
		issuer, _ := url.Parse(c.Issuer) // the configuration has been checked
		page.Choices = append(page.Choices, choice{issuer.Host + strings.TrimSuffix(issuer.Path, "/"), c.URL})
	}
	s.render(w, p.Status, frame{Title: "Sign in", SignIn: page})
}
