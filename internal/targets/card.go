package targets

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/tokens"
)

// A Card is an accepted card as the proxy enforces it. It must not be modified.
type Card struct {
	Digest          string
	Skills          []string // their ids
	Provider        string
	Streaming, Push bool
	// Catalog is set if it stands for the accepted tools of an MCP server.
	Catalog *mcp.Catalog
	// Warnings say why callers that the operator may expect cannot get in.
	Warnings []string

	agent  *Agent
	source *cardverify.Card

	open     bool // to anonymous callers
	requires tokens.Scopes
	gates    []gate
	accepted []gate   // gates, less those that a proposed card adds
	scopes   []string // the scopes that the card asks for, which the agent is granted
	places   []identity.KeyPlace

	// What hopguard itself presents to a third party.
	secretScheme cardverify.Scheme
	tokenURL     string
	clientScopes tokens.Scopes

	interfaces []cardverify.Interface       // the card's, in the version that the operator says
	heard      atomic.Pointer[wire.Dialect] // what the agent was seen to speak on JSON-RPC

	mu     sync.Mutex
	served map[string]served // by base URL
}

// Uncallable says what to do about a card that no user's token can meet alone.
const Uncallable = "nobody can call it yet, as its card asks for a key, password or certificate: " +
	"add a caller with an `identity` and this agent in its `may_call`; " +
	"or, to let users in by their tokens, give hopguard the agent's key with `credential: {mode: static, value: ...}`"

// newCard returns the accepted card, source, as it is enforced. If a changed card
// is proposed, callers must meet its requirements too, and nothing else of it counts.
func newCard(a *Agent, source, proposed *cardverify.Card) *Card {
	c := &Card{
		Digest: source.Digest(), Skills: source.Skills, Provider: source.Provider, Streaming: source.Streaming, Push: source.Push,
		agent: a, source: source, requires: tokens.NewScopes(a.Requires...), served: map[string]served{},
		interfaces: inVersion(source.Interfaces, a.Speaks),
	}
	c.secretScheme = secretScheme(source)
	c.tokenURL, c.clientScopes = clientFlow(source)
	if a.Credential.Scopes != nil {
		c.clientScopes = tokens.NewScopes(a.Credential.Scopes...)
	}
	own := source.Security.Card
	if len(own) == 0 || a.thirdParty() {
		own = []cardverify.Requirement{{{}}}
	}
	further := slices.Concat(a.skillRequirements(source.Security), a.requirements(source.Unsigned))
	var stricter []cardverify.Requirement
	if proposed != nil {
		stricter = slices.Concat(a.requirements(proposed.Security), a.requirements(proposed.Unsigned))
	}
	asks := slices.ContainsFunc(slices.Concat(source.Security.Card, further, stricter), func(r cardverify.Requirement) bool { return !r.Open() })
	c.open = a.Anonymous && !asks && c.requires.Len() == 0

	c.accepted = a.gatesOf(own, false)
	c.gates = c.accepted
	if !a.thirdParty() {
		c.accepted = append(c.accepted, a.gatesOf(further, true)...)
		c.gates = slices.Concat(c.accepted, a.gatesOf(stricter, true))
		c.scopes = scopesOf(source)
		for _, s := range slices.Concat(source.Security.Schemes, source.Unsigned.Schemes) {
			if place := (identity.KeyPlace{In: s.In, Name: s.Param}); s.Kind == cardverify.APIKey && !slices.Contains(c.places, place) {
				c.places = append(c.places, place)
			}
		}
	}
	if a.Anonymous && (asks || c.requires.Len() > 0) {
		c.Warnings = append(c.Warnings, "`anonymous` has no effect, as the card or `requires` asks for a credential")
	}
	switch ways := c.ways(); {
	case c.open || slices.ContainsFunc(ways, func(w way) bool { return len(w.others) == 0 }):
	case len(ways) > 0:
		if len(a.set.Callers(a)) == 0 {
			c.Warnings = append(c.Warnings, a.WithFile(Uncallable))
		}
	case len(a.defaultIssuers()) == 0:
		c.Warnings = append(c.Warnings, "only configured agents can call it: with several issuers, list those of its callers as `issuers: [URL]` on the agent")
	default:
		c.Warnings = append(c.Warnings, "only configured agents can call it: the card asks for a scheme that hopguard cannot check, or for an issuer that the agent's `issuers` lacks")
	}
	return c
}

// requirements returns all that a caller must meet.
func (a *Agent) requirements(s cardverify.Security) []cardverify.Requirement {
	return slices.Concat(s.Card, a.skillRequirements(s))
}

// skillRequirements returns those of every skill. They all apply to each call, since a request does not say which skill it is for.
func (a *Agent) skillRequirements(s cardverify.Security) []cardverify.Requirement {
	if a.Skills == "agent" {
		return nil
	}
	return slices.Concat(s.Skills...)
}

// demands returns every demand of a card and its skills, in order.
func demands(s cardverify.Security) []cardverify.Demand {
	return slices.Concat(slices.Concat(s.All()...)...)
}

func scopesOf(card *cardverify.Card) []string {
	var scopes []string
	for _, d := range demands(card.Security) {
		scopes = append(scopes, d.Scopes...)
	}
	return scopes
}

// OffersPush reports whether the agent sends push notifications.
func (c *Card) OffersPush() bool { return c.source.Push }

// KeyPlaces returns where the card asks callers to put an API key.
func (c *Card) KeyPlaces() []identity.KeyPlace { return c.places }
