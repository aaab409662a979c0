package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/store"
)

// maxInFlight bounds the parameters that one destination's calls hold in memory, in bytes.
const maxInFlight = 32 << 20

// A dispatcher makes the calls to one destination. It claims only what can start at once.
type dispatcher struct {
	*Outbox
	dest    Destination
	queue   string
	runner  *claim.Runner
	loop    *claim.Loop
	limiter *rate.Limiter // nil if there is no limit

	mu      sync.Mutex
	calls   int // in progress at the destination
	unsaved int // claimed, with no outcome saved yet
	bytes   int
	breaker breaker
	// receipts are in hand but not yet saved, so their operations must not be called again.
	receipts map[store.ID]bool
}

func newDispatcher(o *Outbox, runner *claim.Runner, name string, dest Destination) *dispatcher {
	env := o.cfg.Environment
	d := &dispatcher{Outbox: o, dest: dest, queue: queues.For(env, queues.Outbox, name), runner: runner, receipts: map[store.ID]bool{}}
	if dest.Rate > 0 {
		d.limiter = rate.NewLimiter(rate.Limit(dest.Rate), int(max(1, min(dest.Rate/50, float64(dest.Concurrency)))))
	}
	d.loop = runner.NewLoop(d, d.queue, queues.Of(env, queues.Outbox), d.queue)
	return d
}

// Room implements [claim.Policy].
func (d *dispatcher) Room() claim.Room {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A crash makes every unsaved outcome unknown, so they are bounded too.
	room := claim.Room{Jobs: min(d.dest.Concurrency-d.calls, 2*d.dest.Concurrency-d.unsaved), Bytes: maxInFlight - d.bytes}
	if room.Bytes <= 0 {
		return claim.Room{}
	}
	if d.breaker.down() {
		if wait := d.breaker.next.Sub(d.db.Now()); wait > 0 {
			return claim.Room{Retry: wait}
		}
		room.Jobs = min(room.Jobs, 1-d.unsaved)
	}
	if d.limiter != nil {
		tokens := d.limiter.Tokens()
		if tokens < 1 {
			return claim.Room{Retry: time.Duration((1-tokens)/d.dest.Rate*float64(time.Second)) + time.Microsecond}
		}
		room.Jobs = min(room.Jobs, int(tokens))
	}
	return room
}

// Take implements [claim.Policy].
func (d *dispatcher) Take(ctx context.Context, r store.Records, jobs []store.Job) ([]store.Change, func(), error) {
	ops, err := loadClaimed(ctx, r, jobs)
	if err != nil {
		return nil, nil, err
	}
	deadline, now := time.Now().Add(d.dest.Timeout), r.Now()
	changes := make([]store.Change, len(ops))
	var tries []try
	for i, op := range ops {
		job := *op.Job
		next, step := d.dest.begin(job, now)
		switch {
		case d.hasReceipt(job.ID):
			changes[i] = wait(job, job.State, now.Add(time.Second)).Change(now)
		case job.State == store.Sending:
			changes[i], err = d.moveOn(ctx, r, op, job, next, &result{step: send, err: errLapsed, started: job.ChangedAt})
		case op.Erased:
			changes[i], err = d.moveOn(ctx, r, op, job, hold(job, "its parameters have been erased"), nil)
		case step == halt:
			changes[i], err = d.moveOn(ctx, r, op, job, next, nil)
		default:
			changes[i] = d.runner.Lease(next, next.State, now)
			tries = append(tries, try{step, changes[i].Job, op, newCall(op, r.Installation(), next.Attempts), deadline})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return changes, func() {
		d.start(tries)
		d.signals.passedOver(d.runner.Working, ops, changes)
	}, nil
}

// loadClaimed reads the jobs' operations, each with its job as any restore leaves it.
func loadClaimed(ctx context.Context, r store.Records, jobs []store.Job) ([]*store.Operation, error) {
	ids := make([]store.ID, len(jobs))
	for i := range jobs {
		ids[i] = jobs[i].ID
	}
	ops, err := load(ctx, r, store.Load{Payload: true, Bare: true, Restores: true}, ids...)
	if err != nil {
		return nil, err
	}
	for i, job := range jobs {
		ops[i].Job = &job
	}
	doubted, err := applyRestores(ctx, r, ops...)
	for _, op := range doubted {
		err = errors.Join(err, r.Append(ctx, restoredEntry(op, r.Now())))
	}
	return ops, err
}

func (d *dispatcher) hasReceipt(op store.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.receipts[op]
}

func (d *dispatcher) start(tries []try) {
	if d.limiter != nil {
		d.limiter.ReserveN(time.Now(), len(tries))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range tries {
		d.calls, d.unsaved, d.bytes = d.calls+1, d.unsaved+1, d.bytes+t.job.Size
		lease := d.runner.Hold(t.job)
		d.runner.Go(func() { d.run(t, lease) })
	}
}

// adjust changes what [dispatcher.Room] depends on.
func (d *dispatcher) adjust(change func()) {
	d.mu.Lock()
	change()
	d.mu.Unlock()
	d.loop.Reconsider()
}
