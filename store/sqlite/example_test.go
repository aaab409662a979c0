package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tillhook/tillhook/store/sqlite"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	db, err := sqlite.Open(context.Background(), filepath.Join(dir, "shop.db"), nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer db.Close()

	// The host's tables live in the same file, so that they commit with Tillhook's.
	_, err = db.DB().Exec(`CREATE TABLE orders (id text PRIMARY KEY)`)
	fmt.Println(err)
	// Output: <nil>
}

func ExampleNew() {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+
		"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=busy_timeout(5000)&_txlock=immediate")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer pool.Close()

	db, err := sqlite.New(context.Background(), pool, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	db.Close()
	fmt.Println("the pool is still open:", pool.Ping() == nil)
	// Output: the pool is still open: true
}
