package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/store"
)

// An audience is given what a target said: a caller, a webhook, or a hold that keeps it.
type audience interface {
	// begin is called once the target has answered, before anything is sent.
	begin(headers http.Header, streams bool)
	// send uses the pieces up.
	send(...call.Piece) error
}

// stateUnknown is recorded for a request that acts, if the target may have got it and gave no task.
const stateUnknown = "unknown"

// pass sends a request, and passes its reply on.
func (p *Proxy) pass(ctx context.Context, pm *permit, request call.Request, to audience) (outcome, error) {
	return p.newPassage(pm, to).run(ctx, request)
}

func (s *passage) run(ctx context.Context, request call.Request) (outcome, error) {
	p, pm := s.p, s.permit
	// Deferred, so that the agent's authority ends even after a bug.
	defer s.leaveNothingOpen(ctx)
	credential, err := p.credential(ctx, pm)
	if err != nil {
		s.outcome.decision = audit.Deny // the agent is not reached
		p.endUse(ctx, pm.trail, false)
		return s.result(), err
	}
	s.clean(request.Cleaner, credential, pm.handle)
	if lister, ok := request.(call.Lister); ok && pm.action.Effect == call.Lists {
		err = s.list(ctx, lister, credential)
	} else {
		err = s.forward(ctx, request, credential)
	}
	p.endUse(ctx, pm.trail, err == nil || s.mayHaveActed)
	if err == nil && pm.facts.through != nil {
		err = p.holds.Tell(context.WithoutCancel(ctx), pm.facts.through, false)
	}
	return s.result(), err
}

func (s *passage) forward(ctx context.Context, request call.Request, credential string) error {
	names, err := s.openRelay(ctx)
	if err != nil {
		return err
	}
	l := s.p.openLine(ctx, s.permit, names, credential)
	defer l.close()
	defer func() { s.mayHaveActed = l.reached || s.follower.State != "" || s.recorded }()
	reply, err := request.Send(l.ctx, l)
	if err != nil {
		return s.lost(l, l.failed(err))
	}
	defer reply.Close()
	s.status = reply.Status()
	if reply.Streaming() { // an extension's method may turn out to be one
		if err := s.p.openStream(s.slot); err != nil {
			return err
		}
	}
	s.audience.begin(reply.Headers(), reply.Streaming())
	if err := s.passOutputs(ctx, l, reply); err != nil {
		return s.lost(l, call.AsRefusal(err))
	}
	return nil
}

// passOutputs passes each output on, after it has been checked and its effects are on disk.
func (s *passage) passOutputs(ctx context.Context, l *line, reply call.Reply) error {
	var last call.Output
	for {
		out, err := l.next(reply)
		// Only more of the same task's output joins what waits. Anything else may be refused, or is not sent by deliver.
		if s.waiting != nil && (out.Task != s.follower.Task.ID || out.State.Name != "") {
			if err := s.deliver(ctx, nil, false); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, io.EOF) && last.EndsTurn, err != nil && last.Last: // some agents add a "[DONE]", or just hang up
			return s.deliver(ctx, s.flush(), !s.recorded)
		case errors.Is(err, io.EOF): // a quiet end would pass for success
			return s.broken(ctx, l.failed(errors.New("the agent's stream ended before its task did")))
		case err != nil:
			return s.broken(ctx, l.failed(err))
		case out.Kind == call.NoSuchTask:
			l.reached = false
			return s.broken(ctx, call.ErrNoTask) // in hopguard's words, or it could be told from "not yours"
		case out.Kind == call.KeepAlive:
			_ = s.audience.send(out.Piece) // a caller that has left is noticed by the line
			continue
		}
		if s.keep != nil && out.EndsTurn {
			s.keep(out)
		}
		pieces, err := s.receive(l.ctx, out, 0)
		if err != nil {
			return s.broken(ctx, l.failed(err))
		}
		if !reply.Streaming() {
			return s.deliver(ctx, append(pieces, s.flush()...), true)
		}
		if out.Followed && s.follower.HasTask() && !out.EndsTurn && len(s.pending.Tasks) == 0 { // events that came together share a commit and a write
			s.waiting = append(s.waiting, pieces...)
		} else if err := s.deliver(ctx, pieces, out.EndsTurn); err != nil {
			return err
		}
		if s.follower.HasTask() || out.EndsTurn {
			l.recorded(ctx)
		}
		last = call.Output{EndsTurn: out.EndsTurn, Last: out.Last}
	}
}

// deliver commits, and then sends. Were it the other way round, a caller could act on output before its taint was stored.
// ends says that the call has its outcome, which is then recorded too.
func (s *passage) deliver(ctx context.Context, pieces []call.Piece, ends bool) error {
	change := s.pending
	if s.waiting != nil {
		pieces = append(s.waiting, pieces...)
	}
	s.pending, s.waiting = store.Change{}, nil
	if ends {
		s.outcome.status = s.status
		change.Marks = append(change.Marks, s.endUnlessTask()...)
	}
	if ends || len(change.Tasks) > 0 {
		change.Record = s.record(s.result())
	}
	if err := s.p.store(ctx, s.facts.Facts, change); err != nil {
		if errors.Is(err, ownership.ErrForeign) { // the call has no task after all
			s.follower = ownership.Follow(s.verdict.Task, s.action.Effect, "")
		}
		return err
	}
	s.outcome.onRecord = s.outcome.onRecord || ends
	if len(s.canceled) > 0 {
		// The marks that are now stored would stop these holds in any case. This shows their users that they are over.
		_ = s.p.holds.CancelUnder(context.WithoutCancel(ctx), s.caller.Subject, s.canceled)
		s.canceled = nil
	}
	if len(pieces) > 0 || ends {
		s.recorded = ends
	}
	if len(pieces) == 0 {
		return nil
	}
	return s.audience.send(pieces...)
}

// broken ends a reply that cannot go on. The caller first gets what was held back, so that no fence stays open.
func (s *passage) broken(ctx context.Context, cause error) error {
	if err := s.deliver(ctx, s.flush(), false); err != nil {
		return err
	}
	return cause
}

// lost says so if a request that acts has failed in a way that leaves open whether it did.
// A caller that takes a 502 for "nothing was done" would send it again.
func (s *passage) lost(l *line, r call.Refusal) call.Refusal {
	if !s.action.Effect.Acts() || !l.reached || s.follower.State != "" || s.recorded {
		return r
	}
	s.outcome.state = stateUnknown
	if r.Status >= http.StatusInternalServerError {
		r.Message += ". Whether the agent acted on the request is unknown"
	}
	return r
}

// endUnlessTask returns the marks that end the agent's authority, unless a task carries it on.
func (s *passage) endUnlessTask() []call.Mark {
	if s.handle == "" || s.follower.HasTask() {
		return nil
	}
	return authority.End([]call.Key{s.authority}, time.Now())
}

// leaveNothingOpen ends the authority of a call that failed with no task.
func (s *passage) leaveNothingOpen(ctx context.Context) {
	if marks := s.endUnlessTask(); !s.recorded && len(marks) > 0 {
		// If this fails too, the authority expires within the hour.
		_ = s.p.Store.Commit(context.WithoutCancel(ctx), store.Change{Marks: marks})
	}
}
