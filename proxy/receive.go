package proxy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/taint"
)

// A passage is one reply on its way back: from a target, from a hold that has kept it, or in a push notification.
type passage struct {
	*permit
	audience audience
	// keep, if set, is given the reply's last output before it is cleaned. The reply
	// is then for a hold, and taints nobody until its caller collects it.
	keep func(call.Output)
	// stored says that this is such a reply, being collected. Its tasks were noted when it came.
	stored bool

	follower  *ownership.Follower
	authority call.Key  // the id of the one that goes with the task
	held      push.Held // set if the task is made for a held message
	aliases   map[string]string
	relay     *push.Relay // made for this call's webhook
	cleaner   call.Cleaner
	secrets   []string
	hearing   *taint.Hearing
	notices   notices

	pending  store.Change // what must be stored before the caller is sent more
	waiting  []call.Piece // what it is then sent first
	canceled []call.Key   // authorities whose holds are to be cancelled then
	status   int          // of the target's reply
	outcome  outcome
	recorded bool // the outcome is on record, and nothing has been sent since
	// mayHaveActed is set once the request has been sent, unless the target certainly did not take it.
	mayHaveActed bool
}

func (p *Proxy) newPassage(pm *permit, to audience) *passage {
	s := &passage{permit: pm, audience: to, authority: pm.verdict.Authority, aliases: maps.Clone(pm.facts.aliases), outcome: forwarded(pm.trail)}
	task := pm.verdict.Task
	if approval := pm.caller.Approval; approval != nil && task.ID == "" {
		s.held = push.Held{Task: approval.Hold, Context: approval.Context}
	}
	s.follower = ownership.Follow(task, pm.action.Effect, s.held.Context)
	for _, named := range pm.verdict.Named {
		s.addAlias(named.ID, approvals.AliasOf(named, pm.facts.Facts))
	}
	return s
}

func (s *passage) addAlias(task, hold string) {
	if hold == "" || s.aliases[task] != "" {
		return
	}
	if s.aliases == nil {
		s.aliases = map[string]string{}
	}
	s.aliases[task] = hold
}

// clean sets up the cleaning of the reply. secrets are redacted from it.
func (s *passage) clean(cleaner func(call.Treatment) call.Cleaner, secrets ...string) {
	t := call.Treatment{Cleaner: s.p.cleaner, Target: s.target.Agent.Agent, Base: s.base, Fence: s.keep == nil && s.p.fenced(s.caller, s.target, s.action.Tool), Secrets: secrets, MayCall: s.mayCall}
	if s.target.Observed() {
		t.Cleaner, t.Fence = t.Cleaner.OnlyRedacting(), false
	}
	if s.keep == nil && s.p.tracksValues() {
		s.hearing = s.p.taint.Hear(s.caller, s.target.Name)
	}
	if s.hearing != nil {
		t.Values = s.hearing.Value
	}
	s.cleaner, s.secrets = cleaner(t), secrets
}

func (p *Proxy) fenced(c call.Caller, from target, tool string) bool {
	if c.Agent == nil {
		return p.Config.Fence == "everyone"
	}
	return p.Config.Fence != "nobody" && c.Agent.Model && !slices.Contains(c.Agent.Unfenced, from.Name) && !slices.Contains(c.Agent.Unfenced, config.ToolRef(from.Name, tool))
}

// receive is what every output goes through. It returns what the caller may be
// given, at most delay from now, once what is pending has been stored.
func (s *passage) receive(ctx context.Context, out call.Output, delay time.Duration) ([]call.Piece, error) {
	ctx = context.WithoutCancel(ctx) // the output has come, so it is recorded whoever has left
	if !s.verdict.closed && s.p.revoked(s.verdict.chain, s.caller.Origin) {
		return nil, call.ErrRevoked
	}
	if out.Kind == call.Failure {
		s.outcome.reason, s.outcome.detail = "agent_error", "the agent answered with an error, which was passed on"
	}
	now := time.Now()
	if err := s.follow(ctx, out, now); err != nil {
		return nil, call.AsRefusal(err)
	}
	s.mark(s.verdict.use.Marks(s.follower.Task)...)
	if err := s.p.commerce.Receive(ctx, s.target.Agent.Agent, s.verdict.use, s.id, out, s.secrets); err != nil {
		return nil, call.AsRefusal(err)
	}
	webhooks, err := s.mapWebhooks(ctx, out)
	if err != nil {
		return nil, call.AsRefusal(err)
	}
	out.Webhooks = webhooks
	if out.Task == "" && out.Last { // there is no task to follow, so this is how the call has ended
		s.outcome.state = cmp.Or(out.State.Name, s.outcome.state)
	}
	source := out.Source(s.target.Name)
	s.hearing.From(source)
	if s.keep == nil && source != "" {
		marks, gained := s.p.taint.Up(s.facts.reader, source, s.follower.Task.Memory, s.facts.Facts, now.Add(delay))
		s.mark(marks...)
		s.outcome.gained = s.outcome.gained.Union(gained.Without(s.verdict.taint))
	}
	if s.hearing != nil && source != "" && s.p.known.Judges() {
		s.mark(s.p.known.Heard(s.caller.Subject, now))
	}
	if vouches := s.p.known.Vouches(s.target.Name, out.Tool); vouches != nil && out.Structured != nil && !s.stored {
		s.mark(s.p.known.Vouch(s.caller.Subject, vouches, out.Structured(), now)...)
	}
	if s.keep == nil {
		if err := s.findNotices(ctx, out); err != nil {
			return nil, call.AsRefusal(err)
		}
	}
	pieces, err := s.cleaner.Clean(out, s.view())
	s.mark(s.hearing.Marks(now)...)
	return pieces, err
}

func (s *passage) mark(marks ...call.Mark) { s.pending.Marks = append(s.pending.Marks, marks...) }

// flush returns the text that cleaning has held back, and closes the open fences.
func (s *passage) flush() []call.Piece {
	pieces := s.cleaner.Flush(s.view())
	s.mark(s.hearing.Marks(time.Now())...)
	return pieces
}

// follow checks the tasks that an output names, notes a new one as the caller's, and ends authorities with their task.
func (s *passage) follow(ctx context.Context, out call.Output, now time.Time) error {
	if s.stored {
		return nil
	}
	others, err := s.follower.Unchecked(out)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		if err := s.p.lookup(ctx, s.facts.Facts, store.Query{Agent: s.target.Name, Tasks: others}); err != nil {
			return err
		}
		if err := s.follower.CheckMentioned(others, s.facts.Facts); err != nil {
			return err
		}
	}
	unnamed := s.follower.Task.ID == ""
	if row, changed := s.follower.See(out, now); changed {
		s.pending.Tasks = append(s.pending.Tasks, row)
	}
	task := s.follower.Task
	if unnamed && task.ID != "" {
		if s.held.Task != "" {
			s.addAlias(task.ID, s.held.Task)
			s.mark(approvals.Alias(task, s.held.Task))
		}
		if err := s.bindRelay(ctx, task, out); err != nil {
			return err
		}
	}
	if !s.target.Delegates() {
		return nil
	}

	// The agent's memory too: it may have read more since this call began, through any replica.
	if err := s.p.loadMarks(ctx, s.facts.Facts, s.p.authorities.TaskHolder(task), task.Memory); err != nil || task.ID == "" {
		return err
	}
	switch {
	case out.Task == task.ID && out.State.Ended:
		given := s.p.authorities.Attached(task, s.authority, s.facts.Facts)
		s.mark(authority.End(given, s.time)...)
		if out.State.Canceled {
			s.mark(s.p.authorities.Cancel(given, now)...)
			s.canceled = given
		}
	case s.handle != "":
		s.mark(s.p.authorities.Attach(task, s.authority, s.time))
	}
	return nil
}

// view gives the reply the ids that the caller knows.
func (s *passage) view() call.View {
	v := call.View{Tasks: s.aliases, Notice: s.notices.text}
	if task := s.follower.Task; task.Upstream != "" {
		v.Contexts = map[string]string{task.Upstream: task.Context}
	}
	if h := s.verdict.hold; h != nil && s.facts.answering != nil {
		v.AsTask, v.AsContext = h.ID, h.Context
	}
	return v
}

// result returns the outcome as far as the reply has come.
func (s *passage) result() outcome {
	o := s.outcome
	o.task, o.context, o.state = cmp.Or(s.follower.Task.ID, o.task), s.follower.Task.Context, cmp.Or(s.follower.State, o.state)
	if s.cleaner != nil {
		o.findings = s.cleaner.Findings()
	}
	return o
}
