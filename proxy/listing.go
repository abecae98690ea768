package proxy

import (
	"context"

	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/tokens"
)

// mayCall reports whether a call to one of the target's tools could pass, so that a caller is
// listed no others. For no tool it is about the rest of the server. The call itself is judged in full.
func (pm *permit) mayCall(tool string) bool {
	c, to := &pm.caller, pm.target
	by, err := pm.listingStandard()
	if err != nil {
		return false
	}
	offered := c.Grant.Scopes().Intersect(pm.p.Agents.Wanted(to.Agent, tool))
	decision, err := by.rules.Decide(context.Background(), policyInput(c, to, new(mcp.Use(tool)), &verdict{offered: offered.List()}))
	if err != nil || decision.Verdict() == "deny" {
		return false
	}
	return by.meetsCard(c, to, tool, c.Grant.Scopes().Without(tokens.NewScopes(decision.DropScopes...))) == nil
}

// listingStandard leaves out the rules that need more than is known of a call that has not been made.
func (pm *permit) listingStandard() (by standard, err error) {
	by = standard{rules: pm.p.Policy()}
	if pm.target.Observed() {
		by, err = pm.p.firmStandard(pm.target)
	}
	switch {
	case err != nil:
	case pm.caller.Alone:
		by.rules, err = by.rules.BeforeUser()
	default:
		by.rules, err = by.rules.BeforeCall()
	}
	return by, err
}
