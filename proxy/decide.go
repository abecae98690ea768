package proxy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/internal/taint"
	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/tokens"
)

// A verdict is what the checks found. With a refusal, it has as much as they had found by then.
type verdict struct {
	ownership.Placement
	chain string
	// closed says that the task's chain has been revoked, so that the call may only look at it or stop it.
	closed bool

	taint   sources.Set
	derived []call.Derived
	// judged says that a tainted call is to a tool which has targets, or content. overLimit
	// says that it would have passed on them, were it not for limits.unconfirmed.
	targets           []call.Target
	judged, overLimit bool

	use         commerce.Use // of its mandates, or of its checkout
	cannotSpend error

	// reachedRules says that every check before applyRules has passed.
	reachedRules bool
	policy       string         // its digest
	claims       jsontext.Value // that it reads
	offered      []string       // scopes, before it dropped any
	decision     *policy.Decision
	grant        tokens.Grant

	// continues says that the call is a further round of one that has been sent.
	continues bool
	match     approvals.Match
	// hold answers for the call, which names or repeats it.
	hold *approvals.Hold
	// replaces is the hold that this request was approved under, if its checkout has changed since.
	replaces *approvals.Hold

	// These are only recorded: what enforcing would do to a call that is observed, and what a draft policy would.
	would, draft ruling
}

// held reports whether the call must wait for a person, or is about a request that had to.
func (v *verdict) held() bool {
	return v.hold != nil || v.overLimit || !v.continues && len(v.match.Earlier)+len(v.decision.Hold)+len(v.decision.Confirm) > 0
}

// decide runs every check. It reads only what was loaded, and writes nothing.
func (p *Proxy) decide(ctx context.Context, t *trail, f *loaded) (v verdict, err error) {
	c, to, action := &f.caller, t.target, &t.action
	if p.revoked(chainOf(c), c.Origin) {
		return v, call.ErrRevoked
	}
	v.Placement, err = f.owner.Place(action.Effect, f.names, f.Facts)
	if err != nil {
		return v, err
	}
	v.continues = action.Continues
	if len(f.holds) > 0 && f.answering == nil && !v.continues {
		v.match = p.attempt(action, v.Task, f).Match(f.holds, t.time)
	}
	v.hold = cmp.Or(f.answering, v.match.Repeats)
	v.chain, v.closed, err = p.settleChain(t.id, c, action.Effect, v.Task, v.hold)
	if err != nil {
		return v, err
	}
	if !v.closed {
		v.Task.Chain = v.chain
	}

	if c.Approval != nil {
		v.taint, v.derived, v.targets = c.Approval.Sources, c.Approval.Derived, c.Approval.Targets
	} else {
		v.taint = p.taint.Of(f.reader, to.Name, v.Named, f.Facts)
		v.derived = f.values.Derived(v.taint, f.Facts)
	}
	if f.judged && v.taint != "" { // with no taint, nothing untrusted has chosen any of them
		v.judged, v.targets = true, f.targets
	}
	dropped := authority.Dropped(v.Task, f.Facts)
	v.grant = authority.Narrow(c.Grant, p.Agents.Wanted(to.Agent, action.Tool).Without(dropped), to.Delegates(), t.time)

	if v.hold == nil { // else nothing is sent, and the hold's own sending may have used the mandate up
		v.use, v.cannotSpend = f.commerce.Check(v.Task, f.Facts, t.time)
	}
	v.offered, v.reachedRules = v.grant.Scopes().List(), true
	err = p.applyRules(ctx, standard{rules: p.Policy()}, t, &v, f)
	return v, err
}

// A standard is what a call is judged by: the policy in force, a draft, or what stays in force while observing.
type standard struct {
	rules        *policy.Engine
	waivesScopes bool
}

// meetsCard is the function of that name, but for the scopes if s waives them.
func (s standard) meetsCard(c *call.Caller, to target, tool string, scopes tokens.Scopes) error {
	err := meetsCard(c, to, tool, scopes)
	if err != nil && s.waivesScopes && call.AsRefusal(err).Reason == call.InsufficientScope {
		return nil
	}
	return err
}

// applyRules is the end of decide: Rego, the limit on messages, the card's demands, and what the call spends. It completes v.
func (p *Proxy) applyRules(ctx context.Context, by standard, t *trail, v *verdict, f *loaded) (err error) {
	c, to, action := &f.caller, t.target, &t.action
	v.policy, v.claims = by.rules.Digest(), by.rules.Claims(c.Origin.Claims)
	rules := by.rules
	if c.Alone { // rules about users have nobody to judge
		rules, err = rules.BeforeUser()
	}
	if err == nil {
		v.decision, err = rules.Decide(ctx, policyInput(c, to, action, v))
	}
	if err != nil {
		return call.Refuse(call.Unavailable, "the policy could not be evaluated; the operator finds the cause under this call's id").Because(err)
	}
	dropped := authority.Dropped(v.Task, f.Facts).Union(tokens.NewScopes(v.decision.DropScopes...))
	v.grant = v.grant.Narrow(v.grant.Scopes().Without(dropped), v.grant.Expiry())
	if err := cmp.Or(p.enforce(by, c, to, action, v, dropped, f.Messages), v.cannotSpend); err != nil {
		return err
	}
	// An earlier hold still holds the call: it may be this very payment, made or denied without the mandate.
	if v.use.StandsIn {
		v.decision = v.decision.Confirmed()
	}
	return f.Err()
}

// enforce turns what Rego said, the limit on messages and the card's demands into a refusal.
func (p *Proxy) enforce(by standard, c *call.Caller, to target, action *call.Action, v *verdict, dropped tokens.Scopes, messages int) error {
	if why := v.decision.Delegation; len(why) > 0 {
		return call.Refuse(call.DelegationDenied, strings.Join(why, "; "))
	}
	if limit := p.Config.Limits.MessagesPerChain; messages > limit {
		return call.Refuse(call.DelegationDenied, fmt.Sprintf("this chain has sent its %d messages for this turn (limits.messages_per_chain)", limit))
	}
	if err := by.meetsCard(c, to, action.Tool, c.Grant.Scopes().Without(dropped)); err != nil {
		if taken := c.Grant.Scopes().Intersect(dropped); taken.Len() > 0 {
			return call.AsRefusal(err).Because(fmt.Errorf("%w; policy dropped: %s", err, taken))
		}
		return err
	}
	if why := v.decision.Deny; len(why) > 0 {
		return call.Refuse(call.PolicyDenied, strings.Join(why, "; "))
	}
	if action.Effect == call.Unknown && len(v.match.Earlier) > 0 {
		return call.Refuse(call.PolicyDenied, "an extension's method cannot be held for a person: "+strings.Join(v.match.Reasons(), "; "))
	}
	return nil
}

// chainOf returns the chain that a caller's authority belongs to, or "" if it comes with none.
func chainOf(c *call.Caller) string {
	switch {
	case c.Approval != nil:
		return c.Approval.Chain
	case c.Ticket != nil:
		return c.Ticket.Chain
	}
	return ""
}

// settleChain picks the call's chain: its authority's, that of the hold or task that it names, or a new one.
// What a revoked chain began stays shut. Taken up in another chain, its agents' tokens would come back to life.
func (p *Proxy) settleChain(id string, c *call.Caller, effect call.Effect, task call.Task, hold *approvals.Hold) (chain string, closed bool, err error) {
	var held string
	if hold != nil {
		held = hold.Chain
	}
	chain, closed = cmp.Or(chainOf(c), held, task.Chain, id), p.revoked(held, c.Origin) || p.revoked(task.Chain, c.Origin)
	if closed && effect != call.Reads && effect != call.Stops {
		return chain, closed, call.ErrRevoked // its owner may still look at the task and stop it, which renews nothing
	}
	return chain, closed, nil
}

// attempt describes a request that acts, as it is compared with its owner's holds.
func (p *Proxy) attempt(action *call.Action, task call.Task, f *loaded) approvals.Attempt {
	a := approvals.Attempt{Owner: f.owner.Key, Tool: action.Tool, Context: task.Context}
	if ticket := f.caller.Ticket; ticket != nil {
		a.Conversation = ticket.Conversation
	} else {
		a.Conversation = p.key("conversation", f.owner.Key.Raw(), task.Context)
	}
	if action.Effect == call.Works {
		a.Identity = approvals.IdentityOf(action.Body)
	}
	return a
}

func policyInput(c *call.Caller, to target, action *call.Action, v *verdict) *policy.Input {
	in := &policy.Input{
		Protocol:  action.Protocol,
		Operation: action.Operation,
		Tool:      policy.Tool{Name: action.Tool, Judged: v.judged},
		Effect:    action.Effect.ForPolicy(),
		Agent:     policy.Agent{Name: to.Name, SideEffects: to.card.SideEffects(action.Tool), Skills: to.card.Skills, Provider: to.card.Provider},
		Subject:   policy.Subject{ID: c.Origin.Subject.ID, Issuer: c.Origin.Subject.Issuer, Claims: c.Origin.Claims},
		Caller:    c.Name(),
		Chain:     c.Origin.Path,
		Scopes:    v.offered,
		Task:      policy.Task{ID: v.Task.ID, ContextID: v.Task.Context},
		Taint:     policy.Taint{Joined: string(v.taint)},
		Payment:   (*policy.Payment)(v.use.Payment()),
	}
	if v.claims != nil {
		in.Subject.Claims = v.claims // all that the rules read, and quicker to scan
	}
	for _, d := range v.derived {
		in.Taint.Derived = append(in.Taint.Derived, policy.Derived{Kind: d.Kind, Source: d.Source})
	}
	for _, t := range taint.Unknown(v.targets) {
		in.Taint.Unknown = append(in.Taint.Unknown, policy.Target{Path: t.Path, Kind: t.Kind})
	}
	in.Taint.Unknown = slices.Compact(in.Taint.Unknown)
	if body := action.Body; body != nil {
		in.Message = func() policy.Message { return policyMessage(body.Content()) }
		in.Tool.Arguments = func() jsontext.Value { return body.Content().Arguments }
	}
	return in
}

func policyMessage(content call.Content) policy.Message {
	m := policy.Message{Text: strings.Join(content.Texts, "\n"), Data: content.Data}
	for _, f := range content.Files {
		m.Files = append(m.Files, policy.File{Name: f.Name, MediaType: f.MediaType, URL: f.URL})
	}
	return m
}
