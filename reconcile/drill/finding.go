package drill

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// A finding is why a trial did not pass. It travels as an error.
type finding struct {
	verdict Verdict
	// rule tells shrinking whether two findings are the same.
	rule         string
	detail, next string
	// final ends the drill. If the verdict is Failed, it is a stop condition.
	final bool
}

func (f *finding) Error() string { return "drill: " + f.detail }

func failure(rule, next, format string, args ...any) *finding {
	return &finding{verdict: Failed, rule: rule, detail: fmt.Sprintf(format, args...), next: next}
}

func stop(condition, next, format string, args ...any) *finding {
	f := failure(condition, next, condition+": "+format, args...)
	f.final = true
	return f
}

func doubt(next, format string, args ...any) *finding {
	return &finding{verdict: Inconclusive, detail: fmt.Sprintf(format, args...), next: next}
}

func exhausted(budget string) *finding {
	f := doubt("Raise Budget."+budget+", or split the drill.", "Budget.%s ran out", budget)
	f.final = true
	return f
}

// asFinding returns the finding that err is. Any other error proves nothing about the host.
func asFinding(err error) *finding {
	if f, ok := errors.AsType[*finding](err); ok || err == nil {
		return f
	}
	return doubt("See to that, and run the drill again.", "the trial could not go on: %v", err)
}

// spend takes n from a budget, or returns the finding that it is used up.
func spend(used *atomic.Int64, n, budget int, name string) error {
	if used.Add(int64(n)) > int64(budget) {
		return exhausted(name)
	}
	return nil
}
