package claim

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// Catch runs the host's code, and turns a panic into an error.
func Catch(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = retry.Because(retry.CausePanic, fmt.Errorf("panic: %v\n%s", v, debug.Stack()))
		}
	}()
	return fn()
}

var errExited = retry.Because(retry.CausePanic, errors.New("runtime.Goexit was called"))

// Start runs the host's code in a goroutine, and yields its error.
func Start(fn func() error) <-chan error { return start(func(task func()) { go task() }, fn) }

func start(spawn func(func()), fn func() error) <-chan error {
	done := make(chan error, 1)
	spawn(func() {
		err := errExited
		defer func() { done <- err }()
		err = Catch(fn)
	})
	return done
}

// spawn is the go statement, on a goroutine that has grown its stack already if one is idle.
func (r *Runner) spawn(task func()) {
	select {
	case r.idle <- task:
		return
	default:
	}
	go func() {
		for {
			task()
			if r.idlers.Add(1) > maxIdlers {
				r.idlers.Add(-1)
				return
			}
			select {
			case task = <-r.idle:
				r.idlers.Add(-1)
			case <-r.Working.Done():
				return
			}
		}
	}()
}

const maxIdlers = 32

// heed is how long code has to return once its context has ended.
const heed = 100 * time.Millisecond

// Await waits for what [Start] yields. If the code ignores the end of ctx, it is
// left running, returned is false and err is why ctx ended.
func Await(ctx context.Context, done <-chan error) (returned bool, err error) {
	select {
	case err = <-done:
		return true, err
	case <-ctx.Done():
	}
	select {
	case err = <-done:
		return true, err
	case <-time.After(heed):
		return false, context.Cause(ctx)
	}
}

// serialLimit is how long handlers may keep the only writer from acknowledgements.
const serialLimit = time.Second

// Work runs the host's code in a transaction that cannot outlast its limit: it
// is then rolled back, whether or not the code has returned. advice ends the error that says so.
func (r *Runner) Work(ctx context.Context, opts store.WorkOptions, advice string, fn func(context.Context, store.Tx) error) error {
	opts.Timeout = r.Timing.Lease * 3 / 4
	limit := opts.Timeout
	if r.db.Serial() {
		limit = min(limit, serialLimit)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cutOff := func() {
		cancel(retry.Because(retry.CauseTimeout, fmt.Errorf("the transaction was cut off after %v; %s", limit, advice)))
	}

	var timer *time.Timer
	_, err := Await(ctx, start(r.spawn, func() error {
		defer func() {
			if timer != nil {
				timer.Stop()
			}
		}()
		return r.db.Work(ctx, opts, func(ctx context.Context, tx store.Tx) error {
			timer = time.AfterFunc(limit, cutOff)
			err := fn(ctx, tx)
			timer.Reset(storeTimeout) // for the commit
			return err
		})
	}))
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, store.ErrUncertain) {
		return cause // the rest is fallout
	}
	return err
}
