// Shop is a small backend that takes Stripe's webhooks and ships each paid order once.
//
// Without flags it plays five mishaps against itself and reports what became of
// each. With -serve it keeps running, in the test environment:
//
//	STRIPE_WEBHOOK_SECRET=whsec_... go run ./examples/shop -serve
//
//	POST /orders              {"id": "1001", "amount": 2500, "currency": "usd"}
//	GET  /orders/{id}         {"id": "1001", "status": "paid", "refunded": 0}
//	POST /orders/{id}/cancel
//	POST /webhooks/stripe     payment_intent.* and refund.*, with metadata.order_id
//
// shop.go wires Tillhook in and payments.go has the webhook handlers. orders.go
// and api.go are the shop's own tables and endpoints.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Getenv, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, getenv func(string) string, out io.Writer) error {
	opts, err := parseFlags(args, out)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return nil
	case err != nil:
		return err
	case !opts.serve:
		return demoOnSQLite(ctx, out)
	}

	if opts.secret = getenv("STRIPE_WEBHOOK_SECRET"); opts.secret == "" {
		return errors.New(`set STRIPE_WEBHOOK_SECRET to the endpoint's signing secret, which "stripe listen" prints`)
	}
	listener, err := net.Listen("tcp", opts.addr)
	if err != nil {
		return fmt.Errorf("-addr: %w", err)
	}
	defer listener.Close()
	if opts.warehouse == "" {
		builtIn := startWarehouse()
		defer builtIn.Close()
		opts.warehouse = builtIn.URL
	}
	s, err := newShop(ctx, opts)
	if err != nil {
		return err
	}
	defer s.db.Close()
	fmt.Fprintf(out, "listening on http://%s\n", listener.Addr())
	return s.serve(ctx, listener)
}

func parseFlags(args []string, help io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("shop", flag.ContinueOnError)
	flags.SetOutput(io.Discard) // main reports the error, once
	flags.BoolVar(&opts.serve, "serve", false, "keep running instead of playing the demo; needs STRIPE_WEBHOOK_SECRET")
	flags.StringVar(&opts.addr, "addr", "127.0.0.1:8080", "the `address` to listen on")
	flags.StringVar(&opts.db, "db", "shop.db", "a SQLite `file`, or a postgres:// URL")
	flags.StringVar(&opts.warehouse, "warehouse", "", "the `URL` that shipments are posted to (default: a built-in one that ships nothing)")
	flags.DurationVar(&opts.keyWindow, "warehouse-key-window", 0,
		"how long the warehouse remembers an Idempotency-Key; with 0s, a shipment whose reply is lost is held (default 24h for the built-in warehouse, 0s for any other)")

	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		flags.SetOutput(help)
		flags.Usage()
		return opts, err
	} else if err != nil {
		return opts, fmt.Errorf("%w; -h lists the flags", err)
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	delete(given, "serve")

	switch {
	case flags.NArg() > 0:
		return opts, errors.New("it takes only flags, such as -serve; -h lists them")
	case !opts.serve && len(given) > 0:
		return opts, errors.New("the demo takes no flags; add -serve")
	case opts.addr == "":
		return opts, errors.New("-addr is empty; give a host and a port, such as 127.0.0.1:8080")
	case given["warehouse"] && opts.warehouse == "":
		return opts, errors.New("-warehouse is empty; give a URL, or leave the flag out for the built-in warehouse")
	case opts.keyWindow < 0:
		return opts, errors.New("-warehouse-key-window is negative; use 0s for a warehouse that keeps no keys")
	case opts.warehouse == "" && !given["warehouse-key-window"]:
		opts.keyWindow = builtInKeyWindow
	}
	return opts, nil
}
