// Package sqlstore is the store that PostgreSQL and SQLite share: the SQL, the
// transactions and the connections. A [Dialect] holds what truly differs.
package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Plan says when a statement's query plan may be kept.
type Plan int

// A plan that is cached while a table is empty would scan the table once it is full.
const (
	// AdHoc statements are planned each time.
	AdHoc Plan = iota
	// Fixed statements have only one possible plan.
	Fixed
	// Indexed statements may be cached where the planner is pinned to indexes.
	Indexed
)

// Statement is SQL for one row of arguments, $1 to $n. SQLite mostly runs it once
// for each row. PostgreSQL runs it once for all of them, by way of these marks:
//
//	{values}                   the rows, for an INSERT of $1 to $n in order
//	{from rows} {using rows}   where the rows join in; $n is then a row's column
//	{each col}                 col equals the row's $1
//	{any col}                  col equals any row's $1; other arguments are the first row's
//	{in(} … {)}                membership of a subquery, never planned as a join
//	{for …}                    a row lock, which SQLite's one writer does not need
//	{position}                 the function that finds a string in another
type Statement struct {
	SQL  string
	Plan Plan
	// Fenced statements fail with [store.ErrFenced] unless they change one row for each row of arguments.
	Fenced bool
	// Bulk statements take or return bodies, which travel best outside a script. One
	// that takes them has them as its last argument.
	Bulk bool
	// Discard marks a SELECT that is run for its locks.
	Discard bool
	// Commit marks the statement that commits.
	Commit bool
}

// Row is one row of arguments, each a [store.ID], []byte, string, int64 or bool.
type Row []any

// Step is a statement with its arguments. Without any it is run as it is.
type Step struct {
	*Statement
	Rows []Row
	// Scan reads the results, and may be called several times. Only the last
	// step of a run has one.
	Scan func(*sql.Rows) error
	// Added, in place of Scan, is told the id in $1 of each row that an INSERT did not skip.
	Added func(store.ID)
	// Merges means that it need not see the writes of the steps beside it that merge too.
	Merges bool
	// Pinned means that the planner is pinned to indexes while it runs.
	Pinned bool
}

// Querier is what *sql.Conn and *sql.Tx have in common.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// A Wire runs statements on one connection, or in one transaction of the host's.
type Wire interface {
	// Run runs the steps in order, in as few round trips as it can, and stops at
	// the first error. If a commit may have happened, that is [store.ErrUncertain].
	Run(ctx context.Context, steps []Step) error
	// Prepared returns a cached form of a host's statement, or nil if there is
	// none that is safe to use.
	Prepared(ctx context.Context, query string, returnsRows bool) *sql.Stmt
	// Forget drops a cached statement that has failed.
	Forget(query string)
	// Ended reports whether the database has ended the transaction, if it would
	// carry on without one.
	Ended(ctx context.Context) bool
	// Ready returns an error if open rows would make the next statement hang.
	Ready() error
}

// A Session is a connection that the store keeps for a while.
type Session interface {
	Wire
	Conn() *sql.Conn
	// Now reads the database's clock.
	Now(ctx context.Context) (time.Time, error)
	// Sever breaks the connection under a statement that ignores its context, if it can.
	Sever()
	// Detach undoes what the session did to its connection.
	Detach(ctx context.Context) error
}

// Mode is what a transaction is for.
type Mode int

// The modes.
const (
	Working Mode = iota // the host's statements, and ours beside them
	Writing             // ours alone, with the planner pinned
	Reading             // likewise
	Joined              // the host's own transaction
)

// A Dialect adapts the store to a database.
type Dialect interface {
	// Serial is [store.Store.Serial].
	Serial() bool
	// Connect takes a connection from db and refuses it unless its commits are durable.
	Connect(ctx context.Context, db *sql.DB) (Session, error)
	Join(tx *sql.Tx) Wire
	// Begin returns the SQL that opens a transaction.
	Begin(mode Mode, opts store.WorkOptions) string
	// Pin returns SQL that pins the planner to indexes within a transaction, and
	// SQL that undoes it. Both may be empty.
	Pin() (pin, unpin string)
	// Lock returns a statement that takes lock $1 until the transaction ends, and
	// one that selects whether it could do so at once. Both are nil if Serial.
	Lock() (wait, try *Statement)
	// Migrations returns the schema's steps, and Installed a query that counts
	// the tables named tillhook_schema.
	Migrations() []store.Migration
	Installed() Step
}

// A Broadcaster is a [Dialect] that can wake other processes.
type Broadcaster interface {
	// Announce says, without blocking, that a queue has work.
	Announce(queue string)
	// Listen passes on what others announce from now on. An empty queue means any.
	Listen(wake func(queue string))
}
