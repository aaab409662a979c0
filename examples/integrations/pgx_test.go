package integrations

import (
	"crypto/rand"
	"database/sql"
	"testing"

	"github.com/tillhook/tillhook/internal/pgtest"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/postgres"
	"github.com/tillhook/tillhook/store/storetest"
)

func TestTheStoreKeepsItsContractsOnPgx(t *testing.T) {
	conform(t, pgtest.DSN(t))
}

func TestTheStoreKeepsItsContractsOnPgxBehindPgBouncer(t *testing.T) {
	// By default pgx names its statements, which PgBouncer follows only from version 1.21.
	conform(t, pgtest.PgBouncer(t, pgtest.DSN(t))+"&default_query_exec_mode=exec")
}

func conform(t *testing.T, dsn string) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Store {
		pool, err := sql.Open("pgx", dsn)
		must(t, err)
		t.Cleanup(func() { pool.Close() })
		db, err := postgres.New(t.Context(), pool, &postgres.Config{Schema: "s" + rand.Text()[:12]})
		must(t, err)
		return db
	})
}
