package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// A wire runs statements one by one, as there are no round trips to save.
//
// An interrupted write, a full disk or ON CONFLICT ROLLBACK ends a SQLite
// transaction, after which the connection carries on and commits each statement
// by itself. The wire makes sure that this is noticed.
type wire struct {
	querier sqlstore.Querier
	cache   *sqlstore.Cache   // nil in a joined transaction
	forms   map[formKey]*form // nil likewise

	// If hooked, SQLite reports each rollback, and refuses all commits but ours.
	hooked     bool
	rolledBack atomic.Bool
	committing atomic.Bool
}

func (w *wire) Run(ctx context.Context, steps []sqlstore.Step) error {
	for _, step := range steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		var err error
		if step.Rows == nil {
			err = w.control(ctx, step.Statement)
		} else {
			err = w.run(ctx, step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *wire) control(ctx context.Context, stmt *sqlstore.Statement) error {
	exec := func(ctx context.Context) error {
		_, err := sqlstore.Exec(ctx, w.querier, w.cache.Get(ctx, stmt.SQL), stmt.SQL, nil)
		return err
	}
	switch {
	case stmt.SQL == beginWrite || stmt.SQL == beginRead:
		w.rolledBack.Store(false)
		return whileBusy(ctx, func() error { return exec(ctx) })
	case stmt.SQL == "ROLLBACK":
		err := exec(context.WithoutCancel(ctx))
		if err != nil && strings.Contains(err.Error(), "no transaction is active") {
			return nil
		}
		return err
	case stmt.Commit:
		w.committing.Store(true)
		defer w.committing.Store(false)
		err := exec(context.WithoutCancel(ctx))
		if c := code(err); err != nil && c != codeBusy && c != codeConstraint {
			return fmt.Errorf("%w: %w", store.ErrUncertain, err)
		}
		return err
	}
	return exec(context.WithoutCancel(ctx))
}

func (w *wire) run(ctx context.Context, step sqlstore.Step) error {
	key := formKey{step.SQL, len(step.Rows) > 4}
	f, known := w.forms[key]
	if !known {
		f = render(key, len(step.Rows[0]))
	}
	if step.Plan != sqlstore.AdHoc {
		// It is too quick to be worth the goroutine that watches a context.
		ctx = context.Background()
		if !known && w.forms != nil {
			w.forms[key] = f
		}
	}
	args := make([]any, len(f.slots))
	for rows := range slices.Chunk(step.Rows, f.rows) {
		for i, slot := range f.slots {
			args[i] = rows[min(slot.row, len(rows)-1)][slot.argument] // the last key fills up a short list
			if id, ok := args[i].(store.ID); ok {
				args[i] = id[:]
			}
		}
		stmt := w.cache.Get(ctx, f.sql)
		if step.Scan != nil {
			if err := sqlstore.Query(ctx, w.querier, stmt, f.sql, args, step.Scan); err != nil {
				return err
			}
			continue
		}
		result, err := sqlstore.Exec(ctx, w.querier, stmt, f.sql, args)
		if err != nil {
			return err
		}
		switch n, _ := result.RowsAffected(); {
		case step.Fenced && n != 1:
			return store.ErrFenced
		case step.Added != nil && n == 1:
			step.Added(rows[0][0].(store.ID))
		}
	}
	return nil
}

// Prepared leaves queries alone: a statement cannot serve a second call while the first one's rows are open.
func (w *wire) Prepared(ctx context.Context, query string, returnsRows bool) *sql.Stmt {
	if returnsRows {
		return nil
	}
	return w.cache.Get(ctx, query)
}

// Forget has nothing to do, as SQLite prepares a statement again when the schema changes.
func (w *wire) Forget(string) {}

// Ready is always nil: SQLite runs statements beside open rows.
func (w *wire) Ready() error { return nil }

func (w *wire) Ended(ctx context.Context) bool {
	if w.hooked {
		return w.rolledBack.Load()
	}
	// BEGIN works only outside a transaction.
	ctx = context.WithoutCancel(ctx)
	if _, err := w.querier.ExecContext(ctx, beginRead); err != nil {
		return false
	}
	_, _ = w.querier.ExecContext(ctx, "ROLLBACK")
	return true
}

type session struct {
	wire
	conn *sql.Conn
}

func (s *session) Conn() *sql.Conn                        { return s.conn }
func (s *session) Now(context.Context) (time.Time, error) { return time.Now(), nil }
func (s *session) Sever()                                 {}

// watch sets the hooks, if the driver has them. They also stop writes through a
// statement that the host prepared, which the wire never sees.
func (s *session) watch() error {
	return s.setHooks(func() int32 {
		if s.committing.Load() && !s.rolledBack.Load() {
			return 0
		}
		return 1
	}, func() { s.rolledBack.Store(true) })
}

func (s *session) Detach(context.Context) error {
	s.cache.Close()
	return s.setHooks(nil, nil)
}

func (s *session) setHooks(commit sqlite.CommitHookFn, rollback sqlite.RollbackHookFn) error {
	return s.conn.Raw(func(conn any) error {
		if hooks, ok := conn.(sqlite.HookRegisterer); ok {
			hooks.RegisterCommitHook(commit)
			hooks.RegisterRollbackHook(rollback)
			s.hooked = true
		}
		return nil
	})
}

const (
	codeBusy       = 5
	codeConstraint = 19
)

// code returns the primary result code of a SQLite error, or zero.
func code(err error) int {
	if e, ok := errors.AsType[interface {
		error
		Code() int
	}](err); ok {
		return e.Code() & 0xff
	}
	return 0
}
