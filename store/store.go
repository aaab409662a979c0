// Package store defines Tillhook's records and the database that holds them.
//
// A host opens a [Store] with [github.com/tillhook/tillhook/store/postgres] or
// [github.com/tillhook/tillhook/store/sqlite], hands it to the other packages,
// and runs its own SQL through [Tx]. It seldom needs more than that.
//
// The rest is for Tillhook's packages and for reading their records. A store
// knows uniqueness, revisions, due times and locks; what a state means, and
// which comes next, is decided above it.
package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Errors that a store returns, wrapped.
var (
	// ErrNestedTx means that the store was used where a transaction is already
	// open in the context. The work would commit apart from that transaction on
	// PostgreSQL, and wait for it for ever on SQLite.
	ErrNestedTx = errors.New("store: a transaction is already open in this context; pass its Tx instead of the store")
	// ErrTxEnded means that a Tx was used after it, or the database, ended it.
	ErrTxEnded = errors.New("store: the transaction has ended")
	// ErrUncertain means that a commit may or may not have happened.
	ErrUncertain = errors.New("store: the commit's outcome is unknown")
	// ErrFenced means that a record was changed by someone else after it was read.
	ErrFenced = errors.New("store: the record has changed since it was read")
	// ErrNotFound means that no record has the given id.
	ErrNotFound = errors.New("store: no such record")
	// ErrClosed means that the store was used after Close.
	ErrClosed = errors.New("store: closed")
)

// A Transactor runs a function atomically. A [Store] does so in a new
// transaction, and a [Tx] under a savepoint.
type Transactor interface {
	// InTx keeps fn's writes if it returns nil, and undoes them if it returns an
	// error or panics. The context that fn receives carries the transaction.
	InTx(ctx context.Context, fn func(ctx context.Context, tx Tx) error) error
}

// Tx is an open transaction on the host's database. Its first four methods are
// the ones that sqlc, GORM and bun expect. It has no Commit: whoever opened it
// ends it, and from then on every method fails with [ErrTxEnded].
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)

	Transactor

	// Raw calls fn with the driver's connection, inside the transaction, as
	// [sql.Conn.Raw] does. A transaction from [Store.Join] has none to give.
	Raw(ctx context.Context, fn func(driverConn any) error) error

	// Records returns Tillhook's own records as this transaction sees them.
	Records() Records
}

// Store is a database that holds Tillhook's records beside the host's tables.
// It is safe for concurrent use. A method that opens a transaction fails with
// [ErrNestedTx] if the context already carries one.
type Store interface {
	Transactor

	// Join adopts a transaction that the host opened on the same database, and
	// will commit or roll back itself. On SQLite, stop at a prepared statement's first
	// error: if that ended the host's transaction, running it again commits at once.
	Join(tx *sql.Tx) Tx

	// DB returns a pool for the host's own queries outside a transaction.
	DB() *sql.DB

	// Work is InTx with options, for running handlers. Like InTx, it never takes
	// the connections, or the turn, that Write needs.
	Work(ctx context.Context, opts WorkOptions, fn func(ctx context.Context, tx Tx) error) error

	// Write runs fn in a short transaction that touches Tillhook's records only.
	Write(ctx context.Context, fn func(ctx context.Context, r Records) error) error

	// Read runs fn on one snapshot of Tillhook's records.
	Read(ctx context.Context, fn func(ctx context.Context, r Reader) error) error

	// Now is the database's time, in whole microseconds.
	Now() time.Time

	// Due reports when each queue next has a job to claim: the zero time for now.
	// A queue with nothing ahead is left out. It is cheap enough to poll.
	Due(ctx context.Context, queues []string) (map[string]time.Time, error)

	// Watch calls wake, which must not block, when a queue may have a new job.
	// It is a hint that makes polling prompt, and may be lost.
	Watch(queue string, wake func()) (stop func())

	// Serial reports whether the database has one writer at a time.
	Serial() bool

	// SchemaVersion is the last [Migration] that had been applied when the store was opened.
	SchemaVersion() int

	// Close releases the store's connections. It leaves a host's pool open.
	Close() error
}

// WorkOptions shape a transaction of handlers. The zero value is [Transactor.InTx].
type WorkOptions struct {
	// Timeout makes the server end the transaction if one statement, or a pause
	// between two, takes longer, so that a frozen process loses its locks.
	Timeout time.Duration
	// LockTimeout fails a statement that waits longer for a lock.
	LockTimeout time.Duration
	// Optimistic lets the store assume that an operation caused by a new effect
	// is new too. If it is not, the next read or the commit ends the transaction
	// with [ErrFenced], and the caller runs the work again without this option.
	Optimistic bool
}
