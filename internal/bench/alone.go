package main

import (
	"context"
	"strconv"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/store"
)

var benchScope = tillhook.Scope{Environment: tillhook.Test}

// median times n calls, one after another.
func median(name string, n int, call func(i int) error) (figure, error) {
	times := make([]time.Duration, n)
	for i := range times {
		start := time.Now()
		if err := call(i); err != nil {
			return figure{}, err
		}
		times[i] = time.Since(start)
	}
	return figure{name, quantile(times, 0.5) / float64(time.Microsecond)}, nil
}

// measureAlone times calls that each have a durable transaction to themselves.
func measureAlone(ctx context.Context, t *trial) (figures []figure, err error) {
	db := t.pipeline().db
	do := func(i int) error {
		key := idempotency.Key{Scope: benchScope, Subject: orderID(i), Action: "fulfil"}
		_, _, err := idempotency.Do(ctx, db, key, i, func(context.Context, store.Tx) (int, error) { return i, nil })
		return err
	}
	enqueue := func(i int) error {
		_, err := outbox.Enqueue(ctx, db, outbox.Operation{Scope: benchScope, Destination: "warehouse", Key: strconv.Itoa(i), Params: i})
		return err
	}
	for _, call := range []struct {
		name string
		run  func(int) error
	}{{"Do, first: µs", do}, {"Do, repeat: µs", do}, {"Enqueue: µs", enqueue}} {
		f, err := median(call.name, t.scaled(2000), call.run)
		if err != nil {
			return nil, err
		}
		figures = append(figures, f)
	}
	return figures, nil
}
