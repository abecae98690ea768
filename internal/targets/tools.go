package targets

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
)

// A server's pin has mcp.Definitions where an agent's has a card. A tool is never
// taken out of it, since a server may list one to some callers and not to others.

// serverFacts are the part of a server's pin that changes with no operator.
type serverFacts struct {
	Offer mcp.Offer `json:"offer"`
	// ForUsers has the tools that it lists to some users and not to hopguard, as they were first seen.
	ForUsers map[string]jsontext.Value `json:"for_users,omitzero"`
	// UsersOnly says that it has never let hopguard in, so that ForUsers is all that is known of it.
	UsersOnly bool `json:"users_only,omitzero"`
	// ReadOnly names the tools that hinted so at first sight. Only `serve --mcp` believes that.
	ReadOnly []string `json:"read_only,omitzero"`
}

func sightingOf(d mcp.Definitions) (*sighting, error) {
	raw, err := json.Marshal(d, json.Deterministic(true))
	sum := sha256.Sum256(raw)
	return &sighting{Raw: raw, Digest: hex.EncodeToString(sum[:16])}, err
}

func (s *sighting) definitions() (d mcp.Definitions, err error) {
	d.Tools = map[string]jsontext.Value{}
	if s == nil {
		return d, nil
	}
	return d, json.Unmarshal(s.Raw, &d)
}

// fetchTools is fetch for a server.
func (a *Agent) fetchTools(ctx context.Context) error {
	seen, offer, err := a.survey(ctx)
	usersOnly := errors.Is(err, errUsersOnly)
	if usersOnly {
		seen, offer = mcp.Definitions{}, mcp.ToolsOnly
	} else if err != nil {
		return err
	}
	unknown := a.server.takeUnknown()
	return a.update(ctx, nil, func(p *pin) error {
		accepted, err := p.Accepted.definitions()
		if err != nil {
			return err
		}
		if usersOnly && p.Server != nil && !p.Server.UsersOnly { // it did let hopguard in once, so this is a fault
			return errUsersOnly
		}
		firstSight := p.Accepted == nil || p.Server.UsersOnly && len(accepted.Tools) == 0
		facts := a.nextFacts(p.Server, seen, offer, unknown)
		facts.UsersOnly = usersOnly
		if !sameJSON(facts, p.Server) {
			p.Server = facts
		}
		next := seen
		next.Tools = accepted.Tools
		maps.Copy(next.Tools, facts.ForUsers)
		maps.Copy(next.Tools, seen.Tools)
		switch sighted, err := sightingOf(next); {
		case err != nil:
			return err
		case p.Accepted != nil && p.Accepted.Digest == sighted.Digest:
			p.Proposed = nil
		case firstSight:
			p.Accepted = sighted
		case p.Proposed == nil || p.Proposed.Digest != sighted.Digest:
			p.Proposed = sighted
		}
		return nil
	})
}

func sameJSON(a, b *serverFacts) bool {
	first, errFirst := json.Marshal(a, json.Deterministic(true))
	second, errSecond := json.Marshal(b, json.Deterministic(true))
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

func (a *Agent) nextFacts(old *serverFacts, seen mcp.Definitions, offer mcp.Offer, unknown map[string]jsontext.Value) *serverFacts {
	facts := &serverFacts{Offer: offer, ForUsers: map[string]jsontext.Value{}}
	if old == nil {
		for _, name := range offer.Listed {
			if mcp.ReadOnly(seen.Tools[name]) {
				facts.ReadOnly = append(facts.ReadOnly, name)
			}
		}
		return facts
	}
	facts.ReadOnly = old.ReadOnly
	room := a.set.cfg.Limits.Body
	for _, tools := range []map[string]jsontext.Value{old.ForUsers, unknown} {
		for _, name := range slices.Sorted(maps.Keys(tools)) {
			if size := int64(len(tools[name])); seen.Tools[name] == nil && facts.ForUsers[name] == nil && len(facts.ForUsers) < maxUnknown && size <= room {
				facts.ForUsers[name], room = tools[name], room-size
			}
		}
	}
	return facts
}

// toolsState is stateOf for a server.
func (a *Agent) toolsState(p pin) state {
	s := state{pin: p}
	accepted, err := p.Accepted.definitions()
	if err == nil {
		s.card, err = a.newServerCard(p, accepted)
	}
	if err != nil {
		s.problem = fmt.Errorf("the accepted tools cannot be served: %w", err)
	}
	if p.Proposed != nil {
		proposed, err := p.Proposed.definitions()
		if err == nil {
			_, err = a.newServerCard(p, proposed)
		}
		s.changes, s.obstacle = diffDefinitions(accepted, proposed), err
	}
	return s
}

// checkTools returns an error if what is accepted could not be served.
func (a *Agent) checkTools(p pin) error {
	accepted, err := p.Accepted.definitions()
	if err == nil {
		_, err = a.newServerCard(p, accepted)
	}
	return err
}

// newServerCard admits callers as the card of an agent that asks for nothing does.
func (a *Agent) newServerCard(p pin, accepted mcp.Definitions) (*Card, error) {
	facts, readOnly := p.Server, map[string]bool{}
	for _, name := range facts.ReadOnly {
		readOnly[name] = a.set.cfg.Single
	}
	settings := func(tool string) *config.Tool {
		if readOnly[tool] {
			return &config.Tool{}
		}
		return a.MCP.Tool(tool)
	}
	offer := facts.Offer
	offer.Listed = slices.Concat(offer.Listed, slices.Sorted(maps.Keys(facts.ForUsers)))
	catalog, err := mcp.NewCatalog(a.Agent, accepted, offer, settings, a.set.cleaner(), a.server)
	if err != nil {
		return nil, err
	}
	c := newCard(a, &cardverify.Card{}, nil)
	c.Digest, c.Catalog, c.Warnings = p.Accepted.Digest, catalog, append(c.Warnings, a.unknownTools(catalog)...)
	if facts.UsersOnly && len(accepted.Tools) == 0 {
		c.Warnings = []string{errUsersOnly.Error() + ": have a user's client list them through hopguard once, which pins them"}
	}
	// MCP has no place for a key beside a user's token, which takes the Authorization header.
	c.places = []identity.KeyPlace{{In: "header", Name: "X-API-Key"}}
	return c, nil
}

// diffDefinitions lists each new tool whole, and each member of another that has changed.
func diffDefinitions(before, after mcp.Definitions) (changes []cardverify.Change) {
	note := func(path string, was, is jsontext.Value) {
		if !bytes.Equal(was, is) {
			changes = append(changes, cardverify.Change{Path: path, Old: string(was), New: string(is)})
		}
	}
	quoted := func(s string) jsontext.Value {
		if s == "" {
			return nil
		}
		value, _ := jsontext.AppendQuote(nil, s) // it was read from JSON
		return value
	}
	note("serverInfo", before.ServerInfo, after.ServerInfo)
	note("instructions", quoted(before.Instructions), quoted(after.Instructions))
	for _, name := range slices.Sorted(maps.Keys(after.Tools)) {
		var was, is map[string]jsontext.Value
		if json.Unmarshal(before.Tools[name], &was) != nil || json.Unmarshal(after.Tools[name], &is) != nil {
			note("tools."+name, before.Tools[name], after.Tools[name])
			continue
		}
		members := slices.Concat(slices.Collect(maps.Keys(was)), slices.Collect(maps.Keys(is)))
		slices.Sort(members)
		for _, member := range slices.Compact(members) {
			note("tools."+name+"."+member, was[member], is[member])
		}
	}
	return changes
}

// A Tool is one of a server's accepted tools, as the operator sees it.
type Tool struct {
	Name        string   `json:"name"`
	SideEffects bool     `json:"side_effects"`
	Trusted     bool     `json:"trusted_output,omitzero"`
	Hidden      bool     `json:"hidden,omitzero"`
	Requires    []string `json:"requires,omitempty"`
}

// Tools returns a server's accepted tools by name, and nothing for an agent.
func (c *Card) Tools() (tools []Tool) {
	if c.Catalog == nil {
		return nil
	}
	for _, name := range c.Catalog.Tools() {
		t := c.Catalog.Settings(name)
		tools = append(tools, Tool{name, t.SideEffects, t.Trusted(), t.Hidden, t.Requires})
	}
	return tools
}

// Describe says how the tool is treated, for people.
func (t Tool) Describe() string {
	if t.Hidden {
		return "hidden"
	}
	words := []string{map[bool]string{true: "side effects", false: "no side effects"}[t.SideEffects]}
	if t.Trusted {
		words = append(words, "trusted output")
	}
	if len(t.Requires) > 0 {
		words = append(words, "needs "+strings.Join(t.Requires, " "))
	}
	return strings.Join(words, ", ")
}

// SideEffects reports whether a request to the target, or to one of its tools, may pay, send or delete.
func (c *Card) SideEffects(tool string) bool {
	if c.Catalog == nil {
		return c.agent.SideEffects
	}
	return tool != "" && c.Catalog.Settings(tool).SideEffects
}
