package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

const builtInKeyWindow = 24 * time.Hour

// A warehouse stands in for the real one. It honours Idempotency-Key, keeps a
// ledger in memory, and ships nothing.
type warehouse struct {
	*httptest.Server

	mu       sync.Mutex
	receipts map[string]string // by idempotency key
	ledger   map[string]tally  // by order
	mute     map[string]bool   // the orders whose next reply is lost
	refusing map[string]bool   // the orders whose next call is refused
}

type tally struct{ calls, shipments int }

func startWarehouse() *warehouse {
	w := &warehouse{receipts: map[string]string{}, ledger: map[string]tally{}, mute: map[string]bool{}, refusing: map[string]bool{}}
	w.Server = httptest.NewServer(w)
	return w
}

func (w *warehouse) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	var s shipment
	key := r.Header.Get("Idempotency-Key")
	if err := json.NewDecoder(r.Body).Decode(&s); err != nil || s.OrderID == "" || key == "" {
		http.Error(reply, "a shipment needs an order_id and an Idempotency-Key", http.StatusBadRequest)
		return
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusing[s.OrderID] {
		delete(w.refusing, s.OrderID)
		http.Error(reply, "the address is incomplete", http.StatusUnprocessableEntity)
		return
	}
	t := w.ledger[s.OrderID]
	t.calls++
	if w.receipts[key] == "" {
		t.shipments++
		w.receipts[key] = fmt.Sprint("parcel-", len(w.receipts)+1)
	}
	w.ledger[s.OrderID] = t
	if w.mute[s.OrderID] {
		delete(w.mute, s.OrderID)
		panic(http.ErrAbortHandler) // drops the connection
	}
	_ = json.NewEncoder(reply).Encode(map[string]string{"id": w.receipts[key]})
}

// loseReply has the next call for an order take effect and go unanswered.
func (w *warehouse) loseReply(orderID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mute[orderID] = true
}

// refuse has the next call for an order turned down.
func (w *warehouse) refuse(orderID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.refusing[orderID] = true
}

func (w *warehouse) tally(orderID string) tally {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ledger[orderID]
}
