package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/store"
)

// These handlers run in a transaction: a nil error commits it, and any error,
// Wait and Hold included, rolls it back. None assumes that events come in order.

// paymentIntent is as much of Stripe's object as every API version has alike.
type paymentIntent struct {
	ID       string `json:"id"`
	Amount   int64  `json:"amount"`
	Received int64  `json:"amount_received"`
	Currency string `json:"currency"`
	Created  int64  `json:"created"`
}

// createdAt is zero if Stripe did not say.
func (p paymentIntent) createdAt() time.Time {
	if p.Created <= 0 {
		return time.Time{}
	}
	return time.Unix(p.Created, 0)
}

type shipment struct {
	OrderID string `json:"order_id"`
}

func paymentSucceeded(ctx context.Context, tx store.Tx, ev *inbox.Event, p paymentIntent) (inbox.Decision, error) {
	o, err := orderOf(ctx, tx, ev)
	switch {
	case err != nil:
		return inbox.Decision{}, err
	case p.ID == "":
		return hold("the payment has no id")
	case o.Status == cancelled:
		return hold("the order was paid after it was cancelled")
	case !o.costs(p.Amount, p.Currency):
		return hold("the payment is %d %s, and the order costs %d %s", p.Amount, p.Currency, o.Amount, o.Currency)
	case p.Received != 0 && p.Received != p.Amount:
		return hold("%d was captured, and the order costs %d", p.Received, o.Amount)
	}

	// The key names the business change, not the event: whichever event asks, the order ships once.
	key := idempotency.Key{Scope: ev.Scope, Subject: o.ID, Action: "fulfil"}
	_, ran, err := idempotency.Do(ctx, tx, key, p.ID, func(ctx context.Context, tx store.Tx) (outbox.Enqueued, error) {
		o.Status, o.Payment = paid, p.ID
		if err := o.save(ctx, tx); err != nil {
			return outbox.Enqueued{}, err
		}
		return outbox.Enqueue(ctx, tx, outbox.Operation{
			Scope: ev.Scope, Subject: o.ID, Destination: "warehouse", Key: key.ID(), Params: shipment{o.ID},
			OwedSince: p.createdAt(), // after a restore from backup, this tells new orders from lost ones
		})
	})
	if errors.Is(err, idempotency.ErrKeyReused) {
		return hold("the order was paid twice, by %s and by %s", o.Payment, p.ID)
	}
	if !ran {
		return inbox.Unchanged("the order is already paid").At(o.Revision), err
	}
	return inbox.Applied().At(o.Revision), err
}

// paymentUnfinished takes created, processing, payment_failed, canceled and the
// rest. An order outlives a failed attempt, and these may come after its success.
func paymentUnfinished(context.Context, store.Tx, *inbox.Event, struct{}) (inbox.Decision, error) {
	return inbox.Unchanged("only a payment that succeeded changes an order"), nil
}

type refund struct {
	ID       string `json:"id"`
	Payment  string `json:"payment_intent"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Status   string `json:"status"`
}

// refundChanged counts a refund from the first event that tells of it, until one
// says that it failed. Failure is final, so the events may come in any order.
func refundChanged(ctx context.Context, tx store.Tx, ev *inbox.Event, r refund) (inbox.Decision, error) {
	o, err := orderOf(ctx, tx, ev)
	switch {
	case err != nil:
		return inbox.Decision{}, err
	case r.ID == "" || r.Amount <= 0:
		return hold("the refund has no id or no amount")
	case o.Status == pending:
		return inbox.Decision{}, inbox.Wait("the order's payment has not arrived")
	case o.Status == cancelled, r.Payment != "" && r.Payment != o.Payment:
		return hold("the refund is of a payment that did not pay for the order")
	case r.Currency != "" && !strings.EqualFold(r.Currency, o.Currency):
		return hold("the refund is in %s, and the order in %s", r.Currency, o.Currency)
	}

	// Instance tells two refunds of one order apart, even for the same amount.
	once := func(action, statement string, change int64) (bool, error) {
		key := idempotency.Key{Scope: ev.Scope, Subject: o.ID, Action: action, Instance: r.ID}
		_, ran, err := idempotency.Do(ctx, tx, key, r.Amount, func(ctx context.Context, tx store.Tx) (struct{}, error) {
			o.Refunded += change
			_, err := tx.ExecContext(ctx, statement, r.ID, o.ID, r.Amount)
			return struct{}{}, err
		})
		return ran, err
	}
	ran, err := once("refund", `INSERT INTO refunds (id, order_id, amount) VALUES ($1, $2, $3)`, r.Amount)
	if err == nil && (r.Status == "failed" || r.Status == "canceled") {
		ran, err = once("undo refund", `UPDATE refunds SET failed = TRUE WHERE id = $1 AND order_id = $2 AND amount = $3`, -r.Amount)
	}
	switch {
	case errors.Is(err, idempotency.ErrKeyReused):
		return hold("the refund was recorded with another amount")
	case err != nil:
		return inbox.Decision{}, err
	case !ran:
		return inbox.Unchanged("the refund is already recorded").At(o.Revision), nil
	case o.Refunded > o.Amount || o.Refunded < 0: // below zero, the sum has overflowed
		return hold("the refunds would exceed the payment")
	}
	return inbox.Applied().At(o.Revision), o.save(ctx, tx)
}

// orderOf locks the order that an event about money names.
func orderOf(ctx context.Context, tx store.Tx, ev *inbox.Event) (order, error) {
	if ev.Subject == "" {
		return order{}, inbox.Hold("the object has no metadata.order_id")
	}
	o, err := lockOrder(ctx, tx, ev.Subject)
	if errors.Is(err, sql.ErrNoRows) {
		return o, inbox.Wait("the order does not exist yet")
	}
	return o, err
}

func hold(format string, args ...any) (inbox.Decision, error) {
	return inbox.Decision{}, inbox.Hold(fmt.Sprintf(format, args...))
}
