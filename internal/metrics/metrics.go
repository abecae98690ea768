// Package metrics counts what the proxy does, for Prometheus.
//
// Every label must come from the configuration or from a fixed set. One taken
// from a request would let a caller fill memory with series.
package metrics

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxSeries is a backstop for the rule above: calls of further kinds are
// counted under "other".
const maxSeries = 50_000

// Metrics holds one process's counters.
type Metrics struct {
	registry   *prometheus.Registry
	calls      *prometheus.CounterVec
	toolCalls  *prometheus.CounterVec
	seconds    *prometheus.HistogramVec
	streams    prometheus.Gauge
	unrecorded *prometheus.CounterVec
	findings   *prometheus.CounterVec
	reloads    *prometheus.CounterVec

	mu     sync.RWMutex
	series map[labels]series // saves hashing and checking the labels on each call
}

type labels struct{ agent, operation, decision, reason string }

type series struct {
	calls   prometheus.Counter
	seconds prometheus.Observer
}

// New returns counters at zero, with Go's and the process's own beside them.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		registry:  registry,
		series:    map[labels]series{},
		calls:     counter("hopguard_calls_total", "Calls that have ended.", "agent", "operation", "decision", "reason"),
		toolCalls: counter("hopguard_tool_calls_total", "Calls to accepted tools that have ended.", "server", "tool", "decision", "reason"),
		seconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "hopguard_call_duration_seconds",
			Help:    "Time from a call's arrival to its end, the agent's time included.",
			Buckets: []float64{.001, .005, .025, .1, .5, 2.5, 10, 60, 300},
		}, []string{"agent", "decision"}),
		streams:    with.NewGauge(prometheus.GaugeOpts{Name: "hopguard_open_streams", Help: "Streams that are open now."}),
		unrecorded: counter("hopguard_unrecorded_refusals_total", "Refusals that have no audit record.", "reason"),
		findings:   counter("hopguard_findings_total", "Findings in what agents and callers sent.", "kind"),
		reloads:    counter("hopguard_reloads_total", "Attempts to reload the configuration.", "result"),
	}
}

// Handler serves the counters in Prometheus's format.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// Call counts a call that has ended.
func (m *Metrics) Call(agent, operation, decision, reason string, d time.Duration) {
	l := labels{agent, operation, decision, reason}
	m.mu.RLock()
	s, ok := m.series[l]
	m.mu.RUnlock()
	if !ok {
		s = m.add(l)
	}
	s.calls.Inc()
	s.seconds.Observe(d.Seconds())
}

func (m *Metrics) add(l labels) series {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.series) >= maxSeries {
		l.agent, l.operation = "other", "other"
	}
	s := series{
		calls:   m.calls.WithLabelValues(l.agent, l.operation, l.decision, l.reason),
		seconds: m.seconds.WithLabelValues(l.agent, l.decision),
	}
	m.series[l] = s
	return s
}

// ToolCall counts a call to a tool, besides Call. The tool must be one that is accepted.
func (m *Metrics) ToolCall(server, tool, decision, reason string) {
	m.toolCalls.WithLabelValues(server, tool, decision, reason).Inc()
}

// StreamOpened counts a stream as open until StreamClosed.
func (m *Metrics) StreamOpened() { m.streams.Inc() }

// StreamClosed undoes StreamOpened.
func (m *Metrics) StreamClosed() { m.streams.Dec() }

// Unrecorded counts a refusal that was left out of the audit log.
func (m *Metrics) Unrecorded(reason string) { m.unrecorded.WithLabelValues(reason).Inc() }

// Finding counts something that cleaning changed or reported.
func (m *Metrics) Finding(kind string) { m.findings.WithLabelValues(kind).Inc() }

// Reloaded counts an attempt to reload the configuration: "ok" or "failed".
func (m *Metrics) Reloaded(result string) { m.reloads.WithLabelValues(result).Inc() }
