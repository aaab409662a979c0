package retry_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/lib/pq"
	_ "modernc.org/sqlite"

	"github.com/tillhook/tillhook/retry"
)

var errPlain = errors.New("out of stock")

// apiError has the method that SQLite's errors have, and SQLite's code for busy.
type apiError struct{ wrapped error }

func (*apiError) Error() string   { return "api error 5" }
func (*apiError) Code() int       { return 5 }
func (e *apiError) Unwrap() error { return e.wrapped }

func sqliteErrors(t *testing.T) (busy, syntax error) {
	t.Helper()
	db, err := sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "db")+"?_txlock=immediate")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback()
	_, busy = db.ExecContext(t.Context(), "CREATE TABLE t (n)")
	_, syntax = tx.ExecContext(t.Context(), "NONSENSE")
	return busy, syntax
}

func TestEveryErrorHasAClassAndACauseHoweverItIsWrapped(t *testing.T) {
	busy, syntax := sqliteErrors(t)
	deadlock := &pq.Error{Code: "40P01"}
	_, missingFile := os.Stat(filepath.Join(t.TempDir(), "missing"))
	badURL := &url.Error{Op: "parse", URL: "%", Err: url.EscapeError("%")}
	tests := []struct {
		name  string
		err   error
		class retry.Class
		cause retry.Cause
	}{
		{"plain", errPlain, retry.Transient, retry.CauseOther},
		{"permanent", retry.Permanent(errPlain), retry.Fatal, retry.CauseOther},
		{"backoff's permanent", backoff.Permanent(errPlain), retry.Fatal, retry.CauseOther},
		{"delayed", retry.After(time.Minute, errPlain), retry.Transient, retry.CauseOther},
		{"delayed permanent", retry.After(time.Minute, retry.Permanent(errPlain)), retry.Fatal, retry.CauseOther},
		{"deadline", context.DeadlineExceeded, retry.Transient, retry.CauseTimeout},
		{"read deadline", &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, retry.Transient, retry.CauseTimeout},
		{"canceled", &url.Error{Op: "Post", Err: context.Canceled}, retry.Transient, retry.CauseCanceled},
		{"refused", &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, retry.Transient, retry.CauseNetwork},
		{"no such host", &net.DNSError{IsNotFound: true}, retry.Transient, retry.CauseNetwork},
		{"hung up", &url.Error{Op: "Post", Err: io.EOF}, retry.Transient, retry.CauseNetwork},
		{"cut short", io.ErrUnexpectedEOF, retry.Transient, retry.CauseNetwork},
		{"missing file", missingFile, retry.Transient, retry.CauseOther},
		{"bad URL", badURL, retry.Transient, retry.CauseOther},
		{"bad JSON", json.Unmarshal([]byte("{"), new(int)), retry.Transient, retry.CauseDecode},
		{"wrong JSON type", json.Unmarshal([]byte("{}"), new(int)), retry.Transient, retry.CauseDecode},
		{"deadlock", deadlock, retry.Conflict, retry.CauseConflict},
		{"serialization failure", &pq.Error{Code: "40001"}, retry.Conflict, retry.CauseConflict},
		{"lock timeout", &pq.Error{Code: "55P03"}, retry.Conflict, retry.CauseConflict},
		{"permanent deadlock", retry.Permanent(deadlock), retry.Fatal, retry.CauseConflict},
		{"deadlock after another failure", errors.Join(&pq.Error{Code: "25P02"}, deadlock), retry.Conflict, retry.CauseConflict},
		{"completion unknown", &pq.Error{Code: "40003"}, retry.Transient, retry.CauseDatabase},
		{"unique violation", &pq.Error{Code: "23505"}, retry.Transient, retry.CauseDatabase},
		{"statement timeout", &pq.Error{Code: "57014"}, retry.Transient, retry.CauseTimeout},
		{"lost connection", driver.ErrBadConn, retry.Transient, retry.CauseDatabase},
		{"SQLite busy", busy, retry.Conflict, retry.CauseConflict},
		{"SQLite syntax", syntax, retry.Transient, retry.CauseDatabase},
		{"another Code method", &apiError{}, retry.Transient, retry.CauseOther},
		{"SQLite busy under another Code method", &apiError{busy}, retry.Conflict, retry.CauseConflict},
		{"named cause", retry.Because(retry.CauseRateLimited, context.Canceled), retry.Transient, retry.CauseRateLimited},
		{"named conflict", retry.Because(retry.CauseConflict, errPlain), retry.Conflict, retry.CauseConflict},
		{"renamed cause", retry.Because(retry.CausePanic, retry.Because(retry.CauseDecode, errPlain)), retry.Transient, retry.CausePanic},
		{"invented cause", retry.Because("order 17", errPlain), retry.Transient, retry.CauseOther},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			for _, err := range []error{tt.err, fmt.Errorf("ship: %w", tt.err), errors.Join(errPlain, tt.err)} {
				if class, cause := retry.ClassOf(err), retry.CauseOf(err); class != tt.class || cause != tt.cause {
					t.Errorf("%T is %s, %s; want %s, %s", err, class, cause, tt.class, tt.cause)
				}
			}
		})
	}
}

func TestMarksLeaveNilAndTheErrorAlone(t *testing.T) {
	for name, mark := range map[string]func(error) error{
		"Permanent": retry.Permanent,
		"After":     func(err error) error { return retry.After(time.Second, err) },
		"Because":   func(err error) error { return retry.Because(retry.CauseRemote, err) },
	} {
		if err := mark(nil); err != nil {
			t.Errorf("%s(nil) = %v", name, err)
		}
		if err := mark(errPlain); !errors.Is(err, errPlain) || err.Error() != errPlain.Error() {
			t.Errorf("%s changed the error to %q", name, err)
		}
	}
	if class, cause := retry.ClassOf(nil), retry.CauseOf(nil); class != "" || cause != "" {
		t.Errorf("nil is %q, %q", class, cause)
	}
}

func TestDelayIsTheOutermostOne(t *testing.T) {
	tests := []struct {
		err  error
		want time.Duration
		ok   bool
	}{
		{nil, 0, false},
		{errPlain, 0, false},
		{retry.After(-time.Second, errPlain), 0, true},
		{fmt.Errorf("ship: %w", retry.After(time.Minute, errPlain)), time.Minute, true},
		{retry.After(time.Second, retry.After(time.Minute, errPlain)), time.Second, true},
	}
	for i, tt := range tests {
		if got, ok := retry.Delay(tt.err); got != tt.want || ok != tt.ok {
			t.Errorf("case %d: Delay = %v, %t; want %v, %t", i, got, ok, tt.want, tt.ok)
		}
	}
}
