package retry_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tillhook/tillhook/retry"
)

func TestBackoffGrowsToItsCapAndKeepsItsJitter(t *testing.T) {
	const ms = time.Millisecond
	tests := []struct {
		name      string
		policy    retry.Policy
		attempt   int
		low, high time.Duration
	}{
		{"first", retry.Policy{}, 1, 800 * ms, 1200 * ms},
		{"before the first", retry.Policy{}, math.MinInt, 800 * ms, 1200 * ms},
		{"fourth", retry.Policy{}, 4, 6400 * ms, 9600 * ms},
		{"capped", retry.Policy{}, 19, 40 * time.Minute, time.Hour},
		{"huge attempt", retry.Policy{}, math.MaxInt, 40 * time.Minute, time.Hour},
		{"level", retry.Policy{Multiplier: 1}, math.MaxInt, 800 * ms, 1200 * ms},
		{"tripling", retry.Policy{Initial: 10 * ms, Multiplier: 3}, 3, 72 * ms, 108 * ms},
		{"only a short Max", retry.Policy{Max: 30 * ms}, 1, 20 * ms, 30 * ms},
		{"only a long Initial", retry.Policy{Initial: 3 * time.Hour}, 2, 2 * time.Hour, 3 * time.Hour},
		{"largest Max", retry.Policy{Max: math.MaxInt64}, 500, math.MaxInt64 / 4, math.MaxInt64},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			seen := map[time.Duration]bool{}
			for range 200 {
				d := tt.policy.Backoff(tt.attempt)
				if d < tt.low || d > tt.high {
					t.Fatalf("Backoff = %v; want %v to %v", d, tt.low, tt.high)
				}
				seen[d] = true
			}
			if len(seen) < 150 {
				t.Errorf("only %d different delays in 200", len(seen))
			}
		})
	}
}

func TestNextStopsWhenPermanentOrSpentAndHonoursAfter(t *testing.T) {
	quick := retry.Policy{MaxAttempts: 3, Max: time.Second}
	tests := []struct {
		name      string
		policy    retry.Policy
		attempt   int
		err       error
		low, high time.Duration // both zero: no next try
	}{
		{"last retry", quick, 2, errPlain, 1, time.Second},
		{"spent", quick, 3, errPlain, 0, 0},
		{"spent despite After", quick, 3, retry.After(time.Minute, errPlain), 0, 0},
		{"no retries", retry.Policy{MaxAttempts: 1}, 1, errPlain, 0, 0},
		{"last default retry", retry.Policy{}, 19, errPlain, 1, time.Hour},
		{"default spent", retry.Policy{}, 20, errPlain, 0, 0},
		{"permanent", quick, 1, retry.Permanent(errPlain), 0, 0},
		{"After beyond Max", quick, 1, retry.After(time.Minute, errPlain), time.Minute, time.Minute},
		{"After below the backoff", retry.Policy{}, 19, retry.After(time.Second, errPlain), 40 * time.Minute, time.Hour},
		{"After beyond a day", quick, 1, retry.After(math.MaxInt64, errPlain), 24 * time.Hour, 24 * time.Hour},
	}
	for _, tt := range tests {
		if d, ok := tt.policy.Next(tt.attempt, tt.err); ok != (tt.high > 0) || d < tt.low || d > tt.high {
			t.Errorf("%s: Next = %v, %t; want %v to %v", tt.name, d, ok, tt.low, tt.high)
		}
	}
}

func TestValidateNamesTheWrongField(t *testing.T) {
	tests := []struct {
		policy retry.Policy
		field  string
	}{
		{retry.Policy{}, ""},
		{retry.Policy{Initial: 2 * time.Hour}, ""},
		{retry.Policy{Max: time.Millisecond, Multiplier: 1}, ""},
		{retry.Policy{MaxAttempts: -1}, "MaxAttempts"},
		{retry.Policy{Initial: -1}, "Initial"},
		{retry.Policy{Max: -1}, "Max"},
		{retry.Policy{Initial: time.Minute, Max: time.Second}, "Max"},
		{retry.Policy{Multiplier: 0.5}, "Multiplier"},
		{retry.Policy{Multiplier: math.NaN()}, "Multiplier"},
		{retry.Policy{Multiplier: math.Inf(1)}, "Multiplier"},
	}
	for _, tt := range tests {
		err := tt.policy.Validate()
		if (err == nil) != (tt.field == "") || err != nil && !strings.HasPrefix(err.Error(), "retry: "+tt.field+" ") {
			t.Errorf("%+v: error %v; want one about %q", tt.policy, err, tt.field)
		}
	}
}
