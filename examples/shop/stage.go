package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/verify/verifytest"
)

// A stage is a running shop with its customers, Stripe and the warehouse played
// around it, over HTTP. The demo and the tests use it; a real shop has none.
type stage struct {
	db        store.Store
	receiver  *inbox.Receiver
	url       string
	secret    string
	warehouse *warehouse
	close     func() error
}

func newStage(ctx context.Context, db string, keyWindow time.Duration) (*stage, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w, secret := startWarehouse(), "whsec_"+rand.Text()
	s, err := newShop(ctx, options{db: db, secret: secret, warehouse: w.URL, keyWindow: keyWindow})
	if err != nil {
		w.Close()
		return nil, errors.Join(err, listener.Close())
	}
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- s.serve(ctx, listener) }()
	return &stage{db: s.db, receiver: s.receiver, url: "http://" + listener.Addr().String(), secret: secret, warehouse: w, close: func() error {
		defer w.Close()
		stop()
		return errors.Join(<-served, s.db.Close())
	}}, nil
}

const price = 2500

// place is the customer's checkout.
func (s *stage) place(ctx context.Context, orderID string) error {
	body, _ := json.Marshal(map[string]any{"id": orderID, "amount": price, "currency": "usd"})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/orders", bytes.NewReader(body))
	if err != nil {
		return err
	}
	return expect(req, http.StatusCreated)
}

// deliver is Stripe's webhook.
func (s *stage) deliver(ctx context.Context, body []byte) error {
	return s.deliverSigned(ctx, s.secret, body, http.StatusOK)
}

func (s *stage) deliverSigned(ctx context.Context, secret string, body []byte, status int) error {
	req, err := verifytest.Stripe(secret).Request(ctx, s.url+"/webhooks/stripe", body)
	if err != nil {
		return err
	}
	return expect(req, status)
}

func expect(req *http.Request, status int) error {
	req.Close = true // an idle connection would delay the shop's shutdown
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != status {
		return fmt.Errorf("%s was answered %d, not %d", req.URL.Path, reply.StatusCode, status)
	}
	return nil
}

// stripeEvent returns a new event about an order's payment, or about what fields make of it.
func stripeEvent(eventType, orderID string, fields map[string]any) []byte {
	object := map[string]any{"id": "pi_" + orderID, "amount": price, "currency": "usd", "metadata": map[string]string{"order_id": orderID}}
	maps.Copy(object, fields)
	body, _ := json.Marshal(map[string]any{
		"id": "evt_" + rand.Text(), "object": "event", "type": eventType, "livemode": false, "data": map[string]any{"object": object},
	})
	return body
}

// A history is what Tillhook has recorded about an order.
type history struct {
	events     []store.Event
	effects    []store.Effect
	operations []store.Operation
	log        []store.Entry
}

func (s *stage) history(ctx context.Context, orderID string) (h history, err error) {
	err = s.db.Read(ctx, func(ctx context.Context, r store.Reader) (err error) {
		if h.events, err = r.Events(ctx, store.EventQuery{Subject: orderID}); err != nil {
			return err
		}
		if h.effects, err = r.Effects(ctx, store.EffectQuery{Subject: orderID}); err != nil {
			return err
		}
		if h.operations, err = r.Operations(ctx, store.OperationQuery{Subject: orderID}); err != nil {
			return err
		}
		refs := []store.ID{}
		for _, e := range h.events {
			refs = append(refs, e.ID)
		}
		for _, op := range h.operations {
			refs = append(refs, op.ID)
		}
		h.log, err = r.Log(ctx, store.LogQuery{Refs: refs})
		return err
	})
	return h, err
}

// atRest reports whether every event and operation is finished, or needs a person.
func (h history) atRest() bool {
	moving := func(s store.State) bool { return !s.Finished() && !s.Stopped() }
	return !slices.ContainsFunc(h.events, func(e store.Event) bool { return moving(e.State()) }) &&
		!slices.ContainsFunc(h.operations, func(op store.Operation) bool { return moving(op.State()) })
}

func (h history) waiting() bool {
	return slices.ContainsFunc(h.log, func(e store.Entry) bool { return e.Outcome == string(store.Waiting) })
}

// await returns an order's history once it meets a condition.
func (s *stage) await(ctx context.Context, orderID string, done func(history) bool) (history, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ; ; time.Sleep(10 * time.Millisecond) {
		if h, err := s.history(ctx, orderID); err != nil || done(h) {
			return h, err
		}
	}
}
