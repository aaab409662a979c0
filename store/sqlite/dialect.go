package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/store/internal/sqlstore"
)

type dialect struct{}

const (
	beginRead  = "BEGIN"
	beginWrite = "BEGIN IMMEDIATE" // a deferred one fails, without waiting, if it writes after another has
)

func (dialect) Serial() bool                          { return true }
func (dialect) Pin() (pin, unpin string)              { return "", "" }
func (dialect) Lock() (wait, try *sqlstore.Statement) { return nil, nil }
func (dialect) Migrations() []store.Migration         { return Migrations() }
func (dialect) Join(tx *sql.Tx) sqlstore.Wire         { return &wire{querier: tx} }

func (dialect) Begin(mode sqlstore.Mode, _ store.WorkOptions) string {
	if mode == sqlstore.Reading {
		return beginRead
	}
	return beginWrite
}

func (dialect) Installed() sqlstore.Step {
	return sqlstore.Step{
		Statement: &sqlstore.Statement{SQL: `SELECT count(*) FROM sqlite_schema WHERE name = $1`},
		Rows:      []sqlstore.Row{{"tillhook_schema"}},
	}
}

func (dialect) Connect(ctx context.Context, db *sql.DB) (sqlstore.Session, error) {
	var conn *sql.Conn
	// Processes that create the same file together can find it busy at once.
	if err := whileBusy(ctx, func() (err error) { conn, err = db.Conn(ctx); return err }); err != nil {
		return nil, err
	}
	s := &session{conn: conn, wire: wire{querier: conn, cache: sqlstore.NewCache(conn), forms: map[formKey]*form{}}}
	err := whileBusy(ctx, func() error { return checkDurable(ctx, conn) })
	if err == nil {
		err = s.watch()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

// checkDurable looks at every connection, because pragmas belong to each.
func checkDurable(ctx context.Context, conn *sql.Conn) error {
	const full = 2
	var journal string
	var synchronous int
	err := conn.QueryRowContext(ctx, `SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&journal, &synchronous)
	if err == nil && (journal != "wal" || synchronous < full) {
		err = fmt.Errorf("sqlite: with journal_mode %s and synchronous %d a commit is not durable; "+
			"use a file, with _pragma=journal_mode(WAL)&_pragma=synchronous(FULL) in its DSN", journal, synchronous)
	}
	return err
}

var (
	keyMark   = regexp.MustCompile(`\{(?:each|any) ([\w.]+)\}`)
	anyMark   = regexp.MustCompile(`\{any ([\w.]+)\}`)
	emptyMark = regexp.MustCompile(`\{(?:from|using|for) [a-z ]+\}`)
	parameter = regexp.MustCompile(`\$\d+|\{values\}|\{keys\}`)
)

// A form is a shared statement as SQLite runs it. Its parameters have no names,
// which the driver would look up for each row; slots says which argument each takes.
type form struct {
	sql   string
	slots []slot
	rows  int // how many rows of arguments it takes at once
}

type slot struct{ row, argument int }

type formKey struct {
	sql  string
	many bool
}

// keysAtOnce is how many keys share a query, which costs the driver as much as several rows do.
const keysAtOnce = 32

func render(key formKey, arguments int) *form {
	sql, f := key.sql, &form{rows: 1}
	if key.many && anyMark.MatchString(sql) {
		sql, f.rows = anyMark.ReplaceAllString(sql, "$1 IN {keys}"), keysAtOnce
	}
	sql = keyMark.ReplaceAllString(sql, "$1 = $$1")
	sql = emptyMark.ReplaceAllString(sql, "")
	sql = strings.NewReplacer("{in(}", "IN (", "{)}", ")", "{position}", "instr").Replace(sql)
	f.sql = parameter.ReplaceAllStringFunc(sql, func(found string) string {
		list := func(n int, nth func(i int) slot) string {
			for i := range n {
				f.slots = append(f.slots, nth(i))
			}
			return "(?" + strings.Repeat(", ?", n-1) + ")"
		}
		switch found {
		case "{values}":
			return "VALUES " + list(arguments, func(i int) slot { return slot{argument: i} })
		case "{keys}":
			return list(f.rows, func(i int) slot { return slot{row: i} })
		}
		n, _ := strconv.Atoi(found[1:])
		f.slots = append(f.slots, slot{argument: n - 1})
		return "?"
	})
	return f
}

// busyFor is how long to wait for another process's lock.
const busyFor = 5 * time.Second

// whileBusy repeats try while another connection has the lock, which a host's
// pool may not be set to wait for.
func whileBusy(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if code(err) != codeBusy || time.Since(start) > busyFor {
			return err
		}
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}
