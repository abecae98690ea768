package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/limits"
)

// A trail is how far a call has come: each step adds the value that it returned.
// The call's record is built from it, and nothing is ever read back from a record.
type trail struct {
	arrival
	target  target
	caller  call.Caller
	slot    *limits.Slot // nil until the caller has been let in
	action  call.Action
	digest  string // of a request with a side effect
	verdict verdict
}

// path is the whole path of a call, in every protocol. A step that returns an
// error ends the call, and serve records and sends the refusal.
func (p *Proxy) path(ctx context.Context, t *trail, r *http.Request, exchange call.Exchange, a *answer) (outcome, error) {
	request, err := p.read(ctx, t, r, exchange)
	if err != nil {
		return outcome{}, err
	}
	return p.carryOut(ctx, t, request, a)
}

// read finds out who asks for what.
func (p *Proxy) read(ctx context.Context, t *trail, r *http.Request, exchange call.Exchange) (_ call.Request, err error) {
	// Who is calling, and for whom? A stranger's body is never read.
	t.action = exchange.Action()
	t.caller, err = p.identify(r, t.arrival, t.target, t.action)
	if err != nil {
		return nil, err
	}
	t.slot, err = p.enter(r, t)
	if err != nil {
		return nil, err
	}

	// What do they ask for? The body may also name the target, or the chain.
	request, decodeErr := p.decode(r, exchange, t.slot)
	t.action = exchange.Action()
	t.target, err = p.admitLate(t.caller, t.target, t.action)
	if err != nil {
		return nil, err
	}
	t.caller, err = p.join(ctx, t)
	if err := cmp.Or(decodeErr, err); err != nil {
		return nil, err
	}
	t.digest = p.digest(t.target, t.action)
	return request, p.reserve(t.slot, t.action)
}

// carryOut is the rest of the path. The request does not reach its target before pass.
func (p *Proxy) carryOut(ctx context.Context, t *trail, request call.Request, a *answer) (outcome, error) {
	// What does the store know? Which chain is this?
	facts, err := p.loadOrAlone(ctx, t)
	t.caller = facts.caller
	if err == nil && t.target.Observed() { // it may name a task from before hopguard was installed
		facts, err = p.adoptOlderTasks(ctx, t, facts, request)
	}
	if err != nil {
		return outcome{}, err
	}

	if err := p.judge(ctx, t, facts); err != nil {
		return outcome{}, err
	}
	if t.verdict.held() {
		result, err := p.hold(ctx, t, facts, request, a)
		if errors.Is(err, errNowATask) {
			return p.carryOut(ctx, t, request, a)
		}
		return result, err
	}

	// On disk before the target sees it. This is the only way to get a permit.
	permit, err := p.commit(ctx, t, facts)
	if err != nil {
		return outcome{}, err
	}
	// Send it. Then, for each output: check, label and clean, record, pass on.
	return p.pass(ctx, permit, request, a)
}

// judge gives t its verdict.
func (p *Proxy) judge(ctx context.Context, t *trail, facts *loaded) (err error) {
	// Do ownership, the card and Rego allow it? This writes nothing.
	t.verdict, err = p.decide(ctx, t, facts)
	if err == nil {
		t.verdict.overLimit, err = p.overUnconfirmed(ctx, t, facts)
	}
	// What would a draft policy say? If the target is only observed, what still stands?
	t.verdict.draft = p.tryDraft(ctx, t, facts, err)
	if t.target.Observed() {
		err = p.waive(ctx, t, facts, err)
	}
	return err
}
