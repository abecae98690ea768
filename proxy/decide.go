package proxy

import (
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/tokens"
)

// narrow computes: held by the caller ∩ wanted by the agent and those it may call − dropped earlier in this task.
func (c *Call) narrow() {
	until := c.holds.Expiry()
	if c.delegates() {
		until = time.Now().Add(maxLife)
	}
	c.grant = c.holds.Narrow(c.p.Agents.Wanted(c.agent).Without(c.dropped()), until)
}

// dropped is kept with the task, or a poll, which has no message for policy to object to, would give the scopes back.
func (c *Call) dropped() tokens.Scopes {
	return tokens.NewScopes(c.markNames(c.task.Handle, markDropped)...)
}

// decide asks Rego, takes away the scopes that it drops, and holds what is left against the card.
func (c *Call) decide() (err error) {
	c.findTaint()
	engine := c.p.Policy()
	in := c.input()
	c.rec.Policy, c.rec.Claims, c.rec.ScopesOffered = engine.Digest(), engine.Claims(c.from.Claims), in.Scopes
	if c.rec.Claims != nil {
		in.Subject.Claims = c.rec.Claims // all that the rules read, and quicker to scan
	}
	if c.decision, err = engine.Decide(c.ctx, in); err != nil {
		return refuse(unavailable, "the policy could not be evaluated; the operator finds the cause under this call's id").because(err)
	}

	if why := c.decision.Delegation; len(why) > 0 {
		return refuse(delegationDenied, strings.Join(why, "; "))
	}
	if limit := c.p.Config.Limits.MessagesPerChain; c.messages > limit {
		return refuse(delegationDenied, fmt.Sprintf("this chain has sent its %d messages (limits.messages_per_chain)", limit))
	}
	drop := tokens.NewScopes(c.decision.DropScopes...).Union(c.dropped())
	if err := c.meetsCard(c.holds.Scopes().Without(drop)); err != nil {
		if taken := c.holds.Scopes().Intersect(drop); taken.Len() > 0 {
			return asRefusal(err).because(fmt.Errorf("%w; policy dropped: %s", err, taken))
		}
		return err
	}
	if why := c.decision.Deny; len(why) > 0 {
		return refuse(policyDenied, strings.Join(why, "; "))
	}
	c.grant = c.grant.Narrow(c.grant.Scopes().Without(drop), c.grant.Expiry())
	return nil
}

func (c *Call) input() *policy.Input {
	in := &policy.Input{
		Operation: string(c.out.Op),
		Agent:     policy.Agent{Name: c.agent.Name, SideEffects: c.agent.SideEffects, Skills: c.card.Skills, Provider: c.card.Provider},
		Subject:   policy.Subject{ID: c.from.Subject.ID, Issuer: c.from.Subject.Issuer, Claims: c.from.Claims},
		Caller:    c.callerName(),
		Chain:     c.from.Path,
		Scopes:    c.grant.Scopes().List(),
		Task:      policy.Task{ID: c.task.ID, ContextID: c.task.Context},
		Taint:     policy.Taint{Sources: c.rec.Taint, Derived: c.derived},
	}
	if c.out.Op.Acts() {
		in.Message = c.policyMessage
	}
	return in
}

func (c *Call) policyMessage() policy.Message {
	content := c.out.Content()
	m := policy.Message{Text: strings.Join(content.Texts, "\n"), Data: content.Data}
	for _, f := range content.Files {
		m.Files = append(m.Files, policy.File{Name: f.Name, MediaType: f.MediaType, URL: f.URL})
	}
	return m
}
