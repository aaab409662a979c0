// Package claim is what the inbox's worker and the outbox's dispatcher share:
// finding jobs, leasing them, keeping the leases, saving outcomes and shutting
// down. What to do with a job is their policy, not this package's.
package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tillhook/tillhook/internal/batch"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// Timing is the settings that both users expose. Zero values mean the defaults.
type Timing struct {
	Lease, Poll, Grace time.Duration
}

// Check fills in the defaults, and refuses what cannot work.
func (t Timing) Check() (Timing, error) {
	if t.Lease < 0 || t.Poll < 0 || t.Grace < 0 {
		return t, errors.New("none of Lease, PollInterval and ShutdownGrace may be negative")
	}
	t = Timing{Lease: cmp.Or(t.Lease, 20*time.Second), Poll: cmp.Or(t.Poll, 750*time.Millisecond), Grace: cmp.Or(t.Grace, 5*time.Second)}
	if t.Lease < 100*time.Millisecond {
		return t, fmt.Errorf("a Lease of %v is too short to renew; it is a time.Duration, such as 20*time.Second", t.Lease)
	}
	return t, nil
}

const (
	// storeTimeout bounds one of the runner's own transactions.
	storeTimeout = 10 * time.Second
	// lastWords is how long outcomes have to be saved once work has been cancelled.
	lastWords = 3 * time.Second
)

// ErrShutdown is why work that outlasts the grace period is cancelled.
var ErrShutdown = errors.New("cut short by shutdown")

// A Runner runs loops against one store, once.
type Runner struct {
	Timing
	db    store.Store
	log   *slog.Logger
	saver *batch.Group[func(context.Context, store.Records) error]

	// Working ends when the grace period does, and saving a little later.
	Working    context.Context //nolint:containedctx // the runner's lifetime
	saving     context.Context //nolint:containedctx // likewise
	stopWork   context.CancelCauseFunc
	stopSaving context.CancelFunc
	tasks      sync.WaitGroup
	idle       chan func()
	idlers     atomic.Int32

	mu     sync.Mutex
	leases map[*Lease]struct{}
}

// NewRunner returns a runner whose work has the values of ctx.
func NewRunner(ctx context.Context, db store.Store, timing Timing, log *slog.Logger) *Runner {
	r := &Runner{Timing: timing, db: db, log: log, idle: make(chan func()), leases: map[*Lease]struct{}{}}
	r.Working, r.stopWork = context.WithCancelCause(context.WithoutCancel(ctx))
	r.saving, r.stopSaving = context.WithCancel(context.WithoutCancel(ctx))
	r.saver = batch.New(db, storeTimeout, func(ctx context.Context, rec store.Records, writes []func(context.Context, store.Records) error) error {
		for _, write := range writes {
			if err := write(ctx, rec); err != nil {
				return err
			}
		}
		return nil
	})
	return r
}

// Go runs a task that [Runner.Run] waits for. It must return soon after Working ends.
func (r *Runner) Go(task func()) { r.tasks.Go(task) }

// Run claims until ctx ends. It then calls stopped, gives the tasks the grace
// period to finish, cancels those that have not, and waits for them.
func (r *Runner) Run(ctx context.Context, stopped func(), loops ...*Loop) {
	var background, claiming sync.WaitGroup
	background.Go(r.renew)
	for _, l := range loops {
		claiming.Go(func() { l.run(ctx) })
	}
	r.poll(ctx, loops)

	endWork := time.AfterFunc(r.Grace, func() { r.stopWork(ErrShutdown) })
	endSaving := time.AfterFunc(r.Grace+lastWords, r.stopSaving)
	finished := make(chan struct{})
	go func() {
		claiming.Wait()
		stopped()
		r.tasks.Wait()
		r.stopSaving()
		background.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(r.Grace + lastWords + time.Second): // a driver that ignores its context
	}
	endWork.Stop()
	endSaving.Stop()
	r.stopWork(ErrShutdown)
	r.stopSaving()
}

// poll is what makes the loops correct. Wake-ups only make them prompt.
func (r *Runner) poll(ctx context.Context, loops []*Loop) {
	var names []string
	for _, l := range loops {
		for _, q := range l.queues {
			names = append(names, q.name)
			defer r.db.Watch(q.name, func() { l.Poke(q.name) })()
		}
	}
	r.tasks.Go(func() {
		for failing := false; ctx.Err() == nil; Sleep(ctx, r.Poll) {
			asking, cancel := context.WithTimeout(ctx, storeTimeout)
			due, err := r.db.Due(asking, names)
			cancel()
			r.report(ctx, &failing, "poll for work", err)
			for _, l := range loops {
				for _, q := range l.queues {
					if at, ok := due[q.name]; ok {
						l.PokeAt(q.name, at)
					}
				}
			}
		}
	})
	<-ctx.Done()
}

// report logs the first failure of a run of them, and the recovery.
func (r *Runner) report(ctx context.Context, failing *bool, what string, err error) {
	switch {
	case ctx.Err() != nil:
	case err != nil && !*failing:
		r.log.WarnContext(ctx, "tillhook: cannot "+what+"; trying again", "error", err)
	case err == nil && *failing:
		r.log.InfoContext(ctx, "tillhook: can "+what+" again")
	}
	*failing = err != nil
}

var again = retry.Policy{Initial: 20 * time.Millisecond, Max: 2 * time.Second}

// Save commits write together with others, and tries until it is committed, it
// is fenced, or shutdown runs out of time. write must be fenced, as it is
// repeated after a commit whose reply was lost.
func (r *Runner) Save(write func(context.Context, store.Records) error) error {
	failing := false
	for try := 1; ; try++ {
		err := r.saver.Do(r.saving, write, 0)
		if err == nil || errors.Is(err, store.ErrFenced) || errors.Is(err, store.ErrClosed) {
			return err
		}
		r.report(r.saving, &failing, "save an outcome", err)
		if !Sleep(r.saving, again.Backoff(try)) {
			return err
		}
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
