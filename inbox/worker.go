package inbox

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

const (
	// A worker claims ahead about as many events as it finishes in a window, so
	// that claims are shared while slow handlers leave the rest to other replicas.
	window   = 100 * time.Millisecond
	maxAhead = 512
	// maxHeld bounds the payloads in hand, in bytes.
	maxHeld = 32 << 20
)

// A worker takes claimed events through their two steps. Each step has a line
// of tasks, and goroutines that run while it is not empty.
type worker struct {
	*Inbox
	runner *claim.Runner
	loop   *claim.Loop
	// running is read-locked around the host's code, and locked to run a suspect alone.
	running sync.RWMutex

	mu                sync.Mutex
	loading, applying stage
	held, heldBytes   int
	pace              pace
	unrouted          []string // kinds that other workers have routes for
	stopped           bool
}

type stage struct {
	line           []*task
	running, limit int
	run            func(*task)
}

// A task is a leased event.
type task struct {
	lease   *claim.Lease
	event   *store.Event
	handler Handler
	// route is the pattern that chose the handler.
	route   string
	started time.Time
	apply   apply
	span    trace.Span
	// outcome is the latest decision, which a handler that was cut off may still set.
	outcome atomic.Pointer[Outcome]
	// careful means that it has been in a transaction that failed, so that its
	// next has no neighbours and takes no chances.
	careful bool
	reruns  int
}

func newWorker(in *Inbox, runner *claim.Runner) *worker {
	w := &worker{Inbox: in, runner: runner}
	w.loading = stage{limit: in.cfg.Concurrency, run: w.load}
	w.applying = stage{limit: in.cfg.Concurrency, run: w.transact}
	if in.db.Serial() {
		w.applying.limit = 1
	}
	live := queues.Of(in.cfg.Environment, queues.Inbox)
	w.loop = runner.NewLoop(w, live, live, live, queues.Of(in.cfg.Environment, queues.Replay))
	return w
}

// Room implements [claim.Policy].
func (w *worker) Room() claim.Room {
	w.mu.Lock()
	defer w.mu.Unlock()
	ahead := min(maxAhead, w.pace.recent(time.Now()))
	room := claim.Room{Jobs: w.cfg.Concurrency + ahead - w.held, Bytes: maxHeld - w.heldBytes, Skip: w.unrouted}
	if room.Jobs < ahead/2 || room.Bytes <= 0 {
		return claim.Room{Retry: window}
	}
	return room
}

// Take implements [claim.Policy].
func (w *worker) Take(ctx context.Context, r store.Records, jobs []store.Job) ([]store.Change, func(), error) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), w.leave)
	events, err := loadEvents(ctx, r, jobs, func(j store.Job) store.ID { return j.ID }, store.Load{Payload: true, Bare: true})
	if err != nil {
		return nil, nil, err
	}
	now := r.Now()
	changes := make([]store.Change, len(jobs))
	var lapses []store.Entry
	for i, job := range jobs {
		next := begin(job)
		if changes[i] = next.Change(now); next.State == store.Processing {
			changes[i] = w.runner.Lease(next, next.State, now)
		}
		if job.State == store.Processing {
			lapse := store.Entry{
				Ref: job.ID, Kind: store.AttemptEntry, Scope: events[job.ID].Scope, At: now, Outcome: string(store.Retryable),
				Reason: "its lease ran out", Detail: store.Detail{Attempt: job.Attempts, Class: string(retry.Transient), Cause: string(retry.CauseCrash)},
			}
			if next.State != store.Processing {
				lapse.Outcome, lapse.Reason = string(next.State), next.Reason
			}
			lapses = append(lapses, lapse)
		}
	}
	return changes, func() {
		for _, c := range changes {
			if c.Gate == store.Leased {
				w.start(c.Job, events[c.ID])
			}
		}
		for _, lapse := range lapses {
			w.lapsed(events[lapse.Ref], lapse.Outcome)
		}
	}, r.Append(ctx, lapses...)
}

// leave reports whether a job is for a worker with other routes, and has later claims pass over its kind.
func (w *worker) leave(job store.Job) bool {
	if _, _, ok := w.router.match(job.Kind); ok {
		return false
	}
	w.mu.Lock()
	if !slices.Contains(w.unrouted, job.Kind) {
		w.unrouted = append(w.unrouted, job.Kind)
	}
	w.mu.Unlock()
	w.loop.Poke(job.Queue)
	return true
}

func (w *worker) start(job store.Job, event *store.Event) {
	t := &task{lease: w.runner.Hold(job), event: event}
	t.route, t.handler, _ = w.router.match(job.Kind)
	t.span = w.signals.processing(w.runner.Working, job, event, t.route)
	w.mu.Lock()
	w.held, w.heldBytes = w.held+1, w.heldBytes+job.Size
	w.mu.Unlock()
	w.push(&w.loading, t)
}

// finish lets go of a task whose outcome is saved, or is no longer ours to save.
func (w *worker) finish(t *task) {
	job := t.lease.Job()
	t.lease.Drop()
	t.span.End()
	w.mu.Lock()
	w.held, w.heldBytes = w.held-1, w.heldBytes-job.Size
	w.pace.add(time.Now())
	w.mu.Unlock()
	w.loop.Freed(job.Queue)
}

// push puts a task at the end of a stage's line.
func (w *worker) push(s *stage, t *task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped && s == &w.loading {
		w.fail(t, claim.ErrShutdown)
		return
	}
	if s.line = append(s.line, t); s.running == s.limit {
		return
	}
	s.running++
	w.runner.Go(func() {
		for t := w.pop(s); t != nil; t = w.pop(s) {
			s.run(t)
		}
	})
}

// pop takes the first task. If there is none, the calling goroutine must stop.
func (w *worker) pop(s *stage) *task {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(s.line) == 0 {
		s.running--
		return nil
	}
	t := s.line[0]
	s.line[0], s.line = nil, s.line[1:]
	return t
}

// stop gives back the events that have not started.
func (w *worker) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	for _, t := range w.loading.line {
		w.fail(t, claim.ErrShutdown)
	}
	w.loading.line = nil
}

// A pace counts what was finished in the current window and in the one before.
type pace struct {
	since             time.Time
	current, previous int
}

func (p *pace) add(now time.Time) {
	p.recent(now)
	p.current++
}

func (p *pace) recent(now time.Time) int {
	switch age := now.Sub(p.since); {
	case age >= 2*window:
		*p = pace{since: now}
	case age >= window:
		*p = pace{since: now, previous: p.current}
	}
	return max(p.current, p.previous)
}
