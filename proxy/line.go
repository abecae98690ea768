package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/limits"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/targets"
)

var (
	errSlow     = call.Refuse(call.UpstreamFailed, "the agent did not answer in time").WithStatus(http.StatusGatewayTimeout)
	errShutdown = call.Refusal{Message: "hopguard is shutting down; open the stream again", Status: call.ErrLeft.Status}
)

// A line is one request to a target, from its sending to the end of its reply.
// It is the call.Permit that an adapter gets.
type line struct {
	permit     *permit
	names      call.Names
	credential string

	ctx    context.Context
	hangUp context.CancelCauseFunc
	stall  *time.Timer // hangs up on a target that takes longer than limits.first_byte
	meter  *limits.Meter

	reached  bool        // the target may have got the request
	heardOut atomic.Bool // nothing is lost if the line closes with its caller
	forget   []func()
}

// openLine must be followed by close.
//
// A request that acts is heard out even if its caller leaves: the target goes on
// with it, and its task would otherwise belong to nobody.
func (p *Proxy) openLine(caller context.Context, pm *permit, names call.Names, credential string) *line {
	l := &line{permit: pm, names: names, credential: credential}
	if pm.action.Effect.Acts() && !pm.action.LeavingCancels {
		calls := p.Process.calls
		if pm.trace != "" {
			calls = trace.ContextWithSpanContext(calls, trace.SpanContextFromContext(caller))
		}
		l.ctx, l.hangUp = context.WithCancelCause(calls)
		stop := context.AfterFunc(caller, func() {
			pm.slot.Abandon()
			if l.heardOut.Load() {
				l.hangUp(call.ErrLeft)
			}
		})
		l.forget = append(l.forget, func() { stop() })
	} else {
		l.ctx, l.hangUp = context.WithCancelCause(caller)
	}
	if pm.action.Streams || pm.action.Effect == call.Unknown {
		l.forget = append(l.forget, p.watch(pm.trail, l.hangUp))
	}
	if pm.action.Listens { // it would never finish, and would keep a shutdown waiting
		stop := context.AfterFunc(p.Process.draining, func() { l.hangUp(errShutdown) })
		l.forget = append(l.forget, func() { stop() })
	}

	limit := p.Config.Limits
	l.stall = time.AfterFunc(limit.FirstByte, func() { l.hangUp(errSlow) })
	l.meter = pm.slot.Meter(l.ctx, pm.target.Name, max(limit.Body, limit.Event), func(waiting bool) {
		if waiting { // the wait for memory is not the target's fault
			l.stall.Stop()
		} else {
			l.stall.Reset(limit.FirstByte)
		}
	})
	return l
}

// watch calls stop when the caller's token expires or its authority is revoked, even if the target is silent.
func (p *Proxy) watch(t *trail, stop context.CancelCauseFunc) (forget func()) {
	chain, from := t.verdict.chain, t.caller.Origin
	from.Token, from.Claims, from.Asked = "", nil, "" // a stream may stay open for hours, beside thousands of others
	unfollow := p.Revocations.Follow(func() {
		if p.revoked(chain, from) {
			stop(call.ErrRevoked)
		}
	})
	if t.caller.Token == nil && t.caller.Ticket == nil {
		return unfollow
	}
	expiry := time.AfterFunc(time.Until(t.caller.Grant.Expiry()), func() {
		stop(call.Refuse(call.InvalidToken, "the token has expired; subscribe to the task again with a new one"))
	})
	return func() {
		unfollow()
		expiry.Stop()
	}
}

// next reads the reply's next output.
func (l *line) next(reply call.Reply) (call.Output, error) {
	l.meter.Passed()
	out, err := reply.Next()
	l.heard()
	if action := l.permit.action; !action.Streams && action.Effect != call.Unknown && !out.EndsTurn && err == nil {
		l.stall.Reset(l.permit.p.Config.Limits.FirstByte) // it has shown progress, and still owes its answer
	}
	return out, err
}

// heard notes that an output has come whole.
func (l *line) heard() {
	l.stall.Stop()
	l.meter.Parsed()
}

// recorded lets the line close with its caller from now on.
func (l *line) recorded(caller context.Context) {
	if !l.heardOut.Swap(true) && caller.Err() != nil {
		l.hangUp(call.ErrLeft)
	}
}

func (l *line) close() {
	l.stall.Stop()
	l.meter.Passed()
	for _, forget := range l.forget {
		forget()
	}
	l.hangUp(nil)
}

func (l *line) Target() *config.Agent { return l.permit.target.Agent.Agent }
func (l *line) Party() call.Party     { return l.permit.party() }
func (l *line) Names() call.Names     { return l.names }

func (l *line) Meter(body io.Reader, size int64) (io.Reader, error) { return l.meter.Read(body, size) }

var userAgent = []string{"hopguard"}

func (l *line) RoundTrip(req *http.Request, lane call.Lane) (*http.Response, error) {
	pm := l.permit
	if pm.caller.Alone {
		return nil, errors.New("a request for nobody may not reach a target")
	}
	to, h := pm.target, req.Header
	passHeaders(h, pm.headers, to)
	// What hopguard vouches for is set last, over anything that the caller sent under the same name.
	h["User-Agent"] = userAgent
	if pm.trace != "" {
		propagation.TraceContext{}.Inject(l.ctx, propagation.HeaderCarrier(h))
	}
	if baggage := identity.Baggage(pm.handle, pm.headers["Baggage"]); baggage != "" {
		h.Set("Baggage", baggage)
	}
	if name := to.Headers.Subject; name != "" {
		h.Set(name, pm.p.Verifier.Sub(pm.caller.Origin.Subject))
	}
	if mode := to.Credential.Mode; mode == config.Static || mode == config.ClientCredentials {
		to.card.Present(req, l.credential)
	} else {
		h["Authorization"] = []string{"Bearer " + l.credential}
	}
	if lane == call.Errand {
		return to.Transport(lane).RoundTrip(req)
	}
	if pm.action.Effect != call.Lists { // whose rows count against the same memory
		pm.slot.Sending(req)
	}
	resp, err := to.Transport(lane).RoundTrip(req)
	l.reached = !errors.Is(err, targets.ErrNotSent) && !errors.Is(err, call.ErrNotActed)
	if err == nil {
		resp.Request = nil // or a stream would keep the request's headers
	}
	return resp, err
}

// passHeaders copies the only headers of a caller's that reach a target as they are.
func passHeaders(to, from http.Header, target target) {
	a2a.PassHeaders(to, from)
	for _, name := range target.Headers.Pass {
		if values := from[name]; len(values) > 0 {
			to[name] = values
		}
	}
	for _, place := range target.card.KeyPlaces() { // the caller's key, should `headers.pass` name its header
		to.Del(place.Name)
	}
}

// failed puts into words an error that came from the target's side.
func (l *line) failed(err error) call.Refusal {
	if errors.Is(err, call.ErrNotActed) {
		l.reached = false
	}
	if r, ok := errors.AsType[call.Refusal](context.Cause(l.ctx)); ok { // hopguard itself hung up
		return r
	}
	if r, ok := errors.AsType[call.Refusal](err); ok {
		return r
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		return errSlow.Because(err)
	}
	switch {
	case errors.Is(err, call.ErrCredential):
		l.reached = false
		return l.permit.p.rejected(l.permit.target, l.credential)
	case errors.Is(err, call.ErrReplyTooLarge):
		return call.Refuse(call.UpstreamFailed, "the agent's reply is larger than hopguard's limit").Because(err)
	}
	return call.ErrTarget.Because(err)
}
