package targets

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

// Present puts hopguard's own credential where the operator or the card says,
// and otherwise sends it as a bearer token.
func (c *Card) Present(r *http.Request, secret string) {
	var s cardverify.Scheme
	if c.agent.Credential.Mode == config.Static {
		s = c.secretScheme
	}
	if header := c.agent.Credential.Header; header != "" {
		s = cardverify.Scheme{In: "header", Param: header}
	}
	present(r, s, secret)
}

// present puts a secret where a scheme says. The zero Scheme stands for a bearer token.
func present(r *http.Request, s cardverify.Scheme, secret string) {
	switch {
	case s.In == "header":
		r.Header.Set(s.Param, secret)
	case s.In == "cookie":
		r.AddCookie(&http.Cookie{Name: s.Param, Value: secret})
	case s.In == "query":
		r.URL = cardverify.WithQuery(r.URL, url.Values{s.Param: {secret}}.Encode())
	case s.Kind == cardverify.Basic && strings.Contains(secret, ":"):
		user, password, _ := strings.Cut(secret, ":")
		r.SetBasicAuth(user, password)
	case s.Kind == cardverify.Basic:
		r.Header.Set("Authorization", "Basic "+secret)
	default:
		r.Header.Set("Authorization", "Bearer "+secret)
	}
}

// TokenURL returns the card's endpoint for client credentials, or "".
func (c *Card) TokenURL() string { return c.tokenURL }

// ClientScopes returns the scopes that the card and its skills ask of a client's token.
func (c *Card) ClientScopes() tokens.Scopes { return c.clientScopes }

// offered returns the schemes that a card demands, followed by all that it defines.
// Many cards define a scheme that their agent needs, and forget to demand it.
func offered(card *cardverify.Card) []cardverify.Scheme {
	var all []cardverify.Scheme
	for _, d := range demands(card.Security) {
		all = append(all, d.Scheme)
	}
	return append(all, card.Security.Schemes...)
}

// secretScheme returns the first scheme that a fixed secret can meet, if any.
func secretScheme(card *cardverify.Card) cardverify.Scheme {
	for _, s := range offered(card) {
		if s.Kind == cardverify.APIKey || s.Kind == cardverify.Basic || s.Kind == cardverify.Bearer {
			return s
		}
	}
	return cardverify.Scheme{}
}

// clientFlow returns the token endpoint and the scopes of the card's first scheme
// that has a client credentials flow. If none has, it returns only the scopes of
// the first scheme that asks for a token.
func clientFlow(card *cardverify.Card) (tokenURL string, scopes tokens.Scopes) {
	name := ""
	for _, s := range offered(card) {
		if i := slices.IndexFunc(s.Flows, func(f cardverify.Flow) bool { return f.Name == "clientCredentials" }); i >= 0 {
			name, tokenURL = s.Name, s.Flows[i].URLs["tokenUrl"]
			break
		}
		if s.Kind.Token() {
			name = cmp.Or(name, s.Name)
		}
	}
	for _, r := range card.Security.All() {
		all := slices.Concat(r...)
		if i := slices.IndexFunc(all, func(d cardverify.Demand) bool { return d.Name == name }); i >= 0 {
			scopes = scopes.Union(tokens.NewScopes(all[i].Scopes...))
		}
	}
	return tokenURL, scopes
}
