package proxy

import (
	"context"
	"slices"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// This file has the steps that let a tainted tool call pass on known targets. internal/taint says which are known.

// judgeTargets says of each target how it is known. Only a tainted
// call with an unknown target needs a look at what people have chosen to remember.
func (p *Proxy) judgeTargets(ctx context.Context, f *loaded, to target) ([]call.Target, error) {
	judged := p.known.Judge(f.caller, f.targets, f.values, f.Facts)
	if len(taint.Unknown(judged)) == 0 || p.taint.Of(f.reader, to.Name, nil, f.Facts) == "" {
		return judged, nil
	}
	choices, err := p.holds.Choices(ctx, f.caller.Subject)
	return taint.Remembered(judged, choices.Targets()), err
}

// overUnconfirmed counts a call that would pass only because its targets are known, and reports whether
// it is one too many. A steered agent could otherwise pay a known account, or mail a colleague, without end.
func (p *Proxy) overUnconfirmed(ctx context.Context, t *trail, f *loaded) (bool, error) {
	limit, period := p.Config.Limits.UnconfirmedPer()
	if v := t.verdict; len(v.decision.Unconfirmed) == 0 || v.held() || v.continues || limit == 0 {
		return false, nil
	}
	counter, marks := p.known.Window(t.caller.Subject, period, f.Facts, t.time)
	if err := p.store(ctx, f.Facts, store.Change{Marks: marks}); err != nil {
		return false, err
	}
	found, err := p.Store.Lookup(ctx, store.Query{Count: counter})
	return found.Count > limit, err
}

// holdReasons lists why a call waits for a person.
func (v *verdict) holdReasons() []string {
	reasons := slices.Concat(v.decision.Hold, v.decision.Confirm)
	if v.overLimit {
		reasons = append(reasons, "its targets are known, but too many such calls have passed with no person (limits.unconfirmed)")
	}
	return append(reasons, v.match.Reasons()...)
}

// keepWords returns the marks that keep a message which starts a chain, for the tool calls that it leads to.
func (p *Proxy) keepWords(t *trail, f *loaded) []call.Mark {
	if !p.known.Judges() || t.action.Effect != call.Works || !t.target.Delegates() {
		return nil
	}
	memory := t.verdict.Task.Memory
	return p.known.Keep(t.caller, t.verdict.taint, t.action.Body, memory, memory == f.Fresh, f.Facts, t.time)
}
