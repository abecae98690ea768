package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/tokens"
)

// A replayer runs records against a draft, and counts what came of it.
type replayer struct {
	agents *targets.Set
	draft  *policy.Engine
	known  map[string]*policy.Engine // by digest; each says which claims its records keep

	replayed, changed, unknown int
	unjudged                   map[blindSpot]int // how many calls each rule was left out for
}

// A blindSpot is a rule, and the input that it needs and the log lacks.
type blindSpot struct {
	rule  *policy.Rule
	needs string
}

// A replayChange is a call that the draft would treat differently.
type replayChange struct {
	Call      string         `json:"call"`
	Time      time.Time      `json:"time"`
	Subject   string         `json:"subject"`
	Caller    string         `json:"caller"`
	Agent     string         `json:"agent"`
	Tool      string         `json:"tool,omitzero"`
	Operation string         `json:"operation"`
	Was       string         `json:"was"`
	Decision  string         `json:"decision"`
	Lost      []string       `json:"scopes_lost,omitempty"`
	Gained    []string       `json:"scopes_gained,omitempty"`
	Error     string         `json:"error,omitempty"`
	Rules     []policy.Fired `json:"rules"`
}

var strictness = map[string]int{audit.Allow: 0, audit.Hold: 1, audit.Deny: 2}

// judge returns nil unless the call would certainly have gone differently.
func (p *replayer) judge(ctx context.Context, r *audit.Record) *replayChange {
	if r.Would != "" { // the draft is compared with the policy, and not with its being observed
		r.Decision, r.Reason = r.Would, r.WouldReason
	}
	in, agent := recordedInput(r), p.agents.Get(r.Agent)
	forwarded := r.Decision == audit.Allow && r.Credential != "" // hopguard answers for a held task by itself
	if r.Policy == "" || agent == nil || !r.IsCall() {
		return nil
	}
	hadScopes := p.admits(r, nil)
	if !forwarded && r.Decision != audit.Hold && r.Reason != "policy_denied" && (r.Reason != "insufficient_scope" || !hadScopes) {
		return nil // the rules did not decide it
	}
	in.Agent.SideEffects = agent.SideEffects
	if card := agent.Card(); card != nil {
		in.Agent.SideEffects = card.SideEffects(r.Tool)
	}
	p.replayed++

	claims, allClaims := p.claimsOf(r)
	// Rules that read what the record lacks are left out. atWorst is the strictest
	// verdict that they could have given, and scopesKnown says that none drops scopes.
	atWorst, scopesKnown := 0, true
	decision, fired, err := p.draft.Explain(ctx, in, func(rule *policy.Rule) bool {
		needs := missing(rule, in, claims, allClaims)
		if needs == "" {
			return false
		}
		p.unjudged[blindSpot{rule, needs}]++
		scopesKnown = scopesKnown && rule.Name != "drop_scopes"
		switch {
		case (rule.Name == "hold" || rule.Name == "confirm") && in.Effect != policy.Unknown:
			atWorst = max(atWorst, strictness[audit.Hold])
		case rule.Name != "drop_scopes" || !p.admits(r, r.ScopesHeld):
			atWorst = strictness[audit.Deny]
		}
		return true
	})
	c := &replayChange{Call: r.Call, Time: r.Time, Subject: r.Subject, Caller: r.Caller, Agent: r.Agent, Tool: r.Tool, Operation: r.Operation, Was: r.Decision, Rules: fired}
	if err != nil {
		c.Error, decision = err.Error(), &policy.Decision{Deny: []string{"a rule failed"}}
	}
	if r.StoodIn {
		decision = decision.Confirmed()
	}
	c.Decision = decision.Verdict()
	if hadScopes && !p.admits(r, decision.DropScopes) {
		c.Decision, c.Error = audit.Deny, "insufficient_scope: the draft drops a scope that "+r.Agent+" requires"
	}
	switch {
	case c.Decision == audit.Hold && c.Was == audit.Allow && r.Approval != "":
		return nil // a person let it through
	case c.Decision == audit.Allow && r.HeldAnyway:
		return nil
	case strictness[c.Decision] < strictness[c.Was] && atWorst >= strictness[c.Was]:
		p.unknown++
		return nil
	case c.Decision == audit.Allow && c.Was == audit.Allow:
		had, has := tokens.NewScopes(r.ScopesGranted...), tokens.NewScopes(r.ScopesOffered...).Without(tokens.NewScopes(decision.DropScopes...))
		c.Lost = had.Without(has).List()
		if scopesKnown {
			c.Gained = has.Without(had).List()
		}
	}
	if c.Decision == c.Was && len(c.Lost)+len(c.Gained) == 0 {
		return nil
	}
	p.changed++
	return c
}

// judgedAny reports whether any of the draft's own rules had what it reads. A rule on
// content has not, even though it was run on the calls that have none, such as polls.
func (p *replayer) judgedAny() bool {
	return slices.ContainsFunc(p.draft.OwnRules(), func(rule *policy.Rule) bool {
		leftOut := 0
		for spot, calls := range p.unjudged {
			if spot.rule == rule {
				leftOut += calls
			}
		}
		readsContent := slices.ContainsFunc([]string{"message", "tool.arguments", "task"}, rule.Reads)
		return leftOut == 0 || leftOut < p.replayed && !readsContent
	})
}

// admits reports whether the agent's pinned card would let the call in without
// the dropped scopes. The record does not say which credential the caller showed,
// so it is taken to have shown all that its identity has.
func (p *replayer) admits(r *audit.Record, dropped []string) bool {
	shown := targets.Presented{Configured: r.Caller != "", Tool: r.Tool, Scopes: tokens.NewScopes(r.ScopesHeld...).Without(tokens.NewScopes(dropped...))}
	if r.Issuer != tokens.AnonymousIssuer {
		shown.Issuer = r.Issuer
	}
	if caller := p.agents.Get(r.Caller); caller != nil {
		shown.APIKey, shown.Basic, shown.Certificate = caller.Identity.APIKey != "", caller.Identity.APIKey != "", caller.Identity.Certificate != ""
	}
	card := p.agents.Get(r.Agent).Card()
	return card != nil && card.Admit(shown) == nil
}

// claimsOf returns the claims whose values a record tells us, or that it tells all.
// A record keeps the claims that its policy read. So if we have that policy, we
// also know that the token lacked any claim that it read and the record lacks.
func (p *replayer) claimsOf(r *audit.Record) (names []string, all bool) {
	var claims map[string]jsontext.Value
	if json.Unmarshal(r.Claims, &claims) != nil {
		return nil, false
	}
	if recorder := p.known[r.Policy]; recorder != nil {
		return recorder.ClaimNames()
	}
	return slices.Collect(maps.Keys(claims)), false
}

func recordedInput(r *audit.Record) *policy.Input {
	in := &policy.Input{
		Protocol: cmp.Or(r.Protocol, "a2a"), Operation: r.Operation, Effect: protocol.Effect(r.Protocol, r.Operation),
		Agent: policy.Agent{Name: r.Agent}, Tool: policy.Tool{Name: r.Tool, Judged: r.Judged},
		Subject: policy.Subject{ID: r.Subject, Issuer: r.Issuer, Claims: r.Claims},
		Caller:  r.Caller, Chain: r.Path, Scopes: r.ScopesOffered, Time: r.Time,
		Task: policy.Task{ID: r.Task, ContextID: r.Context}, Taint: policy.Taint{Sources: r.Taint},
	}
	if r.Currency != "" {
		in.Payment = &policy.Payment{Amount: r.Amount, Currency: r.Currency, Payee: r.Payee}
	}
	for _, d := range r.Derived {
		kind, source, _ := strings.Cut(d, ":")
		in.Taint.Derived = append(in.Taint.Derived, policy.Derived{Kind: kind, Source: source})
	}
	for _, label := range r.Unknown {
		colon := strings.LastIndexByte(label, ':')
		in.Taint.Unknown = append(in.Taint.Unknown, policy.Target{Path: label[:max(colon, 0)], Kind: label[colon+1:]})
	}
	return in
}

// missing names something that the rule reads and a record does not hold.
func missing(rule *policy.Rule, in *policy.Input, claims []string, allClaims bool) string {
	hasContent := in.Effect != policy.None
	names, all := rule.Claims()
	absent := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(claims, name) })
	switch {
	case hasContent && in.Tool.Name != "" && rule.Reads("tool.arguments"):
		return "a tool's arguments"
	case hasContent && in.Tool.Name == "" && rule.Reads("message"):
		return "message content"
	case hasContent && in.Tool.Name == "" && rule.Reads("task"): // the record has the task that resulted, not the one that was named
		return "the task that a message named"
	case rule.Reads("agent.skills") || rule.Reads("agent.provider"):
		return "the agent's card"
	case allClaims:
	case all:
		return "any of the claims"
	case absent >= 0:
		return fmt.Sprintf("the claim %q", names[absent])
	}
	return ""
}
