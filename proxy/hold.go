package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

const pollApproval = 250 * time.Millisecond

// heldIDs are those by which the caller knew a released message's task and context, and goes on knowing them.
type heldIDs struct {
	Task    string `json:"task"` // "" unless the releasing call named it
	Context string `json:"context"`
}

// resolveHolds replaces each hold's id in the request by the task that it stands for.
// If the call's own task has none yet, c.approval is set: hopguard answers for it.
func (c *Call) resolveHolds() error {
	c.approval = nil
	var references []string
	for _, id := range c.out.References {
		id, _, err := c.resolveHold(id)
		if err != nil {
			return err
		}
		if id != "" { // of a task that is still held, the agent knows nothing to refer to
			references = append(references, id)
		}
	}
	var err error
	c.out.References = references
	if c.out.TaskID, c.approval, err = c.resolveHold(c.out.TaskID); c.approval != nil {
		c.out.ContextID = ""
	}
	return err
}

func (c *Call) resolveHold(id string) (task string, held *approvals.Approval, err error) {
	if !approvals.IsID(id) {
		return id, nil, nil
	}
	a, err := approvals.Get(c.ctx, c.p.Store, id)
	switch {
	case errors.Is(err, approvals.ErrNotFound), err == nil && a.Owner != c.owner.Hex():
		return id, nil, nil // own will not find it either, unless the agent has such ids too
	case err != nil:
		return "", nil, err
	case a.Task == "":
		return "", a, nil
	}
	if c.aliases == nil {
		c.aliases = map[string]string{}
	}
	c.aliases[a.Task] = id
	return a.Task, nil, nil
}

// findHold sets c.approval if the same message is held already. Policy may no longer hold it,
// once taint has lapsed; sent past its approval, it would be sent again when that is used.
func (c *Call) findHold() (err error) {
	if c.approval == nil && c.permit == nil && c.out.Op.Sends() && slices.Contains(c.markNames(c.holders.holds, markHeld), c.agent.Name) {
		c.approval, err = approvals.Find(c.ctx, c.p.Store, c.digest())
	}
	return err
}

// digest names the message and its owner. "Yes" approved for one task must not be good for another, so the tasks count too.
func (c *Call) digest() string {
	return c.p.hexKey("hold", string(c.owner[:]), fmt.Sprint(c.in.Dialect), strings.Join(c.namedTasks(), "\n"), string(c.in.Parts()))
}

// held reports whether the call is one that must wait for a person, or names one.
func (c *Call) held() bool { return c.approval != nil || len(c.decision.Hold) > 0 }

// hold answers as a task that waits, was refused or is gone. If a person has agreed,
// it instead makes the approved message the call's, in place of whatever the call itself says.
func (c *Call) hold() (approved bool, err error) {
	switch op := c.in.Op; {
	case c.approval == nil:
		err = c.openHold()
	case op == wire.Cancel:
		err = c.cancelHold()
	case !op.Sends() && op != wire.Get && op != wire.Subscribe:
		err = invalid(wire.CodeUnsupported, "the agent has not been given this task; until then it can be fetched, subscribed to and cancelled")
	}
	if err == nil && c.approval.State == approvals.Pending {
		err = c.awaitDecision()
	}
	if err != nil {
		return false, err
	}
	if c.approval.State != approvals.Approved {
		return false, c.answerHeld()
	}

	message, err := c.approval.Message(c.ctx, c.p.Store)
	if errors.Is(err, approvals.ErrClosed) { // another call has just used it
		c.approval.State = approvals.Used
		return false, c.answerHeld()
	} else if err != nil {
		return false, err
	}
	if message = message.Answering(c.in); message == nil {
		return false, invalid(wire.CodeVersion, "the approved message can only be released in the version of A2A that it was sent in")
	}
	c.message, c.permit, c.rec.Decision = message, c.approval, ""
	return true, nil
}

func (c *Call) openHold() error {
	draft := approvals.Approval{
		Created: c.rec.Time, Expires: c.rec.Time.Add(c.p.Config.Approvals.Expire),
		Call: c.rec.Call, Chain: c.rec.Chain, Path: c.from.Path, Context: cmp.Or(c.task.Context, uuid(randomKey())),
		Subject: c.from.Subject.ID, Issuer: c.from.Subject.Issuer, Caller: c.callerName(), Agent: c.agent.Name,
		Reasons: c.decision.Hold, Sources: c.rec.Taint, Derived: c.rec.Derived,
		Owner: c.owner.Hex(), Digest: c.digest(),
	}
	a, created, err := approvals.Hold(c.ctx, c.p.Store, draft, c.in, c.subject.Hex(), c.p.Config.Limits.Holds)
	if errors.Is(err, approvals.ErrTooMany) {
		return refuse(rateLimited, "too many of this subject's messages wait for approval; cancel some, or wait for a decision")
	} else if err != nil {
		return err
	}
	c.approval = a
	c.mark(c.holders.holds, markHeld+c.agent.Name, nil, a.Expires)
	if created {
		c.p.Log.Info("a message waits for approval", "agent", a.Agent, "see", "hopguard approvals show "+a.ID)
		go c.p.notify(*a)
	}
	return nil
}

func (p *Proxy) notify(a approvals.Approval) {
	if webhook := p.Config.Approvals.Webhook; webhook != "" {
		if err := approvals.Notify(context.Background(), webhook, &a); err != nil {
			p.Log.Warn("approvals.webhook failed", "approval", a.ID, "error", err)
		}
	}
}

func (c *Call) cancelHold() error {
	a, err := approvals.Cancel(c.ctx, c.p.Store, c.approval.ID)
	if errors.Is(err, approvals.ErrClosed) {
		return invalid(wire.CodeNotCancelable, "the held message has been sent, refused or discarded already")
	} else if err != nil {
		return err
	}
	c.approval = a
	return nil
}

// awaitDecision keeps a send open for approvals.wait, and a subscription until there is news.
func (c *Call) awaitDecision() error {
	var until time.Time
	switch wait := c.p.Config.Approvals.Wait; {
	case c.in.Op == wire.Subscribe:
		until = c.approval.Expires.Add(time.Second)
		c.watchStream()
		if err := c.answerHeld(); err != nil {
			return err
		}
	case c.in.Op.Sends() && wait > 0:
		until = time.Now().Add(wait)
		c.noteHold()
		if err := c.commit(true); err != nil {
			return err
		}
	}
	for c.approval.State == approvals.Pending && time.Now().Before(until) {
		select {
		case <-c.ctx.Done():
			return c.failed(errLeft)
		case <-time.After(min(pollApproval, time.Until(until))):
		}
		a, err := approvals.Get(c.ctx, c.p.Store, c.approval.ID)
		if err != nil {
			return c.failed(errCheck.because(err))
		}
		c.approval = a
	}
	if c.token != nil && !until.IsZero() && time.Now().After(c.token.Expiry) && c.approval.State == approvals.Approved {
		return errBadToken.because(errors.New("the token expired while the call waited"))
	}
	return nil
}

// usePermit spends the approval. If another call has won it, this one is told how the task stands.
func (c *Call) usePermit() (won bool, err error) {
	a, err := approvals.Use(c.ctx, c.p.Store, c.permit.ID)
	if err != nil {
		c.permit, c.message = nil, c.in
		if !errors.Is(err, approvals.ErrClosed) {
			return false, err
		}
		c.approval = a
		return false, c.answerHeld()
	}
	c.permit, c.unsettled = a, true
	c.rec.Approval, c.rec.DecidedBy, c.rec.State = a.ID, a.DecidedBy, ""
	if c.heldAs.Context = a.Context; c.in.TaskID == a.ID {
		c.heldAs.Task = a.ID
	}
	return true, nil
}

// settle makes the hold's id stand for the agent's task, or else notes the state in which the call ended.
func (c *Call) settle() error {
	if !c.unsettled {
		return nil
	}
	c.unsettled = false
	task, outcome := "", wire.StateFailed
	if c.hasTask() {
		task, outcome = c.task.ID, ""
	} else if c.completed {
		outcome = wire.StateCompleted
	}
	return approvals.Settle(context.WithoutCancel(c.ctx), c.p.Store, c.permit.ID, task, string(outcome))
}

func (c *Call) noteHold() {
	a := c.approval
	c.rec.Approval, c.rec.DecidedBy, c.rec.Decision = a.ID, a.DecidedBy, audit.Allow
	if c.in.Op.Sends() {
		c.rec.Decision, c.rec.Reason, c.rec.Detail = audit.Hold, "approval_required", strings.Join(a.Reasons, "; ")
	}
}

// answerHeld speaks for the task. The rules' messages stay out of it: they may quote the message, and would do so in hopguard's voice.
func (c *Call) answerHeld() error {
	a := c.approval
	state, text := "auth-required", fmt.Sprintf("Nothing has been done. This message needs a person's approval: %s. "+
		"Once it is approved, get this task or send the same message again.", a.ID)
	switch a.State {
	case approvals.Denied:
		state, text = "rejected", "Nothing has been done. A person denied this message."
	case approvals.Canceled:
		state, text = "canceled", "Nothing has been done. The held message was discarded."
	case approvals.Expired:
		state, text = "failed", "Nothing has been done. The held message expired before it was approved and used."
	case approvals.Used:
		state, text = cmp.Or(a.Outcome, "working"), "The approved message has been sent to the agent, once."
		if state == "failed" {
			text = "The approval has been used, but the agent gave no task or message: it failed, or was never reached. Sending again needs a new approval."
		}
	}
	c.noteHold()
	c.rec.State = state
	if err := c.recordOutcome(http.StatusOK); err != nil {
		return err
	}
	return c.send(wire.NewTask(c.in.Dialect, a.ID, a.Context, wire.State(state), []byte(sanitize.NoticeLabel), text))
}
