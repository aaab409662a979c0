package integrations

import (
	"context"
	"database/sql"
	"fmt"

	"gorm.io/gorm"

	"github.com/tillhook/tillhook/store"
)

// GORMIn returns a session whose queries run in a handler's transaction. For a
// nested transaction use tx.InTx, as the session's Transaction method fails.
func GORMIn(ctx context.Context, orm *gorm.DB, tx store.Tx) *gorm.DB {
	// Without Context the session shares its Statement with orm, and the next
	// line would redirect every query in the process.
	session := orm.Session(&gorm.Session{Context: ctx, NewDB: true, SkipDefaultTransaction: true})
	session.Statement.ConnPool = tx
	return session
}

// JoinGORM hands a transaction of GORM's to idempotency.Do or outbox.Enqueue.
func JoinGORM(db store.Store, tx *gorm.DB) (store.Tx, error) {
	pool := tx.Statement.ConnPool
	if prepared, ok := pool.(*gorm.PreparedStmtTX); ok {
		pool = prepared.Tx
	}
	sqlTx, ok := pool.(*sql.Tx)
	if !ok {
		return nil, fmt.Errorf("a %T is no transaction; pass the handle that Transaction gives its function", pool)
	}
	return db.Join(sqlTx), nil
}
