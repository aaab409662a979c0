package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/sqlite"
)

func exec(t *testing.T, db *sql.DB, query string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), query)
	must(t, err)
}

func count(t *testing.T, db *sql.DB, table string) (n int) {
	t.Helper()
	must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+table).Scan(&n))
	return n
}

func refused(t *testing.T, err error, cure string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cure) {
		t.Errorf("got %v, want an error that mentions %q", err, cure)
	}
}

func TestReplicasCreateOneFileTogether(t *testing.T) {
	t.Parallel()
	for range 5 {
		path := file(t)
		var replicas sync.WaitGroup
		for range 6 {
			replicas.Go(func() {
				db, err := sqlite.Open(t.Context(), path, nil)
				if err == nil {
					err = db.Close()
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		replicas.Wait()
		if n := count(t, pool(t, path, 1), "tillhook_schema"); n != 1 {
			t.Errorf("%d installations", n)
		}
	}
}

func TestSkippedMigrationsAreTheHostsToApply(t *testing.T) {
	t.Parallel()
	host, skip := pool(t, file(t)+durable, 0), &sqlite.Config{SkipMigrations: true}
	_, err := sqlite.New(t.Context(), host, skip)
	refused(t, err, "apply the migrations")
	if n := count(t, host, "sqlite_schema"); n != 0 {
		t.Fatalf("%d objects were created", n)
	}
	for _, m := range sqlite.Migrations() {
		exec(t, host, m.SQL)
	}
	db, err := sqlite.New(t.Context(), host, skip)
	must(t, err)
	must(t, db.Close())
}

func TestNewerSchemaIsRefusedUnlessItIsReadable(t *testing.T) {
	t.Parallel()
	path := file(t)
	host := open(t, path).DB()
	exec(t, host, "UPDATE tillhook_schema SET version = 99")
	open(t, path)
	exec(t, host, "UPDATE tillhook_schema SET readable_by = 99")
	_, err := sqlite.Open(t.Context(), path, nil)
	refused(t, err, "upgrade Tillhook")
}

func TestPoolThatIsNotDurableIsRefused(t *testing.T) {
	t.Parallel()
	for _, dsn := range []string{
		":memory:",
		file(t) + "?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)",
		file(t) + "?_pragma=journal_mode(OFF)&_pragma=synchronous(FULL)",
	} {
		_, err := sqlite.New(t.Context(), pool(t, dsn, 0), nil)
		refused(t, err, "synchronous(FULL)")
	}
	for _, path := range []string{"", ":memory:", "file:shop.db?mode=memory"} {
		_, err := sqlite.Open(t.Context(), path, nil)
		refused(t, err, "not a file's path")
	}
}

func TestPathIsTakenLiterally(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "my shop #1 100% é&mode=memory.db")
	open(t, path)
	_, err := os.Stat(path)
	must(t, err)

	path = filepath.Join(t.TempDir(), "missing", "shop.db")
	_, err = sqlite.Open(t.Context(), path, nil)
	refused(t, err, path)
}

func TestHostGetsItsConnectionBackAsItWas(t *testing.T) {
	t.Parallel()
	host := pool(t, file(t)+durable, 1)
	db := over(t, host)
	exec(t, host, "CREATE TABLE notes (note text)")
	for range 2 { // before and after Close
		_ = db.InTx(t.Context(), func(ctx context.Context, tx store.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO notes VALUES ('lost')")
			return errors.Join(err, errors.New("undo"))
		})
		exec(t, host, "INSERT INTO notes VALUES ('kept')") // the store's commit hook would refuse this
		must(t, db.Close())
	}
	if n := count(t, host, "notes"); n != 2 {
		t.Errorf("%d notes, want 2", n)
	}
}
