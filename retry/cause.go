package retry

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
)

// Cause says roughly why something failed. [CauseOf] returns only the constants
// below, so a cause is safe as a metric label.
type Cause string

// The causes.
const (
	CauseTimeout     Cause = "timeout"      // a deadline passed
	CauseCanceled    Cause = "canceled"     // the caller gave up, as at shutdown
	CauseNetwork     Cause = "network"      // a connection could not be made, or broke
	CauseDatabase    Cause = "database"     // the database refused, or was lost
	CauseConflict    Cause = "conflict"     // other work won a race; see [Conflict]
	CauseRateLimited Cause = "rate_limited" // the other side asked for fewer calls
	CauseRemote      Cause = "remote"       // the other side answered with a failure
	CausePanic       Cause = "panic"        // the host's code panicked
	CauseCrash       Cause = "crash"        // the process died or froze during the try
	CauseDecode      Cause = "decode"       // a payload did not fit its type
	CauseOther       Cause = "other"
)

func (c Cause) known() bool {
	return slices.Contains([]Cause{
		CauseTimeout, CauseCanceled, CauseNetwork, CauseDatabase, CauseConflict,
		CauseRateLimited, CauseRemote, CausePanic, CauseCrash, CauseDecode,
	}, c)
}

// Because attaches a cause to err, in place of the one that [CauseOf] would
// infer. It returns nil for nil. A cause that is not one of the constants
// becomes [CauseOther].
func Because(cause Cause, err error) error {
	if err == nil {
		return nil
	}
	if !cause.known() {
		cause = CauseOther
	}
	return &causedError{err: err, cause: cause}
}

type causedError struct {
	err   error
	cause Cause
}

func (e *causedError) Error() string { return e.err.Error() }
func (e *causedError) Unwrap() error { return e.err }

// CauseOf returns the outermost cause that [Because] attached to err, or else
// infers one from the errors that it wraps, never from their text. The cause of
// nil is empty.
func CauseOf(err error) Cause {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*causedError](err); ok {
		return e.cause
	}
	database := databaseCause(err)
	switch {
	case database == CauseConflict:
		return CauseConflict
	case errors.Is(err, context.Canceled):
		return CauseCanceled
	case wraps(err, isTimeout):
		return CauseTimeout
	case database != "":
		return database
	case wraps(err, isNetwork):
		return CauseNetwork
	case wraps(err, isDecode):
		return CauseDecode
	}
	return CauseOther
}

func isTimeout(err error) bool {
	e, ok := err.(interface{ Timeout() bool })
	return ok && e.Timeout()
}

// isNetwork names types, because a file's syscall.Errno is a net.Error too.
func isNetwork(err error) bool {
	switch e := err.(type) { //nolint:errorlint // wraps does the unwrapping
	case *net.OpError, *net.DNSError:
		return true
	case *url.Error:
		return e.Op != "parse"
	}
	return err == io.ErrUnexpectedEOF //nolint:errorlint // as above
}

func isDecode(err error) bool {
	switch err.(type) { //nolint:errorlint // wraps does the unwrapping
	case *json.SyntaxError, *json.UnmarshalTypeError:
		return true
	}
	return false
}

// wraps reports whether any error in err's tree matches. errors.As would stop
// at the first one with the right method, whatever that method then says.
func wraps(err error, match func(error) bool) bool {
	if err == nil {
		return false
	}
	if match(err) {
		return true
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), func(e error) bool { return wraps(e, match) })
	}
	return wraps(errors.Unwrap(err), match)
}
