package drill

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/store"
)

// A stoppedClock is a store whose time moves only enough to tell one reading from
// the next. So no lease runs out and nothing falls due because a machine is slow.
type stoppedClock struct {
	store.Store
	micros atomic.Int64
}

func stopClock(db store.Store) *stoppedClock {
	c := &stoppedClock{Store: db}
	c.micros.Store(db.Now().UnixMicro())
	return c
}

func (c *stoppedClock) Now() time.Time { return time.UnixMicro(c.micros.Add(1)).UTC() }

// pause lets what follows from a step happen before the next: every call is seen
// through, and events get a minute for their retries.
func (t *trial) pause(ctx context.Context) error {
	soon := t.db.Now().Add(time.Minute)
	return t.settle(ctx, func(job *store.Job) bool {
		_, role, _ := queues.Parse(job.Queue)
		return role == queues.Outbox || job.Gate == store.Timed && job.Due.Before(soon)
	}, time.Time{})
}

// pass moves the clock on by d, and lets happen what falls due on the way.
func (t *trial) pass(ctx context.Context, d time.Duration) error {
	return t.settle(ctx, func(*store.Job) bool { return true }, t.db.Now().Add(d))
}

// finish lets every retry and wait run its course. Only OnOutcome is retried for longer.
func (t *trial) finish(ctx context.Context) error {
	limit := t.db.Now().Add(t.processes[0].maxWait + 48*time.Hour)
	return t.settle(ctx, func(job *store.Job) bool { return job.Due.Before(limit) }, time.Time{})
}

// settle moves the clock from one job that is worth waiting for to the next, but
// not beyond until, where it then ends if that is set. It then checks the evidence.
func (t *trial) settle(ctx context.Context, worth func(*store.Job) bool, until time.Time) error {
	began := t.db.Now()
	for {
		ahead, err := t.quiet(ctx)
		if err != nil {
			return err
		}
		now, next := t.db.Now(), until
		for _, job := range ahead {
			due := job.Due
			// A waiting event is woken by the one it needs, so most of a day's looks can be left out.
			if skipTo := now.Add(4 * now.Sub(began)); job.Gate == store.Watching && skipTo.After(due) {
				due = skipTo
			}
			if worth(job) && (next.IsZero() || due.Before(next)) {
				next = due
			}
		}
		if next.IsZero() || !until.IsZero() && !now.Before(until) {
			t.busy.Unlock()
			return t.check(ctx)
		}
		t.db.Advance(max(0, next.Sub(now)))
		t.busy.Unlock()
	}
}

// quiet waits until nothing can happen unless the clock moves, and returns the
// jobs that wait for it to. It restarts a process that has crashed. Unless it
// fails, it returns with t.busy locked, so that nothing is leased as the clock moves.
func (t *trial) quiet(ctx context.Context) ([]*store.Job, error) {
	for ; ctx.Err() == nil; claim.Sleep(ctx, time.Millisecond) {
		if p := t.processes[0]; p.crashed.Load() {
			if err := t.restart(ctx, time.Duration(p.outage.Load())); err != nil {
				return nil, err
			}
		}
		// Waiting for the lock would hang a handler that opens a second transaction.
		if !t.busy.TryLock() {
			continue
		}
		ahead, quiet, err := t.survey(ctx)
		if quiet {
			return ahead, nil
		}
		if t.busy.Unlock(); err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// survey reads the schedule, at a moment when nobody is writing.
func (t *trial) survey(ctx context.Context) (ahead []*store.Job, quiet bool, err error) {
	t.mu.Lock()
	ids := slices.Clone(t.jobs)
	t.mu.Unlock()
	var jobs map[store.ID]*store.Job
	err = t.db.Read(ctx, func(ctx context.Context, r store.Reader) (err error) {
		jobs, err = r.Jobs(ctx, ids)
		return err
	})
	if err != nil {
		return nil, false, err
	}

	now := t.db.Now()
	for _, job := range jobs {
		_, role, destination := queues.Parse(job.Queue)
		switch {
		case job.Gate == store.Shut || job.Gate == store.Parked:
		case job.Gate != store.Leased && job.Gate != store.Open && job.Due.After(now):
			ahead = append(ahead, job)
		case job.Gate != store.Leased && role == queues.Outbox && t.ledger.restsUntil(destination).After(now):
			job.Gate, job.Due = store.Timed, t.ledger.restsUntil(destination)
			ahead = append(ahead, job)
		default:
			return nil, false, nil
		}
	}
	return ahead, !t.processes[0].crashed.Load(), nil
}
