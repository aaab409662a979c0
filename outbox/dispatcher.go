package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// maxInFlight bounds the parameters that one destination's calls hold in memory, in bytes.
const maxInFlight = 32 << 20

// A dispatcher makes the calls to one destination. It claims only what can start at once.
type dispatcher struct {
	*Outbox
	dest    Destination
	name    string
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
	d := &dispatcher{Outbox: o, dest: dest, name: name, queue: queues.For(env, queues.Outbox, name), runner: runner, receipts: map[store.ID]bool{}}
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

// A try is a step that has been leased.
type try struct {
	step     step
	job      store.Job
	op       *store.Operation
	call     *Call
	deadline time.Time // on this machine's clock, which runs on while the process is frozen
}

// Take implements [claim.Policy].
func (d *dispatcher) Take(ctx context.Context, r store.Records, jobs []store.Job) ([]store.Change, func(), error) {
	ops, err := load(ctx, r, jobs, func(j store.Job) store.ID { return j.ID }, store.Load{Payload: true, Bare: true})
	if err != nil {
		return nil, nil, err
	}
	now, deadline := r.Now(), time.Now().Add(d.dest.Timeout)
	changes := make([]store.Change, 0, len(jobs))
	var tries []try
	for _, job := range jobs {
		op, change := ops[job.ID], job.Change(now)
		next, step := d.dest.begin(job, now)
		switch {
		case d.hasReceipt(job.ID):
			change.Job = wait(change.Job, job.State, now.Add(time.Second))
		case step == halt:
			var lapse *result
			if job.State == store.Sending {
				lapse = &result{step: send, err: errLapsed, started: job.ChangedAt}
			}
			if change, err = d.moveOn(ctx, r, op, job, next, lapse); err != nil {
				return nil, nil, err
			}
		default:
			change = d.runner.Lease(next, next.State, now)
			tries = append(tries, try{step, change.Job, op, newCall(op, r.Installation(), next.Attempts), deadline})
		}
		changes = append(changes, change)
	}
	return changes, func() { d.start(tries) }, nil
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

var errTooLate = NotDone(retry.Because(retry.CauseTimeout, errors.New("the call's time ran out before it could start")))

// run makes a call and saves its outcome.
func (d *dispatcher) run(t try, lease *claim.Lease) {
	deadline := t.deadline
	if t.step == send && t.job.Memo.Uncertain && t.job.Memo.Permit == byKeyWindow {
		left := t.job.Memo.FirstCall.Add(d.dest.KeyWindow).Sub(t.job.ChangedAt)
		deadline = deadline.Add(min(0, left-d.dest.Timeout))
	}
	ctx, cancel := context.WithDeadline(d.runner.Working, deadline)
	defer cancel()

	var receipt Receipt
	done := claim.Start(func() (err error) {
		defer d.adjust(func() { d.calls-- })
		switch {
		case ctx.Err() != nil || lease.Lapsed():
			err = errTooLate
		case t.step == lookup:
			receipt, err = d.dest.Lookup(ctx, t.call)
		default:
			receipt, err = d.dest.Send(ctx, t.call)
		}
		return err
	})
	returned, err := claim.Await(ctx, done)
	if err == nil {
		d.saveReceipt(t, receipt)
	} else {
		d.saveFailure(t, err)
	}
	lease.Drop()
	d.adjust(func() { d.unsaved, d.bytes = d.unsaved-1, d.bytes-t.job.Size })

	if !returned { // it has been saved as unknown, but may still succeed
		select {
		case err := <-done:
			if err == nil {
				d.saveReceipt(t, receipt)
			}
		case <-d.runner.Working.Done():
		}
	}
}

// adjust changes what [dispatcher.Room] depends on.
func (d *dispatcher) adjust(change func()) {
	d.mu.Lock()
	change()
	d.mu.Unlock()
	d.loop.Reconsider()
}

func (d *dispatcher) saveReceipt(t try, receipt Receipt) {
	d.adjust(func() {
		d.breaker.answered()
		d.receipts[t.op.ID] = true
	})
	defer d.adjust(func() { delete(d.receipts, t.op.ID) })

	now := d.db.Now()
	entry := d.entry(t.op, t.job, t.step, t.job.ChangedAt, now)
	entry.Kind, entry.Outcome, entry.Token = store.ReceiptEntry, byReply, receipt.Ref
	if t.step == lookup {
		entry.Outcome = byLookup
	}
	op := *t.op
	op.Job = &t.job
	err := d.runner.Save(func(ctx context.Context, r store.Records) error {
		return settle(ctx, r, &op, entry, d.dest.OnOutcome != nil)
	})
	if errors.Is(err, store.ErrFenced) {
		// It is saved already, or the lease has lapsed. A receipt stands either way.
		err = d.runner.Save(func(ctx context.Context, r store.Records) error {
			_, err := settleAsFound(ctx, r, op.ID, entry, d.dest.OnOutcome != nil)
			return err
		})
	}
	if err != nil {
		d.cfg.Logger.ErrorContext(d.runner.Working, "tillhook: a receipt could not be saved; its operation will be unknown",
			"destination", d.name, "operation", op.ID, "receipt", receipt.Ref, "error", err)
	}
}

func (d *dispatcher) saveFailure(t try, err error) {
	now := d.db.Now()
	res := result{step: t.step, err: err, started: t.job.ChangedAt}
	d.adjust(func() {
		switch {
		case retry.ClassOf(err) == retry.Fatal || errors.Is(err, ErrAbsent) || errors.Is(err, ErrMismatch):
			d.breaker.answered()
		default:
			d.breaker.failure(t.op.ID, err, res.started, now)
			res.excused = d.breaker.down()
		}
	})
	next := d.dest.after(t.job, res, now)
	// If it is fenced, whoever took the operation over has called it unknown.
	_ = d.runner.Save(func(ctx context.Context, r store.Records) error {
		change, err := d.moveOn(ctx, r, t.op, t.job, next, &res)
		if err != nil {
			return err
		}
		return r.Update(ctx, change)
	})
	if next.Gate == store.Timed {
		d.loop.PokeAt(d.queue, next.Due)
	}
}

// moveOn logs that a job moves to next without a receipt, because of res if a
// step was made, and returns the change.
func (d *dispatcher) moveOn(ctx context.Context, r store.Records, op *store.Operation, job, next store.Job, res *result) (store.Change, error) {
	now := r.Now()
	change := next.Change(now)
	entry := d.entry(op, job, halt, now, now)
	entry.Reason = next.Reason
	if res != nil {
		entry = d.entry(op, job, res.step, res.started, now)
		entry.Reason = res.err.Error()
		entry.Detail.Class, entry.Detail.Cause = string(retry.ClassOf(res.err)), string(retry.CauseOf(res.err))
	}
	entry.Kind, entry.Outcome = store.AttemptEntry, string(next.State)

	if next.State == store.Held && change.Memo.Owner == "" {
		change.Memo.Owner = d.cfg.Owner
	}
	if next.State == store.DeadLetter && d.dest.OnOutcome != nil {
		if err := r.Schedule(ctx, outcomeJob(op, store.DeadLetter, next.Reason, now)); err != nil {
			return change, err
		}
	}
	return change, r.Append(ctx, entry)
}

func (d *dispatcher) entry(op *store.Operation, job store.Job, s step, started, now time.Time) store.Entry {
	entry := store.Entry{
		Ref: op.ID, Scope: op.Scope, At: now,
		Detail: store.Detail{Attempt: job.Attempts, Step: string(s), Took: now.Sub(started), Release: d.cfg.Release},
	}
	if s == send {
		entry.Detail.Permit = job.Memo.Permit
	}
	return entry
}

// load reads the operations that jobs are about.
func load(ctx context.Context, r store.Reader, jobs []store.Job, about func(store.Job) store.ID, what store.Load) (map[store.ID]*store.Operation, error) {
	ids := make([]store.ID, len(jobs))
	for i, job := range jobs {
		ids[i] = about(job)
	}
	found, err := r.Operations(ctx, store.OperationQuery{IDs: ids, Load: what})
	if err != nil {
		return nil, err
	}
	ops := make(map[store.ID]*store.Operation, len(found))
	for i := range found {
		ops[found[i].ID] = &found[i]
	}
	for _, id := range ids {
		if ops[id] == nil {
			return nil, notFound(id)
		}
	}
	return ops, nil
}
