package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/tokens"
)

// The reasons for a refusal, as callers see them in Hopguard-Reason.
const (
	unauthenticated   = "unauthenticated"
	invalidToken      = "invalid_token"
	insufficientScope = "insufficient_scope"
	delegationDenied  = "delegation_denied"
	authorityEnded    = "authority_ended"
	policyDenied      = "policy_denied"
	notFound          = "not_found"
	badRequest        = "bad_request"
	tooLarge          = "too_large"
	rateLimited       = "rate_limited"
	cardUnverified    = "card_unverified"
	unavailable       = "unavailable"
	upstreamFailed    = "upstream_failed"
)

var statusOf = map[string]int{
	unauthenticated: http.StatusUnauthorized, invalidToken: http.StatusUnauthorized,
	insufficientScope: http.StatusForbidden, delegationDenied: http.StatusForbidden,
	authorityEnded: http.StatusForbidden, policyDenied: http.StatusForbidden,
	tooLarge: http.StatusRequestEntityTooLarge, rateLimited: http.StatusTooManyRequests,
	cardUnverified: http.StatusServiceUnavailable, unavailable: http.StatusServiceUnavailable,
	upstreamFailed: http.StatusBadGateway,
}

// A refusal has two readers. The caller gets the fault, in hopguard's own words.
// The cause may quote an agent or name an internal address, so only the record gets it.
type refusal struct {
	fault  wire.Fault
	cause  error
	scopes tokens.Scopes // that insufficient_scope asks for
}

func (r refusal) Error() string { return r.fault.Message }

func refuse(reason, message string) refusal {
	return refusal{fault: wire.Fault{Code: wire.CodeRefused, Status: statusOf[reason], Reason: reason, Message: message}}
}

// invalid is a refusal that A2A has an error of its own for.
func invalid(code wire.Code, message string) refusal {
	return refusal{fault: wire.Fault{Code: code, Reason: badRequest, Message: message}}
}

func (r refusal) because(cause error) refusal {
	r.cause = cause
	return r
}

func (r refusal) withStatus(status int) refusal {
	r.fault.Status = status
	return r
}

var (
	// One value for "not yours" and "not there", so that ids cannot be probed.
	errNoTask  = refusal{fault: wire.Fault{Code: wire.CodeTaskNotFound, Reason: notFound, Message: "task not found"}}
	errNoAgent = refuse(notFound, "there is no agent at this address; an agent's URL ends in /agents/NAME/").withStatus(http.StatusNotFound)
	errNoCard  = refuse(cardUnverified, "the agent's card has not been verified; try again later, or ask the operator to run `hopguard check`")
	errRevoked = refuse(authorityEnded, "the operator has revoked this authority")
	errEnded   = refuse(authorityEnded, "the task that this authority was given for is over, or its token has expired")
	errCheck   = refuse(unavailable, "hopguard cannot check or record the call just now; try again later")
	errAgent   = refuse(upstreamFailed, "the agent could not be reached, or its reply could not be passed on; the operator finds the cause under this call's id")
	errLeft    = refuse("", "the caller left").withStatus(499) // as nginx logs it
)

// asRefusal makes an error that no step has put into words a failed check, whose text stays private.
func asRefusal(err error) refusal {
	if r, ok := errors.AsType[refusal](err); ok {
		return r
	}
	return errCheck.because(err)
}

// refuse records why the call ends, and then tells the caller.
func (c *Call) refuse(err error) {
	r := asRefusal(err)
	switch cause := context.Cause(c.r.Context()); {
	case errors.Is(cause, http.ErrServerClosed):
		r = refuse(unavailable, "hopguard is shutting down; get the task, or subscribe to it again")
	case cause != nil && r.fault.Status >= http.StatusInternalServerError:
		r = errLeft
	}
	if c.rec.Decision == "" || c.rec.Decision == audit.Hold && r.fault.Reason != "" {
		c.rec.Decision, c.rec.ScopesGranted = audit.Deny, nil
	}
	c.rec.Reason, c.rec.Detail = r.fault.Reason, r.fault.Message
	if r.cause != nil {
		c.rec.Detail = fmt.Sprintf("%.500s", strings.ToValidUTF8(r.cause.Error(), "?"))
	}
	if r.fault.Status >= http.StatusInternalServerError && c.p.limits.logged.Allow() {
		c.p.Log.Warn("a call failed", "call", c.rec.Call, "agent", c.agentName(), "reason", c.rec.Reason, "cause", c.rec.Detail)
	}
	if err := c.recordRefusal(r.fault.HTTPStatus(c.in)); err != nil {
		r = errCheck
	}

	h := c.w.Header()
	for _, name := range replyHeaders { // a refusal has none of the agent's words
		h.Del(name)
	}
	h.Del("Hopguard-Trust")
	h.Set("Hopguard-Reason", r.fault.Reason)
	switch r.fault.Reason {
	case unauthenticated, invalidToken, insufficientScope:
		h.Set("WWW-Authenticate", c.challenge(r))
	case rateLimited, cardUnverified, unavailable:
		h.Set("Retry-After", "1")
	}
	r.fault.Call = c.rec.Call
	c.limitWrite()
	c.replyWriter().Fail(&r.fault)
}

// challenge follows RFC 6750, and points to the RFC 9728 metadata of the URL that was called.
func (c *Call) challenge(r refusal) string {
	challenge := `Bearer realm="hopguard"`
	if r.fault.Reason != unauthenticated {
		challenge += fmt.Sprintf(`, error=%q`, r.fault.Reason)
	}
	if r.scopes.Len() > 0 {
		challenge += fmt.Sprintf(`, scope=%+q`, r.scopes.String())
	}
	if c.agent == nil {
		return challenge
	}
	resource := strings.TrimPrefix(c.agent.PublicURL, c.p.Config.PublicURL)
	if resource != "" && strings.HasSuffix(c.r.URL.Path, resource+"/") {
		resource += "/"
	}
	return challenge + fmt.Sprintf(`, resource_metadata=%q`, c.entry.base+resourcePath+resource)
}
