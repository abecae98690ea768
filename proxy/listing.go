package proxy

import (
	"context"

	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/tokens"
)

// What is not known of a call that has not been made yet, and of one whose user is not known either.
var (
	unknownOfCall = []string{"tool.arguments", "taint"}
	unknownOfUser = append([]string{"subject", "scopes"}, unknownOfCall...)
)

// mayCall reports whether a call to one of the target's tools could pass, so that a caller is
// listed no others. For no tool it is about the rest of the server. The call itself is judged in full.
func (pm *permit) mayCall(tool string) bool {
	p, c, to := pm.p, pm.caller, pm.target
	unknown := unknownOfCall
	if c.Alone {
		unknown = unknownOfUser
	}
	offered := c.Grant.Scopes().Intersect(p.Agents.Wanted(to.Agent, tool))
	in := policyInput(c, to, mcp.Use(tool), &verdict{offered: offered.List()})
	var err error
	by := standard{rules: p.Policy()}
	if to.Observed() {
		by, err = p.firmStandard(to)
	}
	if err != nil {
		return false
	}
	decision, err := by.rules.DecideWithout(context.Background(), in, unknown...)
	if err != nil || decision.Verdict() == "deny" {
		return false
	}
	return by.meetsCard(c, to, tool, c.Grant.Scopes().Without(tokens.NewScopes(decision.DropScopes...))) == nil
}
