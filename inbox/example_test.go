package inbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
	"github.com/tillhook/tillhook/verify"
	"github.com/tillhook/tillhook/verify/verifytest"
)

// Payment is the part of Stripe's payment intent that the shop reads.
type Payment struct {
	ID     string `json:"id"`
	Amount int64  `json:"amount"`
}

const paymentWebhook = `{"id":"evt_1","type":"payment_intent.succeeded","livemode":false,"data":{"object":{"id":"pi_1","amount":1000}}}`

// A webhook that is delivered twice pays its order once.
func Example() {
	ctx := context.Background()
	db, remove := exampleStore()
	defer remove()
	_, err := db.DB().ExecContext(ctx, `CREATE TABLE payments (id text, amount integer)`)
	check(err)

	paid := func(ctx context.Context, tx store.Tx, _ *inbox.Event, p Payment) (inbox.Decision, error) {
		_, err := tx.ExecContext(ctx, `INSERT INTO payments VALUES ($1, $2)`, p.ID, p.Amount)
		return inbox.Applied(), err
	}
	in, err := inbox.New(db, inbox.Config{
		Environment: tillhook.Test,
		Routes:      inbox.Routes{"stripe:payment_intent.succeeded": inbox.JSON(paid)},
	})
	check(err)
	stripe, err := verify.Stripe(verify.Config{Secrets: []string{secret}})
	check(err)
	receiver, err := in.Receiver(inbox.Source{Verifier: stripe})
	check(err)

	fmt.Println(sendPayment(receiver), sendPayment(receiver))
	workUntil(in, store.Completed)

	var total int64
	check(db.DB().QueryRowContext(ctx, `SELECT sum(amount) FROM payments`).Scan(&total))
	fmt.Println("paid:", total)
	// Output:
	// 200 200
	// paid: 1000
}

// The load step asks the provider for its latest object, outside any transaction.
func ExampleFetch() {
	in, receiver, remove := exampleInbox(inbox.Fetch(
		func(_ context.Context, ev *inbox.Event) (Payment, error) {
			return Payment{ID: ev.Subject, Amount: 1200}, nil // from the provider's API
		},
		func(_ context.Context, _ store.Tx, _ *inbox.Event, latest Payment) (inbox.Decision, error) {
			fmt.Println(latest.ID, "is now", latest.Amount)
			return inbox.Applied(), nil
		},
	))
	defer remove()
	sendPayment(receiver)
	workUntil(in, store.Completed)
	// Output: pi_1 is now 1200
}

// A handler that the shop already has is called once for two deliveries.
func ExampleHTTP() {
	existing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var webhook struct{ Type string }
		if err := json.NewDecoder(r.Body).Decode(&webhook); err != nil {
			http.Error(w, "bad JSON", http.StatusBadRequest)
			return
		}
		fmt.Println("got", webhook.Type)
	})
	in, receiver, remove := exampleInbox(inbox.HTTP(existing))
	defer remove()
	sendPayment(receiver)
	sendPayment(receiver)
	workUntil(in, store.Completed)
	// Output: got payment_intent.succeeded
}

func ExampleTransitions() {
	rules := inbox.Transitions{
		"pending": {"succeeded": {To: "paid"}, "refunded": {Wait: "not paid yet"}},
		"paid":    {"processing": {Unchanged: "it arrived late"}},
	}
	next, decision, _ := rules.Next("pending", "succeeded")
	fmt.Println(next, decision.Outcome())
	next, decision, _ = rules.Next("paid", "processing")
	fmt.Println(next, decision.Outcome())
	_, _, err := rules.Next("cancelled", "succeeded")
	fmt.Println(err)
	// Output:
	// paid applied
	// paid unchanged
	// inbox: held: no transition is listed for "succeeded" in state "cancelled"
}

// An operator mends the cause of a hold, previews the replay, and then runs it.
func ExampleInbox_Replay() {
	ctx := context.Background()
	price := int64(900)
	in, receiver, remove := exampleInbox(inbox.JSON(func(_ context.Context, _ store.Tx, _ *inbox.Event, p Payment) (inbox.Decision, error) {
		if p.Amount != price {
			return inbox.Decision{}, inbox.Hold("the payment does not fit the order")
		}
		return inbox.Applied(), nil
	}))
	defer remove()
	sendPayment(receiver)
	workUntil(in, store.Held)

	price = 1000
	holds := inbox.Selection{States: []store.State{store.Held}, Limit: 100}
	preview, err := in.Preview(ctx, holds)
	check(err)
	fmt.Println("would be", preview.Events[0].Outcome)

	replayed, err := in.Replay(ctx, tillhook.Actor{Operator: "on-call", Reason: "the price was wrong"}, holds)
	check(err)
	workUntil(in, store.Completed)
	progress, err := in.Progress(ctx, replayed.ID)
	check(err)
	fmt.Println(progress.States)
	// Output:
	// would be applied
	// map[completed:1]
}

func exampleStore() (db store.Store, remove func()) {
	dir, err := os.MkdirTemp("", "inbox")
	check(err)
	db, err = sqlite.Open(context.Background(), filepath.Join(dir, "shop.db"), nil)
	check(err)
	return db, func() { check(errors.Join(db.Close(), os.RemoveAll(dir))) }
}

func exampleInbox(h inbox.Handler) (in *inbox.Inbox, receiver *inbox.Receiver, remove func()) {
	db, remove := exampleStore()
	in, err := inbox.New(db, inbox.Config{Environment: tillhook.Test, Routes: inbox.Routes{"stripe:*": h}, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	stripe, err := verify.Stripe(verify.Config{Secrets: []string{secret}})
	check(err)
	receiver, err = in.Receiver(inbox.Source{Verifier: stripe})
	check(err)
	return in, receiver, remove
}

// sendPayment plays Stripe.
func sendPayment(receiver http.Handler) (status int) {
	req, err := verifytest.Stripe(secret).Request(context.Background(), "/webhooks/stripe", []byte(paymentWebhook))
	check(err)
	reply := httptest.NewRecorder()
	receiver.ServeHTTP(reply, req)
	return reply.Code
}

// workUntil runs the inbox until an event is in the state. A host runs it for as long as it serves.
func workUntil(in *inbox.Inbox, state store.State) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { check(in.Run(ctx)) })
	for found := []store.Event(nil); len(found) == 0; time.Sleep(time.Millisecond) {
		check(in.Store().Read(ctx, func(ctx context.Context, r store.Reader) (err error) {
			found, err = r.Events(ctx, store.EventQuery{States: []store.State{state}})
			return err
		}))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
