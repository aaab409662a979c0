// Coaching drills a marketplace that books coaching sessions, and prints the report.
// market.go is the business, and plan.go what it is held to.
//
//	go run ./examples/coaching [-json]
//
// It exits with 1 unless every item passed, and then keeps the trials' stores.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/tillhook/tillhook/reconcile/drill"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
)

func main() {
	asJSON := flag.Bool("json", false, "print the report as JSON, with every delivery")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *asJSON)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, asJSON bool) error {
	dir, err := os.MkdirTemp("", "coaching-drill-")
	if err != nil {
		return err
	}
	p, err := plan(func(ctx context.Context, name string) (store.Store, error) {
		return sqlite.Open(ctx, filepath.Join(dir, name+".db"), nil)
	})
	if err != nil {
		return err
	}
	report, err := drill.Run(ctx, p)
	if err != nil {
		return err
	}

	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		_, err = io.WriteString(out, report.Markdown())
	}
	if err != nil {
		return err
	}
	if err := report.Err(); err != nil {
		return fmt.Errorf("%w\nThe stores are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}
