// Package metrics exports a node's metrics to Prometheus.
//
// A value that is part of the node's status is read from the status at each scrape, so the metrics and the status never
// disagree. This package itself counts only events, such as a failed send. Label values come from the config or from
// fixed sets, never from messages.
package metrics

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/loop"
)

// statusTimeout is how long a scrape waits for the node's status. It is below Prometheus's default scrape timeout, so
// that a stalled event loop shows as relay_up 0 and not as a failed scrape.
const statusTimeout = 3 * time.Second

// Metrics counts a node's events. Its methods may be called from any goroutine.
type Metrics struct {
	registry    *prometheus.Registry
	attempts    *prometheus.CounterVec
	deadLetters *prometheus.CounterVec
	retryDelay  *prometheus.HistogramVec
	latency     *prometheus.HistogramVec
	fsync       prometheus.Histogram
	audited     *prometheus.CounterVec
}

// goCollector reports on Go's runtime. It is costly to make, so all the nodes of a process share it.
var goCollector = sync.OnceValue(func() prometheus.Collector { return collectors.NewGoCollector() })

// New returns metrics with their own Prometheus registry, so that one process can run several nodes.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		goCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	add := promauto.With(registry)
	return &Metrics{
		registry: registry,
		attempts: add.NewCounterVec(prometheus.CounterOpts{
			Name: "relay_attempts_total",
			Help: "Sends of a batch, or calls to a webhook, by outcome.",
		}, []string{"destination", "outcome"}),
		deadLetters: add.NewCounterVec(prometheus.CounterOpts{
			Name: "relay_dead_letters_total",
			Help: "Messages that became dead letters, by reason.",
		}, []string{"destination", "reason"}),
		retryDelay: add.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "relay_retry_delay_seconds",
			Help:    "Delays chosen after failures.",
			Buckets: []float64{.1, .5, 1, 2, 4, 8, 16, 30, 60, 300, 900, 3600},
		}, []string{"destination"}),
		latency: add.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "relay_delivery_latency_seconds",
			Help:    "Time from accept to delivery, sampled once a batch or webhook call.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .1, .25, 1, 5, 30, 300, 3600, 6 * 3600, 24 * 3600},
		}, []string{"destination"}),
		audited: add.NewCounterVec(prometheus.CounterOpts{
			Name: "relay_audit_entries_total",
			Help: "Admin requests that change something, and reloads, by outcome.",
		}, []string{"outcome"}),
		fsync: add.NewHistogram(prometheus.HistogramOpts{
			Name:    "relay_fsync_seconds",
			Help:    "Time that each sync of the journal took.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 5},
		}),
	}
}

// Failed counts one failed attempt at a destination. An attempt is the sending of a batch, or a call to a webhook.
func (m *Metrics) Failed(destination string) { m.attempts.WithLabelValues(destination, "failed").Inc() }

// RetryDelay records d, the time that a destination waits after a failure before it tries again.
func (m *Metrics) RetryDelay(destination string, d time.Duration) {
	m.retryDelay.WithLabelValues(destination).Observe(d.Seconds())
}

// Deliveries returns a function that records one successful batch or webhook call of a destination. The function's
// argument is the time from accepting a message to delivering it. That time can be negative if the origin's clock is
// ahead, and then counts as zero.
func (m *Metrics) Deliveries(destination string) func(latency time.Duration) {
	// The two Prometheus series are created at the first delivery. So a destination that never delivers exports neither
	// series.
	series := sync.OnceValues(func() (prometheus.Counter, prometheus.Observer) {
		return m.attempts.WithLabelValues(destination, "delivered"), m.latency.WithLabelValues(destination)
	})
	return func(latency time.Duration) {
		attempts, latencies := series()
		attempts.Inc()
		latencies.Observe(max(latency, 0).Seconds())
	}
}

// DeadLetter counts n new dead letters.
func (m *Metrics) DeadLetter(destination, reason string, n int) {
	m.deadLetters.WithLabelValues(destination, reason).Add(float64(n))
}

// Audited counts one entry of the audit.
func (m *Metrics) Audited(outcome string) { m.audited.WithLabelValues(outcome).Inc() }

// Synced records that one fsync of the journal took the time d.
func (m *Metrics) Synced(d time.Duration) {
	m.fsync.Observe(d.Seconds())
}

// Handler returns the HTTP handler that serves the metrics. At each scrape, it calls the functions status and loop
// once. If the status call fails or times out, relay_up is 0, and only the figures that do not come from the status are
// served.
func (m *Metrics) Handler(status func(context.Context) (api.Status, error), loop func() loop.Stats) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
		defer cancel()
		st, err := status(ctx)
		stats := loop()

		now := prometheus.NewRegistry()
		now.MustRegister(prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
			s := snapshot{out: ch}
			s.gauge("relay_up", "1 if the node gave its status for this scrape.", flag(err == nil))
			s.loop(stats)
			if err == nil {
				s.status(st)
			}
		}))
		promhttp.HandlerFor(prometheus.Gatherers{m.registry, now}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}
