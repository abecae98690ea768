package proxy

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

var untrusted = []string{"untrusted"}

// reply passes the agent's events to the caller, each after it has been checked and its effects are on disk.
func (c *Call) reply(from source) error {
	if from.Streaming() && !c.streams { // an extension's method may turn out to be one
		if err := c.takeStream(); err != nil {
			return err
		}
	}
	for over, finished := false, false; ; {
		e, err := from.Next()
		switch {
		case errors.Is(err, io.EOF) && over, err != nil && finished: // some agents add a "[DONE]", or just hang up
			return c.deliver(c.flush(), !c.answered)
		case errors.Is(err, io.EOF):
			// A quiet end would pass for success.
			return c.broken(errors.New("the agent's stream ended before its task did"))
		case err != nil:
			return c.broken(err)
		case e.Kind == wire.KindKeepAlive:
			c.giveMemoryBack()
			if err := c.send(e); err != nil {
				return err
			}
			continue
		case e.NotFound():
			return errNoTask // in hopguard's words, or it could be told from "not yours"
		}
		c.completed = e.Kind == wire.KindMessage
		if e.Kind == wire.KindError {
			c.rec.Reason, c.rec.Detail = "agent_error", "the agent answered with an error, which was passed on"
		}
		finished = e.Final || e.State.Terminal()
		over = !from.Streaming() || endsTurn(e)
		events, err := c.receive(e, 0)
		if err != nil {
			return c.broken(err)
		}
		if !from.Streaming() {
			return c.deliver(append(events, c.flush()...), true)
		}
		if err := c.deliver(events, over); err != nil {
			return err
		}
		c.giveMemoryBack()
	}
}

func endsTurn(e *wire.Event) bool {
	return e.Final || e.State.Terminal() || e.State.Interrupted() || e.Kind == wire.KindMessage || e.Kind == wire.KindError
}

// receive is what every event goes through, from a reply, a stream or a push notification.
// It returns what the caller may be given, at most delay from now, once the call has been committed.
func (c *Call) receive(e *wire.Event, delay time.Duration) ([]*wire.Event, error) {
	if !c.closedChain && c.revoked(c.rec.Chain) {
		return nil, errRevoked
	}
	switch {
	case e.Kind == wire.KindCard:
		c.passTaintUp(delay) // unlike the public card it is not pinned, so it can say anything
		var err error
		e.Card, err = c.card.Extended(e.Card, c.out.Dialect, c.entry.base, c.secret, c.handle)
		return []*wire.Event{e}, err
	case c.out.Op == wire.List && e.Kind != wire.KindError: // each task in it has been here
		return []*wire.Event{e}, nil
	}
	if err := c.ownEvent(e); err != nil {
		return nil, err
	}
	if err := c.mapWebhooks(e); err != nil {
		return nil, errCheck.because(err)
	}
	if err := c.followTask(e); err != nil {
		return nil, errCheck.because(err)
	}
	c.passTaintUp(delay)
	if c.inspector == nil {
		c.inspector = c.newInspector()
	}
	events, err := c.inspector.Event(e)
	return c.rename(events), err
}

func (c *Call) newInspector() *inspect.Inspector {
	o := inspect.Options{
		Cleaner: c.p.cleaner, Source: c.agent.Name, Fence: c.fenced(),
		Secrets: []string{c.secret, c.handle}, KeepMetadata: c.agent.KeepMetadata, MediaTypes: c.agent.MediaTypes,
	}
	if c.p.tracksValues() && (c.caller == nil || c.caller.Model || c.ticket != nil) {
		o.Values = c.noteAgentsValue
	}
	return inspect.New(o)
}

func (c *Call) fenced() bool {
	if c.caller == nil {
		return c.p.Config.Fence == "everyone"
	}
	return c.p.Config.Fence != "nobody" && c.caller.Model && !slices.Contains(c.caller.Unfenced, c.agent.Name)
}

// flush returns text that was held back, and closes the open fences.
func (c *Call) flush() []*wire.Event {
	if c.inspector == nil {
		return nil
	}
	return c.rename(c.inspector.Flush())
}

func (c *Call) noteFindings() {
	if c.inspector == nil {
		return
	}
	for _, finding := range c.inspector.Findings() {
		if !slices.Contains(c.rec.Findings, finding) {
			c.rec.Findings = append(c.rec.Findings, finding)
		}
	}
}

// deliver commits, and then sends. Were it the other way round, a caller could act on output before its taint was stored.
func (c *Call) deliver(events []*wire.Event, outcome bool) (err error) {
	c.noteFindings()
	if outcome {
		err = errors.Join(c.recordOutcome(c.status), c.settle())
	} else if err = c.commit(len(c.tasks) > 0); err == nil && c.hasTask() {
		err = c.settle()
	}
	if err != nil {
		return err
	}
	if len(events) > 0 || outcome {
		c.answered = outcome
	}
	for _, e := range events {
		if c.heldAs.Task != "" && !c.in.Op.Sends() {
			e = e.AsTask(c.heldAs.Task, c.heldAs.Context) // the caller asked after a task, so a plain message must be one
		}
		if err := c.send(e); err != nil {
			return err
		}
	}
	return nil
}

// broken ends a reply that cannot go on. The caller first gets what was held back, so that no fence stays open.
func (c *Call) broken(cause error) error {
	if err := c.deliver(c.flush(), false); err != nil {
		return err
	}
	return c.failed(cause)
}

func (c *Call) send(e *wire.Event) error {
	if c.status != 0 && !c.replyWriter().Started() { // the agent has answered
		c.w.Header()["Hopguard-Trust"] = untrusted
	}
	c.limitWrite()
	if err := c.replyWriter().Send(e); err != nil {
		return c.unsent(err)
	}
	if c.streams { // the deadline is for one event, so a long stream is never cut
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Time{})
	}
	return nil
}

func (c *Call) unsent(err error) error {
	if !c.writer.Started() { // it could not be put into the caller's binding
		return errAgent.because(err)
	}
	return errLeft.because(err)
}

func (c *Call) replyWriter() *wire.Writer {
	if c.writer == nil {
		c.writer = wire.NewWriter(c.w, c.in)
	}
	return c.writer
}

// limitWrite drops a reader that stalls.
func (c *Call) limitWrite() {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.p.Config.Limits.Write))
}
