package proxy

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/hopguard/hopguard/internal/call"
)

// startSpan continues the caller's trace. The span is nil if none are exported.
func (p *Proxy) startSpan(ctx context.Context, headers http.Header) (context.Context, trace.Span) {
	if headers["Traceparent"] != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(headers))
	}
	if p.Tracer == nil {
		return ctx, nil
	}
	return p.Tracer.Start(ctx, "hopguard", trace.WithSpanKind(trace.SpanKindServer))
}

func traceID(ctx context.Context) string {
	if id := trace.SpanContextFromContext(ctx).TraceID(); id.IsValid() {
		return id.String()
	}
	return ""
}

// report tells the metrics and the trace of a finished call.
func (p *Proxy) report(span trace.Span, t *trail, o outcome) {
	agent, operation := t.target.name(), t.action.Operation
	p.Metrics.Call(agent, operation, o.decision, o.reason, time.Since(t.time))
	if tool := t.action.Tool; tool != "" && t.action.Effect == call.Works {
		p.Metrics.ToolCall(agent, tool, o.decision, o.reason)
	}
	for _, finding := range slices.Concat(t.action.Findings, o.findings) {
		p.Metrics.Finding(finding)
	}
	if span == nil {
		return
	}
	span.SetName(operation + " " + agent)
	span.SetAttributes(
		attribute.String("hopguard.call", t.id), attribute.String("hopguard.chain", t.record(o).Chain),
		attribute.String("hopguard.agent", agent), attribute.String("hopguard.caller", t.caller.Name()),
		attribute.String("hopguard.decision", o.decision), attribute.String("hopguard.reason", o.reason),
	)
	if tool := t.action.Tool; tool != "" {
		span.SetAttributes(attribute.String("hopguard.tool", tool))
	}
	if o.failed || o.status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, o.reason)
	}
	span.End()
}
