package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/store"
)

// severAfter is how long a cancelled statement may take to notice before its connection is broken.
const severAfter = time.Second

var (
	commit   = &Statement{SQL: "COMMIT", Plan: Fixed, Commit: true}
	rollback = &Statement{SQL: "ROLLBACK", Plan: Fixed}
)

// A tx is a transaction that spends as few round trips as it can: BEGIN and
// savepoints wait for the next statement, and writes whose results nobody needs
// wait for the next read or the commit.
//
// It is run by hand on a *sql.Conn, as a *sql.Tx would send BEGIN and COMMIT on their own.
type tx struct {
	store   *Store
	mode    Mode
	opts    store.WorkOptions
	wire    Wire
	querier Querier

	// These four are nil in a joined transaction.
	ctx     context.Context //nolint:containedctx // the transaction's lifetime, as in sql.Tx
	cancel  context.CancelCauseFunc
	session *session
	release func(broken bool)

	over atomic.Bool // ended != nil, for those who cannot wait for mu

	mu       sync.Mutex // held for each statement
	ended    error
	begun    bool
	releases []Step // savepoints to release before the next statement
	frames   []*frame
	named    int // savepoints so far
	writes   []write
	written  int         // how many of writes the database has
	open     []io.Closer // the host's rows and statements
	prepared bool        // the host holds a prepared statement
	touched  []string    // queues to wake after the commit
}

// run runs fn and commits. If ctx ends first, the transaction is rolled back at
// once, whether or not fn has noticed.
func (t *tx) run(ctx context.Context, fn func(*tx) error) error {
	ctx, t.cancel = context.WithCancelCause(ctx)
	t.ctx = store.WithTx(ctx, t)
	stop := context.AfterFunc(ctx, func() { t.abort(context.Cause(ctx)) })
	defer func() {
		stop()
		t.abort(nil)
		t.cancel(store.ErrTxEnded)
	}()

	if t.store.Serial() { // the wait for the write lock is not the handler's time
		if err := t.send(t.ctx); err != nil {
			return fmt.Errorf("store: begin: %w", err)
		}
	}
	if err := fn(t); err != nil {
		return err
	}
	if err := t.commit(); err != nil {
		return fmt.Errorf("store: commit: %w", err)
	}
	return nil
}

func (t *tx) commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.usable(t.ctx); err != nil {
		return err
	}
	t.closeOpen()
	if !t.store.Serial() { // where writing under a savepoint costs no more than releasing it
		t.releases = nil
	}
	if steps := t.flush(); t.begun || len(steps) > 0 {
		if pin, unpin := t.store.dialect.Pin(); pin != "" && t.mode == Working {
			// Being a statement, the pin also fails a transaction that is already
			// aborted, where a bare COMMIT would roll back and report nothing.
			for i := range steps {
				steps[i].Pinned = true
			}
			steps = slices.Concat([]Step{control(pin)}, steps, []Step{control(unpin)})
		}
		if err := t.sendLocked(t.ctx, append(steps, Step{Statement: commit})); err != nil {
			return err
		}
	}
	t.end(nil, false)
	for _, queue := range t.touched {
		t.store.hub.committed(queue)
	}
	return nil
}

// abort rolls back, unless the transaction has ended.
func (t *tx) abort(cause error) {
	if t.over.Load() {
		return
	}
	patience := cleanupTimeout
	if cause != nil {
		patience = severAfter
	}
	sever := time.AfterFunc(patience, t.session.Sever)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.release == nil {
		sever.Stop()
		return
	}
	t.closeOpen()
	t.cancel(store.ErrTxEnded) // closes a *sql.Row that was never scanned
	var err error
	if t.begun {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), cleanupTimeout)
		defer cancel()
		err = t.wire.Run(ctx, []Step{{Statement: rollback}})
	}
	t.end(cause, !sever.Stop() || err != nil)
}

// end gives the session back.
func (t *tx) end(cause error, broken bool) {
	t.fail(cause)
	t.over.Store(true)
	t.release(broken)
	t.release = nil
}

// fail refuses every further statement.
func (t *tx) fail(cause error) {
	switch {
	case t.ended != nil:
	case cause == nil:
		t.ended = store.ErrTxEnded
	default:
		t.ended = fmt.Errorf("%w: %w", store.ErrTxEnded, cause)
	}
}

func (t *tx) usable(ctx context.Context) error {
	if t.ended == nil && t.ctx != nil && t.ctx.Err() != nil {
		t.fail(context.Cause(t.ctx))
	}
	if t.ended == nil && t.begun && t.wire.Ended(ctx) {
		t.fail(errors.New("the database rolled it back"))
	}
	return t.ended
}

func (t *tx) closeOpen() {
	for _, c := range t.open {
		_ = c.Close()
	}
	t.open = nil
}

// send runs the steps, after all that was put off.
func (t *tx) send(ctx context.Context, steps ...Step) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return err
	}
	return t.sendLocked(ctx, append(t.flush(), steps...))
}

// sendLocked runs the steps, after the BEGIN and the savepoints that were put off.
func (t *tx) sendLocked(ctx context.Context, steps []Step) error {
	if err := t.wire.Ready(); err != nil {
		t.fail(err)
		return t.ended
	}
	var all []Step
	if !t.begun {
		all = append(all, control(t.store.dialect.Begin(t.mode, t.opts)))
	}
	all = append(all, t.releases...)
	all = append(all, t.savepoint()...)
	t.begun, t.releases = true, nil
	for _, step := range steps {
		step.Pinned = step.Pinned || t.mode == Writing || t.mode == Reading
		for _, row := range step.Rows {
			clean(row)
		}
		all = append(all, step)
	}
	if len(all) == 0 {
		return nil
	}
	ctx = t.bound(ctx)
	err := t.wire.Run(ctx, all)
	if err == nil {
		return nil
	}
	err = t.explain(ctx, err)
	if t.opts.Optimistic && slices.ContainsFunc(all, assumes) && !errors.Is(err, store.ErrUncertain) {
		err = fmt.Errorf("%w: %w", store.ErrFenced, err)
	}
	if t.opts.Optimistic && errors.Is(err, store.ErrFenced) {
		// The write may have been put off by an earlier handler, so undoing this one repairs nothing.
		t.fail(err)
	}
	// A transaction can outlive a failure, on SQLite or if nothing was sent, but
	// half of our bookkeeping must never commit.
	t.doom(err)
	return err
}

// explain says what lies behind a statement's failure.
func (t *tx) explain(ctx context.Context, err error) error {
	if errors.Is(err, sql.ErrTxDone) { // the host has ended its own
		t.fail(err)
		return t.ended
	}
	return withCause(ctx, err)
}

// bound returns a context that ends with ctx or with the transaction.
func (t *tx) bound(ctx context.Context) context.Context {
	if t.ctx == nil || ctx.Done() == t.ctx.Done() {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(t.ctx, func() { cancel(context.Cause(t.ctx)) })
	return ctx
}

func control(query string) Step { return Step{Statement: &Statement{SQL: query, Plan: Fixed}} }

// clean makes a row's strings storable, so that no error message or search term can fail a statement.
func clean(row Row) {
	for i, arg := range row {
		if s, ok := arg.(string); ok {
			if cleaned := text.Clean(s); cleaned != s {
				row[i] = cleaned
			}
		}
	}
}
