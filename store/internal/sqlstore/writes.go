package sqlstore

import (
	"cmp"
	"context"
	"slices"
)

// A phase is a statement's place among the writes that are sent together. All
// transactions then take their locks in the same order, and rows of one
// statement travel as one.
type phase int

const (
	lockLanes phase = iota
	writeFacts
	writeSchedule
	writeLog
	parkJobs
	openLanes // in a statement of its own, which sees jobs parked while the fence waited
	erase
)

// A deferred statement is one whose result nobody needs.
type deferred struct {
	Statement
	phase phase
}

type write struct {
	stmt *deferred
	row  Row
}

// later runs the writes with the next read or the commit.
func (t *tx) later(ctx context.Context, writes ...write) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended != nil {
		return t.ended
	}
	t.writes = append(t.writes, writes...)
	if t.mode != Joined || len(t.frames) > 0 {
		return nil
	}
	if err := t.usable(ctx); err != nil {
		return err
	}
	return t.sendLocked(ctx, t.flush())
}

// flush returns the writes that the database does not have yet.
func (t *tx) flush() []Step {
	var stmts []*deferred
	rows := map[*deferred][]Row{}
	for _, w := range t.writes[t.written:] {
		if rows[w.stmt] == nil {
			stmts = append(stmts, w.stmt)
		}
		rows[w.stmt] = append(rows[w.stmt], w.row)
	}
	t.written = len(t.writes)

	slices.SortStableFunc(stmts, func(a, b *deferred) int { return cmp.Compare(a.phase, b.phase) })
	steps := make([]Step, len(stmts), len(stmts)+2)
	for i, stmt := range stmts {
		steps[i] = Step{Statement: &stmt.Statement, Rows: rows[stmt], Merges: stmt.phase >= writeFacts && stmt.phase <= writeLog && stmt.Plan != AdHoc}
		if stmt.phase == lockLanes {
			slices.SortFunc(steps[i].Rows, func(a, b Row) int { return cmp.Compare(a[0].(int64), b[0].(int64)) })
		}
	}
	return steps
}

// ask runs a statement that does not depend on the writes that were put off.
func (t *tx) ask(ctx context.Context, step Step) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.usable(ctx); err != nil {
		return err
	}
	return t.sendLocked(ctx, []Step{step})
}

// touch notes that a queue has work once the transaction commits.
func (t *tx) touch(queue string) {
	if t.mode == Joined {
		t.store.hub.expect(queue)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.touched, queue) {
		t.touched = append(t.touched, queue)
	}
}
