package inbox

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tillhook/tillhook/retry"
)

// Outcome is what a handler made of an event.
type Outcome string

// The outcomes. Each completes the event.
const (
	OutcomeApplied   Outcome = "applied"
	OutcomeUnchanged Outcome = "unchanged"
	OutcomeRejected  Outcome = "rejected"
)

// A Decision is a handler's answer, recorded with its writes. The zero value is [Applied].
type Decision struct {
	outcome          Outcome
	reason, revision string
}

// Applied says that the event changed the business. It wakes the subject's waiting events.
func Applied() Decision { return Decision{} }

// Unchanged says that the event told the business nothing new.
func Unchanged(reason string) Decision { return Decision{outcome: OutcomeUnchanged, reason: reason} }

// Rejected says that the business's rules turn the event down, and that nobody need look at it.
func Rejected(reason string) Decision { return Decision{outcome: OutcomeRejected, reason: reason} }

// At records the revision of the order that the decision evaluated.
func (d Decision) At(revision int64) Decision {
	d.revision = fmt.Sprint(revision)
	return d
}

// Outcome returns what was decided.
func (d Decision) Outcome() Outcome { return cmp.Or(d.outcome, OutcomeApplied) }

// Reason returns why.
func (d Decision) Reason() string { return d.reason }

// ErrStale says that the order changed under the handler, which is run again at
// once, its load step too. Deadlocks and serialization failures need no such mark.
var ErrStale = retry.Because(retry.CauseConflict, errors.New("inbox: the state that the handler read is stale"))

// Wait returns an error that rolls back and tries the event again later, at no
// cost in attempts: when its subject's next event is applied, and ever less
// often meanwhile. After [Config.MaxWait] the event is held.
func Wait(reason string) error { return &waitError{reason} }

// Hold returns an error that rolls back and keeps the event for a person.
func Hold(reason string) error { return &holdError{reason} }

type waitError struct{ reason string }

func (e *waitError) Error() string { return "inbox: waiting: " + e.reason }

type holdError struct{ reason string }

func (e *holdError) Error() string { return "inbox: held: " + e.reason }
