package integrations

import (
	"context"
	"database/sql"

	"github.com/tillhook/tillhook/store"
)

// SaveWithSQLC runs generated queries in a handler's transaction, which is a
// [DBTX] as it stands. To hand over a *sql.Tx of your own, call the store's Join.
func SaveWithSQLC(ctx context.Context, tx store.Tx, p Payment) error {
	return New(tx).CreatePayment(ctx, p)
}

// The rest has the shape of what sqlc generates for database/sql.

// DBTX is what the queries run on.
type DBTX interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// Queries has a method for each query.
type Queries struct{ db DBTX }

// New returns the queries on db.
func New(db DBTX) *Queries { return &Queries{db} }

// CreatePayment inserts a payment.
func (q *Queries) CreatePayment(ctx context.Context, p Payment) error {
	_, err := q.db.ExecContext(ctx, `INSERT INTO payments (id, amount) VALUES ($1, $2)`, p.ID, p.Amount)
	return err
}
