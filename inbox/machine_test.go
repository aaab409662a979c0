package inbox

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

func TestClaimLeasesAnEventUnlessItKeepsKillingTheProcess(t *testing.T) {
	for name, c := range map[string]struct{ job, want store.Job }{
		"queued":  {store.Job{State: store.Queued}, store.Job{State: store.Processing, Attempts: 1}},
		"retried": {store.Job{State: store.Retryable, Attempts: 2}, store.Job{State: store.Processing, Attempts: 3}},
		"lapsed":  {store.Job{State: store.Processing, Attempts: 1}, store.Job{State: store.Processing, Attempts: 2, Memo: store.Memo{Lapses: 1}}},
		"crashed alone three times": {
			store.Job{State: store.Processing, Attempts: 4, Memo: store.Memo{Lapses: 3, Crashes: 3}},
			store.Job{State: store.DeadLetter, Gate: store.Shut, Attempts: 4, Memo: store.Memo{Lapses: 4, Crashes: 3}},
		},
	} {
		got := begin(c.job)
		if got.Reason = ""; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestEachFailureLeadsToItsState(t *testing.T) {
	cfg := Config{MaxWait: day, Retry: retry.Policy{MaxAttempts: 3, Initial: time.Minute}}
	now, boom := time.Unix(1_800_000_000, 0), errors.New("boom")
	for name, c := range map[string]struct {
		memo store.Memo
		err  error

		state          store.State
		gate           store.Gate
		attempts       int
		next           store.Memo
		soonest, delay time.Duration
	}{
		"plain":          {store.Memo{Lapses: 2, Crashes: 1}, boom, store.Retryable, store.Timed, 5, store.Memo{Failures: 1}, 48 * time.Second, 72 * time.Second},
		"second":         {store.Memo{Failures: 1}, boom, store.Retryable, store.Timed, 5, store.Memo{Failures: 2}, 96 * time.Second, 144 * time.Second},
		"last":           {store.Memo{Failures: 2}, boom, store.DeadLetter, store.Shut, 5, store.Memo{Failures: 3}, 0, 0},
		"told to delay":  {store.Memo{}, retry.After(time.Hour, boom), store.Retryable, store.Timed, 5, store.Memo{Failures: 1}, time.Hour, time.Hour},
		"permanent":      {store.Memo{}, retry.Permanent(boom), store.DeadLetter, store.Shut, 5, store.Memo{Failures: 1}, 0, 0},
		"hold":           {store.Memo{}, Hold("why"), store.Held, store.Shut, 5, store.Memo{}, 0, 0},
		"first wait":     {store.Memo{}, Wait("why"), store.Waiting, store.Watching, 4, store.Memo{Waits: 1, WaitingSince: now}, 200 * time.Millisecond, 300 * time.Millisecond},
		"shutdown":       {store.Memo{Lapses: 2, Crashes: 1}, claim.ErrShutdown, store.Queued, store.Open, 4, store.Memo{Lapses: 2}, 0, 0},
		"waited a day":   {store.Memo{Waits: 9, WaitingSince: now.Add(-day)}, Wait("why"), store.Held, store.Shut, 4, store.Memo{Waits: 10, WaitingSince: now.Add(-day)}, 0, 0},
		"wait's last go": {store.Memo{Waits: 9, WaitingSince: now.Add(time.Second - day)}, Wait("why"), store.Waiting, store.Watching, 4, store.Memo{Waits: 10, WaitingSince: now.Add(time.Second - day)}, time.Second, time.Second},
	} {
		got := cfg.after(store.Job{State: store.Processing, Gate: store.Leased, Attempts: 5, Memo: c.memo}, c.err, now)
		delay := max(0, got.Due.Sub(now))
		if got.State != c.state || got.Gate != c.gate || got.Attempts != c.attempts || !reflect.DeepEqual(got.Memo, c.next) || delay < c.soonest || delay > c.delay {
			t.Errorf("%s: got %+v, due in %v", name, got, delay)
		}
	}
}
