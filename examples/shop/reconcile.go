package main

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/reconcile"
)

// recovery says how events whose webhooks never came are fetched from Stripe. It is off while since is zero.
type recovery struct {
	api, key string
	since    time.Time
	every    time.Duration
}

func (r *recovery) define(flags *flag.FlagSet) {
	flags.StringVar(&r.api, "stripe-api", "https://api.stripe.com", "the `URL` of Stripe's API, for reconciliation")
	flags.DurationVar(&r.every, "reconcile-every", 15*time.Minute, "the time between two reconciliations; each stays that far behind the present, up to 5m")
	flags.Func("reconcile-since", "recover the events that Stripe has made since this RFC 3339 `time`; needs STRIPE_API_KEY", func(s string) (err error) {
		if r.since, err = time.Parse(time.RFC3339, strings.TrimSpace(s)); err != nil || r.since.IsZero() {
			return errors.New("give a time such as 2026-03-01T00:00:00Z")
		}
		return nil
	})
}

func (r recovery) check(given map[string]bool) error {
	switch {
	case r.since.IsZero() && (given["stripe-api"] || given["reconcile-every"]):
		return errors.New("add -reconcile-since, which turns recovery on, with the time when this shop began to take Stripe's events")
	case r.every <= 0:
		return errors.New("-reconcile-every must be above zero, such as 15m")
	case r.api == "":
		return errors.New("-stripe-api is empty; give a URL, or leave the flag out for Stripe's own")
	}
	return nil
}

// provider is nil if recovery is off.
func (r recovery) provider() (reconcile.Provider, error) {
	if r.since.IsZero() {
		return nil, nil
	}
	if r.key == "" {
		return nil, errors.New("set STRIPE_API_KEY to a test key that may read events, or leave -reconcile-since out")
	}
	stripe, err := reconcile.Stripe(reconcile.StripeConfig{APIKey: r.key, API: reconcile.API{BaseURL: r.api}})
	if err != nil {
		return nil, fmt.Errorf("STRIPE_API_KEY and -stripe-api: %w", err)
	}
	return stripe, nil
}

func (r recovery) reconciler(stripe reconcile.Provider, receiver *inbox.Receiver, meters metric.MeterProvider) (*reconcile.Reconciler, error) {
	// Whoever asks for frequent runs does not want each to stay five minutes behind.
	return reconcile.New(receiver, reconcile.Config{
		Provider: stripe, Since: r.since, Every: r.every, Settle: min(r.every, 5*time.Minute), MeterProvider: meters,
	})
}
