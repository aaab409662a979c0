package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/tillhook/tillhook/store/postgres"
)

func ExampleOpen() {
	db, err := postgres.Open(context.Background(), os.Getenv("DATABASE_URL"), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
}

// The store can share the host's pool, and keep its tables in a schema of their own.
func ExampleNew() {
	pool, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db, err := postgres.New(context.Background(), pool, &postgres.Config{
		Schema: "tillhook",
		Listen: os.Getenv("DIRECT_DATABASE_URL"), // optional: hear at once of other replicas' work
	})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
}

// A host that sets SkipMigrations writes these files into its own tool's folder.
func ExampleMigrations() {
	first := postgres.Migrations("tillhook")[0]
	fmt.Println(first.Version, first.Name)
	// Output: 1 0001_tillhook.sql
}
