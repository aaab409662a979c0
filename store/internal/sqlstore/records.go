package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/tillhook/tillhook/store"
)

// records implements [store.Records]. Each table has a file.
type records struct{ *tx }

func (r records) Now() time.Time       { return r.store.Now() }
func (r records) Installation() string { return r.store.installation }

func (r records) TryLock(ctx context.Context, id store.ID) (bool, error) {
	_, try := r.store.dialect.Lock()
	if try == nil {
		return true, nil
	}
	var got bool
	err := r.ask(ctx, Step{Statement: try, Rows: []Row{{id.Int64() ^ r.store.salt}}, Scan: scanOne(&got)})
	return got, err
}

// eachRow reads a result row by row.
func eachRow(scan func(*sql.Rows) error) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return nil
	}
}

// scanOne reads a result of at most one row.
func scanOne(dest ...any) func(*sql.Rows) error {
	return eachRow(func(rows *sql.Rows) error { return rows.Scan(dest...) })
}

// scanAll appends a result's rows to dest, matching columns to fields by name.
func scanAll[T any](dest *[]T) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var batch []T
		err := sqlx.StructScan(rows, &batch)
		*dest = append(*dest, batch...)
		return err
	}
}

// scopeColumns selects a record's scope for [scanAll].
const scopeColumns = `environment AS "scope.environment", tenant AS "scope.tenant"`

// micros is a time as it is stored. Zero is no time.
type micros int64

func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func (m micros) time() time.Time {
	if m == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(m)).UTC()
}

// blob keeps an empty value from being stored as NULL.
func blob(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

// toJSON encodes one of the store's own structs, which cannot fail.
func toJSON[T store.Memo | store.Detail](v *T) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func fromJSON[T store.Memo | store.Detail](data string, v *T) error {
	if data == "{}" {
		return nil
	}
	if err := json.Unmarshal([]byte(data), v); err != nil {
		return fmt.Errorf("store: a stored %T is damaged: %w", *v, err)
	}
	return nil
}
