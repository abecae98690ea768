package targets

import (
	"errors"
	"slices"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/tokens"
)

// Presented is what a caller has shown.
type Presented struct {
	Configured                 bool   // it is a configured caller
	APIKey, Basic, Certificate bool   // how it was known
	Issuer                     string // of the root user's token; "" if anonymous
	Scopes                     tokens.Scopes
	Tool                       string // that it calls, if any
}

// Why a caller is not admitted, beside *ScopeError.
var (
	ErrUnauthenticated = errors.New("the agent's card asks for another kind of credential")
	ErrIssuer          = errors.New("the agent does not take tokens of this issuer")
)

// A ScopeError names all the scopes that would let the caller in.
type ScopeError struct{ Needed tokens.Scopes }

func (e *ScopeError) Error() string { return "the call needs the scopes: " + e.Needed.String() }

// A gate is one requirement. A caller must pass every gate, each by any of its ways.
type gate []way

// A way is one alternative of a requirement.
type way struct {
	token   cardverify.Scheme   // of Kind Unchecked if it asks for no token
	issuers []string            // whose tokens will do
	named   bool                // the card chose the issuer
	others  []cardverify.Scheme // what only a configured caller can show
	scopes  tokens.Scopes
}

// Admit returns nil, ErrUnauthenticated, ErrIssuer or a *ScopeError.
func (c *Card) Admit(p Presented) error {
	requires := c.requires
	if p.Tool != "" && c.Catalog != nil {
		requires = requires.Union(tokens.NewScopes(c.Catalog.Settings(p.Tool).Requires...))
	}
	switch {
	case p.Issuer == "" && !p.Configured:
		if c.open && requires.Len() == 0 {
			return nil
		}
		return ErrUnauthenticated
	case p.user() && len(c.agent.Issuers) > 0 && !slices.Contains(c.agent.Issuers, p.Issuer):
		return ErrIssuer
	}
	enough := p.Scopes.Covers(requires)
	for _, g := range c.gates {
		needed, err := c.pass(g, p)
		if err != nil {
			return err
		}
		enough = enough && p.Scopes.Covers(needed)
	}
	if enough {
		return nil
	}
	all := requires
	for _, g := range c.gates {
		needed, _ := c.pass(g, p)
		all = all.Union(needed)
	}
	return &ScopeError{all}
}

func (p Presented) user() bool {
	return p.Issuer != "" && p.Issuer != tokens.AgentIssuer && p.Issuer != tokens.AnonymousIssuer
}

// pass returns the scopes of a way through g that suits the caller's credential:
// one whose scopes it has, if there is any.
func (c *Card) pass(g gate, p Presented) (needed tokens.Scopes, err error) {
	err = ErrUnauthenticated
	for i := range g {
		w := &g[i]
		// A configured caller need not use the card's scheme, since may_call lets it in.
		// But if the card says "a token with scopes, or an API key", a caller that
		// showed no key must have the scopes.
		standsIn := p.Configured && (w.scopes.Len() > 0 || !g.hasScopes())
		switch {
		case !standsIn && !p.shows(w.others):
		case !c.believes(w, p):
			if err != nil {
				err = ErrIssuer
			}
		case p.Scopes.Covers(w.scopes):
			return w.scopes, nil
		case err != nil:
			needed, err = w.scopes, nil
		}
	}
	return needed, err
}

func (g gate) hasScopes() bool {
	return slices.ContainsFunc(g, func(w way) bool { return w.scopes.Len() > 0 })
}

func (p Presented) shows(schemes []cardverify.Scheme) bool {
	for i := range schemes {
		kind := schemes[i].Kind
		shown := kind == cardverify.APIKey && p.APIKey || kind == cardverify.Basic && p.Basic || kind == cardverify.MutualTLS && p.Certificate
		if !p.Configured || !shown {
			return false
		}
	}
	return true
}

// believes reports whether w takes a user of p's issuer. If the card names an
// issuer, a delegated call's user must be from it too, unless the operator lists
// the agent's issuers. Another issuer may give anyone a scope of the same name.
func (c *Card) believes(w *way, p Presented) bool {
	if !w.token.Kind.Token() || slices.Contains(w.issuers, p.Issuer) {
		return true
	}
	return p.Configured && (!p.user() || !w.named || len(c.agent.Issuers) > 0)
}

// gatesOf turns requirements into gates. extra marks those that come on top of
// the card's own, such as a skill's. If one of these names no issuer it takes any
// trusted one, since the card's own gate has already checked the issuer.
func (a *Agent) gatesOf(requirements []cardverify.Requirement, extra bool) []gate {
	unnamed := a.defaultIssuers()
	if extra {
		unnamed = a.set.cfg.TrustedIssuers()
	}
	var gates []gate
	for _, r := range requirements {
		if extra && r.Open() {
			continue
		}
		var g gate
		for _, alternative := range r {
			g = append(g, a.wayOf(alternative, unnamed))
		}
		gates = append(gates, g)
	}
	return gates
}

func (a *Agent) wayOf(alternative cardverify.Alternative, unnamed []string) way {
	if len(alternative) == 0 {
		// Even a card that asks for nothing needs a token, unless the agent is anonymous.
		return way{token: cardverify.Scheme{Kind: cardverify.Bearer}, issuers: unnamed}
	}
	var all way
	for _, d := range alternative {
		w := way{scopes: tokens.NewScopes(d.Scopes...)}
		if !d.Kind.Token() {
			w.others = []cardverify.Scheme{d.Scheme}
		} else if issuer, _ := a.namedIssuer(d.Scheme); issuer != "" { // an accepted card has no untrusted one
			w.token, w.issuers, w.named = d.Scheme, []string{issuer}, true
		} else {
			w.token, w.issuers = d.Scheme, unnamed
		}
		all = all.and(w)
	}
	return all
}

// and returns the way that asks for all that w and v do.
func (w way) and(v way) way {
	w.scopes = w.scopes.Union(v.scopes)
	for _, other := range v.others {
		if !w.asksFor(other.Kind) {
			w.others = append(slices.Clip(w.others), other)
		}
	}
	switch {
	case !v.token.Kind.Token():
	case !w.token.Kind.Token():
		w.token, w.issuers, w.named = v.token, v.issuers, v.named
	default:
		// A call has one token, so a named issuer must be the same for both.
		if v.named && !w.named {
			w.token, w.named = v.token, true
		}
		w.issuers = slices.DeleteFunc(slices.Clone(w.issuers), func(issuer string) bool { return !slices.Contains(v.issuers, issuer) })
	}
	return w
}

func (w way) asksFor(kind cardverify.Kind) bool {
	return slices.ContainsFunc(w.others, func(s cardverify.Scheme) bool { return s.Kind == kind })
}
