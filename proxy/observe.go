package proxy

import (
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// startSpan continues the caller's trace. Its id is recorded to help people search, and proves nothing.
func (c *Call) startSpan() (span trace.Span) {
	if c.r.Header["Traceparent"] != nil {
		c.ctx = propagation.TraceContext{}.Extract(c.ctx, propagation.HeaderCarrier(c.r.Header))
	}
	if c.p.Tracer != nil {
		c.ctx, span = c.p.Tracer.Start(c.ctx, "hopguard", trace.WithSpanKind(trace.SpanKindServer))
	}
	if id := trace.SpanContextFromContext(c.ctx).TraceID(); id.IsValid() {
		c.rec.Trace = id.String()
	}
	return span
}

func (c *Call) injectTrace(h http.Header) {
	if c.rec.Trace != "" {
		propagation.TraceContext{}.Inject(c.ctx, propagation.HeaderCarrier(h))
	}
}

// observe reports a finished call to the metrics and the trace.
func (c *Call) observe(span trace.Span) {
	agent, operation, r := c.agentName(), c.operation(), &c.rec
	c.p.Metrics.Call(agent, operation, r.Decision, r.Reason, time.Since(r.Time))
	for _, finding := range r.Findings {
		c.p.Metrics.Finding(finding)
	}
	if span == nil {
		return
	}
	span.SetName(operation + " " + agent)
	span.SetAttributes(
		attribute.String("hopguard.call", r.Call), attribute.String("hopguard.chain", r.Chain),
		attribute.String("hopguard.agent", agent), attribute.String("hopguard.caller", c.callerName()),
		attribute.String("hopguard.decision", r.Decision), attribute.String("hopguard.reason", r.Reason),
	)
	if r.Status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, r.Reason)
	}
	span.End()
}
