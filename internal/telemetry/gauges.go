package telemetry

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tillhook/tillhook/store"
)

const (
	// patience is how long a collection waits for new readings before it takes the last.
	patience = time.Second
	// readTimeout is when a store that has not answered counts as down.
	readTimeout = 10 * time.Second
)

// A Gauge is read from the store by a [Board], and labelled like a [Counter].
type Gauge struct {
	gauge  metric.Float64ObservableGauge
	labels *labels
}

// Readings are the values of a board's gauges at one time.
type Readings map[reading]float64

type reading struct {
	gauge  *Gauge
	series *series
}

// Add adds to a gauge's value under some labels. Adding zero makes it appear.
func (r Readings) Add(g *Gauge, v float64, values ...string) {
	r[reading{g, g.labels.of(values)}] += v
}

// Raise makes a gauge's value at least v.
func (r Readings) Raise(g *Gauge, v float64, values ...string) {
	key := reading{g, g.labels.of(values)}
	r[key] = max(r[key], v)
}

// A Board is the gauges that one component reads from the store. They are read
// only when metrics are collected, so without an SDK they cost no query.
type Board struct {
	signals   *Signals
	component string
	gauges    []metric.Observable
	up        *Gauge
}

// Board makes an empty board.
func (s *Signals) Board(component string) *Board {
	b := &Board{signals: s, component: component}
	b.up = b.Gauge("tillhook.store.up", "", "1 if the gauges could be read from the store; if 0, they are left out.", "component")
	return b
}

// Gauge adds a gauge.
func (b *Board) Gauge(name, unit, help string, labels ...string) *Gauge {
	g := &Gauge{must(b.signals.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help))), b.signals.labels(labels)}
	b.gauges = append(b.gauges, g.gauge)
	return g
}

// Watch reports the gauges until stop is called. However often they are
// collected, read is called at most once in each period.
func (b *Board) Watch(db store.Store, period time.Duration, read func(context.Context, store.Reader, Readings) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{Board: b, db: db, period: period, read: read}
	registration := must(b.signals.meter.RegisterCallback(func(collecting context.Context, o metric.Observer) error {
		for key, v := range w.latest(ctx, collecting) {
			o.ObserveFloat64(key.gauge.gauge, v, key.series.observe...)
		}
		return nil
	}, b.gauges...))
	return func() {
		cancel()
		if registration != nil {
			_ = registration.Unregister() // should it fail, the callback has nothing more to report
		}
		w.mu.Lock()
		reading := w.reading
		w.mu.Unlock()
		if reading != nil {
			await(context.Background(), reading)
		}
	}
}

type watch struct {
	*Board
	db     store.Store
	period time.Duration
	read   func(context.Context, store.Reader, Readings) error

	mu       sync.Mutex
	readings Readings
	began    time.Time
	reading  chan struct{} // closed when the read in hand ends; nil if there is none
}

// latest returns the readings, having renewed them if they are old and the store is quick.
func (w *watch) latest(running, collecting context.Context) Readings {
	w.mu.Lock()
	if running.Err() != nil {
		w.mu.Unlock()
		return nil
	}
	if now := w.db.Now(); w.reading == nil && now.Sub(w.began).Abs() >= w.period {
		w.began, w.reading = now, make(chan struct{})
		go w.renew(running)
	}
	reading := w.reading
	w.mu.Unlock()

	if reading != nil {
		await(collecting, reading)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.readings
}

func (w *watch) renew(running context.Context) {
	ctx, cancel := context.WithTimeout(running, readTimeout)
	defer cancel()
	readings, up := Readings{}, 1.0
	if err := w.db.Read(ctx, func(ctx context.Context, r store.Reader) error { return w.read(ctx, r, readings) }); err != nil {
		readings, up = Readings{}, 0 // old numbers would look like good news
		if running.Err() == nil {
			w.signals.Log.WarnContext(ctx, "tillhook: cannot read the gauges", "component", w.component, "error", err)
		}
	}
	readings.Add(w.up, up, w.component)

	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.reading)
	w.readings, w.reading = readings, nil
}

func await(ctx context.Context, done <-chan struct{}) {
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}
