package proxy

import (
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/ownership"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/store"
)

// openRelay returns the request's names for its target, with a URL of hopguard's in place of any webhook.
func (s *passage) openRelay(ctx context.Context) (names call.Names, err error) {
	names = s.verdict.Names
	if names.Webhook == nil {
		return names, nil
	}
	from := s.caller.Origin
	s.relay = &push.Relay{
		Webhook: *names.Webhook, Call: s.id, Caller: s.caller.Name(), Ticket: s.caller.Ticket, Starters: s.facts.reader.Starters,
		Origin: call.Origin{Subject: from.Subject, FormerID: from.FormerID, IssuedAt: from.IssuedAt, Path: from.Path},
		Task:   s.verdict.Task, Aliases: s.aliases, Held: s.held, Authority: s.authority,
	}
	names.Webhook, err = s.p.relays.Open(ctx, s.relay, s.action.Effect == call.Works)
	return names, err
}

// bindRelay ties the call's relay to the task that an output has just named.
func (s *passage) bindRelay(ctx context.Context, task call.Task, out call.Output) error {
	if s.relay == nil {
		return nil
	}
	if err := s.p.lookup(ctx, s.facts.Facts, store.Query{Agent: task.Agent, Tasks: []string{task.ID}}); err != nil {
		return err
	}
	if stored := s.facts.Task(task.ID); stored != nil && stored.Owner != task.Owner && !out.Echoes {
		if s.kind == audit.KindNotification {
			return ownership.ErrForeign
		}
		return nil // the commit refuses the reply, and takes the id from its earlier owner
	}
	s.relay.Aliases = s.aliases
	return s.p.relays.Bind(ctx, s.relay, task)
}

// mapWebhooks returns the caller's own webhooks in place of the relays that an
// output lists, and removes the relays that are no longer wanted.
func (s *passage) mapWebhooks(ctx context.Context, out call.Output) ([]call.Webhook, error) {
	task, relays := s.follower.Task, s.p.relays
	switch {
	case s.kind == audit.KindNotification:
	case out.Kind == call.Failure || task.ID == "" && out.EndsTurn:
		if s.relay != nil && (task.ID == "" || s.action.Effect != call.Works) {
			relays.DropUnused(ctx, s.relay)
		}
	case s.action.DropsWebhook != nil:
		return nil, relays.Drop(ctx, task, *s.action.DropsWebhook)
	case out.Kind == call.WebhookList || out.Kind == call.OneWebhook:
		shown, err := relays.Reveal(ctx, task, out.Webhooks, s.relay)
		if err == nil && len(shown) == 0 && out.Kind == call.OneWebhook {
			return nil, call.ErrNoTask.Because(errors.New("the agent answered with a push configuration that hopguard did not make"))
		}
		return shown, err
	}
	return nil, nil
}

func (p *Proxy) serveNotification(w http.ResponseWriter, r *http.Request, t *trail, secret string) {
	t.kind, t.action = audit.KindNotification, call.Action{Protocol: a2a.Protocol, Binding: "HTTP+JSON", Operation: "PushNotification", Effect: call.Inert}
	p.serve(r, t, p.newAnswer(w, r, a2a.NotificationResponder(w, t.id)), func(ctx context.Context) (outcome, error) {
		result, err := p.notified(ctx, t, r, secret)
		if err == nil {
			w.WriteHeader(http.StatusOK)
		}
		return result, err
	})
}

// notified is the path of a push notification: a late output in the reply to the call that set up its relay.
func (p *Proxy) notified(ctx context.Context, t *trail, r *http.Request, secret string) (_ outcome, err error) {
	relay, err := p.relays.Find(ctx, secret)
	if err != nil {
		return outcome{}, err
	}
	to, calling := targetOf(p.Agents.Get(relay.Task.Agent)), p.Config.Agents[relay.Caller]
	if to.Agent == nil || calling == nil && relay.Caller != "" {
		return outcome{}, push.ErrNoRelay.Because(errors.New("its agent or its caller is no longer configured"))
	}
	t.target, t.caller = to, call.Caller{Agent: calling, Origin: relay.Origin, Ticket: relay.Ticket, Parent: relay.Call}
	t.verdict.chain, t.verdict.Task, t.verdict.Authority = relay.Task.Chain, relay.Task, relay.Authority
	if relay.Task.ID != "" {
		t.verdict.Task.State, t.verdict.Task.Chain = "", "" // both may have moved on since, and empty ones change nothing
	}
	t.caller.Subject, err = p.Subjects.Of(ctx, relay.Origin.Subject, relay.Origin.FormerID)
	if err != nil {
		return outcome{}, err
	}
	t.slot, err = p.limits.Enter(p.agentsShare(t.caller.Subject, to.Name), t.time)
	if err != nil {
		return outcome{}, err
	}
	body, err := t.slot.ReadBody(r, p.Config.Limits.Event)
	if err != nil {
		return outcome{}, err
	}
	out, cleaner, err := p.a2a.Notification(body)
	if err != nil {
		return outcome{}, err
	}
	if out.Task != "" && relay.Task.ID != "" && out.Task != relay.Task.ID {
		return outcome{}, push.ErrNoRelay.Because(errors.New("the notification is for another task than its URL"))
	}

	s, err := p.resume(ctx, t, relay)
	if err != nil {
		return outcome{}, err
	}
	s.clean(cleaner, secret)
	pieces, err := s.receive(ctx, out, push.Window)
	if err != nil {
		return outcome{}, asTargets(err)
	}
	s.status = http.StatusAccepted
	if err := s.deliver(ctx, append(pieces, s.flush()...), true); err != nil {
		return outcome{onRecord: s.outcome.onRecord}, err
	}
	return s.result(), nil
}

// resume returns the passage of the call that made a relay, as it stood when that call was forwarded.
func (p *Proxy) resume(ctx context.Context, t *trail, relay *push.Relay) (*passage, error) {
	f := loaded{Facts: call.NewFacts(call.Key{}), caller: t.caller, reader: p.taint.Reader(t.caller), resolved: resolved{aliases: relay.Aliases}}
	f.reader.Starters = relay.Starters
	if err := p.loadMarks(ctx, f.Facts, append(f.reader.Holders(), relay.Task.Memory)...); err != nil {
		return nil, err
	}
	s := p.newPassage(&permit{trail: t, facts: &f}, nil)
	s.audience, s.relay, s.held = &webhook{ctx, s}, relay, relay.Held
	s.follower = ownership.Follow(t.verdict.Task, call.Inert, relay.Held.Context)
	s.addAlias(relay.Task.ID, relay.Held.Task)
	return s, nil
}

// A webhook is the audience of a notification.
type webhook struct {
	ctx     context.Context
	passage *passage
}

func (w *webhook) begin(http.Header, bool) {}

func (w *webhook) send(pieces ...call.Piece) error {
	for _, piece := range pieces {
		if err := w.enqueue(piece); err != nil {
			return err
		}
	}
	return nil
}

func (w *webhook) enqueue(piece call.Piece) error {
	s := w.passage
	d := push.Delivery{To: s.relay.Webhook, Record: *s.record(s.result())}
	d.Body, d.ContentType = a2a.NotificationBody(piece, s.relay.Webhook)
	err := s.p.queue.Add(w.ctx, s.caller.Subject.Hex(), s.relay.Key(), d)
	if errors.Is(err, push.ErrBacklog) {
		return call.Refuse(call.RateLimited, err.Error())
	}
	return err
}

// asTargets blames the target for an error that no step has put into words.
func asTargets(err error) call.Refusal {
	if r, ok := errors.AsType[call.Refusal](err); ok {
		return r
	}
	return call.ErrTarget.Because(err)
}
