package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/provenance"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// maxReruns is how often a handler that lost a race is run again before that costs an attempt.
const maxReruns = 5

var (
	rerunning = retry.Policy{Initial: time.Millisecond, Max: 50 * time.Millisecond}
	errLapsed = retry.Because(retry.CauseTimeout, errors.New("inbox: the event's lease ran out while it was in hand"))
)

// load runs a task's first step, and passes it on.
func (w *worker) load(t *task) {
	switch memo := t.lease.Job().Memo; {
	case memo.Crashes > 0 && !t.careful:
		w.runner.Go(func() { w.isolateLater(t) })
		return
	case memo.Lapses >= suspectAfter:
		w.isolate(t)
		return
	}
	w.running.RLock()
	err := w.runLoad(t)
	w.running.RUnlock()
	if err != nil {
		w.conclude(t, err)
		return
	}
	w.push(&w.applying, t)
}

// isolateLater blames an event again only in a process that has stayed up without
// running it. One that keeps dying of something else would make dead letters of good events.
func (w *worker) isolateLater(t *task) {
	if claim.Sleep(w.runner.Working, retry.Policy{Initial: min(w.timing.Lease, time.Second)}.Backoff(1)) {
		w.isolate(t)
	} else {
		w.fail(t, claim.ErrShutdown)
	}
}

// isolate runs both steps with nothing else, having noted durably that it is
// about to. If the process dies now, this event is to blame.
func (w *worker) isolate(t *task) {
	w.running.Lock()
	defer w.running.Unlock()
	if !t.careful && !t.lease.Confirm(func(m *store.Memo) { m.Crashes++ }) {
		w.finish(t)
		return
	}
	t.careful = true
	if err := w.runLoad(t); err != nil {
		w.conclude(t, err)
		return
	}
	w.commit(t)
}

func (w *worker) runLoad(t *task) error {
	if t.started.IsZero() {
		t.started = w.db.Now()
	}
	if t.lease.Lapsed() {
		return errLapsed
	}
	var err error
	t.apply, err = w.prepareStep(t.traced(w.runner.Working), t.handler, t.event, t.lease.Job().Attempts)
	return err
}

// prepareStep runs a handler's load step, and returns its step inside the transaction.
func (in *Inbox) prepareStep(ctx context.Context, h Handler, stored *store.Event, attempt int) (apply, error) {
	around, err := open(stored)
	if err != nil {
		return nil, err
	}
	var step apply
	load := func() (err error) {
		step, err = h.load(provenance.With(ctx, provenance.Cause{Event: stored.ID, EventAt: stored.ReceivedAt}), around.event(stored, attempt))
		return err
	}
	if !h.hosted {
		err := claim.Catch(load)
		return step, err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, in.cfg.Timeout, errLoadTimeout)
	defer cancel()
	if _, err := claim.Await(ctx, claim.Start(load)); err != nil {
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		return nil, err
	}
	return step, nil
}

var errLoadTimeout = retry.Because(retry.CauseTimeout, errors.New("inbox: the handler took longer than Config.Timeout"))

// conclude deals with a task whose own step has failed, and been rolled back.
func (w *worker) conclude(t *task, err error) {
	switch {
	case errors.Is(err, errLapsed):
		w.finish(t) // whoever takes it over accounts for it
	case retry.ClassOf(err) == retry.Conflict && t.reruns < maxReruns:
		t.reruns++
		t.careful = true
		w.runner.Go(func() {
			claim.Sleep(w.runner.Working, rerunning.Backoff(t.reruns))
			w.push(&w.loading, t)
		})
	default:
		w.fail(t, err)
	}
}

// readBack deals with a task whose transaction failed around it. That may have
// been the loss of the commit's reply, so it first finds out whether the event is still ours.
func (w *worker) readBack(t *task, err error) {
	w.runner.Go(func() {
		switch {
		case !t.lease.Confirm(func(*store.Memo) {}):
			w.finish(t)
		case t.careful || errors.Is(err, claim.ErrShutdown):
			w.conclude(t, err) // it had the transaction to itself
		case t.handler.outside:
			t.careful = true
			w.push(&w.applying, t) // its work is done, and only needs recording
		default:
			t.careful = true
			w.push(&w.loading, t)
		}
	})
}

// fail saves, in the background, that a task's attempt ended with err.
func (w *worker) fail(t *task, err error) {
	w.runner.Go(func() {
		defer w.finish(t)
		now, job := w.db.Now(), t.lease.Job()
		next := w.cfg.after(job, err, now)
		change := next.Change(now)

		var entries []store.Entry
		// An event may wait for a day, and says why only when that changes.
		if repeated := next.State == store.Waiting && job.Memo.Waits > 0 && next.Reason == job.Reason; next.State != store.Queued && !repeated {
			entry := w.entry(t, store.AttemptEntry, string(next.State), next.Reason, now)
			if next.Memo.Failures > job.Memo.Failures {
				entry.Detail.Class, entry.Detail.Cause = string(retry.ClassOf(err)), string(retry.CauseOf(err))
			}
			entries = append(entries, entry)
		}
		saved := w.runner.Save(func(ctx context.Context, r store.Records) error {
			return errors.Join(r.Update(ctx, change), r.Append(ctx, entries...))
		})
		if saved == nil {
			w.signals.failed(w.runner.Working, t, next, err, now)
		}
		if next.Gate == store.Timed || next.Gate == store.Watching {
			w.loop.PokeAt(job.Queue, next.Due)
		}
	})
}

func (w *worker) entry(t *task, kind store.EntryKind, outcome, reason string, now time.Time) store.Entry {
	return store.Entry{
		Ref: t.event.ID, Kind: kind, Scope: t.event.Scope, At: now, Outcome: outcome, Reason: reason,
		Detail: store.Detail{Attempt: t.lease.Job().Attempts, Took: now.Sub(t.started), Release: w.cfg.Release, Policy: w.cfg.PolicyRevision},
	}
}
