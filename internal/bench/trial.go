package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/tillhook/tillhook/verify"
)

// trial is one contender on a fresh database, for a measure to drive.
type trial struct {
	opts      *options
	workload  *workload
	database  *database
	env       *env
	contender contender
	sender    *sender

	acknowledged []payment // each unique event that has been answered 200
	worked       bool
	// partial means that the measure leaves some events unfinished, or adds rows of its own.
	partial   bool
	workloads uint64
	stopWork  func()
	fail      context.CancelCauseFunc
}

// try runs one trial and checks its final counts.
func (l *lab) try(ctx context.Context, m measure, store storeKind, e entrant) (_ []figure, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, l.opts.timeout, errors.New("the trial outlasted -timeout"))
	defer cancel()
	t := &trial{opts: l.opts, workload: l.workload, stopWork: func() {}}
	ctx, t.fail = context.WithCancelCause(ctx)
	defer t.fail(nil)

	if t.database, err = l.newDatabase(store, m.proxied); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.database.close()) }()
	if err := t.setUp(ctx, m, store, e); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.contender.close()) }()
	t.sender = newSender(t.contender, l.opts)
	defer t.sender.close()

	figures, err := m.run(ctx, t)
	t.stopWork()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	return figures, t.check(ctx)
}

func (t *trial) setUp(ctx context.Context, m measure, store storeKind, e entrant) error {
	// Deliveries are signed once, and a full report takes longer than the default tolerance.
	verifier, err := verify.Stripe(verify.Config{Secrets: []string{signingSecret}, Tolerance: 24 * time.Hour})
	if err != nil {
		return err
	}
	t.env = &env{
		store:    store,
		dsn:      t.database.dsn,
		verifier: verifier,
		shop:     &shop{handlerDelay: t.opts.handlerDelay, destinationDelay: t.opts.destinationDelay, calls: map[shipment]int{}},
		workers:  t.opts.workers,
		latency:  m.latency,
		observer: t.database.observer,
	}
	if err := createOrders(ctx, t.env.observer, t.opts.workload.orders); err != nil {
		return err
	}
	t.contender, err = e.setUp(ctx, t.env)
	return err
}

// startWork starts the contender's workers. If they fail, so does the trial.
func (t *trial) startWork(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := t.contender.work(ctx); err != nil {
			t.fail(err)
		}
	}()
	t.worked = true
	t.stopWork = func() { cancel(); <-done }
}

// another returns a workload that shares no event with the trial's others.
func (t *trial) another(deliveries int, change func(*workloadSpec)) (*workload, error) {
	t.workloads++
	spec := t.opts.workload
	spec.deliveries, spec.seed = deliveries, spec.seed+t.workloads
	if change != nil {
		change(&spec)
	}
	return newWorkload(spec)
}

// send delivers a whole workload.
func (t *trial) send(ctx context.Context, w *workload) (sent, error) {
	s, err := t.sender.sendAll(ctx, w)
	for i := range w.events {
		t.acknowledged = append(t.acknowledged, w.events[i].payment)
	}
	return s, err
}

// awaitReceipts returns once every event sent so far has a stored receipt. It
// leaves the database alone until the last call has been made.
func (t *trial) awaitReceipts(ctx context.Context, pause time.Duration) error {
	select {
	case <-t.env.shop.shipped(len(t.acknowledged)):
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if n, err := t.contender.receipts(ctx); err != nil || n >= len(t.acknowledged) {
			return err
		}
		time.Sleep(pause)
		runtime.Gosched()
	}
}

func (t *trial) check(ctx context.Context) error {
	if t.partial {
		return t.env.shop.noneTwice()
	}
	var finished []payment
	if t.worked {
		finished = t.acknowledged
	}
	events, eventsErr := t.contender.events(ctx)
	receipts, receiptsErr := t.contender.receipts(ctx)
	if err := errors.Join(eventsErr, receiptsErr); err != nil {
		return err
	}
	if events != len(t.acknowledged) || receipts != len(finished) {
		return fmt.Errorf("%d events and %d receipts are stored; want %d and %d", events, receipts, len(t.acknowledged), len(finished))
	}
	return t.env.shop.audit(ctx, t.env.observer, finished)
}
