// Package timeshift wraps a store so that its clock can be moved on, which lets
// waits, leases and key windows pass without real waiting.
package timeshift

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Store is a store whose time runs ahead of its database's.
type Store struct {
	store.Store
	// Intercept, if it is set before the store is used, wraps the records of every transaction that can write.
	Intercept func(store.Records) store.Records

	ahead atomic.Int64
}

// Wrap returns db with a clock that starts at its own.
func Wrap(db store.Store) *Store { return &Store{Store: db} }

// Advance moves the clock on. Workers notice when they next poll.
func (s *Store) Advance(d time.Duration) { s.ahead.Add(int64(d.Truncate(time.Microsecond))) }

// Now implements [store.Store].
func (s *Store) Now() time.Time { return s.Store.Now().Add(time.Duration(s.ahead.Load())) }

// InTx implements [store.Store].
func (s *Store) InTx(ctx context.Context, fn func(context.Context, store.Tx) error) error {
	return s.Store.InTx(ctx, s.shift(fn))
}

// Work implements [store.Store].
func (s *Store) Work(ctx context.Context, opts store.WorkOptions, fn func(context.Context, store.Tx) error) error {
	return s.Store.Work(ctx, opts, s.shift(fn))
}

// Join implements [store.Store].
func (s *Store) Join(host *sql.Tx) store.Tx { return tx{s.Store.Join(host), s} }

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, fn func(context.Context, store.Records) error) error {
	return s.Store.Write(ctx, func(ctx context.Context, r store.Records) error { return fn(ctx, s.records(r)) })
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, fn func(context.Context, store.Reader) error) error {
	return s.Store.Read(ctx, func(ctx context.Context, r store.Reader) error { return fn(ctx, reader{r, s}) })
}

func (s *Store) shift(fn func(context.Context, store.Tx) error) func(context.Context, store.Tx) error {
	return func(ctx context.Context, inner store.Tx) error {
		shifted := tx{inner, s}
		return fn(store.WithTx(ctx, shifted), shifted)
	}
}

func (s *Store) records(r store.Records) store.Records {
	if r = (records{r, s}); s.Intercept != nil {
		return s.Intercept(r)
	}
	return r
}

type tx struct {
	store.Tx
	clock *Store
}

func (t tx) Records() store.Records { return t.clock.records(t.Tx.Records()) }

func (t tx) InTx(ctx context.Context, fn func(context.Context, store.Tx) error) error {
	return t.Tx.InTx(ctx, t.clock.shift(fn))
}

type records struct {
	store.Records
	clock *Store
}

func (r records) Now() time.Time { return r.clock.Now() }

type reader struct {
	store.Reader
	clock *Store
}

func (r reader) Now() time.Time { return r.clock.Now() }
