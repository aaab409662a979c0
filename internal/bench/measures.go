package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// comparisons lists what every contender is measured on. A new measure needs only
// a row here or in [stresses]: its trial is set up, checked and reported like the others.
func comparisons() []measure {
	return []measure{
		{name: "acks", title: "Durable acknowledgements, with no work running", run: measureAcks},
		{name: "drain", title: "Draining a backlog", run: measureDrain},
		{name: "e2e", title: "End to end", run: measureEndToEnd},
		{name: "idle", title: "Idle event to receipt", run: measureIdle, latency: true},
	}
}

type measure struct {
	name, title string
	// latency means that less is better, and that contenders tune for it.
	latency bool
	// only, if set, names the contenders that it is for, and store the one store.
	only  []string
	store storeKind
	// proxied asks for a proxy that counts round trips, even with no delay to add.
	proxied bool
	// run returns the headline figure first.
	run func(context.Context, *trial) ([]figure, error)
}

func (m measure) suits(e entrant, store storeKind) bool {
	return slices.Contains(e.stores, store) && (m.store == "" || m.store == store) && (m.only == nil || slices.Contains(m.only, e.name))
}

// figure is one number from one trial. Its name heads its column.
type figure struct {
	name  string
	value float64
}

// receiptPoll is the pause between looks for the last receipts of a long run.
const receiptPoll = 2 * time.Millisecond

func measureAcks(ctx context.Context, t *trial) ([]figure, error) {
	meter := startMeter(t.database)
	s, err := t.send(ctx, t.workload)
	return append(meter.figures("acks/s", len(t.workload.deliveries)), s.figures()...), err
}

func measureDrain(ctx context.Context, t *trial) ([]figure, error) {
	if _, err := t.send(ctx, t.workload); err != nil {
		return nil, err
	}
	meter := startMeter(t.database)
	t.startWork(ctx)
	err := t.awaitReceipts(ctx, receiptPoll)
	return meter.figures("events/s", len(t.workload.events)), err
}

func measureEndToEnd(ctx context.Context, t *trial) ([]figure, error) {
	t.startWork(ctx)
	return t.endToEnd(ctx, t.workload)
}

// endToEnd sends a workload while work is running, and waits for its receipts.
func (t *trial) endToEnd(ctx context.Context, w *workload) ([]figure, error) {
	meter := startMeter(t.database)
	s, err := t.send(ctx, w)
	if err == nil {
		err = t.awaitReceipts(ctx, receiptPoll)
	}
	return append(meter.figures("events/s", len(w.events)), s.figures()...), err
}

func measureIdle(ctx context.Context, t *trial) ([]figure, error) {
	t.startWork(ctx)
	return t.oneByOne(ctx)
}

// oneByOne times one event at a time, from the start of its delivery until
// another connection can see its receipt.
func (t *trial) oneByOne(ctx context.Context) ([]figure, error) {
	const warmUp = 5
	w, err := t.another(warmUp+t.opts.idleEvents, func(spec *workloadSpec) { spec.duplicates = 0 })
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(t.opts.workload.seed, 1))
	times := make([]time.Duration, len(w.events))
	for i := range w.events {
		// An uneven gap keeps arrivals out of step with anyone's polling.
		time.Sleep(20*time.Millisecond + time.Duration(random.Int64N(int64(20*time.Millisecond))))
		start := time.Now()
		if err := t.sender.deliver(ctx, &w.events[i]); err != nil {
			return nil, err
		}
		t.acknowledged = append(t.acknowledged, w.events[i].payment)
		if err := t.awaitReceipts(ctx, 0); err != nil {
			return nil, err
		}
		times[i] = time.Since(start)
	}
	return []figure{milliseconds("p50 ms", times[warmUp:], 0.5), milliseconds("p90 ms", times[warmUp:], 0.9)}, nil
}

func (s sent) figures() []figure {
	return []figure{milliseconds("Ack p99 ms", s.latencies, 0.99), {"503s", float64(s.refused)}}
}

func milliseconds(name string, times []time.Duration, q float64) figure {
	return figure{name, quantile(times, q) / float64(time.Millisecond)}
}
