package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/tillhook/tillhook/store"
)

// parkFor is a safety net. A parked job is normally opened by the one ahead of
// it, but that one may be left to a worker that never comes.
const parkFor = 10 * time.Minute

var promoteJobs = &Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_jobs SET gate = 0, due_at = 0, revision = revision + CASE gate WHEN 1 THEN 1 ELSE 0 END
	WHERE id {in(}
		SELECT id FROM tillhook_jobs WHERE queue = $1 AND due_at > 0 AND due_at <= $2
		ORDER BY due_at LIMIT 1000 {for update skip locked}
	{)}`}

// openJobs selects open jobs that match cond, unless the queue is paused.
func openJobs(cond string) string {
	return `SELECT * FROM (
		SELECT ` + jobColumns + ` FROM tillhook_jobs
		WHERE queue = $1 AND gate = 0 AND ` + cond + ` AND ($5 = '' OR {position}($5, $6 || kind || $6) = 0)
			AND (SELECT 1 FROM tillhook_documents WHERE kind = 'pause' AND key IN ($1, $7) LIMIT 1) IS NULL
		ORDER BY tenant, seq LIMIT $4 {for update skip locked}
	) AS part`
}

// selectOpen goes round the tenants, starting after $2, and finds what stands in each job's way.
var selectOpen = &Statement{Plan: Indexed, SQL: `
	SELECT j.*,
		CASE WHEN j.ordered THEN (SELECT id FROM tillhook_jobs WHERE lane = j.lane AND ordered AND seq < j.seq ORDER BY seq LIMIT 1)
			WHEN j.lane <> 0 THEN (SELECT id FROM tillhook_jobs WHERE lane = j.lane AND lane <> 0 AND gate > 0 AND gate = 1 LIMIT 1)
		END AS behind,
		j.lane <> 0 AND (SELECT 1 FROM tillhook_jobs WHERE lane = j.lane AND lane <> 0 AND gate > 0 AND gate = 3 LIMIT 1) IS NOT NULL AS watched
	FROM (` + openJobs(`tenant > $2`) + ` UNION ALL ` + openJobs(`tenant < $2`) + ` UNION ALL ` + openJobs(`tenant = $2 AND seq >= $3`) + `
		LIMIT $4
	) AS j`}

// parkJob locks the job ahead, so that it either sees the parked job when it
// leaves the lane, or has left and nothing is parked.
var parkJob = &deferred{phase: parkJobs, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_jobs AS j SET gate = 4, due_at = $3 {from rows} WHERE {each j.id}
		AND (SELECT ahead.gate = 1 OR ahead.ordered FROM tillhook_jobs AS ahead WHERE ahead.id = $2 {for share skip locked})`}}

func (r records) Claim(ctx context.Context, c store.Claim) (store.Claimed, error) {
	// Claims take turns, so a lane that this one finds free stays free until it commits.
	var steps []Step
	if wait, _ := r.store.dialect.Lock(); wait != nil {
		steps = append(steps, Step{Statement: wait, Rows: []Row{{hash(c.Lock) ^ r.store.salt}}})
	}
	if c.Promote {
		steps = append(steps, Step{Statement: promoteJobs, Rows: []Row{{c.Queue, toMicros(c.Now)}}})
	}
	const separator = "\x1f"
	skip := ""
	if len(c.Skip) > 0 {
		skip = separator + strings.Join(c.Skip, separator) + separator
	}
	scan := max(c.Scan, c.Limit)
	var rows []jobRow
	steps = append(steps, Step{
		Statement: selectOpen,
		Rows:      []Row{{c.Queue, c.Tenant, c.From, int64(scan), skip, separator, c.Switch}},
		Scan:      scanAll(&rows),
	})
	if err := r.send(ctx, steps...); err != nil {
		return store.Claimed{}, err
	}

	claimed := store.Claimed{More: len(rows) == scan, Tenant: c.Tenant, From: c.From}
	first := make(map[int64]store.ID, len(rows)) // by lane
	var parks []write
	bytes := 0
	for i := range rows {
		row := &rows[i]
		if row.Behind.IsZero() && row.Lane != 0 {
			row.Behind = first[row.Lane]
		}
		if row.Behind.IsZero() {
			bytes += row.Size
			if n := len(claimed.Jobs); n == c.Limit || n > 0 && c.Bytes > 0 && bytes > c.Bytes {
				claimed.More = true
				break
			}
			job, err := row.job()
			if err != nil {
				return store.Claimed{}, err
			}
			claimed.Jobs = append(claimed.Jobs, *job)
			first[row.Lane] = row.ID
		} else {
			parks = append(parks, write{parkJob, Row{row.ID, row.Behind, toMicros(c.Now.Add(parkFor))}})
		}
		claimed.Tenant, claimed.From = row.Tenant, row.Seq
	}
	claimed.Parked = len(parks)
	return claimed, r.later(ctx, parks...)
}

var selectDue = &Statement{SQL: `
	SELECT $1, COALESCE(
		(SELECT 0 FROM tillhook_jobs WHERE queue = $1 AND gate = 0 ORDER BY tenant, seq LIMIT 1),
		(SELECT due_at FROM tillhook_jobs WHERE queue = $1 AND due_at > 0 ORDER BY due_at LIMIT 1),
		-1)
	{from rows}`}

// Due implements [store.Store]. It is one statement outside any transaction,
// which is safe because it only reads and is never prepared.
func (s *Store) Due(ctx context.Context, queues []string) (map[string]time.Time, error) {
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
	due := make(map[string]time.Time)
	err = session.Run(ctx, []Step{{Statement: selectDue, Rows: args, Scan: func(rows *sql.Rows) error {
		for rows.Next() {
			var queue string
			var at micros
			if err := rows.Scan(&queue, &at); err != nil {
				return err
			}
			if at >= 0 {
				due[queue] = at.time()
			}
		}
		return nil
	}}})
	return due, err
}
