package main

import (
	"context"
	"errors"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/inbox"
)

// drainApart has a process of its own drain a new backlog. It returns the rate and the process's peak memory.
func (t *trial) drainApart(ctx context.Context, deliveries int) (rate, megabytes float64, err error) {
	w, err := t.another(deliveries, nil)
	if err == nil {
		_, err = t.send(ctx, w)
	}
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	r, err := t.startReplica(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer r.stop()
	err = t.awaitReceipts(ctx, receiptPoll)
	return float64(len(w.events)) / time.Since(start).Seconds(), peakMemory(r.pid), err
}

func measureBacklog(ctx context.Context, t *trial) ([]figure, error) {
	fresh, freshMemory, err := t.drainApart(ctx, t.opts.workload.deliveries)
	if err != nil {
		return nil, err
	}
	deep, memory, err := t.drainApart(ctx, t.scaled(222_222))
	if err != nil {
		return nil, err
	}

	t.startWork(ctx)
	start, peak := time.Now(), watchHeap()
	actor, n := tillhook.Actor{Operator: "bench", Reason: "measuring"}, t.scaled(100_000)
	_, err = t.pipeline().in.Replay(ctx, actor, inbox.Selection{Limit: n, Completed: true})
	err = errors.Join(err, t.awaitQuiet(ctx, "test/replay"))
	return append(against(deep, fresh),
		figure{"Peak MB", memory}, figure{"Fresh peak MB", freshMemory},
		figure{"Replayed/s", float64(n) / time.Since(start).Seconds()}, figure{"Replay's heap growth MB", peak()},
	), err
}

func measureHotOrder(ctx context.Context, t *trial) ([]figure, error) {
	return t.behind(ctx, t.sender, func(spec *workloadSpec) { spec.hot = 1 })
}

func measureHotTenant(ctx context.Context, t *trial) ([]figure, error) {
	receiver, err := t.pipeline().in.Receiver(inbox.Source{Verifier: t.env.verifier, Subject: orderOf, Tenant: "flood"})
	if err != nil {
		return nil, err
	}
	flooder := newSender(receiver, t.opts)
	defer flooder.close()
	return t.behind(ctx, flooder, func(*workloadSpec) {})
}

// behind times the usual workload when a flood has been queued ahead of it.
func (t *trial) behind(ctx context.Context, flooder *sender, shape func(*workloadSpec)) ([]figure, error) {
	t.partial = true
	flood, err := t.another(t.scaled(100_000), func(spec *workloadSpec) {
		spec.duplicates, spec.size = 0, 300
		shape(spec)
	})
	if err == nil {
		_, err = flooder.sendAll(ctx, flood)
	}
	if err == nil {
		_, err = t.send(ctx, t.workload)
	}
	if err != nil {
		return nil, err
	}

	// A few of them are for the hot order, and must wait their turn.
	others := make([]event, 0, len(t.workload.events))
	for _, e := range t.workload.events {
		if e.payment.Metadata.OrderID != orderID(0) {
			others = append(others, e)
		}
	}
	start := time.Now()
	t.startWork(ctx)
	var first time.Duration
	err = until(ctx, func() (bool, error) {
		n := t.env.shop.count(others)
		if n > 0 && first == 0 {
			first = time.Since(start)
		}
		return n == len(others), nil
	})
	took := time.Since(start).Seconds()
	return []figure{
		{"Others' events/s", float64(len(others)) / took},
		{"First of them after ms", float64(first.Milliseconds())},
		{"The flood's events/s meanwhile", float64(t.env.shop.count(flood.events)) / took},
	}, err
}
