package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"strconv"

	"github.com/tillhook/tillhook/store"
)

// A frame is a call of [tx.InTx] in progress. It costs the database nothing
// until a statement runs inside it, and frames that begin together share a savepoint.
type frame struct {
	marked bool
	// name is its savepoint. A frame that starts with the transaction needs none.
	name   string
	shared bool // the savepoint is an outer frame's
	// How many writes had been asked for, and sent, when it began.
	writes, written int
	// open is how many rows and statements the host had opened by then.
	open int
	// doomed is a failure inside it that only undoing it can repair.
	doomed error
}

// InTx implements [store.Transactor].
func (t *tx) InTx(ctx context.Context, fn func(context.Context, store.Tx) error) (err error) {
	t.mu.Lock()
	f := &frame{writes: len(t.writes), written: t.written, open: len(t.open)}
	if err = t.usable(ctx); err == nil {
		t.frames = append(t.frames, f)
		// The savepoint cannot wait if the host can run statements that we do not see.
		if t.mode == Joined || t.prepared {
			if err = t.sendLocked(ctx, nil); err != nil {
				t.fail(err)
			}
		}
	}
	t.mu.Unlock()
	if err != nil {
		return err
	}

	kept := false
	defer func() {
		if !kept {
			t.undo(ctx, f)
		}
	}()
	if err := fn(store.WithTx(ctx, t), t); err != nil {
		return err
	}
	err = t.keep(ctx, f)
	kept = err == nil
	return err
}

// savepoint returns what marks the start of the frames that have seen no statement yet.
func (t *tx) savepoint() (steps []Step) {
	name := ""
	for _, f := range t.frames {
		if f.marked {
			continue
		}
		f.marked, f.shared = true, name != ""
		if name == "" && t.begun {
			// Names are never reused: if a SAVEPOINT fails, undoing its frame
			// must not find an older one.
			t.named++
			name = "tillhook" + strconv.Itoa(t.named)
			steps = []Step{control("SAVEPOINT " + name)}
		}
		f.name = name
	}
	return steps
}

func (t *tx) keep(ctx context.Context, f *frame) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return err
	}
	if f.doomed != nil {
		return f.doomed
	}
	if t.frames[len(t.frames)-1] != f {
		t.fail(errInterleaved)
		return t.ended
	}
	t.closeRows(f)
	var release []Step
	if f.name != "" && !f.shared {
		release = []Step{control("RELEASE " + f.name)}
	}
	if t.mode == Joined { // we never see its commit, so nothing can wait for that
		if steps := append(t.flush(), release...); len(steps) > 0 {
			if err := t.sendLocked(ctx, steps); err != nil {
				return err
			}
		}
	} else {
		t.releases = append(t.releases, release...)
	}
	t.frames = t.frames[:len(t.frames)-1]
	return nil
}

var errInterleaved = errors.New("two goroutines used InTx on it at once")

// undo takes back all that happened in f. If it cannot, nothing may commit.
func (t *tx) undo(ctx context.Context, f *frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if t.usable(ctx) == nil && t.frames[len(t.frames)-1] != f {
		t.fail(errInterleaved)
	}
	if t.ended != nil {
		if t.mode == Joined { // refusing statements does not stop the host's commit
			t.closeRows(f)
			_ = t.wire.Run(ctx, []Step{control("ROLLBACK TO " + f.name)})
		}
		return
	}
	t.frames = t.frames[:len(t.frames)-1]
	t.closeRows(f)
	t.writes, t.written = t.writes[:f.writes], f.written
	if !f.marked {
		return
	}

	t.releases = nil // all are inside f
	steps := []Step{control("ROLLBACK TO " + f.name)}
	switch {
	case f.name == "":
		t.closeOpen() // a statement would now run outside any transaction
		steps, t.begun = []Step{{Statement: rollback}}, false
	case !f.shared:
		steps = append(steps, control("RELEASE "+f.name))
	}
	if err := t.wire.Run(t.bound(ctx), steps); err != nil {
		t.begun = true
		t.fail(err)
	}
}

// doom sees to it that the writes around a failure are not kept, even if the error is swallowed.
func (t *tx) doom(err error) {
	if n := len(t.frames); n > 0 {
		t.frames[n-1].doomed = err
	} else {
		t.fail(err)
	}
}

// closeRows closes the rows that f left open, which would fail whatever runs next.
func (t *tx) closeRows(f *frame) {
	for _, c := range t.open[min(f.open, len(t.open)):] {
		if rows, ok := c.(*sql.Rows); ok {
			_ = rows.Close()
		}
	}
}
