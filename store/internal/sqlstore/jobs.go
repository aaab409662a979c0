package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/store"
)

// Gates appear in SQL as numbers: 0 open, 1 leased, 2 timed, 3 watching, 4 parked, 5 shut.

// inLanes repeats the condition of the index of lanes, so that the index is used.
const inLanes = ` AND lane <> 0 AND (gate > 0 OR ordered)`

var insertJob = &deferred{phase: writeSchedule, Statement: Statement{Plan: Fixed, SQL: `
	INSERT INTO tillhook_jobs (id, queue, tenant, kind, lane, ordered, size, since, turn,
		revision, gate, due_at, state, attempts, reason, changed_at, memo)
	{values}`}}

// status is the part of a job that changes.
func status(j *store.Job) Row {
	due := max(1, toMicros(j.Due))
	switch j.Gate { //nolint:exhaustive // the others have a time
	case store.Open:
		due = 0
	case store.Shut:
		due = -1
	}
	return Row{j.Revision, int64(j.Gate), due, string(j.State), int64(j.Attempts), text.Clip(j.Reason, text.MaxReason), toMicros(j.ChangedAt), toJSON(&j.Memo)}
}

func (r records) Schedule(ctx context.Context, jobs ...store.Job) error {
	var writes []write
	turn := toMicros(r.Now())
	for _, j := range jobs {
		// Holding the lane until the commit makes sequence order the commit order.
		if j.Ordered && r.store.lockLane != nil {
			writes = append(writes, write{r.store.lockLane, Row{j.Lane ^ r.store.salt}})
		}
		j.Revision = cmp.Or(j.Revision, store.NewRevision())
		j.ChangedAt = cmp.Or(j.ChangedAt, j.Since)
		fixed := Row{j.ID, j.Queue, j.Tenant, j.Kind, j.Lane, j.Ordered, int64(j.Size), toMicros(j.Since), turn}
		writes = append(writes, write{insertJob, append(fixed, status(&j)...)})
		if j.Gate != store.Shut {
			r.touch(j.Queue)
		}
	}
	return r.later(ctx, writes...)
}

var (
	updateJob = &deferred{phase: writeSchedule, Statement: Statement{Plan: Indexed, Fenced: true, SQL: `
		UPDATE tillhook_jobs AS j
		SET revision = $3, gate = $4, due_at = $5, state = $6, attempts = $7, reason = $8, changed_at = $9, memo = $10
		{from rows} WHERE {each j.id} AND j.revision = $2`}}
	deleteJob = &deferred{phase: writeSchedule, Statement: Statement{Plan: Indexed, Fenced: true, SQL: `
		DELETE FROM tillhook_jobs AS j {using rows} WHERE {each j.id} AND j.revision = $2`}}
	openParked = &deferred{phase: openLanes, Statement: Statement{Plan: Indexed, SQL: `
		UPDATE tillhook_jobs SET gate = 0, due_at = 0 WHERE gate + 0 = 4 AND id {in(} SELECT (
			SELECT id FROM tillhook_jobs WHERE lane = $1 AND gate = 4` + inLanes + ` ORDER BY seq LIMIT 1
		) {from rows} {)}`}}
	// openNext is openParked within one queue. Each queue keeps its own next in
	// line, so that a paused one does not hold up the lane in another.
	openNext = &deferred{phase: openLanes, Statement: Statement{Plan: Indexed, SQL: `
		UPDATE tillhook_jobs SET gate = 0, due_at = 0 WHERE gate + 0 = 4 AND id {in(} SELECT (
			SELECT id FROM tillhook_jobs WHERE lane = $1 AND gate = 4 AND queue || '' = $2` + inLanes + ` ORDER BY seq LIMIT 1
		) {from rows} {)}`}}
	openWatching = &deferred{phase: openLanes, Statement: Statement{Plan: Indexed, SQL: `
		UPDATE tillhook_jobs SET gate = 0, due_at = 0 WHERE {any lane} AND gate = 3` + inLanes}}
)

func (r records) Update(ctx context.Context, changes ...store.Change) error {
	var writes []write
	for i := range changes {
		c := &changes[i]
		finished := c.State.Finished()
		if finished {
			writes = append(writes, write{deleteJob, Row{c.ID, c.Was}})
		} else {
			writes = append(writes, write{updateJob, append(Row{c.ID, c.Was}, status(&c.Job)...)})
		}
		if !finished && c.Gate == store.Open {
			r.touch(c.Queue)
		}
		if c.Wake && c.Lane != 0 {
			writes = append(writes, write{openWatching, Row{c.Lane}})
			r.touch(anyQueue) // they may be in another queue
		}
		if c.WasOpen && c.Lane != 0 && !c.Ordered && (finished || c.Gate > store.Leased) { // it left the line unclaimed
			writes = append(writes, write{openNext, Row{c.Lane, c.Queue}})
		}
		if c.Ordered && finished {
			writes = append(writes, write{openParked, Row{c.Lane}})
			r.touch(anyQueue) // the next in line may be for another destination
		}
	}
	return r.later(ctx, writes...)
}

// renewJob passes over a job that someone has locked, who must not cost the others their leases.
var renewJob = &deferred{phase: writeSchedule, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_jobs AS j SET due_at = $3 {from rows} WHERE {each j.id} AND j.revision = $2 AND j.gate = 1
		AND (SELECT true FROM tillhook_jobs AS same WHERE same.id = j.id {for update skip locked})`}}

func (r records) Renew(ctx context.Context, until time.Time, jobs ...store.Job) error {
	writes := make([]write, len(jobs))
	for i, j := range jobs {
		writes[i] = write{renewJob, Row{j.ID, j.Revision, toMicros(until)}}
	}
	return r.later(ctx, writes...)
}

const jobColumns = `id, turn, queue, tenant, kind, lane, ordered, size, since, revision, gate, due_at, state, attempts, reason, changed_at, memo`

// scanJob reads jobColumns, and any that follow them into extra. Claims read
// every job this way, so it does without reflection.
func scanJob(rows *sql.Rows, j *store.Job, turn *int64, extra ...any) error {
	var size, since, gate, due, attempts, changed int64
	var memo string
	err := rows.Scan(append([]any{
		&j.ID, turn, &j.Queue, &j.Tenant, &j.Kind, &j.Lane, &j.Ordered, &size, &since,
		&j.Revision, &gate, &due, (*string)(&j.State), &attempts, &j.Reason, &changed, &memo,
	}, extra...)...)
	if err != nil {
		return err
	}
	j.Size, j.Gate, j.Attempts = int(size), store.Gate(gate), int(attempts)
	j.Since, j.Due, j.ChangedAt = micros(since).time(), micros(max(due, 0)).time(), micros(changed).time()
	return fromJSON(memo, &j.Memo)
}

var selectJobs = &Statement{Plan: Indexed, SQL: `SELECT ` + jobColumns + ` FROM tillhook_jobs WHERE {any id}`}

func (r records) Jobs(ctx context.Context, ids []store.ID) (map[store.ID]*store.Job, error) {
	jobs := make(map[store.ID]*store.Job)
	if len(ids) == 0 {
		return jobs, nil
	}
	err := r.send(ctx, Step{Statement: selectJobs, Rows: idRows(ids), Scan: eachRow(func(rows *sql.Rows) error {
		job := &store.Job{}
		err := scanJob(rows, job, new(int64))
		jobs[job.ID] = job
		return err
	})})
	return jobs, err
}
