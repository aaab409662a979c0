package main

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
)

func newRiver(ctx context.Context, e *env) (contender, error) {
	if e.store == onSQLite {
		db, err := openSQLite(e.dsn)
		if err != nil {
			return nil, err
		}
		return startRiver(ctx, e, &riverSQLite{db: db})
	}
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s%s&pool_max_conns=%d", e.dsn, peerPlanner, peerConnections(e)))
	if err != nil {
		return nil, err
	}
	return startRiver(ctx, e, riverPgx{pool})
}

type riverPgx struct{ pool *pgxpool.Pool }

func (s riverPgx) Driver() riverdriver.Driver[pgx.Tx] { return riverpgxv5.New(s.pool) }

func (s riverPgx) Tune(ctx context.Context) error {
	_, err := s.pool.Exec(ctx, `ALTER TABLE river_job ALTER args SET COMPRESSION lz4`)
	return err
}

func (s riverPgx) InTx(ctx context.Context, fn func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.pool, fn)
}

func (riverPgx) Exec(ctx context.Context, tx pgx.Tx, query string, args ...any) (int64, error) {
	tag, err := tx.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (s riverPgx) Close() error {
	s.pool.Close()
	return nil
}

type riverSQLite struct {
	db       *sql.DB
	prepared map[string]*sql.Stmt
}

func (s *riverSQLite) Driver() riverdriver.Driver[*sql.Tx] { return riversqlite.New(s.db) }

// Tune prepares the host's statements, which pgx does by itself.
func (s *riverSQLite) Tune(ctx context.Context) (err error) {
	s.prepared = map[string]*sql.Stmt{}
	for _, query := range []string{insertEffect, updateOrder} {
		if s.prepared[query], err = s.db.PrepareContext(ctx, query); err != nil {
			return err
		}
	}
	return nil
}

func (s *riverSQLite) InTx(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *riverSQLite) Exec(ctx context.Context, tx *sql.Tx, query string, args ...any) (int64, error) {
	return rowsAffected(tx.StmtContext(ctx, s.prepared[query]).ExecContext(ctx, args...))
}

func (s *riverSQLite) Close() error { return s.db.Close() }
