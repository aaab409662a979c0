package inbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/provenance"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

const (
	// A shared transaction takes no more events once it is this old, so slow
	// handlers do not queue behind each other, nor acknowledgements behind them.
	shareFor = 30 * time.Millisecond
	// serialBatch is Config.Batch for a database with one writer.
	serialBatch = 256
	// giveWay is far below PostgreSQL's deadlock timeout, so that a batch backs
	// off before the host's own transaction could be chosen as the victim.
	giveWay = 50 * time.Millisecond

	slowAdvice = "do slow work, such as calling the provider, in the load step of inbox.Fetch"
)

// A roster is the tasks of one transaction. It is locked because a transaction
// that is cut off is accounted for while its handler may still be running.
type roster struct {
	mu            sync.Mutex
	current       *task   // whose step is running
	decided       []*task // whose steps succeeded, and await the commit
	began, closed bool
}

// transact runs the second step of a task, and of as many as may share its transaction.
func (w *worker) transact(first *task) {
	w.running.RLock()
	defer w.running.RUnlock()
	w.commit(first)
}

func (w *worker) commit(first *task) {
	limit := w.shareLimit(first)
	opts := store.WorkOptions{Optimistic: !first.careful}
	if limit > 1 {
		opts.LockTimeout = giveWay
	}

	var ro roster
	err := w.runner.Work(w.runner.Working, opts, slowAdvice, func(ctx context.Context, tx store.Tx) error {
		began := time.Now()
		for t, n := ro.admit(func() *task { return first }), 1; t != nil; n++ {
			var err error
			if limit == 1 {
				err = w.decide(ctx, tx, t)
			} else { // under a savepoint, so that its failure is its own
				err = tx.InTx(ctx, func(ctx context.Context, tx store.Tx) error { return w.decide(ctx, tx, t) })
			}
			if err != nil && limit == 1 {
				if ended := broken(ctx, tx); errors.Is(ended, store.ErrFenced) {
					return ended // whatever the handler made of it
				}
			}
			if err != nil && (limit == 1 || ctx.Err() != nil) {
				return err
			}
			if !ro.record(err == nil) {
				return errAbandoned
			}
			if err != nil {
				if ended := broken(ctx, tx); ended != nil {
					w.readBack(t, err) // a neighbour may have broken it, and said nothing
					return ended
				}
				w.conclude(t, err)
			}
			// After losing a race, the batch may be in someone's way.
			if n == limit || time.Since(began) > shareFor || retry.ClassOf(err) == retry.Conflict {
				break
			}
			t = ro.admit(func() *task { return w.neighbour(first) })
		}
		return nil
	})

	culprit, decided, began := ro.close()
	for _, t := range decided {
		if err == nil {
			w.signals.completed(w.runner.Working, t, w.db.Now())
			w.finish(t)
		} else {
			w.readBack(t, err)
		}
	}
	switch {
	case culprit != nil && errors.Is(err, store.ErrFenced): // its own early write, or a neighbour's
		w.readBack(culprit, err)
	case culprit != nil:
		w.conclude(culprit, err)
	case !began: // there was no transaction to be had, which is not the event's fault
		w.await(first, err)
	}
}

var errAbandoned = errors.New("inbox: the transaction was cut off")

// broken says why a transaction can take no more statements, if it cannot.
func broken(ctx context.Context, tx store.Tx) error {
	return tx.InTx(ctx, func(context.Context, store.Tx) error { return nil })
}

// await puts a task whose second step has not run back in line after a pause. Its
// load step is not repeated, which would call the provider ten times a second.
func (w *worker) await(t *task, err error) {
	switch {
	case errors.Is(err, store.ErrClosed) || !claim.Sleep(w.runner.Working, 100*time.Millisecond):
		w.fail(t, claim.ErrShutdown)
	case t.lease.Lapsed():
		w.finish(t)
	default:
		w.push(&w.applying, t)
	}
}

// shareLimit is how many events first's transaction may take.
func (w *worker) shareLimit(first *task) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case first.careful || len(w.applying.line)+len(w.loading.line) == 0:
		return 1
	case w.db.Serial():
		return serialBatch
	}
	return w.cfg.Batch
}

// neighbour takes the next task that may share a transaction with first.
func (w *worker) neighbour(first *task) *task {
	w.mu.Lock()
	defer w.mu.Unlock()
	line := w.applying.line
	i := slices.IndexFunc(line, func(t *task) bool {
		return !t.careful && (w.db.Serial() || t.event.Scope == first.event.Scope)
	})
	if i < 0 {
		return nil
	}
	t := line[i]
	copy(line[1:], line[:i])
	line[0], w.applying.line = nil, line[1:]
	return t
}

// decide runs a task's second step, and completes its event in the same transaction.
func (w *worker) decide(ctx context.Context, tx store.Tx, t *task) error {
	if t.lease.Lapsed() {
		return errLapsed
	}
	decision, links, err := runStep(t.traced(ctx), tx, t.event, t.apply)
	if err != nil {
		return err
	}
	if t.lease.Lapsed() {
		return errLapsed
	}

	t.outcome.Store(new(decision.Outcome()))
	now, r := w.db.Now(), tx.Records()
	done := t.lease.Job().Change(now)
	done.State, done.Wake = store.Completed, done.Watched && decision.Outcome() == OutcomeApplied
	entry := w.entry(t, store.DecisionEntry, string(decision.Outcome()), decision.reason, now)
	entry.Detail.Revision, entry.Detail.Links = decision.revision, links
	if w.cfg.Retention.EraseOnCompletion {
		err = r.Erase(ctx, store.Erasure{Payloads: []store.ID{t.event.ID}})
	}
	return errors.Join(err, r.Update(ctx, done), r.Append(ctx, entry))
}

// runStep runs a handler's step inside the transaction, and lists what it touched.
func runStep(ctx context.Context, tx store.Tx, e *store.Event, step apply) (d Decision, links []store.Link, err error) {
	var trail provenance.Trail
	err = claim.Catch(func() (err error) {
		d, err = step(provenance.With(ctx, provenance.Cause{Event: e.ID, EventAt: e.ReceivedAt, Trail: &trail}), tx)
		return err
	})
	return d, trail.Links(), err
}

// admit makes the task that next returns the current one, unless the roster is closed.
func (ro *roster) admit(next func() *task) *task {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	if ro.closed {
		return nil
	}
	ro.current, ro.began = next(), true
	return ro.current
}

// record notes how the current task's step ended, and reports false if the roster is closed.
func (ro *roster) record(succeeded bool) bool {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	if ro.closed {
		return false
	}
	if succeeded {
		ro.decided = append(ro.decided, ro.current)
	}
	ro.current = nil
	return true
}

func (ro *roster) close() (current *task, decided []*task, began bool) {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	ro.closed = true
	return ro.current, ro.decided, ro.began
}
