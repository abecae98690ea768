package targets

import (
	"slices"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// Advice is the credential for an agent that rejects a minted token.
type Advice struct {
	Mode string // config.Minted if no other mode would help
	Why  string
	// NeedsKeys is set if the agent verifies minted tokens, which it can only do
	// while hopguard serves its keys.
	NeedsKeys bool
}

func (a Advice) String() string {
	if a.Mode == config.Minted {
		return a.Why
	}
	return "it needs `credential: {mode: " + a.Mode + "}`, as " + a.Why
}

// Advise reads from a card what its agent checks.
func Advise(card *cardverify.Card, publicURL string) Advice {
	for _, s := range offered(card) {
		issuer := IssuerOf(s)
		forUsers := len(s.Flows) == 0 || slices.ContainsFunc(s.Flows, func(f cardverify.Flow) bool { return f.Name != "clientCredentials" })
		switch {
		case issuer != "" && names(s, issuer, publicURL):
			return Advice{Mode: config.Minted, NeedsKeys: true, Why: "its card names hopguard as its issuer, so it must reach " + publicURL + tokens.JWKSPath + " and expect its own url as the audience"}
		case issuer != "" && forUsers:
			return Advice{Mode: config.Exchange, Why: "it checks tokens of " + issuer + " (if that is a third party's issuer, use client_credentials)"}
		case issuer != "":
			return Advice{Mode: config.ClientCredentials, Why: "it checks clients' tokens of " + issuer + " (if your users log in there, use exchange)"}
		case s.Kind == cardverify.APIKey || s.Kind == cardverify.Basic:
			return Advice{Mode: config.Static, Why: "it checks a fixed secret"}
		case s.Kind == cardverify.MutualTLS:
			return Advice{Mode: config.Minted, Why: "it checks a client certificate, so set `client_cert`"}
		}
	}
	return Advice{Mode: config.Static, Why: "its card names no issuer (if it checks your issuer's tokens, use exchange; or have it trust " + publicURL + tokens.JWKSPath + ")"}
}

// Advise is [Advise] for the card in force.
func (c *Card) Advise() Advice { return Advise(c.source, c.agent.set.cfg.PublicURL) }
