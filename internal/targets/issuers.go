package targets

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

const discoveryPath = "/.well-known/openid-configuration"

// tokenPaths lead from the token endpoints of known providers to their issuers.
var tokenPaths = [][2]string{
	{"/protocol/openid-connect/token", ""}, {"/oauth2/v2.0/token", "/v2.0"}, {"/v1/token", ""},
	{"/oauth2/token", ""}, {"/oauth/token", ""}, {"/token", ""},
}

// IssuerOf returns the issuer that a scheme names, or "". For OAuth2 flows with
// no metadata URL it is a guess, good for hints only.
func IssuerOf(s cardverify.Scheme) string {
	if s.MetadataURL != "" {
		// OIDC puts the well-known part after the issuer's path, and RFC 8414 before it.
		return strings.NewReplacer(discoveryPath, "", "/.well-known/oauth-authorization-server", "").Replace(strings.TrimRight(s.MetadataURL, "/"))
	}
	guess := ""
	for _, flow := range s.Flows {
		for _, path := range tokenPaths {
			if base, ok := strings.CutSuffix(flow.URLs["tokenUrl"], path[0]); ok {
				return base + path[1]
			}
		}
		for _, field := range []string{"authorizationUrl", "tokenUrl"} {
			if u, err := cardverify.ParseURL(flow.URLs[field]); err == nil {
				guess = u.Scheme + "://" + u.Host
			}
		}
	}
	return guess
}

// under reports whether an endpoint belongs to an issuer. The same host is not
// enough: tenants of Keycloak, Okta and Entra share one.
func under(endpoint, issuer string) bool {
	e, err := cardverify.ParseURL(endpoint)
	i, err2 := cardverify.ParseURL(strings.TrimSuffix(strings.TrimRight(issuer, "/"), "/v2.0"))
	return err == nil && err2 == nil && e.Scheme == i.Scheme && e.Host == i.Host &&
		strings.HasPrefix(e.Path+"/", i.Path+"/") && !strings.Contains(e.Path, "..")
}

// defaultIssuers returns the issuers to believe where the card names none. If
// several are trusted, the operator must list this agent's. Otherwise adding a
// partner's issuer for one agent would let its users into all of them.
func (a *Agent) defaultIssuers() []string {
	if trusted := a.set.cfg.TrustedIssuers(); len(a.Issuers) == 0 && len(trusted) == 1 {
		return trusted
	}
	return a.Issuers
}

// namedIssuer returns the trusted issuer that a scheme names, or "" if it leaves
// the choice to the operator. A scheme that names hopguard itself does so too.
func (a *Agent) namedIssuer(s cardverify.Scheme) (string, error) {
	named, found := IssuerOf(s), ""
	for _, issuer := range append(a.set.cfg.TrustedIssuers(), a.set.cfg.PublicURL) {
		if len(issuer) > len(found) && names(s, named, issuer) {
			found = issuer
		}
	}
	switch {
	case found == a.set.cfg.PublicURL, named == "":
		return "", nil
	case found != "":
		return found, nil
	case s.MetadataURL == "" && len(a.Issuers) > 0:
		return "", nil // Cognito's endpoints, for one, are not on its issuer's host
	}
	return "", fmt.Errorf("schemes: %.80q names an issuer that is not trusted; if your users log in there, add `- url: %.300s` under `issuers:` "+
		"(with no file, `--issuer %.300[2]s`); if it is a third party's, set `credential: {mode: client_credentials}` on the agent", s.Name, named)
}

func names(s cardverify.Scheme, named, issuer string) bool {
	if s.MetadataURL != "" {
		return tokens.SameIssuer(named, issuer)
	}
	return slices.ContainsFunc(s.Flows, func(f cardverify.Flow) bool {
		return under(f.URLs["tokenUrl"], issuer) || under(f.URLs["authorizationUrl"], issuer)
	})
}

// thirdParty reports whether the card's schemes say what hopguard presents, and
// not what callers need.
func (a *Agent) thirdParty() bool {
	return a.Credential.Mode == config.Static || a.Credential.Mode == config.ClientCredentials
}

// checkIssuers keeps a card from choosing whom hopguard believes.
func (a *Agent) checkIssuers(card *cardverify.Card) error {
	if a.thirdParty() {
		return nil
	}
	for _, scheme := range card.Security.Schemes {
		if _, err := a.namedIssuer(scheme); err != nil {
			return err
		}
	}
	return nil
}
