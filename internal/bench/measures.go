package main

import (
	"context"
	"math/rand/v2"
	"time"
)

// measures lists what can be measured. A new scenario needs only a row here:
// its trial is set up, checked and reported like the others.
func measures() []measure {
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
	// run returns the headline figure first.
	run func(context.Context, *trial) ([]figure, error)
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
	meter := startMeter(t.database)
	s, err := t.send(ctx, t.workload)
	if err == nil {
		err = t.awaitReceipts(ctx, receiptPoll)
	}
	return append(meter.figures("events/s", len(t.workload.events)), s.figures()...), err
}

// measureIdle times one event at a time, from the start of its delivery until
// another connection can see its receipt.
func measureIdle(ctx context.Context, t *trial) ([]figure, error) {
	const warmUp = 5
	spec := t.opts.workload
	spec.deliveries, spec.duplicates = warmUp+t.opts.idleEvents, 0
	w, err := newWorkload(spec)
	if err != nil {
		return nil, err
	}
	t.startWork(ctx)
	random := rand.New(rand.NewPCG(spec.seed, 1))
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
