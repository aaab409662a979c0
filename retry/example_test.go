package retry_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/retry"
)

func Example() {
	policy := retry.Policy{MaxAttempts: 5}

	busy := retry.After(time.Minute, retry.Because(retry.CauseRateLimited, errors.New("warehouse is busy")))
	refused := fmt.Errorf("ship: %w", retry.Permanent(errors.New("no such address")))

	for _, err := range []error{busy, refused} {
		delay, again := policy.Next(1, err)
		fmt.Printf("%v: %s (%s), again=%t after %v\n", err, retry.ClassOf(err), retry.CauseOf(err), again, delay)
	}
	// Output:
	// warehouse is busy: transient (rate_limited), again=true after 1m0s
	// ship: no such address: permanent (other), again=false after 0s
}
