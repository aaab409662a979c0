package integrations

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/postgres"
)

// OpenOnPgxPool keeps Tillhook's records in the host's pool. database/sql cannot
// see the pool's size, so the store is told its share, which must be 2 or more.
func OpenOnPgxPool(ctx context.Context, pool *pgxpool.Pool) (store.Store, error) {
	size := int(pool.Config().MaxConns)
	return postgres.New(ctx, stdlib.OpenDBFromPool(pool), &postgres.Config{MaxConns: size - size/4})
}

// WithPgx gives fn the pgx connection that tx is open on, for native queries,
// batches, COPY, or what sqlc generates for pgx. fn must not use tx, begin or end
// a transaction, or keep conn.
//
// A pgx.Tx cannot be joined. Outside a handler, open the transaction with the
// store's InTx and call this.
func WithPgx(ctx context.Context, tx store.Tx, fn func(conn *pgx.Conn) error) error {
	return tx.Raw(ctx, func(driverConn any) error { return fn(driverConn.(*stdlib.Conn).Conn()) })
}
