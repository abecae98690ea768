package keys

import (
	"fmt"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// Verifier returns the verifier of callers' tokens. It always knows the tokens
// that k minted for agents, and those of `hopguard token` only if cfg lists no
// issuer.
func Verifier(cfg *config.Config, k *Keys) (*tokens.Verifier, error) {
	options := tokens.Options{Keyring: k.Keyring, PublicURL: cfg.PublicURL, HandlesOutlast: true}
	var audiences []string
	for _, a := range cfg.Agents {
		audiences = append(audiences, a.Audience)
	}
	for _, entry := range cfg.Issuers {
		is, err := issuer(entry)
		if err != nil {
			return nil, err
		}
		is.Audiences = audiences
		options.Issuers = append(options.Issuers, is)
	}
	return tokens.NewVerifier(options)
}

// Exchanger returns the source of tokens for an agent whose credential mode is
// exchange or client_credentials.
func Exchanger(cfg *config.Config, a *config.Agent) (*tokens.Exchanger, error) {
	c := a.Credential
	entry, listed := cfg.ListedIssuer(c.Issuer)
	if !listed {
		// An issuer that is not listed is the agent's own, so its certificate is
		// checked against the agent's `ca`.
		entry = config.Issuer{URL: c.Issuer, CA: a.CA}
	}
	is, err := issuer(entry)
	if err != nil {
		return nil, err
	}
	options := tokens.ExchangerOptions{
		Issuer: is, TokenURL: c.TokenURL, Client: tokens.Client{ID: c.ClientID, Secret: c.ClientSecret},
		Audience: c.Audience, OnBehalfOf: c.Grant == "on_behalf_of", IgnoreScopes: tokens.NewScopes(c.IgnoreScopes...),
	}
	if c.Mode == config.Exchange && c.Audience == "" {
		options.Audience = a.URL
	}
	x, err := tokens.NewExchanger(options)
	if err != nil {
		return nil, fmt.Errorf("the credential of agent %s: %w", a.Name, err)
	}
	return x, nil
}

func issuer(entry config.Issuer) (tokens.Issuer, error) {
	roots, err := config.Authorities(entry.CA)
	return tokens.Issuer{
		URL: entry.URL, Profile: entry.Profile, Claims: tokens.Mapping(entry.Claims), Roots: roots, PlainSub: entry.PlainSub, Allow: entry.Allow,
		Introspection: tokens.Client{ID: entry.Introspection.ClientID, Secret: entry.Introspection.ClientSecret},
	}, err
}
