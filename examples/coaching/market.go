package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/store"
)

// The same SQL runs on SQLite and on PostgreSQL. Amounts are in minor units, and times in Unix seconds.
const schema = `
CREATE TABLE orders (
	id             TEXT PRIMARY KEY,
	payment        TEXT NOT NULL,
	amount         BIGINT NOT NULL,
	currency       TEXT NOT NULL,
	reserved_until BIGINT NOT NULL,
	status         TEXT NOT NULL DEFAULT 'reserved',
	booking        TEXT NOT NULL DEFAULT '',
	refunded       BIGINT NOT NULL DEFAULT 0,
	revision       BIGINT NOT NULL DEFAULT 1
)`

// reservation is how long a coach's slot is kept for a customer who has yet to pay.
const reservation = 30 * time.Minute

type order struct {
	ID, Payment, Currency, Status             string
	Amount, Refunded, ReservedUntil, Revision int64
}

func inboxConfig(store.Store, *http.Client) inbox.Config {
	return inbox.Config{
		Environment: tillhook.Test, Release: "coaching-1.4.0", PolicyRevision: "bookings-7",
		Routes: inbox.Routes{
			"stripe:payment_intent.processing": inbox.JSON(paymentObserved),
			"stripe:payment_intent.succeeded":  inbox.JSON(paymentObserved),
			"stripe:refund.created":            inbox.JSON(refundCreated),
		},
	}
}

// transitions says what a payment's status means for an order in each state.
func transitions() inbox.Transitions {
	late := inbox.Transition{Unchanged: "the payment has moved on"}
	return inbox.Transitions{
		"reserved":   {"processing": {To: "processing"}, "succeeded": {To: "paid"}},
		"processing": {"processing": late, "succeeded": {To: "paid"}},
		"paid":       {"processing": late, "succeeded": {Unchanged: "the order is already paid"}},
		"cancelled":  {"processing": late, "succeeded": {Hold: "paid after it was cancelled; refund the customer"}},
	}
}

type payment struct {
	ID, Status, Currency string
	Amount               int64
}

type session struct {
	Order string `json:"order"`
}

func paymentObserved(ctx context.Context, tx store.Tx, ev *inbox.Event, p payment) (inbox.Decision, error) {
	o, err := lockOrder(ctx, tx, ev.Subject)
	if err != nil {
		return inbox.Decision{}, err
	}
	if p.ID != o.Payment || p.Amount != o.Amount || p.Currency != o.Currency {
		return inbox.Decision{}, inbox.Hold("the payment is not the order's attempt")
	}
	next, decision, err := transitions().Next(o.Status, p.Status)
	if decision = decision.At(o.Revision); err != nil || next == o.Status {
		return decision, err
	}
	if o.Status = next; next != "paid" {
		return decision, o.save(ctx, tx)
	}
	if ev.ReceivedAt.Unix() > o.ReservedUntil {
		return inbox.Decision{}, inbox.Hold("paid after the reservation expired; offer another slot, or refund")
	}

	key := idempotency.Key{Scope: ev.Scope, Subject: o.ID, Action: "book"}
	_, _, err = idempotency.Do(ctx, tx, key, p.ID, func(ctx context.Context, tx store.Tx) (outbox.Enqueued, error) {
		if err := o.save(ctx, tx); err != nil {
			return outbox.Enqueued{}, err
		}
		return outbox.Enqueue(ctx, tx, outbox.Operation{Scope: ev.Scope, Subject: o.ID, Destination: "calendar", Key: key.ID(), Params: session{o.ID}})
	})
	return decision, err
}

type refund struct {
	ID     string
	Amount int64
}

func refundCreated(ctx context.Context, tx store.Tx, ev *inbox.Event, r refund) (inbox.Decision, error) {
	o, err := lockOrder(ctx, tx, ev.Subject)
	if err != nil {
		return inbox.Decision{}, err
	}
	if o.Status != "paid" {
		return inbox.Decision{}, inbox.Wait("the order's payment has not arrived")
	}
	// Instance tells two refunds of one order apart, even for the same amount.
	key := idempotency.Key{Scope: ev.Scope, Subject: o.ID, Action: "refund", Instance: r.ID}
	_, ran, err := idempotency.Do(ctx, tx, key, r.Amount, func(ctx context.Context, tx store.Tx) (struct{}, error) {
		if r.Amount <= 0 || r.Amount > o.Amount-o.Refunded {
			return struct{}{}, inbox.Hold("the refund does not fit what is left of the payment")
		}
		o.Refunded += r.Amount
		return struct{}{}, o.save(ctx, tx)
	})
	if !ran {
		return inbox.Unchanged("the refund is already recorded").At(o.Revision), err
	}
	return inbox.Applied().At(o.Revision), err
}

// calendar is the coaches' booking system. It takes no idempotency key, but a booking can be looked up.
func calendar() outbox.Destination {
	// The drill plays the calendar itself. A real marketplace has its API client here.
	unreachable := func(context.Context, *outbox.Call) (outbox.Receipt, error) {
		return outbox.Receipt{}, errors.New("this example has no real calendar")
	}
	return outbox.Destination{Send: unreachable, Lookup: unreachable, LandsWithin: time.Minute, OnOutcome: recordBooking}
}

func recordBooking(ctx context.Context, tx store.Tx, outcome outbox.Outcome) error {
	_, err := tx.ExecContext(ctx, `UPDATE orders SET booking = $2 WHERE id = $1`, outcome.Subject, outcome.Receipt.Ref)
	return err
}

// reserve keeps a slot for a customer who has started to pay.
func reserve(ctx context.Context, db store.Store, o order) error {
	return db.InTx(ctx, func(ctx context.Context, tx store.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO orders (id, payment, amount, currency, reserved_until) VALUES ($1, $2, $3, $4, $5)`,
			o.ID, o.Payment, o.Amount, o.Currency, db.Now().Add(reservation).Unix())
		return err
	})
}

// cancel gives up an order, unless it is paid: then the customer must ask for a refund.
func cancel(ctx context.Context, db store.Store, id string) error {
	return db.InTx(ctx, func(ctx context.Context, tx store.Tx) error {
		o, err := lockOrder(ctx, tx, id)
		if err != nil || o.Status == "paid" {
			return err
		}
		o.Status = "cancelled"
		return o.save(ctx, tx)
	})
}

// lockOrder reads an order, which nobody else can then change until tx ends. It is an UPDATE as SQLite has no FOR UPDATE.
func lockOrder(ctx context.Context, tx store.Tx, id string) (o order, err error) {
	err = tx.QueryRowContext(ctx, `UPDATE orders SET revision = revision WHERE id = $1
		RETURNING id, payment, currency, status, amount, refunded, reserved_until, revision`, id,
	).Scan(&o.ID, &o.Payment, &o.Currency, &o.Status, &o.Amount, &o.Refunded, &o.ReservedUntil, &o.Revision)
	if errors.Is(err, sql.ErrNoRows) {
		err = inbox.Wait("the order does not exist yet")
	}
	return o, err
}

func (o *order) save(ctx context.Context, tx store.Tx) error {
	_, err := tx.ExecContext(ctx, `UPDATE orders SET status = $2, refunded = $3, revision = revision + 1 WHERE id = $1`, o.ID, o.Status, o.Refunded)
	return err
}
