package telemetry

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A Counter counts under the labels that it was made with. Its methods take
// their values, in the same order.
type Counter struct {
	counter metric.Int64Counter
	labels  *labels
}

// Counter makes a counter.
func (s *Signals) Counter(name, unit, help string, labels ...string) Counter {
	return Counter{must(s.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))), s.labels(labels)}
}

// Add adds n. Adding zero starts a series, so that its first increase can be seen.
func (c Counter) Add(ctx context.Context, n int, values ...string) {
	if c.counter.Enabled(ctx) {
		c.counter.Add(ctx, int64(n), c.labels.of(values).add...)
	}
}

// A Timer is a histogram of durations, labelled like a [Counter].
type Timer struct {
	histogram metric.Float64Histogram
	labels    *labels
}

// Timer makes a timer for one step, which takes up to a minute.
func (s *Signals) Timer(name, help string, labels ...string) Timer {
	return s.timer(name, help, labels, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)
}

// LongTimer makes a timer for a way through queues and retries, which may take a day.
func (s *Signals) LongTimer(name, help string, labels ...string) Timer {
	return s.timer(name, help, labels, .01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4*3600, 24*3600)
}

func (s *Signals) timer(name, help string, labels []string, bounds ...float64) Timer {
	histogram, err := s.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(help), metric.WithExplicitBucketBoundaries(bounds...))
	return Timer{must(histogram, err), s.labels(labels)}
}

// Record records a duration. One that differing clocks have made negative counts as zero.
func (t Timer) Record(ctx context.Context, d time.Duration, values ...string) {
	if t.histogram.Enabled(ctx) {
		t.histogram.Record(ctx, max(d, 0).Seconds(), t.labels.of(values).record...)
	}
}

// A Stamp is a gauge of when something last happened, in Unix seconds, labelled like a [Counter].
type Stamp struct {
	gauge  metric.Int64Gauge
	labels *labels
}

// Stamp makes a stamp.
func (s *Signals) Stamp(name, help string, labels ...string) Stamp {
	return Stamp{must(s.meter.Int64Gauge(name, metric.WithUnit("s"), metric.WithDescription(help))), s.labels(labels)}
}

// Set records that it has happened now.
func (s Stamp) Set(ctx context.Context, values ...string) {
	if s.gauge.Enabled(ctx) {
		s.gauge.Record(ctx, time.Now().Unix(), s.labels.of(values).record...)
	}
}

// labelValues holds as many values as a metric may have labels, beside the environment.
type labelValues [4]string

// labels remembers each set of attributes, as making one costs more than recording with it.
type labels struct {
	environment attribute.KeyValue
	names       []string

	mu    sync.RWMutex
	known map[labelValues]*series
}

type series struct {
	add     []metric.AddOption
	record  []metric.RecordOption
	observe []metric.ObserveOption
}

func (s *Signals) labels(names []string) *labels {
	return &labels{environment: s.environment, names: names, known: map[labelValues]*series{}}
}

func (l *labels) of(values []string) *series {
	var key labelValues
	copy(key[:], values)
	l.mu.RLock()
	found := l.known[key]
	l.mu.RUnlock()
	if found != nil {
		return found
	}

	attrs := []attribute.KeyValue{l.environment}
	for i, name := range l.names {
		attrs = append(attrs, attribute.String(name, key[i]))
	}
	set := metric.WithAttributeSet(attribute.NewSet(attrs...))
	found = &series{[]metric.AddOption{set}, []metric.RecordOption{set}, []metric.ObserveOption{set}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known[key] = found
	return found
}
