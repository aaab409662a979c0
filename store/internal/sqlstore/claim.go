package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Jobs that wait for a lane are parked, out of the way of claims.
//
// In an unordered lane the next in line stays open, and the claim that takes it
// opens the one after. All of that happens in claims, which take turns, so
// finishing a job costs nothing extra. In an ordered lane, which can stand still
// for days, even the next in line is parked, and is opened when a job finishes.

// parkFor is a safety net, for when the job ahead is left to a worker that never comes.
const parkFor = 10 * time.Minute

var promoteJobs = &Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_jobs SET gate = 0, due_at = 0, revision = revision + CASE gate WHEN 1 THEN 1 ELSE 0 END,
		turn = CASE WHEN gate IN (2, 3) THEN $3 ELSE turn END
	WHERE id {in(}
		SELECT id FROM tillhook_jobs WHERE queue = $1 AND due_at > 0 AND due_at <= $2
		ORDER BY due_at LIMIT 1000 {for update skip locked}
	{)}`}

// openJobs selects open jobs that match cond, unless the queue is paused.
func openJobs(cond string) string {
	return `SELECT * FROM (
		SELECT ` + jobColumns + `, seq FROM tillhook_jobs
		WHERE queue = $1 AND due_at = 0 AND ` + cond + ` AND ($5 = '' OR {position}($5, $6 || kind || $6) = 0)
			AND (SELECT 1 FROM tillhook_documents WHERE kind = 'pause' AND key IN ($1, $7) LIMIT 1) IS NULL
		ORDER BY tenant, turn, seq LIMIT $4 + 0 {for update skip locked}
	) AS part`
}

// selectOpen goes round the tenants, starting after $2. For each job it finds
// one that is ahead of it in an ordered lane, or else the gates in its lane as a set of bits.
var selectOpen = &Statement{Plan: Indexed, SQL: `
	SELECT ` + jobColumns + `,
		CASE WHEN j.ordered THEN (
			SELECT id FROM tillhook_jobs WHERE lane = j.lane AND gate IN (0, 1, 2, 3, 4, 5) AND seq < j.seq` + inLanes + ` LIMIT 1
		) END,
		CASE WHEN j.ordered OR j.lane = 0 OR ` + gateInLane("> 0") + ` IS NULL THEN 0 ELSE
			COALESCE(2 * ` + gateInLane("= 1") + `, 0) + COALESCE(8 * ` + gateInLane("= 3") + `, 0) + COALESCE(16 * ` + gateInLane("= 4") + `, 0)
		END
	FROM (` + openJobs(`tenant > $2`) + ` UNION ALL ` + openJobs(`tenant < $2`) + ` UNION ALL ` + openJobs(`tenant = $2 AND turn >= $3`) + `
		LIMIT $4 + 0
	) AS j`}

func gateInLane(cond string) string {
	return `(SELECT 1 FROM tillhook_jobs WHERE lane = j.lane AND gate ` + cond + inLanes + ` LIMIT 1)`
}

var (
	parkJob = &deferred{phase: parkJobs, Statement: Statement{Plan: Indexed, SQL: `
		UPDATE tillhook_jobs SET gate = 4, due_at = $2 WHERE {any id}`}}
	// parkBehind locks the job ahead, which then either sees the parked job when
	// it finishes, or has finished and nothing is parked.
	parkBehind = &deferred{phase: parkJobs, Statement: Statement{Plan: Indexed, SQL: `
		UPDATE tillhook_jobs AS j SET gate = 4, due_at = $2 {from rows} WHERE {each j.id}
			AND (SELECT true FROM tillhook_jobs AS ahead WHERE ahead.id = $3 {for share skip locked})`}}
)

// A candidate is an open job that a claim has looked at.
type candidate struct {
	store.Job
	turn   int64
	behind store.ID
	gates  int64
}

func (c *candidate) laneHas(gate store.Gate) bool { return c.gates&(1<<gate) != 0 }

func (r records) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	// Claims take turns, so a lane that this one finds free stays free until it commits.
	var steps []Step
	if wait, _ := r.store.dialect.Lock(); wait != nil {
		steps = append(steps, Step{Statement: wait, Rows: []Row{{store.NewID(c.Lock).Int64() ^ r.store.salt}}})
	}
	if c.Promote {
		steps = append(steps, Step{Statement: promoteJobs, Rows: []Row{{c.Queue, toMicros(c.Now), toMicros(r.Now())}}})
	}
	const separator = "\x1f"
	skip := ""
	if len(c.Skip) > 0 {
		skip = separator + strings.Join(c.Skip, separator) + separator
	}
	c.Scan = max(c.Scan, c.Limit)
	var found []*candidate
	steps = append(steps, Step{
		Statement: selectOpen,
		Rows:      []Row{{c.Queue, c.Tenant, c.From, int64(c.Scan), skip, separator, c.Switch}},
		Scan: eachRow(func(rows *sql.Rows) error {
			job := &candidate{}
			found = append(found, job)
			return scanJob(rows, &job.Job, &job.turn, &job.behind, &job.gates)
		}),
	})
	if err := r.send(ctx, steps...); err != nil {
		return store.Claimed{}, err
	}
	claimed, writes := choose(c, found)
	return claimed, r.later(ctx, writes...)
}

// choose picks the candidates that can be leased, and parks those that are not even next in line.
func choose(c store.Claim, found []*candidate) (claimed store.Claimed, writes []write) {
	claimed = store.Claimed{More: len(found) == c.Scan, Tenant: c.Tenant, From: c.From}
	taken, hasNext := map[int64]bool{}, map[int64]bool{} // by lane
	until, bytes := toMicros(c.Now.Add(parkFor)), 0
	for _, job := range found {
		switch lane := job.Lane; {
		case !job.behind.IsZero():
			writes = append(writes, write{parkBehind, Row{job.ID, until, job.behind}})
			claimed.Blocked++
		case hasNext[lane]:
			writes = append(writes, write{parkJob, Row{job.ID, until}})
			claimed.Blocked++
		case taken[lane] || job.laneHas(store.Leased):
			hasNext[lane], claimed.Contended = true, true
			claimed.Blocked++
		default:
			bytes += job.Size
			if n := len(claimed.Jobs); n == c.Limit || n > 0 && c.Bytes > 0 && bytes > c.Bytes {
				claimed.More = true
				return claimed, writes
			}
			job.Watched = job.laneHas(store.Watching)
			claimed.Jobs, taken[lane] = append(claimed.Jobs, job.Job), lane != 0
			if job.laneHas(store.Parked) {
				writes = append(writes, write{openNext, Row{lane, c.Queue}})
				hasNext[lane], claimed.Contended = true, true
			}
		}
		claimed.Tenant, claimed.From = job.Tenant, job.turn
	}
	return claimed, writes
}

var selectDue = &Statement{SQL: `
	SELECT $1, COALESCE((SELECT due_at FROM tillhook_jobs WHERE queue = $1 AND due_at >= 0 ORDER BY due_at LIMIT 1), -1)
	{from rows}`}

// Due implements [store.Store]. It is one statement outside any transaction,
// which is safe because it only reads and is never prepared.
func (s *Store) Due(ctx context.Context, queues []string) (map[string]time.Time, error) {
	due := make(map[string]time.Time)
	if len(queues) == 0 {
		return due, nil
	}
	session, err := s.readers.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("store: connect: %w", err)
	}
	stop := context.AfterFunc(ctx, session.Sever)
	defer func() { s.readers.put(session, !stop() || err != nil) }()

	args := make([]Row, len(queues))
	for i, queue := range queues {
		args[i] = Row{queue}
	}
	err = session.Run(ctx, []Step{{Statement: selectDue, Rows: args, Scan: eachRow(func(rows *sql.Rows) error {
		var queue string
		var at micros
		err := rows.Scan(&queue, &at)
		if at >= 0 {
			due[queue] = at.time()
		}
		return err
	})}})
	if err != nil {
		return nil, withCause(ctx, err)
	}
	return due, nil
}
