package postgres

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

// A wire sends a run of statements as one script, in one round trip. The only
// way that database/sql offers to do so is a query without parameters, so
// arguments are written as literals, to statements prepared with SQL's PREPARE
// where the connection is direct.
type wire struct {
	dialect *dialect
	querier sqlstore.Querier
	// names has "" for a form that has run once. It is nil where nothing may be prepared.
	names map[*form]string
	cache *sqlstore.Cache
	// busy reports whether rows are open. It is nil unless the session is pgx's.
	busy func() bool

	script  []byte
	results int // result sets that the script yields before the one that is wanted
}

func (w *wire) Run(ctx context.Context, steps []sqlstore.Step) error {
	if err := w.Ready(); err != nil {
		return err
	}
	w.script, w.results = w.script[:0], 0
	var group group
	for _, step := range steps {
		if err := w.add(ctx, &group, step); err != nil {
			return translate(err)
		}
	}
	if err := w.call(ctx, &group, nil); err != nil {
		return translate(err)
	}
	err := w.exec(ctx)
	// Cancelling a commit that waits for a standby makes it return as if all were well.
	if steps[len(steps)-1].Commit && (err != nil && !refused(err) || err == nil && ctx.Err() != nil) {
		return fmt.Errorf("%w: %w", store.ErrUncertain, errors.Join(err, ctx.Err()))
	}
	return translate(err)
}

// add puts a step in the group of writes that are merging, or else sends both on their way.
func (w *wire) add(ctx context.Context, g *group, step sqlstore.Step) error {
	if !step.Merges || len(step.Rows) > chunkSize(step.SQL) || g.size == maxMerged {
		if err := w.call(ctx, g, nil); err != nil {
			return err
		}
	}
	if step.Rows == nil {
		w.script = append(append(w.script, step.SQL...), ';')
		return nil
	}
	scan := step.Scan
	if step.Added != nil {
		scan = scanIDs(step.Added)
	}
	chunk := chunkSize(step.SQL)
	for rows := range slices.Chunk(step.Rows, chunk) {
		g.add(w.dialect.form(step, rows), step, rows)
		if !step.Merges || len(step.Rows) > chunk {
			if err := w.call(ctx, g, scan); err != nil {
				return err
			}
		}
	}
	return nil
}

// call empties a group into the script as one statement, and sends the script if that has results to scan.
func (w *wire) call(ctx context.Context, g *group, scan func(*sql.Rows) error) error {
	if g.size == 0 {
		return nil
	}
	defer func() { *g = group{} }()
	f, keep := w.dialect.merge(g), !g.replan
	if g.bulk || scan != nil && !w.dialect.isPQ {
		return w.bind(ctx, f, g.args, keep, scan)
	}
	name, err := w.name(ctx, f, keep)
	if err != nil {
		return err
	}
	w.script = append(f.appendCall(w.script, name, g.args), ';')
	if scan != nil {
		return w.query(ctx, scan)
	}
	if g.selects {
		w.results++
	}
	return nil
}

func scanIDs(each func(store.ID)) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		for rows.Next() {
			var id store.ID
			if err := rows.Scan(&id); err != nil {
				return err
			}
			each(id)
		}
		return nil
	}
}

// name returns the name under which f is prepared, preparing it on its second use.
func (w *wire) name(ctx context.Context, f *form, keep bool) (string, error) {
	if w.names == nil || !keep {
		return "", nil
	}
	name, seen := w.names[f]
	if seen && name == "" {
		name = "tillhook_" + strings.ToLower(rand.Text()[:10])
		if _, err := w.querier.ExecContext(ctx, "PREPARE "+name+" AS "+f.sql); err != nil {
			return "", err
		}
	}
	w.names[f] = name
	return name, nil
}

// bind sends the script so far, and then a statement with bound parameters.
func (w *wire) bind(ctx context.Context, f *form, args []any, keep bool, scan func(*sql.Rows) error) error {
	if err := w.exec(ctx); err != nil {
		return err
	}
	var stmt *sql.Stmt
	if keep {
		stmt = w.cache.Get(ctx, f.sql)
	}
	for i, arg := range args {
		args[i] = parameter(arg)
	}
	return sqlstore.Query(ctx, w.querier, stmt, f.sql, args, scan)
}

func (w *wire) exec(ctx context.Context) error {
	if len(w.script) == 0 {
		return nil
	}
	script, _ := w.take()
	_, err := w.querier.ExecContext(ctx, script)
	return err
}

func (w *wire) query(ctx context.Context, scan func(*sql.Rows) error) error {
	script, skip := w.take()
	return sqlstore.Query(ctx, w.querier, nil, script, nil, func(rows *sql.Rows) error {
		for range skip {
			for rows.Next() { // lib/pq finds the next result only at the end of this one
			}
			if !rows.NextResultSet() {
				return errors.Join(rows.Err(), errMissingResult)
			}
		}
		return scan(rows)
	})
}

var errMissingResult = errors.New("postgres: the script ended early")

func (w *wire) take() (script string, results int) {
	const keepBuffer = 256 << 10
	script, results = string(w.script), w.results
	w.script, w.results = w.script[:0], 0
	if cap(w.script) > keepBuffer {
		w.script = nil
	}
	return script, results
}

func (w *wire) Prepared(ctx context.Context, query string, _ bool) *sql.Stmt {
	return w.cache.Get(ctx, query)
}

func (w *wire) Forget(query string) { w.cache.Forget(query) }

var errRowsOpen = errors.New("postgres: a query's rows are still open; close them, or scan its row, before the next statement")

// Ready stops what pgx would answer with driver.ErrBadConn, on which a *sql.Conn
// closes itself and waits, for ever, for those same rows.
func (w *wire) Ready() error {
	if w.busy != nil && w.busy() {
		return errRowsOpen
	}
	return nil
}

// Ended is never true: PostgreSQL refuses statements in a transaction that has failed.
func (w *wire) Ended(context.Context) bool { return false }

func sqlState(err error) string {
	if e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return e.SQLState()
	}
	return ""
}

// refused reports whether err proves that a commit did not happen.
func refused(err error) bool {
	state := sqlState(err)
	if len(state) != 5 || state == "40003" {
		return false
	}
	// Trouble with the connection, the operator, the system or the server can strike after the commit.
	return !slices.Contains([]string{"08", "57", "58", "XX"}, state[:2])
}

func translate(err error) error {
	if sqlState(err) == "TH001" { // raised by tillhook_fenced
		return store.ErrFenced
	}
	return err
}
