package proxy

import (
	"context"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// waive is what `mode: observe` does to t's verdict. refusal is what decide returned with it.
//
// A call that would be refused or held is judged again, by the firm standard. So
// nothing is let through but by passing each check that stays in force. A request that
// names or repeats a hold is still answered for by that hold: sent, it could be
// carried out twice, or after a person has denied it.
func (p *Proxy) waive(ctx context.Context, t *trail, f *loaded, refusal error) error {
	v := &t.verdict
	would := rulingOf(v, refusal)
	if !v.reachedRules || would.decision == audit.Allow {
		return refusal
	}
	firm, err := p.firmStandard(t.target)
	if err != nil {
		return call.ErrCheck.Because(err)
	}
	v.would, v.match.Earlier, v.overLimit = would, nil, false
	return p.applyRules(ctx, firm, t, v, f)
}

// firmStandard returns what stays in force on calls to a target that is only observed. One that is
// called with hopguard's own credential cannot tell users apart, so hopguard's check of scopes is the only one.
func (p *Proxy) firmStandard(to target) (standard, error) {
	rules, err := p.Policy().Firm()
	return standard{rules: rules, waivesScopes: !to.UsesOwnCredential()}, err
}
