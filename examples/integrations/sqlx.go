package integrations

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/tillhook/tillhook/store"
)

// SaveWithSQLX uses sqlx's named parameters and struct scans in a handler's
// transaction. They are called as functions, since only sqlx can make a *sqlx.Tx.
func SaveWithSQLX(ctx context.Context, tx store.Tx, p Payment) (saved []Payment, err error) {
	query, args, err := sqlx.BindNamed(sqlx.DOLLAR, `INSERT INTO payments (id, amount) VALUES (:id, :amount) RETURNING id, amount`, p)
	if err != nil {
		return nil, err
	}
	rows, err := tx.QueryContext(ctx, query, args...) //nolint:rowserrcheck // StructScan returns rows.Err
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	err = sqlx.StructScan(rows, &saved)
	return saved, err
}

// JoinSQLX hands a transaction of sqlx's to idempotency.Do or outbox.Enqueue.
func JoinSQLX(db store.Store, tx *sqlx.Tx) store.Tx { return db.Join(tx.Tx) }
