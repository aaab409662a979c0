package claim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

// Room is how much a policy can take on now.
type Room struct {
	Jobs, Bytes int
	// Skip lists the kinds of job that it cannot work.
	Skip []string
	// Retry, if there is no room, is when to ask again without being poked.
	Retry time.Duration
}

// A Policy decides about the jobs that a loop finds.
type Policy interface {
	Room() Room
	// Take runs in the claim's transaction. It returns a change for each job that
	// it leases or otherwise disposes of, and what to do once those are committed.
	// start must not block.
	Take(ctx context.Context, r store.Records, jobs []store.Job) (changes []store.Change, start func(), err error)
}

// A Loop claims from its queues in turn.
type Loop struct {
	runner       *Runner
	policy       Policy
	lock, toggle string
	queues       []*queue
	poked        chan struct{}
	turn         int

	mu sync.Mutex // guards the first three fields of each queue
}

type queue struct {
	name string
	// worth means that a claim may find something, and promoteAt is when a job next falls due.
	worth     bool
	promoteAt time.Time
	// contended means that the last claim left a job that is next in its lane.
	contended bool

	tenant    string
	from      int64
	hintUntil time.Time
	blocked   int
	taken     int // by the last claim
}

// NewLoop returns a loop for [Runner.Run]. Its claims take turns with all that
// name the same lock, and stop while a queue or the toggle is paused.
func (r *Runner) NewLoop(policy Policy, lock, toggle string, queues ...string) *Loop {
	l := &Loop{runner: r, policy: policy, lock: lock, toggle: toggle, poked: make(chan struct{}, 1)}
	for _, name := range queues {
		l.queues = append(l.queues, &queue{name: name})
	}
	return l
}

// Poke says that the queue may have an open job.
func (l *Loop) Poke(name string) { l.update(name, func(q *queue) { q.worth = true }) }

// Freed says that a job of the queue has left its lane, and that the policy has room again.
func (l *Loop) Freed(name string) {
	l.update(name, func(q *queue) { q.worth = q.worth || q.contended })
}

// PokeAt says that a job of the queue falls due at the store's time t.
func (l *Loop) PokeAt(name string, t time.Time) {
	if t.IsZero() {
		t = l.runner.db.Now()
	}
	l.update(name, func(q *queue) {
		if q.promoteAt.IsZero() || t.Before(q.promoteAt) {
			q.promoteAt = t
		}
	})
}

func (l *Loop) update(name string, change func(*queue)) {
	l.mu.Lock()
	for _, q := range l.queues {
		if q.name == name {
			change(q)
		}
	}
	l.mu.Unlock()
	l.Reconsider()
}

// Reconsider says that the policy may have room again.
func (l *Loop) Reconsider() {
	select {
	case l.poked <- struct{}{}:
	default:
	}
}

func (l *Loop) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	failing, failures := false, 0
	for ctx.Err() == nil {
		room := l.policy.Room()
		wait := room.Retry
		if room.Jobs > 0 {
			var q *queue
			var promote bool
			if q, promote, wait = l.next(); q != nil {
				pause, err := l.claim(q, promote, room)
				if failures++; err == nil {
					failures = 0
				} else {
					l.PokeAt(q.name, time.Time{})
					pause = again.Backoff(failures)
				}
				// One failure is usually a race with a late outcome, and not worth a line.
				if failures != 1 {
					l.runner.report(ctx, &failing, "claim work", err)
				}
				if pause > 0 {
					Sleep(ctx, pause)
				}
				continue
			}
		}
		if timer.Stop(); wait > 0 {
			timer.Reset(wait)
		}
		select {
		case <-l.poked:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// next picks the queue to claim from, or says how long until there is one.
func (l *Loop) next() (q *queue, promote bool, wait time.Duration) {
	now := l.runner.db.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for range l.queues {
		l.turn++
		q := l.queues[l.turn%len(l.queues)]
		until := q.promoteAt.Sub(now)
		if promote := !q.promoteAt.IsZero() && until <= 0; promote || q.worth {
			if q.worth = false; promote {
				q.promoteAt = time.Time{}
			}
			return q, promote, 0
		}
		if !q.promoteAt.IsZero() && (wait == 0 || until < wait) {
			wait = until
		}
	}
	return nil, false, wait
}

const (
	maxScan  = 4096
	maxPause = 25 * time.Millisecond
	// A claim that takes longer than this may be walking over dead rows.
	slowClaim = 25 * time.Millisecond
)

// claim makes one claim, and returns how long to let jobs gather before the next.
func (l *Loop) claim(q *queue, promote bool, room Room) (pause time.Duration, err error) {
	r := l.runner
	began := time.Now()
	hinted := began.Before(q.hintUntil)
	if !hinted {
		q.from = 0
	}

	var claimed store.Claimed
	var changes []store.Change
	var took time.Duration
	start := func() {}
	// Not the loop's context: cancelling a commit would leave leases that nobody holds.
	ctx, cancel := context.WithTimeout(r.Working, storeTimeout)
	defer cancel()
	err = r.db.Write(ctx, func(ctx context.Context, rec store.Records) (err error) {
		asked := time.Now()
		claimed, err = rec.Claim(ctx, store.Claim{
			Queue: q.name, Lock: l.lock, Switch: l.toggle, Now: rec.Now(), Promote: promote,
			Tenant: q.tenant, From: q.from, Skip: room.Skip, Limit: room.Jobs, Bytes: room.Bytes, Scan: room.Jobs + q.blocked,
		})
		if took = time.Since(asked); err != nil || len(claimed.Jobs) == 0 {
			return err
		}
		if changes, start, err = l.policy.Take(ctx, rec, claimed.Jobs); err != nil {
			return err
		}
		return rec.Update(ctx, changes...)
	})
	if errors.Is(err, store.ErrUncertain) {
		l.giveBack(claimed.Jobs, changes)
	}
	if err != nil {
		return 0, err
	}
	l.mu.Lock()
	q.contended = claimed.Contended
	l.mu.Unlock()
	if claimed.Contended && !claimed.More { // the job ahead may be another process's, which will not tell us
		l.PokeAt(q.name, r.db.Now().Add(4*maxPause))
	}
	start()

	for _, c := range changes {
		if c.Gate == store.Timed {
			l.PokeAt(q.name, c.Due)
		}
	}
	// Small and large claims can alternate in step with two tenants, so a small one does not use up a turn.
	if !claimed.More || 2*len(claimed.Jobs) >= q.taken {
		q.tenant, q.from = claimed.Tenant, claimed.From
	}
	q.taken = len(claimed.Jobs)
	if !hinted && took > slowClaim {
		q.hintUntil = began.Add(5 * took)
	}
	// Look further while much of what is there stands behind something else.
	if q.blocked = claimed.Blocked; claimed.More && claimed.Blocked > len(claimed.Jobs) {
		q.blocked = min(maxScan, 2*claimed.Blocked)
	}

	switch {
	case claimed.More && promote: // more may be due too
		l.PokeAt(q.name, r.db.Now().Add(4*maxPause))
		fallthrough
	case claimed.More:
		l.Poke(q.name)
		if len(claimed.Jobs) == 0 {
			return time.Millisecond, nil
		}
		return 0, nil
	case hinted: // it has not seen what lies before the hint
		l.PokeAt(q.name, r.db.Now().Add(time.Until(q.hintUntil)))
	}
	// A claim costs much the same for one job as for fifty. Several at once mean
	// that more are coming, while a single one must not delay the next.
	return min(maxPause, time.Since(began)*time.Duration(2*(len(claimed.Jobs)-1))), nil
}

// giveBack undoes leases that may have been committed, and whose work never started.
func (l *Loop) giveBack(jobs []store.Job, changes []store.Change) {
	before := make(map[store.ID]store.Job, len(jobs))
	for _, j := range jobs {
		before[j.ID] = j
	}
	for _, c := range changes {
		if c.Gate == store.Leased && !c.State.Finished() {
			undo := before[c.ID].Change(l.runner.db.Now())
			undo.Was = c.Revision
			l.runner.Go(func() {
				// If it is fenced, the claim did not commit.
				_ = l.runner.Save(func(ctx context.Context, r store.Records) error { return r.Update(ctx, undo) })
			})
		}
	}
}
