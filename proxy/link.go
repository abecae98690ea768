package proxy

import (
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/wire"
	"github.com/hopguard/hopguard/tokens"
)

// maxLife bounds an authority that its owner does not renew.
const maxLife = tokens.MaxHopLife

// An authority is what an agent may pass on while it works on one task.
type authority struct {
	Ticket ticket    `json:"ticket"`
	Call   string    `json:"call"` // that gave it, or last renewed it
	From   origin    `json:"from"`
	Scopes []string  `json:"scopes"`
	Expiry time.Time `json:"expiry"`
}

// link joins the call to its chain, and reads from the store all that the later steps need.
func (c *Call) link() (err error) {
	c.owner, c.out = c.ownerKey(), c.message.Clone()
	if c.endpoint, c.out.Tenant, err = c.findEndpoint(c.out); err != nil {
		return err
	}
	if err := c.resolveHolds(); err != nil {
		return err
	}
	c.findValues()
	for renewed := true; renewed; {
		if c.found, err = c.lookup(c.query()); err != nil {
			return err
		}
		if renewed, err = c.joinChain(); err != nil {
			return err
		}
	}
	c.rec.ScopesHeld = c.holds.Scopes().List()
	if c.revoked(c.rec.Chain) {
		return errRevoked
	}
	return nil
}

func (c *Call) query() store.Query {
	q := store.Query{Tasks: c.namedTasks(), Context: c.out.ContextID, Holders: c.findTaintHolders()}
	for _, v := range c.values {
		q.Holders = append(q.Holders, v.key)
	}
	if t := c.ticket; t != nil {
		q.Holders = append(append(q.Holders, t.ID), t.Above...)
		if c.out.Op.Acts() && c.messages == 0 {
			q.Count = c.p.key("messages", t.Chain)
		}
	}
	return q
}

// joinChain takes on the calling agent's authority. A handle from an earlier turn leads to the
// newest grant, which may be part of another chain: then renewed is true, and the store must be asked again.
func (c *Call) joinChain() (renewed bool, err error) {
	if c.ticket == nil {
		return false, nil
	}
	a, err := c.authority(c.ticket.ID)
	if err != nil {
		return false, err
	}
	// An agent in forward mode may also have read as the token's client, whom only the authority names.
	if !a.Ticket.equal(c.ticket) || c.caller.Credential.Mode == config.Forward && c.from.Client != a.From.Client {
		c.ticket, c.from = &a.Ticket, a.From
		return true, nil
	}
	c.from, c.rec.Chain, c.rec.Parent = a.From, a.Ticket.Chain, a.Call
	c.messages = max(c.messages, c.found.Count)
	c.holds = tokens.NewGrant(a.From.Subject, tokens.NewScopes(a.Scopes...), a.Expiry)
	for _, id := range a.Ticket.Above { // each may have ended, or been renewed with less, since it delegated
		above, err := c.authority(id)
		if err != nil {
			return false, err
		}
		if c.holds = c.holds.Narrow(tokens.NewScopes(above.Scopes...), above.Expiry); c.ended(id) {
			return false, errEnded
		}
	}
	if c.ended(a.Ticket.ID) || !time.Now().Before(c.holds.Expiry()) {
		return false, errEnded
	}
	if c.token != nil && c.token.Hop != nil {
		c.holds = c.holds.Narrow(c.token.Scopes, c.token.Expiry)
	}
	return false, nil
}

func (c *Call) authority(id store.Key) (*authority, error) {
	for _, sealed := range c.marked(id, markAuthority) {
		var a authority
		plain, err := c.p.unseal(string(id[:]), sealed)
		if err != nil {
			return nil, err
		}
		return &a, json.Unmarshal(plain, &a)
	}
	return nil, errEnded.because(errors.New("the authority has expired"))
}

func (c *Call) ended(id store.Key) bool { return len(c.markNames(id, markEnded)) > 0 }

// revoked reports whether the chain has been, or the subject's token.
func (c *Call) revoked(chain string) bool {
	return c.p.Revocations.Revoked(chain, c.from.Subject, c.from.IssuedAt)
}

// giveAuthority makes the agent's authority for a new task, or renews that of the named one.
// It is sealed because it holds the user's claims, and perhaps their token.
func (c *Call) giveAuthority() error {
	live := c.task.ID == "" && c.out.Op.Acts() || c.task.ID != "" && !wire.State(c.task.State).Terminal()
	if !c.delegates() || !live || c.closedChain {
		return nil
	}
	a := authority{
		Ticket: ticket{Agent: c.agent.Name, ID: c.gives, Memory: c.task.Memory, Subject: c.subject, Chain: c.rec.Chain},
		Call:   c.rec.Call, From: c.from, Scopes: c.rec.ScopesGranted, Expiry: c.grant.Expiry(),
	}
	a.From.Path = slices.Concat(c.from.Path, []string{c.agent.Name})
	if !c.p.keepsToken {
		a.From.Token = ""
	}
	if c.ticket != nil {
		a.Ticket.Above = slices.Concat(c.ticket.Above, []store.Key{c.ticket.ID})
	}
	if old, err := c.authority(c.gives); err == nil && !c.out.Op.Sends() && old.Ticket.Chain == c.rec.Chain {
		a.Call = old.Call // the agent's calls come from the message, not from a poll
	}
	plain, err := json.Marshal(a)
	if err != nil {
		return err
	}
	c.mark(c.gives, markAuthority, c.p.seal(string(c.gives[:]), plain), a.Expiry)
	c.handle = c.p.newHandle(&a.Ticket)
	return nil
}

// followTask ends every authority that was given for a task when an event shows that it is over.
// A task has several if the agent continues it for a message that did not name it.
func (c *Call) followTask(e *wire.Event) error {
	if !c.delegates() {
		return nil
	}
	// The agent's memory too: it may have read more since this call began, through any replica.
	task := c.p.key("task", string(c.owner[:]), c.task.ID)
	if _, err := c.lookup(store.Query{Holders: []store.Key{task, c.task.Memory}}); err != nil || c.task.ID == "" {
		return err
	}
	if e.TaskID == c.task.ID && e.State.Terminal() {
		c.endAuthority(c.gives)
		for _, handle := range c.marked(task, markGiven) {
			c.endAuthority(store.Key(handle))
		}
	} else if c.handle != "" {
		c.mark(task, markGiven+hex.EncodeToString(c.gives[:]), slices.Clone(c.gives[:]), c.grant.Expiry())
	}
	return nil
}

// endAuthority is for good: the mark outlasts any grant, and a task that is over renews none.
func (c *Call) endAuthority(handle store.Key) {
	c.mark(handle, markEnded, nil, time.Now().Add(2*maxLife))
}
