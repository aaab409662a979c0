package sqlstore

import (
	"context"
	"database/sql"
	"time"
)

// A snapshot holds back vacuum in its own database, and a write in all of them.
var oldestTransaction = &Statement{SQL: `
	SELECT CAST(1e6 * extract(epoch FROM greatest(interval '0', clock_timestamp() - min(began))) AS bigint) FROM (
		SELECT xact_start AS began FROM pg_stat_activity
		WHERE backend_type = $1 AND pid <> pg_backend_pid()
			AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND datname = current_database())
		UNION ALL SELECT prepared FROM pg_prepared_xacts
	) AS running`}

func (r records) OldestTransaction(ctx context.Context) (time.Duration, error) {
	if r.store.Serial() {
		return 0, nil
	}
	var age int64
	err := r.send(ctx, Step{
		Statement: oldestTransaction, Rows: []Row{{"client backend"}},
		Scan: eachRow(func(rows *sql.Rows) error { return rows.Scan(&age) }),
	})
	return time.Duration(age) * time.Microsecond, err
}
