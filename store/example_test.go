package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
)

func openShop() (db store.Store, remove func()) {
	dir, err := os.MkdirTemp("", "shop")
	if err == nil {
		db, err = sqlite.Open(context.Background(), filepath.Join(dir, "shop.db"), nil)
	}
	if err == nil {
		_, err = db.DB().Exec(`CREATE TABLE orders (id text PRIMARY KEY)`)
	}
	if err != nil {
		log.Fatal(err)
	}
	return db, func() {
		db.Close()
		os.RemoveAll(dir)
	}
}

// InTx on a store opens a transaction, and InTx on that transaction a savepoint.
func ExampleTransactor() {
	db, remove := openShop()
	defer remove()

	err := db.InTx(context.Background(), func(ctx context.Context, tx store.Tx) error {
		err := tx.InTx(ctx, func(ctx context.Context, tx store.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1)`, "gift"); err != nil {
				return err
			}
			return errors.New("out of stock")
		})
		fmt.Println("no gift:", err)

		_, err = tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1)`, "book")
		return err
	})
	if err != nil {
		fmt.Println(err)
	}

	var orders string
	err = db.DB().QueryRow(`SELECT group_concat(id) FROM orders`).Scan(&orders)
	fmt.Println(orders, err)
	// Output:
	// no gift: out of stock
	// book <nil>
}

// Code that is handed only a context finds the transaction in it.
func ExampleTxFrom() {
	db, remove := openShop()
	defer remove()

	addOrder := func(ctx context.Context, id string) error {
		tx, ok := store.TxFrom(ctx)
		if !ok {
			return errors.New("no transaction")
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1)`, id)
		return err
	}
	fmt.Println(addOrder(context.Background(), "book"))
	fmt.Println(db.InTx(context.Background(), func(ctx context.Context, _ store.Tx) error { return addOrder(ctx, "book") }))
	// Output:
	// no transaction
	// <nil>
}
