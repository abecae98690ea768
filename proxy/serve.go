package proxy

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// serve runs a path, and sees to it that however it ends, the call is on record and the caller is answered.
func (p *Proxy) serve(r *http.Request, t *trail, a *answer, path func(context.Context) (outcome, error)) {
	ctx, span := p.startSpan(r.Context(), r.Header)
	t.trace = traceID(ctx)
	result, err := p.recovering(ctx, t.id, path)
	if err != nil {
		result = p.refuse(ctx, t, result, a, call.AsRefusal(err))
	}
	a.close()
	p.leave(t.slot)
	p.report(span, t, result)
}

// recovering makes a bug a refusal, so that its call still gets an outcome.
func (p *Proxy) recovering(ctx context.Context, id string, path func(context.Context) (outcome, error)) (_ outcome, err error) {
	defer func() {
		if v := recover(); v != nil {
			p.Log.Error("panic", "call", id, "value", v, "stack", string(debug.Stack()))
			err = errors.New("hopguard has a bug; its log has the stack")
		}
	}()
	return path(ctx)
}

// refuse records why the call ends, and then tells the caller.
func (p *Proxy) refuse(ctx context.Context, t *trail, sofar outcome, a *answer, r call.Refusal) outcome {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, http.ErrServerClosed):
		r = call.Refuse(call.Unavailable, "hopguard is shutting down; get the task, or subscribe to it again")
	case cause != nil && r.Status >= http.StatusInternalServerError && sofar.state != stateUnknown:
		r = call.ErrLeft
	}
	r.Sent = sofar.decision != "" && sofar.decision != audit.Deny
	words := inWords(t.caller, r) && t.kind == audit.KindCall && !sofar.forwarded()
	result := sofar.refused(r, a.status(r, words))
	if err := p.recordRefusal(ctx, t, result); err != nil && !sofar.forwarded() {
		r, words = call.ErrCheck, false
	}

	a.refuse(r, words, p.refusalHeaders(t, a.r, r))
	return result
}

func (p *Proxy) refusalHeaders(t *trail, req *http.Request, r call.Refusal) http.Header {
	headers := http.Header{"Hopguard-Reason": {r.Reason}}
	switch r.Reason {
	case call.Unauthenticated, call.InvalidToken, call.InsufficientScope:
		headers.Set("WWW-Authenticate", p.challenge(t, req, r))
	case call.RateLimited, call.CardUnverified, call.Unavailable:
		headers.Set("Retry-After", strconv.Itoa(int(math.Ceil(max(r.RetryAfter, time.Second).Seconds()))))
	}
	return headers
}

// inWords reports whether a refusal is for a model to read. That takes one which
// says for certain that nothing was done, and a caller that is known to be an agent with a model.
func inWords(c call.Caller, err error) bool {
	r, ok := errors.AsType[call.Refusal](err)
	return ok && r.Status == http.StatusForbidden && c.Agent != nil && c.Agent.Model
}

// needsBody reports whether a refusal that was made before the body was read depends on it for its form.
func needsBody(t *trail, err error) bool {
	if t.action.Join.InBody { // an HTTP error could cost the caller its session
		return err != nil && !t.caller.Stranger() && call.AsRefusal(err).Status != http.StatusUnauthorized
	}
	return inWords(t.caller, err)
}

// readForRefusal decodes a request that was refused for its headers, so that the
// refusal can be put in words. The caller is known, so its body may be read, at a rate of its own.
func (p *Proxy) readForRefusal(r *http.Request, t *trail, exchange call.Exchange) {
	if slot, err := p.limits.Enter(p.key("refused", t.caller.Name(), t.caller.Subject.Raw()), time.Now()); err == nil {
		defer slot.Leave()
		_, _ = p.decode(r, exchange, slot) // one that does not parse gets the plain refusal
	}
	t.action = exchange.Action()
}

// challenge follows RFC 6750, and points to the RFC 9728 metadata of the URL that was called.
func (p *Proxy) challenge(t *trail, req *http.Request, r call.Refusal) string {
	challenge := `Bearer realm="hopguard"`
	if r.Reason != call.Unauthenticated {
		challenge += fmt.Sprintf(`, error=%q`, r.Reason)
	}
	if r.Scopes.Len() > 0 {
		challenge += fmt.Sprintf(`, scope=%+q`, r.Scopes.String())
	}
	if t.target.Agent == nil {
		return challenge
	}
	resource := strings.TrimPrefix(t.target.PublicURL, p.Config.PublicURL)
	if resource != "" && strings.HasSuffix(req.URL.Path, resource+"/") {
		resource += "/"
	}
	return challenge + fmt.Sprintf(`, resource_metadata=%q`, t.base+resourcePath+resource)
}
