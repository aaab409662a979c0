package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/tillhook/tillhook/store"
)

const defaultBucketCap = 500

var (
	countEvents     = countBucket("tillhook_events", "received_at")
	countOperations = countBucket("tillhook_operations", "created_at")
)

// countBucket tests the environment after the limit, which then bounds the rows read.
func countBucket(table, column string) *Statement {
	return &Statement{SQL: `SELECT count(*), count(CASE WHEN environment = $1 THEN 1 END) FROM (
		SELECT environment FROM ` + table + ` WHERE ` + column + ` >= $2 AND ` + column + ` < $3 ORDER BY ` + column + ` LIMIT $4
	) AS capped`}
}

func (r records) Volume(ctx context.Context, q store.VolumeQuery) (store.Volume, error) {
	if q.Buckets <= 0 {
		return store.Volume{}, nil
	}
	limit := cmp.Or(max(q.Cap, 0), defaultBucketCap)
	var steps []Step
	series := func(stmt *Statement) []store.Bucket {
		buckets := make([]store.Bucket, q.Buckets)
		for i := range buckets {
			b := &buckets[i]
			b.From = q.From.Add(time.Duration(i) * q.Width)
			row := Row{string(q.Environment), toMicros(b.From), toMicros(b.From.Add(q.Width)), int64(limit)}
			steps = append(steps, Step{Statement: stmt, Rows: []Row{row}, Scan: eachRow(func(rows *sql.Rows) error {
				var read int
				err := rows.Scan(&read, &b.Count)
				b.Capped = read == limit
				return err
			})})
		}
		return buckets
	}
	volume := store.Volume{Events: series(countEvents), Operations: series(countOperations)}
	return volume, r.send(ctx, steps...)
}
