package proxy

import (
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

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
	c.holds = tokens.NewGrant(a.From.Subject, a.Scopes, a.Expiry)
	for _, id := range a.Ticket.Above { // each may have ended, or been renewed with less, since it delegated
		above, err := c.authority(id)
		if err != nil {
			return false, err
		}
		if c.holds = c.holds.Narrow(above.Scopes, above.Expiry); c.ended(id) {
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

func (c *Call) ended(id call.Key) bool { return len(c.markNames(id, markEnded)) > 0 }

// revoked reports whether the chain has been, or the subject's token.
func (c *Call) revoked(chain string) bool {
	return c.p.Subjects.Revoked(c.p.Revocations, chain, c.from.Subject, c.from.FormerID, c.from.IssuedAt)
}
