package proxy

import (
	"context"
	"math"
	"time"
)

// watchStream ends c.ctx when the caller's token expires or its authority is revoked, even if the agent is silent.
func (c *Call) watchStream() {
	if c.stopWatching != nil {
		return
	}
	ctx, stop := context.WithCancelCause(c.ctx)
	chain, subject, formerID, issuedAt := c.rec.Chain, c.from.Subject, c.from.FormerID, c.from.IssuedAt
	forget := c.p.Revocations.Follow(func() {
		if c.p.Subjects.Revoked(c.p.Revocations, chain, subject, formerID, issuedAt) {
			stop(errRevoked)
		}
	})
	life := time.Duration(math.MaxInt64)
	if c.token != nil || c.ticket != nil {
		life = time.Until(c.holds.Expiry())
	}
	expiry := time.AfterFunc(life, func() {
		stop(refuse(invalidToken, "the token has expired; subscribe to the task again with a new one"))
	})
	c.ctx, c.stopWatching = ctx, func() {
		forget()
		expiry.Stop()
		stop(nil)
	}
}
