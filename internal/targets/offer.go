package targets

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/tokens"
)

// This file works out what the served card tells callers to bring. A gate is one
// requirement, and a way is one set of credentials that meets it: see admit.go.

// maxWays bounds the alternatives that are shown, because each skill can multiply their number.
const maxWays = 16

// ways returns the sets of credentials that each meet all of the accepted card's requirements.
func (c *Card) ways() []way { return c.through(c.accepted, way{scopes: c.requires}) }

// through returns each usable combination of start with one way through every gate.
func (c *Card) through(gates []gate, start way) []way {
	ways := []way{start}
	for _, g := range gates {
		var next []way
		for _, w := range ways {
			for _, v := range g {
				both := w.and(v)
				if c.usable(both) && !slices.ContainsFunc(next, both.needless) && len(next) < maxWays {
					next = append(next, both)
				}
			}
		}
		ways = next
	}
	return ways
}

func (c *Card) usable(w way) bool {
	allowed := func(issuer string) bool { return len(c.agent.Issuers) == 0 || slices.Contains(c.agent.Issuers, issuer) }
	return !w.asksFor(cardverify.Unchecked) && (!w.token.Kind.Token() || slices.ContainsFunc(w.issuers, allowed))
}

// needless reports whether w need not be offered beside v, because it asks for all that v does.
func (w way) needless(v way) bool {
	lacks := func(s cardverify.Scheme) bool {
		return !slices.ContainsFunc(w.others, func(o cardverify.Scheme) bool { return o.Name == s.Name })
	}
	return w.token.Name == v.token.Name && w.token.Kind == v.token.Kind && slices.Equal(w.issuers, v.issuers) &&
		w.scopes.Covers(v.scopes) && !slices.ContainsFunc(v.others, lacks)
}

// Needs returns what callers need, as the served card says it.
func (c *Card) Needs() cardverify.Requirement {
	if c.open {
		return nil
	}
	if offer := c.offer(c.ways()); len(offer) > 0 {
		return offer
	}
	// With no requirement at all, the card would claim to be open.
	return cardverify.Requirement{{{Scheme: cardverify.Scheme{Kind: cardverify.Bearer, Description: "For agents that the operator has configured."}}}}
}

// Describe says what callers need, for people. Unlike Needs, it mentions a token once even if two
// schemes offer it, and it has what a proposed card adds, for want of which callers are already refused.
func (c *Card) Describe() string {
	if c.open {
		return "nothing"
	}
	var alternatives []string
	for _, w := range c.through(c.gates, way{scopes: c.requires}) {
		var parts []string
		if w.token.Kind.Token() {
			parts = append(parts, "a bearer token from "+strings.Join(w.issuers, " or "))
		}
		for _, s := range w.others {
			parts = append(parts, cardverify.Requirement{{{Scheme: s}}}.String())
		}
		text := strings.Join(parts, " and ")
		if w.scopes.Len() > 0 {
			text += " [" + w.scopes.String() + "]"
		}
		if !slices.Contains(alternatives, text) {
			alternatives = append(alternatives, text)
		}
	}
	return cmp.Or(strings.Join(alternatives, ", or "), "to be a configured agent")
}

func (c *Card) offer(ways []way) cardverify.Requirement {
	var r cardverify.Requirement
	for _, w := range ways {
		var others cardverify.Alternative
		for _, s := range w.others {
			others = append(others, cardverify.Demand{Scheme: c.signedOnly(s)})
		}
		if !w.token.Kind.Token() && len(others) > 0 {
			others[0].Scopes = w.scopes.List()
			r = append(r, others)
			continue
		}
		for _, s := range c.tokenSchemes(w) {
			r = append(r, append(cardverify.Alternative{{Scheme: s, Scopes: w.scopes.List()}}, others...))
		}
	}
	return r
}

// signedOnly drops a description that the card's signature does not cover.
func (c *Card) signedOnly(s cardverify.Scheme) cardverify.Scheme {
	if !slices.ContainsFunc(c.source.Security.Schemes, func(o cardverify.Scheme) bool { return o.Description == s.Description }) {
		s.Description = ""
	}
	return s
}

// tokenSchemes returns the schemes that tell a caller how to get a token for w. Only the
// trusted issuer's URLs are used. Otherwise a card could send users to a false login page.
func (c *Card) tokenSchemes(w way) []cardverify.Scheme {
	token := c.signedOnly(w.token)
	discovery := func(name, description, issuer string) cardverify.Scheme {
		return cardverify.Scheme{Name: name, Description: description, Kind: cardverify.OIDC, MetadataURL: strings.TrimRight(issuer, "/") + discoveryPath}
	}
	var schemes []cardverify.Scheme
	switch {
	case token.Kind == cardverify.Bearer && token.Name != "":
		return []cardverify.Scheme{token}
	case token.Kind == cardverify.OIDC && w.named:
		return []cardverify.Scheme{discovery(token.Name, token.Description, w.issuers[0])}
	case w.named:
		// Protocol 1.0 allows one flow in a scheme.
		for _, flow := range token.Flows {
			if sound(flow, w.issuers[0]) {
				one := token
				one.Flows = []cardverify.Flow{flow}
				schemes = append(schemes, one)
			}
		}
	}
	if len(schemes) > 0 {
		return schemes
	}
	schemes = []cardverify.Scheme{{Name: token.Name, Kind: cardverify.Bearer}}
	for _, issuer := range w.issuers {
		if issuer != c.agent.set.cfg.PublicURL { // the embedded issuer has no login
			schemes = append(schemes, discovery("oidc", "", issuer))
		}
	}
	return schemes
}

// flowURLs are those without which strict clients refuse the whole card.
var flowURLs = map[string][]string{
	"authorizationCode": {"authorizationUrl", "tokenUrl"}, "clientCredentials": {"tokenUrl"}, "implicit": {"authorizationUrl"},
	"password": {"tokenUrl"}, "deviceCode": {"deviceAuthorizationUrl", "tokenUrl"},
}

// sound reports whether a flow has all the URLs that it needs, and each is a plain URL of the issuer.
func sound(flow cardverify.Flow, issuer string) bool {
	for _, u := range flow.URLs {
		if !under(u, issuer) || len(u) > 2048 || strings.ContainsFunc(u, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return false
		}
	}
	return !slices.ContainsFunc(flowURLs[flow.Name], func(field string) bool { return flow.URLs[field] == "" })
}

// ResourceMetadata returns the agent's RFC 9728 document.
func (a *Agent) ResourceMetadata(resource string) []byte {
	var issuers []string
	var scopes tokens.Scopes
	if card := a.Card(); card != nil {
		for _, w := range card.ways() {
			issuers, scopes = append(issuers, w.issuers...), scopes.Union(w.scopes)
		}
	}
	if a.MCP != nil { // a desktop client asks its user for these, and is listed no tool whose scopes it lacks
		scopes = scopes.Union(tokens.NewScopes(a.scopesFor(a.Name)...))
	}
	if len(issuers) == 0 {
		issuers = slices.Clone(a.defaultIssuers())
	}
	slices.Sort(issuers)
	body, _ := json.Marshal(struct { // of strings that are known to be valid
		Resource string   `json:"resource"`
		Name     string   `json:"resource_name"`
		Issuers  []string `json:"authorization_servers,omitempty"`
		Scopes   []string `json:"scopes_supported,omitempty"`
		Methods  []string `json:"bearer_methods_supported"`
	}{resource, a.Name, slices.Compact(issuers), scopes.List(), []string{"header"}})
	return body
}
