package sqlstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/tillhook/tillhook/store"
)

const defaultCap = 50_000

type tallyRow struct {
	store.Tally
	Since micros `db:"since"`
}

func (r records) Count(ctx context.Context, f store.CountQuery) ([]store.Tally, error) {
	limit := cmp.Or(max(f.Cap, 0), defaultCap)
	var tallies []store.Tally
	// Open, timed and shut jobs lie apart in the index, so a backlog of one kind hides none of the others.
	for _, part := range []string{"due_at = 0", "due_at > 0", "due_at = -1"} {
		q := &query{}
		cond := inQueues(part)
		if env := string(f.Environment); env != "" {
			cond += q.bind(" AND queue > ? AND queue < ?", env+"/", env+"0") // '0' follows '/'
		}
		if f.Tenants != nil {
			cond += " AND " + in(q, "tenant", f.Tenants)
		}
		overdue := q.bind("count(*) FILTER (WHERE since < ?)", toMicros(f.Deadline))
		stmt := &Statement{SQL: `SELECT queue, state, count(*) AS count, min(since) AS since, ` + overdue + ` AS overdue FROM (
			SELECT queue, state, since FROM tillhook_jobs WHERE ` + cond + q.bind(` ORDER BY queue, due_at LIMIT ?`, int64(limit)) + `
		) AS capped GROUP BY queue, state`}
		var rows []tallyRow
		if err := r.send(ctx, Step{Statement: stmt, Rows: []Row{q.args}, Scan: scanAll(&rows)}); err != nil {
			return nil, err
		}
		total := 0
		for _, row := range rows {
			total += row.Count
		}
		for _, row := range rows {
			row.Oldest, row.Capped = row.Since.time(), total == limit
			tallies = merge(tallies, row.Tally)
		}
	}
	slices.SortFunc(tallies, func(a, b store.Tally) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.State, b.State))
	})
	return tallies, nil
}

func merge(tallies []store.Tally, t store.Tally) []store.Tally {
	i := slices.IndexFunc(tallies, func(o store.Tally) bool { return o.Queue == t.Queue && o.State == t.State })
	if i < 0 {
		return append(tallies, t)
	}
	sum := &tallies[i]
	sum.Count += t.Count
	sum.Overdue += t.Overdue
	sum.Capped = sum.Capped || t.Capped
	if t.Oldest.Before(sum.Oldest) {
		sum.Oldest = t.Oldest
	}
	return tallies
}
