package tillhook_test

import (
	"cmp"
	"context"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
	"github.com/tillhook/tillhook/verify"
)

func Example() {
	ctx := context.Background()
	db := must(sqlite.Open(ctx, "shop.db", nil)) // or postgres.Open(ctx, url, nil)

	in := must(inbox.New(db, inbox.Config{
		Environment: tillhook.Test,
		Routes:      inbox.Routes{"stripe:payment_intent.succeeded": inbox.JSON(paid)},
	}))
	http.Handle("POST /webhooks/stripe", must(in.Receiver(inbox.Source{
		Verifier: must(verify.Stripe(verify.Config{Secrets: []string{os.Getenv("STRIPE_WEBHOOK_SECRET")}})),
		Subject:  func(ev verify.Event) string { return ev.Field("metadata.order_id") },
	})))
	out := must(outbox.New(db, outbox.Config{
		Environment:  tillhook.Test,
		Destinations: map[string]outbox.Destination{"warehouse": {Send: ship}},
	}))
	go func() { log.Fatal(in.Run(ctx)) }()
	go func() { log.Fatal(out.Run(ctx)) }()

	listener := must(net.Listen("tcp", cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080")))
	log.Print("listening on ", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}

type payment struct{ ID string }

// paid runs in a transaction: a nil error commits it, and an error rolls it back.
func paid(ctx context.Context, tx store.Tx, ev *inbox.Event, p payment) (inbox.Decision, error) {
	key := idempotency.Key{Scope: ev.Scope, Subject: ev.Subject, Action: "fulfil"}
	_, ran, err := idempotency.Do(ctx, tx, key, p.ID, func(ctx context.Context, tx store.Tx) (outbox.Enqueued, error) {
		// Check the amount and mark your order paid here, through tx.
		return outbox.Enqueue(ctx, tx, outbox.Operation{
			Scope: ev.Scope, Subject: ev.Subject, Destination: "warehouse", Key: key.ID(), Params: p,
		})
	})
	if !ran {
		return inbox.Unchanged("already fulfilled"), err
	}
	return inbox.Applied(), err
}

// ship runs after that commit. If its outcome is unknown, it is held, not repeated.
func ship(_ context.Context, call *outbox.Call) (outbox.Receipt, error) {
	log.Printf("shipping order %q", call.Subject)
	return outbox.Receipt{Ref: "parcel-" + call.Subject}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
