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
	// Each part has an index of its own, so a backlog in one hides nothing in the others.
	for _, part := range []struct{ cond, order string }{
		{"gate = 0", "queue, tenant, seq"},
		{"due_at > 0", "queue, due_at"},
		{"gate = 5", "state, queue"},
	} {
		q := &query{}
		cond := part.cond
		if env := string(f.Environment); env != "" {
			cond += q.bind(" AND queue > ? AND queue < ?", env+"/", env+"0") // '0' follows '/'
		}
		if f.Tenants != nil {
			cond += " AND " + in(q, "tenant", f.Tenants)
		}
		stmt := &Statement{SQL: `SELECT queue, state, count(*) AS count, min(since) AS since FROM (
			SELECT queue, state, since FROM tillhook_jobs WHERE ` + cond + ` ORDER BY ` + part.order + q.bind(` LIMIT ?`, int64(limit)) + `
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
	sum.Capped = sum.Capped || t.Capped
	if t.Oldest.Before(sum.Oldest) {
		sum.Oldest = t.Oldest
	}
	return tallies
}
