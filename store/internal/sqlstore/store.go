package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Config assembles a store.
type Config struct {
	Dialect Dialect
	// DB is the pool that hosts see. Sessions is where the store gets its own
	// connections, and is the same pool if Borrowed.
	DB, Sessions *sql.DB
	Borrowed     bool
	// Conns is the most connections to use. A serial database writes on one, and reads on these.
	Conns          int
	SkipMigrations bool
	// OnClose runs once the store's connections are released.
	OnClose func() error
}

// Store implements [store.Store].
type Store struct {
	dialect      Dialect
	db           *sql.DB
	clock        clock
	hub          hub
	installation string
	version      int
	salt         int64 // keeps the locks of two installations in one database apart
	lockLane     *deferred
	close        func() error

	writers, readers *pool
	// Work and Read pass these before they queue for a connection, so that they
	// can neither fill the pool nor stand in numbers ahead of a Write.
	working, reading semaphore
}

// New checks the database, brings its schema up to date and returns the store.
// If it fails, it calls OnClose.
func New(ctx context.Context, cfg Config) (store.Store, error) {
	s := &Store{dialect: cfg.Dialect, db: cfg.DB}
	s.hub = hub{watchers: map[*func()]string{}, expected: map[string]bool{}}
	s.hub.remote, _ = cfg.Dialect.(Broadcaster)

	newPool := func(size int) *pool {
		return &pool{db: cfg.Sessions, dialect: cfg.Dialect, clock: &s.clock, borrowed: cfg.Borrowed, slots: make(semaphore, size)}
	}
	s.readers = newPool(cfg.Conns)
	if s.Serial() {
		s.writers, s.working, s.reading = newPool(1), make(semaphore, 1), make(semaphore, cfg.Conns)
	} else {
		reserved := max(1, min(cfg.Conns/2, 4))
		s.writers, s.working, s.reading = s.readers, make(semaphore, cfg.Conns-reserved), make(semaphore, max(1, reserved/2))
	}
	if wait, _ := s.dialect.Lock(); wait != nil {
		s.lockLane = &deferred{Statement: *wait, phase: lockLanes}
	}
	s.close = sync.OnceValue(func() error {
		s.writers.close()
		s.readers.close()
		return cfg.OnClose()
	})

	if err := s.install(ctx, !cfg.SkipMigrations); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.salt = store.NewID(s.installation).Int64()
	return s, nil
}

// InTx implements [store.Transactor].
func (s *Store) InTx(ctx context.Context, fn func(context.Context, store.Tx) error) error {
	return s.Work(ctx, store.WorkOptions{}, fn)
}

// Work implements [store.Store].
func (s *Store) Work(ctx context.Context, opts store.WorkOptions, fn func(context.Context, store.Tx) error) error {
	return s.transact(ctx, Working, opts, func(t *tx) error { return fn(t.ctx, t) })
}

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, fn func(context.Context, store.Records) error) error {
	return s.transact(ctx, Writing, store.WorkOptions{}, func(t *tx) error { return fn(t.ctx, records{t}) })
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, fn func(context.Context, store.Reader) error) error {
	return s.transact(ctx, Reading, store.WorkOptions{}, func(t *tx) error { return fn(t.ctx, records{t}) })
}

func (s *Store) transact(ctx context.Context, mode Mode, opts store.WorkOptions, fn func(*tx) error) error {
	if open, ok := store.TxFrom(ctx); ok && s.holds(open) {
		return store.ErrNestedTx
	}
	from, gate := s.writers, s.working
	switch mode {
	case Reading:
		from, gate = s.readers, s.reading
	case Writing:
		gate = nil
	case Working, Joined:
	}
	leave := func() {}
	if gate != nil {
		if err := gate.acquire(ctx); err != nil {
			return err
		}
		leave = gate.release
	}
	session, err := from.get(ctx)
	if err != nil {
		leave()
		return fmt.Errorf("store: connect: %w", err)
	}
	t := &tx{store: s, mode: mode, opts: opts, wire: session, querier: session.Conn(), session: session}
	t.release = func(broken bool) {
		from.put(session, broken)
		leave()
	}
	return t.run(ctx, fn)
}

// holds reports whether open, however it is wrapped, is a live transaction of this store.
func (s *Store) holds(open store.Tx) bool {
	if t, ok := open.(*tx); ok {
		return t.store == s && !t.over.Load()
	}
	return open.Records().Installation() == s.installation
}

// Join implements [store.Store].
func (s *Store) Join(host *sql.Tx) store.Tx {
	return &tx{store: s, mode: Joined, wire: s.dialect.Join(host), querier: host, begun: true}
}

// DB implements [store.Store].
func (s *Store) DB() *sql.DB { return s.db }

// Now implements [store.Store].
func (s *Store) Now() time.Time { return s.clock.now() }

// Watch implements [store.Store].
func (s *Store) Watch(queue string, wake func()) (stop func()) { return s.hub.watch(queue, wake) }

// Serial implements [store.Store].
func (s *Store) Serial() bool { return s.dialect.Serial() }

// SchemaVersion implements [store.Store].
func (s *Store) SchemaVersion() int { return s.version }

// Close implements [store.Store].
func (s *Store) Close() error { return s.close() }

// withCause makes a failure that follows the end of ctx say why ctx ended,
// which drivers hide behind errors of their own.
func withCause(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil || errors.Is(err, cause):
		return err
	case err == nil:
		return cause
	}
	return fmt.Errorf("%w: %w", cause, err)
}
