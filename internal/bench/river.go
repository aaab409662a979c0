package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivermigrate"
)

// riverPeer does the job with two kinds of River job: one for each event, unique
// by the event's id, which inserts one for its shipment in its own transaction.
type riverPeer[Tx any] struct {
	http.Handler
	riverStore[Tx]
	env    *env
	client *river.Client[Tx]
}

// riverStore is what differs between River's drivers.
type riverStore[Tx any] interface {
	Driver() riverdriver.Driver[Tx]
	// Tune runs after River's migrations.
	Tune(ctx context.Context) error
	InTx(ctx context.Context, fn func(Tx) error) error
	// Exec returns the number of rows affected.
	Exec(ctx context.Context, tx Tx, query string, args ...any) (int64, error)
	Close() error
}

// eventArgs holds the body as a string, which is far cheaper for River's index
// on arguments than the same JSON as an object.
type eventArgs struct {
	ID   string `json:"id" river:"unique"`
	Body string `json:"body"`
}

type shipArgs shipment

func (eventArgs) Kind() string { return "event" }
func (shipArgs) Kind() string  { return "ship" }

const riverWorkers = 1000

func startRiver[Tx any](ctx context.Context, e *env, store riverStore[Tx]) (_ contender, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, store.Close())
		}
	}()
	r := &riverPeer[Tx]{riverStore: store, env: e}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	migrator, err := rivermigrate.New(store.Driver(), &rivermigrate.Config{Logger: logger})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	if _, err := e.observer.ExecContext(ctx, peerEffects); err != nil {
		return nil, err
	}
	if err := store.Tune(ctx); err != nil {
		return nil, err
	}

	queue := river.QueueConfig{MaxWorkers: cmp.Or(e.workers, riverWorkers)}
	config := &river.Config{
		FetchCooldown:     50 * time.Millisecond,
		FetchPollInterval: 50 * time.Millisecond,
		JobTimeout:        -1,
		Logger:            logger,
		Queues:            map[string]river.QueueConfig{"event": queue, "ship": queue},
		Workers:           river.NewWorkers(),
	}
	// A fetch brings at most MaxWorkers jobs, so few workers need frequent fetches.
	if e.latency || queue.MaxWorkers < riverWorkers {
		config.FetchCooldown, config.FetchPollInterval = time.Millisecond, 5*time.Millisecond
	}
	river.AddWorker(config.Workers, river.WorkFunc(r.handle))
	river.AddWorker(config.Workers, river.WorkFunc(r.ship))
	if r.client, err = river.NewClient(store.Driver(), config); err != nil {
		return nil, err
	}
	r.Handler = peerReceiver(e, func(ctx context.Context, id string, body []byte) error {
		_, err := r.client.Insert(ctx, eventArgs{ID: id, Body: string(body)},
			&river.InsertOpts{Queue: "event", UniqueOpts: river.UniqueOpts{ByArgs: true}})
		return err
	})
	return r, nil
}

// handle leaves its job to River's batch completer: the effect key makes a rerun harmless.
func (r *riverPeer[Tx]) handle(ctx context.Context, job *river.Job[eventArgs]) error {
	ctx = context.WithoutCancel(ctx)
	p, err := decodePayment([]byte(job.Args.Body))
	if err != nil {
		return err
	}
	r.env.shop.think()
	return r.InTx(ctx, func(tx Tx) error {
		if added, err := r.Exec(ctx, tx, insertEffect, p.effectKey()); err != nil || added == 0 {
			return err
		}
		if _, err := r.Exec(ctx, tx, updateOrder, p.Amount, p.Metadata.OrderID); err != nil {
			return err
		}
		_, err := r.client.InsertTx(ctx, tx, shipArgs(p.shipment()), &river.InsertOpts{Queue: "ship"})
		return err
	})
}

// ship's attempt was recorded when River fetched the job. Its receipt is the job's output.
func (r *riverPeer[Tx]) ship(ctx context.Context, job *river.Job[shipArgs]) error {
	err := river.RecordOutput(ctx, r.env.shop.ship(shipment(job.Args)))
	if err != nil || !r.env.latency {
		return err
	}
	// The batch completer would sit on a lone job for up to a quarter of a second.
	return r.InTx(ctx, func(tx Tx) error {
		_, err := river.JobCompleteTx[riverdriver.Driver[Tx]](ctx, tx, job)
		return err
	})
}

func (r *riverPeer[Tx]) work(ctx context.Context) error {
	uncancelled := context.WithoutCancel(ctx)
	if err := r.client.Start(uncancelled); err != nil {
		return err
	}
	<-ctx.Done()
	return r.client.Stop(uncancelled)
}

func (r *riverPeer[Tx]) events(ctx context.Context) (int, error) {
	return r.env.count(ctx, `SELECT count(*) FROM river_job WHERE kind = 'event'`)
}

func (r *riverPeer[Tx]) receipts(ctx context.Context) (int, error) {
	return r.env.count(ctx, `SELECT count(metadata ->> 'output') FROM river_job WHERE kind = 'ship' AND state = 'completed'`)
}

func (r *riverPeer[Tx]) close() error { return r.Close() }
