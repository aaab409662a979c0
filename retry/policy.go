package retry

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// jitter keeps work that failed together from coming back together.
	jitter = 0.2
	// longestAfter stops one wrong Retry-After from parking work for good.
	longestAfter = 24 * time.Hour
)

// Policy is a schedule of tries: exponential backoff, each delay varied by a
// fifth either way. It holds no state, so any replica can compute the next
// delay from a stored count. The zero Policy makes 20 attempts in about 7 hours.
type Policy struct {
	// MaxAttempts counts every try, the first too; 1 means no retry. Zero means 20.
	MaxAttempts int
	// Initial is the delay after the first failure. Zero means one second, or
	// Max if that is less.
	Initial time.Duration
	// Max is the longest delay, unless the error asks for more with [After].
	// Zero means one hour, or Initial if that is more.
	Max time.Duration
	// Multiplier is how much each delay grows; 1 keeps it level. Zero means 2.
	Multiplier float64
}

// Validate reports a field that makes no sense.
func (p Policy) Validate() error {
	switch {
	case p.MaxAttempts < 0:
		return fmt.Errorf("retry: MaxAttempts is %d; use 1 for no retries, or 0 for the default", p.MaxAttempts)
	case p.Initial < 0:
		return fmt.Errorf("retry: Initial is %v; use a positive delay, or 0 for the default", p.Initial)
	case p.Max < 0:
		return fmt.Errorf("retry: Max is %v; use a positive delay, or 0 for the default", p.Max)
	case p.Max != 0 && p.Max < p.Initial:
		return fmt.Errorf("retry: Max (%v) is below Initial (%v); raise Max or lower Initial", p.Max, p.Initial)
	case p.Multiplier != 0 && p.Multiplier < 1, math.IsNaN(p.Multiplier), math.IsInf(p.Multiplier, 0):
		return fmt.Errorf("retry: Multiplier is %v; use a finite 1 or more, or 0 for the default", p.Multiplier)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	p.MaxAttempts = cmp.Or(p.MaxAttempts, 20)
	p.Max = cmp.Or(p.Max, max(time.Hour, p.Initial))
	p.Initial = cmp.Or(p.Initial, min(time.Second, p.Max))
	p.Multiplier = cmp.Or(p.Multiplier, 2)
	return p
}

// Backoff returns the delay after the given attempt has failed, counting from 1.
// It is never above Max, and takes no notice of MaxAttempts.
func (p Policy) Backoff(attempt int) time.Duration {
	p = p.withDefaults()
	grown := float64(p.Initial) * math.Pow(p.Multiplier, float64(max(attempt, 1)-1))
	// Capping the middle of the range, not the result, keeps the jitter at Max.
	// The last bound leaves it room below the largest Duration.
	middle := min(grown, float64(p.Max)/(1+jitter), math.MaxInt64/2)
	delay := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Duration(middle)),
		backoff.WithRandomizationFactor(jitter),
		backoff.WithMaxElapsedTime(0),
	).NextBackOff()
	return min(max(delay, 1), p.Max)
}

// Next says whether to try again after the given attempt, counted from 1, has
// failed with err, and how long to wait first. There is no next try once err is
// permanent or the attempts are spent. A delay attached with [After] is a
// floor, up to 24 hours.
func (p Policy) Next(attempt int, err error) (delay time.Duration, ok bool) {
	if attempt >= p.withDefaults().MaxAttempts || ClassOf(err) == Fatal {
		return 0, false
	}
	asked, _ := Delay(err)
	return max(p.Backoff(attempt), min(asked, longestAfter)), true
}
