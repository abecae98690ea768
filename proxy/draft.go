package proxy

import (
	"context"
	"errors"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/policy"
)

// tryDraft returns the ruling of `draft_policies` on a call, if it differs from that of the policy in
// force. refusal is what decide returned. The result is only recorded, so the draft cannot change the call.
func (p *Proxy) tryDraft(ctx context.Context, t *trail, f *loaded, refusal error) ruling {
	draft := p.Draft()
	if draft == nil || !t.verdict.reachedRules {
		return ruling{}
	}
	drafted := t.verdict
	_, err := p.recovering(ctx, t.id, func(ctx context.Context) (outcome, error) {
		return outcome{}, p.applyRules(ctx, standard{rules: draft}, t, &drafted, f)
	})
	// A draft is given less time than it would have in force, so this says nothing of its ruling.
	if errors.Is(call.AsRefusal(err).Cause, policy.ErrTimeout) {
		if p.failures.Allow() {
			p.Log.Warn("draft_policies took too long, and did not judge a call", "call", t.id)
		}
		return ruling{}
	}
	if r := rulingOf(&drafted, err); r.decision != rulingOf(&t.verdict, refusal).decision {
		return r
	}
	return ruling{}
}
