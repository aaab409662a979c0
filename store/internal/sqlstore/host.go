package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tillhook/tillhook/store"
)

// Records implements [store.Tx].
func (t *tx) Records() store.Records { return records{t} }

// host runs one of the host's statements, through its prepared form if there is one.
func (t *tx) host(ctx context.Context, query string, cache, returnsRows bool, run func(context.Context, *sql.Stmt) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return err
	}
	if endsTx(query) {
		t.fail(errHostEnds)
		return t.ended
	}
	ctx = t.bound(ctx)
	if err := t.sendLocked(ctx, nil); err != nil {
		return err
	}
	var stmt *sql.Stmt
	// The columns of a * change with the host's migrations, which a prepared statement cannot follow.
	if cache && !strings.Contains(query, "*") {
		stmt = t.wire.Prepared(ctx, query, returnsRows)
	}
	err := run(ctx, stmt)
	if err != nil {
		t.wire.Forget(query)
		return t.explain(ctx, err)
	}
	return nil
}

// ExecContext implements [store.Tx].
func (t *tx) ExecContext(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	err = t.host(ctx, query, len(args) > 0, false, func(ctx context.Context, stmt *sql.Stmt) (err error) {
		// The host's own savepoints must cover the writes that were put off.
		if startsWith(query, "SAVEPOINT") {
			if err := t.sendLocked(ctx, t.flush()); err != nil {
				return err
			}
		}
		if result, err = Exec(ctx, t.querier, stmt, query, args); err == nil && startsWith(query, "ROLLBACK") {
			t.writes = t.writes[:t.written]
		}
		return err
	})
	return result, err
}

var errHostEnds = errors.New("a Tx takes no COMMIT or ROLLBACK; return nil or an error instead")

// endsTx reports whether a statement would part the host's writes from their
// bookkeeping, and leave those that follow outside any transaction.
func endsTx(query string) bool {
	if startsWith(query, "ROLLBACK") {
		return !slices.Contains(strings.Fields(strings.ToUpper(query)), "TO")
	}
	return startsWith(query, "COMMIT") || startsWith(query, "END") || startsWith(query, "ABORT")
}

// startsWith reports whether a statement, after any comments, starts with the keyword.
func startsWith(query, keyword string) bool {
	for {
		switch query = strings.TrimSpace(query); {
		case strings.HasPrefix(query, "--"):
			_, query, _ = strings.Cut(query, "\n")
		case strings.HasPrefix(query, "/*"):
			_, query, _ = strings.Cut(query, "*/")
		default:
			return len(query) >= len(keyword) && strings.EqualFold(query[:len(keyword)], keyword)
		}
	}
}

// QueryContext implements [store.Tx].
func (t *tx) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	err = t.host(ctx, query, len(args) > 0, true, func(ctx context.Context, stmt *sql.Stmt) (err error) {
		if stmt != nil {
			rows, err = stmt.QueryContext(ctx, args...) //nolint:rowserrcheck,sqlclosecheck // the caller's
		} else {
			rows, err = t.querier.QueryContext(ctx, query, args...) //nolint:rowserrcheck,sqlclosecheck // the caller's
		}
		if err == nil {
			t.track(rows)
		}
		return err
	})
	return rows, err
}

// QueryRowContext implements [store.Tx].
func (t *tx) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	err := t.host(ctx, query, len(args) > 0, true, func(ctx context.Context, stmt *sql.Stmt) error {
		if stmt != nil {
			row = stmt.QueryRowContext(ctx, args...)
		} else {
			row = t.querier.QueryRowContext(ctx, query, args...)
		}
		return row.Err()
	})
	if err != nil {
		return failedRow(ctx, err)
	}
	return row
}

// PrepareContext implements [store.Tx].
func (t *tx) PrepareContext(ctx context.Context, query string) (stmt *sql.Stmt, err error) {
	err = t.host(ctx, query, false, false, func(ctx context.Context, _ *sql.Stmt) (err error) {
		if stmt, err = t.querier.PrepareContext(ctx, query); err == nil { //nolint:sqlclosecheck // the caller's
			t.track(stmt)
			t.prepared = true
		}
		return err
	})
	return stmt, err
}

// Raw implements [store.Tx].
func (t *tx) Raw(ctx context.Context, fn func(driverConn any) error) error {
	if t.mode == Joined {
		return errors.New("store: a joined transaction does not know its connection; use the one that began it")
	}
	return t.host(ctx, "", false, false, func(context.Context, *sql.Stmt) error { return t.session.Conn().Raw(fn) })
}

// track has c closed with the transaction, as it would otherwise outlive it on the connection.
func (t *tx) track(c io.Closer) {
	if t.mode != Joined || len(t.frames) > 0 {
		t.open = append(t.open, c)
	}
}

// failedRow returns a row whose Scan returns err. Only database/sql can make
// one, which it does for a context that is done.
func failedRow(ctx context.Context, err error) *sql.Row {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return new(sql.DB).QueryRowContext(failedContext{ctx, err}, "")
}

type failedContext struct {
	context.Context //nolint:containedctx // a context itself
	err             error
}

func (c failedContext) Err() error { return c.err }
