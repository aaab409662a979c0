package claim

import (
	"context"
	"time"

	"github.com/tillhook/tillhook/store"
)

// A Lease is a job that this process holds. The runner renews it until it is dropped.
type Lease struct {
	runner *Runner
	job    store.Job // guarded by runner.mu
}

// Lease starts the change that leases a job in the given state.
func (r *Runner) Lease(job store.Job, state store.State, now time.Time) store.Change {
	c := job.Change(now)
	c.Gate, c.Due, c.State = store.Leased, now.Add(r.Timing.Lease), state
	return c
}

// Hold starts to keep a lease that has been committed.
func (r *Runner) Hold(job store.Job) *Lease {
	l := &Lease{runner: r, job: job}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leases[l] = struct{}{}
	return l
}

// Job returns the job as it is leased.
func (l *Lease) Job() store.Job {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	return l.job
}

// Lapsed reports whether the lease has run out, as it does when a process is frozen.
func (l *Lease) Lapsed() bool { return !l.runner.db.Now().Before(l.Job().Due) }

// Drop stops renewing the lease.
func (l *Lease) Drop() {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	delete(l.runner.leases, l)
}

// Confirm durably changes the job's memo and keeps the lease. It waits for any
// commit under the old revision that is still in flight, and fences off those to
// come. It reports false if the job is finished, or is no longer this holder's.
func (l *Lease) Confirm(edit func(*store.Memo)) bool {
	r, job := l.runner, l.Job()
	c := r.Lease(job, job.State, r.db.Now())
	edit(&c.Memo)
	if r.Save(func(ctx context.Context, rec store.Records) error { return rec.Update(ctx, c) }) != nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	l.job = c.Job
	return true
}

// renew extends the leases that have run for a quarter of their time. Most end sooner.
func (r *Runner) renew() {
	length, failing := r.Timing.Lease, false
	for Sleep(r.saving, length/8) {
		now := r.db.Now()
		var leases []*Lease
		var jobs []store.Job
		r.mu.Lock()
		for l := range r.leases {
			if left := l.job.Due.Sub(now); left > 0 && left < length*3/4 {
				leases, jobs = append(leases, l), append(jobs, l.job)
			}
		}
		r.mu.Unlock()
		if len(jobs) == 0 {
			continue
		}

		until := now.Add(length)
		ctx, cancel := context.WithTimeout(r.saving, storeTimeout)
		err := r.db.Write(ctx, func(ctx context.Context, rec store.Records) error { return rec.Renew(ctx, until, jobs...) })
		cancel()
		if r.report(r.saving, &failing, "renew leases", err); err != nil {
			continue
		}
		now = r.db.Now()
		r.mu.Lock()
		for i, l := range leases {
			// One that ran out meanwhile may have been taken before it was renewed.
			if l.job.Revision == jobs[i].Revision && now.Before(l.job.Due) {
				l.job.Due = until
			}
		}
		r.mu.Unlock()
	}
}
