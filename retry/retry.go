// Package retry says what a failure means and when to try again.
//
// A plain error is transient. A handler or a destination that knows better
// wraps it: [Permanent] when no later try can succeed, [After] when the other
// side named a time, [Because] to name the cause. The marks leave the message
// alone and survive further wrapping. [ClassOf] and [CauseOf] read them back,
// and a [Policy] turns them into a schedule.
package retry

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Class says what to do about a failure.
type Class string

// The classes.
const (
	// Transient failures are tried again after a delay.
	Transient Class = "transient"
	// Fatal failures are never tried again. See [Permanent].
	Fatal Class = "permanent"
	// Conflict means that the work lost a race with other work (a deadlock, a
	// serialization failure, a lock timeout, a busy SQLite file) and is worth
	// running again at once, on fresh state.
	Conflict Class = "conflict"
)

// ClassOf classifies err. It is [Fatal] if anything that it wraps is permanent,
// a [Conflict] if its cause is [CauseConflict], and otherwise [Transient].
// The class of nil is empty.
func ClassOf(err error) Class {
	if err == nil {
		return ""
	}
	if _, ok := errors.AsType[*backoff.PermanentError](err); ok {
		return Fatal
	}
	if CauseOf(err) == CauseConflict {
		return Conflict
	}
	return Transient
}

// Permanent marks err as a failure that no later try can mend. It returns nil
// for nil. The mark is that of [backoff.Permanent], so either may be used.
func Permanent(err error) error { return backoff.Permanent(err) }

// After marks err as a failure that should not be tried again for at least d.
// It returns nil for nil. The try still counts, and a permanent error stays so.
func After(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &delayedError{err: err, delay: max(d, 0)}
}

// Delay returns the outermost delay that [After] attached to err.
func Delay(err error) (time.Duration, bool) {
	if e, ok := errors.AsType[*delayedError](err); ok {
		return e.delay, true
	}
	return 0, false
}

type delayedError struct {
	err   error
	delay time.Duration
}

func (e *delayedError) Error() string { return e.err.Error() }
func (e *delayedError) Unwrap() error { return e.err }
