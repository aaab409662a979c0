package idempotency_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
)

func openShop() (db store.Store, remove func()) {
	dir, err := os.MkdirTemp("", "shop")
	if err == nil {
		db, err = sqlite.Open(context.Background(), filepath.Join(dir, "shop.db"), nil)
	}
	if err == nil {
		_, err = db.DB().Exec(`CREATE TABLE invoices (number integer PRIMARY KEY)`)
	}
	if err != nil {
		log.Fatal(err)
	}
	return db, func() {
		db.Close()
		os.RemoveAll(dir)
	}
}

func issueInvoice(ctx context.Context, tx store.Tx) (number int, err error) {
	err = tx.QueryRowContext(ctx, `INSERT INTO invoices DEFAULT VALUES RETURNING number`).Scan(&number)
	return number, err
}

func ExampleDo() {
	db, remove := openShop()
	defer remove()

	key := idempotency.Key{Scope: tillhook.Scope{Environment: tillhook.Test}, Subject: "order-1", Action: "invoice"}
	for _, caller := range []string{"redirect", "webhook"} {
		number, ran, err := idempotency.Do(context.Background(), db, key, "pi_1", issueInvoice)
		fmt.Println(caller, number, ran, err)
	}
	// Output:
	// redirect 1 true <nil>
	// webhook 1 false <nil>
}

// The guard can be part of a transaction that the host opened itself.
func ExampleDo_joined() {
	db, remove := openShop()
	defer remove()

	tx, err := db.DB().Begin()
	if err != nil {
		fmt.Println(err)
		return
	}
	defer tx.Rollback()

	key := idempotency.Key{Scope: tillhook.Scope{Environment: tillhook.Test}, Subject: "order-1", Action: "invoice"}
	number, _, err := idempotency.Do(context.Background(), db.Join(tx), key, "pi_1", issueInvoice)
	if err == nil {
		err = tx.Commit()
	}
	fmt.Println(number, err)
	// Output: 1 <nil>
}

func ExampleSeed() {
	db, remove := openShop()
	defer remove()
	ctx := context.Background()

	// This order was invoiced last year, and its webhook is about to be sent again.
	key := idempotency.Key{Scope: tillhook.Scope{Environment: tillhook.Test}, Subject: "order-1", Action: "invoice"}
	fmt.Println(idempotency.Seed(ctx, db, key))

	_, ran, err := idempotency.Do(ctx, db, key, "pi_1", issueInvoice)
	fmt.Println(ran, err)
	// Output:
	// 1 <nil>
	// false <nil>
}

func ExampleMiddleware() {
	db, remove := openShop()
	defer remove()

	once, err := idempotency.Middleware(db, idempotency.Config{
		Environment: tillhook.Test,
		// Return the id that your authentication put in the request's context.
		Caller: func(*http.Request) string { return "customer-1" },
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	handler := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := store.TxFrom(r.Context())
		number, err := issueInvoice(r.Context(), tx)
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "invoice ", number)
	}))

	for _, key := range []string{"8e03978e", "8e03978e", "c41f07b2"} {
		r := httptest.NewRequest(http.MethodPost, "/invoices", strings.NewReader(`{"amount": 500}`))
		r.Header.Set("Idempotency-Key", key)
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 201 invoice 1
	// 201 invoice 1
	// 201 invoice 2
}
