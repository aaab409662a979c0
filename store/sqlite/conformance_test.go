package sqlite_test

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
	"github.com/tillhook/tillhook/store/storetest"
)

const durable = "?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t *testing.T) string { return filepath.Join(t.TempDir(), "shop.db") }

func pool(t *testing.T, dsn string, conns int) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", dsn)
	must(t, err)
	db.SetMaxOpenConns(conns)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func open(t *testing.T, path string) store.Store {
	t.Helper()
	db, err := sqlite.Open(t.Context(), path, nil)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func over(t *testing.T, host *sql.DB) store.Store {
	t.Helper()
	db, err := sqlite.New(t.Context(), host, nil)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, fresh := range map[string]func(*testing.T) store.Store{
		"Open":          func(t *testing.T) store.Store { return open(t, file(t)) },
		"New":           func(t *testing.T) store.Store { return over(t, pool(t, file(t)+durable, 0)) },
		"OneConnection": func(t *testing.T) store.Store { return over(t, pool(t, file(t)+durable, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, fresh)
		})
	}
}
