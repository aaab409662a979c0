// Package tillhook makes each payment or commerce webhook change a business
// once, despite duplicates, disorder, crashes and lost replies. It runs in the
// host's process, on the host's router and in the host's database.
//
// A webhook passes through these packages:
//
//   - [github.com/tillhook/tillhook/verify] proves who sent it and reads its events.
//   - [github.com/tillhook/tillhook/inbox] stores them durably, answers the
//     provider, and runs the host's handler in a transaction.
//   - [github.com/tillhook/tillhook/idempotency] guards the business change with
//     a key, in that transaction.
//   - [github.com/tillhook/tillhook/outbox] records the external actions that
//     the change owes, performs them, and holds those whose outcome is unknown.
//   - [github.com/tillhook/tillhook/reconcile] compares all this with the
//     provider, and explains any order.
//
// They keep their records in a [github.com/tillhook/tillhook/store.Store], on
// PostgreSQL or SQLite. This package holds the words that they share.
package tillhook

import (
	"errors"
	"fmt"
	"strings"
)

// Environment keeps real money apart from rehearsals. It has no default.
type Environment string

// The environments. Records of one are never worked, sent or deduplicated in the other.
const (
	Live Environment = "live"
	Test Environment = "test"
)

// Validate reports whether e is [Live] or [Test].
func (e Environment) Validate() error {
	if e != Live && e != Test {
		return fmt.Errorf("environment is %q; set it to tillhook.Live or tillhook.Test", string(e))
	}
	return nil
}

// Scope says whose business a record belongs to. It names no provider, so a
// Stripe webhook, a PayPal webhook and the checkout redirect for one order all
// reach the same effect key.
type Scope struct {
	Environment Environment `json:"environment"`
	// Tenant is the host's own name for a shop. A host with one shop leaves it empty.
	Tenant string `json:"tenant"`
}

// Actor says who takes a manual action, and why. Both go into the audit log.
type Actor struct {
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
}

// ErrNoActor is returned by a manual action whose [Actor] lacks an operator or a reason.
var ErrNoActor = errors.New("tillhook: a manual action needs an operator and a reason")

// Validate returns [ErrNoActor] unless both fields are filled in.
func (a Actor) Validate() error {
	if strings.TrimSpace(a.Operator) == "" || strings.TrimSpace(a.Reason) == "" {
		return ErrNoActor
	}
	return nil
}
