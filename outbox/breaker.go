package outbox

import (
	"time"

	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// tripAfter is how many different operations must fail, with no success between,
// for a destination to count as down. One bad operation says nothing about it.
const tripAfter = 5

var probing = retry.Policy{Initial: time.Second, Max: 30 * time.Second}

// A breaker lets one call at a time, ever more seldom, through to a destination that is down.
type breaker struct {
	failed map[store.ID]bool
	probes int
	next   time.Time // no probe before this
}

func (b *breaker) down() bool { return len(b.failed) >= tripAfter }

// answered notes that the destination gave a definite answer, even a refusal.
func (b *breaker) answered() { *b = breaker{} }

// failure notes that a call, started at the given time, got no such answer.
func (b *breaker) failure(op store.ID, err error, started, now time.Time) {
	if !b.down() {
		if b.failed == nil {
			b.failed = map[store.ID]bool{}
		}
		b.failed[op] = true
	}
	// Calls that were in flight when it tripped are not probes.
	if b.down() && !started.Before(b.next) {
		b.probes++
		b.next = now.Add(max(probing.Backoff(b.probes), min(retryAfter(err), 10*probing.Max)))
	}
}
