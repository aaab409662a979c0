// Package postgres keeps Tillhook's records in PostgreSQL 14 or later.
//
// [Open] connects through lib/pq. [New] uses the host's own pool, on lib/pq or
// on pgx's database/sql driver. Both work behind PgBouncer in transaction mode:
// the store prepares statements, and listens for wake-ups, only on connections
// that it has found to reach the server directly.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/lib/pq"

	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// Config adjusts a store. Nil means the defaults.
type Config struct {
	// Schema holds the tables, whose names all start with tillhook_, and is
	// created if need be. The default is the connection's current schema,
	// usually public. The search path is never changed.
	Schema string

	// SkipMigrations leaves the schema to the host's own tool, which gets its SQL
	// from [Migrations]. The store then refuses to open a schema that is behind.
	SkipMigrations bool

	// MaxConns is the most connections that the store uses at once. Up to four
	// are kept for acknowledgements and claims, and the rest bound how many
	// handlers can be in a transaction. The default is 20, or three quarters of
	// a host's pool if that is less. The least is 2.
	MaxConns int

	// Listen is a DSN that reaches the server directly, on which the store hears
	// at once of work that other processes add. Without one they find it by
	// polling. [Open] defaults to its own DSN, unless that leads to a pooler.
	Listen string
}

const (
	defaultConns   = 20
	connectTimeout = 10 * time.Second
)

// Open connects to the database at dsn, a postgres:// URL or key=value pairs.
func Open(ctx context.Context, dsn string, cfg *Config) (store.Store, error) {
	settings, err := pq.NewConfig(dsn)
	if err != nil {
		// The driver's error may quote the DSN, password and all.
		return nil, errors.New("postgres: the DSN is not valid; check its settings, and percent-encode a password in a URL")
	}
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, connectTimeout)
	connector, err := pq.NewConnectorConfig(settings)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	connector.Dialer(dialer{})
	db, sessions := sql.OpenDB(connector), sql.OpenDB(connector)
	sessions.SetMaxIdleConns(0) // the store keeps them, and must see each one dialled
	return build(ctx, db, sessions, dsn, cfg, func() error { return errors.Join(sessions.Close(), db.Close()) })
}

// New keeps the records in the host's own pool, which it never closes. It
// refuses a pool whose commits are not durable.
func New(ctx context.Context, db *sql.DB, cfg *Config) (store.Store, error) {
	if db == nil {
		return nil, errors.New("postgres: the pool is nil")
	}
	return build(ctx, db, db, "", cfg, func() error { return nil })
}

func build(ctx context.Context, db, sessions *sql.DB, dsn string, given *Config, closePools func() error) (store.Store, error) {
	cfg := *cmp.Or(given, &Config{})
	conns, err := cfg.conns(sessions.Stats().MaxOpenConnections)
	var d *dialect
	if err == nil {
		d, err = newDialect(ctx, sessions, cfg.Schema)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("postgres: %w", err), context.Cause(ctx), closePools())
	}
	if cfg.Listen == "" && d.direct {
		cfg.Listen = dsn
	}
	d.broadcaster = newBroadcaster(db, cfg.Listen, d.schema)
	return sqlstore.New(ctx, sqlstore.Config{
		Dialect:        d,
		DB:             db,
		Sessions:       sessions,
		Borrowed:       db == sessions,
		Conns:          conns,
		SkipMigrations: cfg.SkipMigrations,
		OnClose: func() error {
			d.close()
			return closePools()
		},
	})
}

// conns checks c and returns how many connections to use from a pool of the given size, zero being unlimited.
func (c Config) conns(pool int) (int, error) {
	const maxIdentifier = 63
	if err := text.Check("Schema", c.Schema, maxIdentifier); err != nil {
		return 0, err
	}
	conns := cmp.Or(c.MaxConns, defaultConns)
	if pool > 0 {
		conns = min(conns, cmp.Or(c.MaxConns, pool-pool/4), pool)
	}
	if conns < 2 {
		return 0, errors.New("the store needs 2 connections, so that a handler cannot stop acknowledgements; raise MaxConns or the pool's limit")
	}
	return conns, nil
}

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations returns the schema as plain SQL, for hosts that set
// [Config.SkipMigrations]. A schema that is named must exist when they run.
func Migrations(schema string) []store.Migration {
	return sqlstore.Migrations(migrations, qualifier(schema))
}

func qualifier(schema string) string {
	if schema == "" {
		return ""
	}
	return pq.QuoteIdentifier(schema) + "."
}
