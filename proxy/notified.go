package proxy

import (
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/store"
)

var errNoRelay = refuse(notFound, "this push URL is not, or no longer, in use").withStatus(http.StatusNotFound)

// notified is the path of a push notification: a late event in the reply to the call that set up its relay.
func (c *Call) notified(secret string) error {
	if err := c.resume(secret); err != nil {
		return err
	}
	if err := c.takeShare(); err != nil {
		return err
	}
	body, err := c.readBody(c.p.Config.Limits.Event)
	if err != nil {
		return err
	}
	e, err := wire.ParseNotification(body, c.p.Config.Limits.JSONDepth)
	if err != nil {
		return refuse(badRequest, "the notification is not an A2A task, message or event").withStatus(http.StatusBadRequest).because(err)
	}
	if e.TaskID != "" && c.task.ID != "" && e.TaskID != c.task.ID {
		return errNoRelay.because(errors.New("the notification is for another task than its URL"))
	}
	if _, err := c.lookup(store.Query{Holders: append([]call.Key{c.task.Memory}, c.holders.starters...)}); err != nil {
		return err
	}
	events, err := c.receive(e, push.Window)
	if err != nil {
		return c.failed(err)
	}
	events = append(events, c.flush()...)
	c.noteFindings()
	c.rec.Decision = audit.Allow
	if err := c.recordOutcome(http.StatusAccepted); err != nil {
		c.rec.Decision = ""
		return err
	}
	for _, e := range events {
		d := push.Delivery{To: c.relay.Webhook, Record: c.rec}
		d.Body, d.ContentType = e.Notification()
		if err := c.p.queue.Add(c.ctx, c.subject.Hex(), c.relay.doc.Key, d); errors.Is(err, push.ErrBacklog) {
			return refuse(rateLimited, err.Error())
		} else if err != nil {
			return err
		}
	}
	c.w.WriteHeader(http.StatusOK)
	return nil
}

// resume sets the call up as the one that made the relay stood when it was forwarded.
func (c *Call) resume(secret string) error {
	doc, err := c.p.Store.Get(c.ctx, relayKind, c.p.hexKey("relay", secret))
	if errors.Is(err, store.ErrNotFound) {
		return errNoRelay
	} else if err != nil {
		return err
	}
	r, err := loadRelay(doc)
	if err != nil {
		return err
	}
	c.agent, c.caller = c.p.Agents.Get(r.Task.Agent), c.p.Agents.Get(r.Caller)
	if c.agent == nil || c.callerName() != r.Caller {
		return errNoRelay.because(errors.New("its agent or its caller is no longer configured"))
	}
	c.relay, c.out, c.secret, c.card = r, c.in, secret, c.agent.Card()
	c.from, c.ticket, c.holders.starters = r.From, r.Ticket, r.Starters
	c.task, c.owner, c.aliases = r.Task, r.Task.Owner, r.Aliases
	c.heldAs, c.gives, c.rec.Chain, c.rec.Parent = r.HeldAs, r.Gives, r.Task.Chain, r.Call
	if c.task.ID != "" {
		c.task.State, c.task.Chain = "", "" // both may have moved on since, and empty ones change nothing
	}
	c.subject, err = c.p.Subjects.Of(c.ctx, r.From.Subject, r.From.FormerID)
	return err
}
