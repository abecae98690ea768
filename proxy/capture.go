package proxy

import (
	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

// digest names the content of a request that has a side effect, and is "" for any other. It is
// keyed, or whoever reads the log could find out what was sent by trying amounts and accounts.
func (p *Proxy) digest(to target, action call.Action) string {
	// An agent has one setting for all its messages, so `capture` on it can only mean those.
	if action.Body == nil || !to.card.SideEffects(action.Tool) && (!to.Capture || to.MCP != nil) {
		return ""
	}
	return p.key("digest", approvals.IdentityOf(action.Body)).Hex()
}

// capture returns the request, if it is to be kept with its record.
func (t *trail) capture() *store.Capture {
	if t.digest == "" || !t.target.Capture {
		return nil
	}
	return &store.Capture{Call: t.id, Time: t.time, Request: t.action.Body.JSON()}
}
