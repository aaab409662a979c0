package inbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// This file is the event's state machine. It does no I/O.

// A crash loses the leases of all the events in hand, and says nothing of which
// caused it. An event that has lost suspectAfter in a row is run with no other,
// and is a dead letter once it has not come back from that maxCrashes times.
const (
	suspectAfter = 2
	maxCrashes   = 3
)

var waiting = retry.Policy{Initial: 250 * time.Millisecond, Max: 5 * time.Minute}

// begin returns a job that has been claimed as it is to be leased, or shut if it must not run again.
func begin(job store.Job) store.Job {
	if job.State == store.Processing {
		job.Memo.Lapses++
	}
	if job.Memo.Crashes >= maxCrashes {
		return shut(job, store.DeadLetter, fmt.Sprintf("the process stopped %d times while working this event and no other", job.Memo.Crashes))
	}
	job.State = store.Processing
	job.Attempts++
	return job
}

// after returns a leased job's state once its handler has failed with err.
func (c *Config) after(job store.Job, err error, now time.Time) store.Job {
	m := &job.Memo
	if errors.Is(err, claim.ErrShutdown) {
		job.Attempts--
		m.Crashes = max(0, m.Crashes-1)
		job.Gate, job.State = store.Open, store.Queued
		return job
	}
	m.Lapses, m.Crashes = 0, 0

	if hold, ok := errors.AsType[*holdError](err); ok {
		return shut(job, store.Held, hold.reason)
	}
	if wait, ok := errors.AsType[*waitError](err); ok {
		job.Attempts--
		if m.Waits++; m.WaitingSince.IsZero() {
			m.WaitingSince = now
		}
		limit := m.WaitingSince.Add(c.MaxWait)
		if !now.Before(limit) {
			return shut(job, store.Held, fmt.Sprintf("still waiting after %v: %s", c.MaxWait, wait.reason))
		}
		job.Gate, job.State, job.Reason = store.Watching, store.Waiting, wait.reason
		job.Due = now.Add(min(waiting.Backoff(m.Waits), limit.Sub(now)))
		return job
	}

	m.Failures++
	delay, again := c.Retry.Next(m.Failures, err)
	if !again {
		return shut(job, store.DeadLetter, err.Error())
	}
	job.Gate, job.State, job.Reason, job.Due = store.Timed, store.Retryable, err.Error(), now.Add(delay)
	return job
}

func shut(job store.Job, state store.State, reason string) store.Job {
	job.Gate, job.State, job.Reason, job.Due = store.Shut, state, reason, time.Time{}
	return job
}
