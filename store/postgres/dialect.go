package postgres

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/lib/pq"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

type dialect struct {
	*broadcaster
	schema       string
	schemaExists bool
	// utf8 means that the database and the connection both use that encoding.
	utf8 bool
	// direct means that the first connection did not lead to a pooler.
	direct bool
	// isPQ means that the driver is lib/pq, which can return rows from the last of several statements.
	isPQ bool
	// dropsDeaf means that the server can hang up on a client that has stopped reading.
	dropsDeaf     bool
	forms, merged sync.Map // formKey and mergeKey → *form
}

func newDialect(ctx context.Context, db *sql.DB, schema string) (*dialect, error) {
	d := &dialect{}
	_, d.isPQ = db.Driver().(*pq.Driver)
	s, err := d.connect(ctx, db)
	if err != nil {
		return nil, err
	}
	defer s.conn.Close()
	defer context.AfterFunc(ctx, s.Sever)()

	name := "COALESCE(NULLIF(" + pq.QuoteLiteral(schema) + ", ''), current_schema(), '')"
	err = s.conn.QueryRowContext(ctx, "SELECT "+name+", EXISTS (SELECT FROM pg_namespace WHERE nspname = "+name+"), "+
		"getdatabaseencoding() = 'UTF8' AND pg_client_encoding() = 'UTF8', "+
		"set_config('tcp_user_timeout', '5000', true) <> '0'").Scan(&d.schema, &d.schemaExists, &d.utf8, &d.dropsDeaf)
	if err == nil && d.schema == "" {
		err = errors.New("the search path names no schema that exists; set Config.Schema")
	}
	d.direct = s.direct
	return d, err
}

func (d *dialect) Serial() bool                  { return false }
func (d *dialect) Join(tx *sql.Tx) sqlstore.Wire { return &wire{dialect: d, querier: tx} }

func (d *dialect) Connect(ctx context.Context, db *sql.DB) (sqlstore.Session, error) {
	s, err := d.connect(ctx, db)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// The guard relies on READ COMMITTED, whatever the pool's default: after
// waiting for a rival, the next statement must see its row.
const (
	beginWork = "BEGIN ISOLATION LEVEL READ COMMITTED"
	beginRead = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; " + pin + "; SET LOCAL jit = off"
	// The store's own transactions are short, and one that is frozen or stuck
	// must soon let go of the claim lock.
	beginWrite = beginWork + "; " + pin + "; SET LOCAL enable_bitmapscan = off; SET LOCAL plan_cache_mode = force_generic_plan" +
		"; SET LOCAL jit = off; SET LOCAL lock_timeout = 2000; SET LOCAL idle_in_transaction_session_timeout = 5000"

	pin   = "SET LOCAL enable_seqscan = off"
	unpin = "SET LOCAL enable_seqscan TO DEFAULT" // for the host's deferred triggers
)

func (d *dialect) Begin(mode sqlstore.Mode, opts store.WorkOptions) string {
	switch mode {
	case sqlstore.Writing:
		return beginWrite + d.sendTimeout(5*time.Second)
	case sqlstore.Reading:
		return beginRead
	case sqlstore.Working, sqlstore.Joined:
	}
	return beginWork + setTimeout("statement_timeout", opts.Timeout) +
		setTimeout("idle_in_transaction_session_timeout", opts.Timeout) + setTimeout("lock_timeout", opts.LockTimeout) + d.sendTimeout(opts.Timeout)
}

// sendTimeout frees the locks of a process that froze during a reply too large
// for the socket's buffers. The server is then neither idle nor open to a statement timeout.
func (d *dialect) sendTimeout(limit time.Duration) string {
	if !d.dropsDeaf {
		return ""
	}
	return setTimeout("tcp_user_timeout", limit)
}

func setTimeout(name string, d time.Duration) string {
	if d <= 0 {
		return ""
	}
	return "; SET LOCAL " + name + " = " + strconv.FormatInt(max(d.Milliseconds(), 1), 10)
}

func (d *dialect) Pin() (string, string) { return pin, unpin }

var (
	waitLock = &sqlstore.Statement{Plan: sqlstore.Fixed, Discard: true, SQL: `SELECT pg_advisory_xact_lock($1) {from rows}`}
	tryLock  = &sqlstore.Statement{Plan: sqlstore.Fixed, SQL: `SELECT pg_try_advisory_xact_lock($1)`}
)

func (d *dialect) Lock() (wait, try *sqlstore.Statement) { return waitLock, tryLock }

func (d *dialect) Migrations() []store.Migration {
	migrations := Migrations(d.schema)
	if !d.schemaExists { // even IF NOT EXISTS needs a right that the host's role may lack
		migrations[0].SQL = "CREATE SCHEMA IF NOT EXISTS " + pq.QuoteIdentifier(d.schema) + ";\n" + migrations[0].SQL
	}
	return migrations
}

func (d *dialect) Installed() sqlstore.Step {
	return sqlstore.Step{
		Statement: &sqlstore.Statement{SQL: `SELECT count(*) FROM pg_tables WHERE schemaname = $1 AND tablename = $2`},
		Rows:      []sqlstore.Row{{d.schema, "tillhook_schema"}},
	}
}
