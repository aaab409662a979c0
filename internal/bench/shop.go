package main

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"
)

// updateOrder is the business change. It takes a payment's amount and order id.
const updateOrder = `UPDATE orders SET updates = updates + 1, paid = paid + $1 WHERE id = $2`

// payment is what a handler decodes from the provider's object.
type payment struct {
	ID       string `json:"id"`
	Amount   int64  `json:"amount"`
	Metadata struct {
		OrderID string `json:"order_id"`
	} `json:"metadata"`
}

// shipment is the parameters of the operation that a payment owes.
type shipment struct {
	OrderID   string `json:"order_id"`
	PaymentID string `json:"payment_id"`
}

func (p payment) shipment() shipment { return shipment{p.Metadata.OrderID, p.ID} }

// shop is the host's side of the job: an inert destination that keeps a ledger.
type shop struct {
	handlerDelay, destinationDelay time.Duration

	// forward, if set, takes the calls in place of the ledger.
	forward func(shipment)

	mu     sync.Mutex
	calls  map[shipment]int
	wanted int
	enough chan struct{} // closed once wanted shipments have been called for
}

// think stands for a handler's own work.
func (s *shop) think() { time.Sleep(s.handlerDelay) }

// ship is the destination. It returns the receipt.
func (s *shop) ship(what shipment) string {
	time.Sleep(s.destinationDelay)
	if s.forward != nil {
		s.forward(what)
		return "ship_" + what.PaymentID
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[what]++
	s.announce()
	return "ship_" + what.PaymentID
}

// shipped returns a channel that is closed once n different shipments have been
// called for. It has one waiter at a time.
func (s *shop) shipped(n int) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	enough := make(chan struct{})
	s.wanted, s.enough = n, enough
	s.announce()
	return enough
}

func (s *shop) announce() {
	if s.enough != nil && len(s.calls) >= s.wanted {
		close(s.enough)
		s.enough = nil
	}
}

// count returns how many of the payments have been shipped.
func (s *shop) count(events []event) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range events {
		n += min(1, s.calls[events[i].payment.shipment()])
	}
	return n
}

func (s *shop) noneTwice() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for what, n := range s.calls {
		if n > 1 {
			return fmt.Errorf("payment %s was shipped %d times", what.PaymentID, n)
		}
	}
	return nil
}

func createOrders(ctx context.Context, db *sql.DB, orders int) error {
	_, err := db.ExecContext(ctx, fmt.Sprintf(`
		CREATE TABLE orders (id text PRIMARY KEY, updates integer NOT NULL, paid bigint NOT NULL);
		WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < %d)
		INSERT INTO orders SELECT 'order_' || n, 0, 0 FROM numbers;
		ANALYZE orders`, orders))
	return err
}

// audit checks that each payment, and nothing else, changed its order once and
// was shipped once.
func (s *shop) audit(ctx context.Context, db *sql.DB, payments []payment) error {
	type totals struct{ updates, paid int64 }
	want := map[string]totals{}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range payments {
		if n := s.calls[p.shipment()]; n != 1 {
			return fmt.Errorf("payment %s was shipped %d times", p.ID, n)
		}
		sum := want[p.Metadata.OrderID]
		want[p.Metadata.OrderID] = totals{sum.updates + 1, sum.paid + p.Amount}
	}
	if len(s.calls) != len(payments) {
		return fmt.Errorf("%d shipments for %d payments", len(s.calls), len(payments))
	}

	rows, err := db.QueryContext(ctx, `SELECT id, updates, paid FROM orders`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		var got totals
		if err := rows.Scan(&id, &got.updates, &got.paid); err != nil {
			return err
		}
		if got != want[id] {
			return fmt.Errorf("%s has %+v; want %+v", id, got, want[id])
		}
	}
	return rows.Err()
}
