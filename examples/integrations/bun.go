package integrations

import (
	"context"

	"github.com/uptrace/bun"

	"github.com/tillhook/tillhook/store"
)

// SaveWithBun writes in a handler's transaction. Every query needs its Conn: one
// without it commits on its own.
func SaveWithBun(ctx context.Context, orm *bun.DB, tx store.Tx, p Payment) error {
	_, err := orm.NewInsert().Conn(tx).Model(&p).Exec(ctx)
	return err
}

// JoinBun hands a transaction of bun's to idempotency.Do or outbox.Enqueue.
func JoinBun(db store.Store, tx bun.Tx) store.Tx { return db.Join(tx.Tx) }
