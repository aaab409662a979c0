// Package sqlite keeps Tillhook's records in a SQLite file, through
// modernc.org/sqlite, which needs no C compiler.
//
// SQLite has one writer at a time. The store queues its writers itself, with
// acknowledgements first, so make the host's own writes through
// [store.Transactor.InTx] where you can: writes through another pool have to
// poll for the lock.
package sqlite

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // registers the driver

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// Config adjusts a store. Nil means the defaults.
type Config struct {
	// SkipMigrations leaves the schema to the host's own tool, which gets its SQL
	// from [Migrations]. The store then refuses to open a schema that is behind.
	SkipMigrations bool
}

const (
	settings = "_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)" +
		"&_pragma=temp_store(MEMORY)&_pragma=cache_size(-16384)&_pragma=wal_autocheckpoint(10000)"
	readers = 4
)

// Open opens the database file at path, creating it if need be.
func Open(ctx context.Context, path string, cfg *Config) (store.Store, error) {
	if path == "" || path == ":memory:" || strings.HasPrefix(path, "file:") {
		return nil, fmt.Errorf("sqlite: %q is not a file's path; pass one, or open a pool yourself and use New", path)
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("sqlite: %w", err)
	}
	dsn := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/"), RawQuery: settings}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, fmt.Errorf("sqlite: %w", err)
	}
	s, err := build(ctx, db, cfg, false, db.Close)
	if err != nil {
		return nil, fmt.Errorf("sqlite: %s: %w", path, err)
	}
	return s, nil
}

// New keeps the records in the host's own pool, which it never closes. The
// pool's connections must use journal_mode(WAL) and synchronous(FULL), without
// which an acknowledged webhook could be lost with the power.
func New(ctx context.Context, db *sql.DB, cfg *Config) (store.Store, error) {
	if db == nil {
		return nil, errors.New("sqlite: the pool is nil")
	}
	return build(ctx, db, cfg, true, func() error { return nil })
}

func build(ctx context.Context, db *sql.DB, cfg *Config, borrowed bool, onClose func() error) (store.Store, error) {
	return sqlstore.New(ctx, sqlstore.Config{
		Dialect:        dialect{},
		DB:             db,
		Sessions:       db,
		Borrowed:       borrowed,
		Conns:          readers,
		SkipMigrations: cfg != nil && cfg.SkipMigrations,
		OnClose:        onClose,
	})
}

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations returns the schema as plain SQL, for hosts that set [Config.SkipMigrations].
func Migrations() []store.Migration { return sqlstore.Migrations(migrations, "") }
