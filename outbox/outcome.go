package outbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/internal/telemetry"
	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/store"
)

// Outcome is what [Destination.OnOutcome] is told.
type Outcome struct {
	ID      store.ID
	Scope   tillhook.Scope
	Subject string
	Key     string
	// Params is empty if the operation's parameters have been erased.
	Params json.RawMessage
	// State is [store.Settled], [store.Abandoned] or [store.DeadLetter]. The last
	// two can be followed by the first, and then are reported before it.
	State store.State
	// Receipt is set if the operation is settled, and Reason if it is not.
	Receipt Receipt
	Reason  string
	// ReplacedBy is set if the operation was abandoned by [Outbox.Reissue], so the
	// action is still owed. The new operation's outcomes name this one in Replaces.
	ReplacedBy, Replaces store.ID
}

// outcomeJob is the duty to report an outcome. Being a job of its own, its
// failures cost neither the receipt nor the operation's group anything.
func outcomeJob(op *store.Operation, state store.State, logged store.Entry) store.Job {
	job := store.Job{
		ID: outcomeID(op.ID, state), Queue: queues.For(op.Scope.Environment, queues.Outcome, op.Destination),
		Tenant: op.Scope.Tenant, Lane: op.ID.Int64(), Ordered: true, Size: len(op.Params), Since: logged.At, State: store.Pending,
		Memo: store.Memo{Operation: op.ID, Outcome: state, OutcomeReason: text.Clip(logged.Reason, text.MaxReason)},
	}
	for _, link := range logged.Detail.Links {
		job.Memo.ReplacedBy = link.Operation
	}
	return job
}

// outcomeID names the job that reports an outcome. An operation reaches each
// finished state once, so retention can ask for those by name.
func outcomeID(op store.ID, state store.State) store.ID {
	if !state.Finished() {
		return store.NewID("outcome", rand.Text())
	}
	return store.NewID("outcome", op.String(), string(state))
}

// maxReports bounds the outcomes that one destination has in hand.
const maxReports = 32

// A reporter tells the host of one destination's outcomes.
type reporter struct {
	*Outbox
	dest   Destination
	queue  string
	runner *claim.Runner
	loop   *claim.Loop
	inHand atomic.Int64
}

func newReporter(o *Outbox, runner *claim.Runner, name string, dest Destination) *reporter {
	p := &reporter{Outbox: o, dest: dest, queue: queues.For(o.cfg.Environment, queues.Outcome, name), runner: runner}
	p.loop = runner.NewLoop(p, p.queue, "", p.queue)
	return p
}

// Room implements [claim.Policy].
func (p *reporter) Room() claim.Room {
	return claim.Room{Jobs: maxReports - int(p.inHand.Load()), Bytes: maxInFlight}
}

// Take implements [claim.Policy].
func (p *reporter) Take(ctx context.Context, r store.Records, jobs []store.Job) ([]store.Change, func(), error) {
	changes, ids := make([]store.Change, len(jobs)), make([]store.ID, len(jobs))
	for i, job := range jobs {
		changes[i], ids[i] = p.runner.Lease(job, store.Processing, r.Now()), job.Memo.Operation
	}
	if p.dest.OnOutcome == nil { // Settle and Cancel cannot know that
		for i := range changes {
			changes[i].State = store.Completed
		}
		return changes, func() {}, nil
	}

	ops, err := load(ctx, r, store.Load{Payload: true}, ids...)
	return changes, func() {
		for i, c := range changes {
			p.inHand.Add(1)
			lease := p.runner.Hold(c.Job)
			p.runner.Go(func() {
				p.report(c.Job, ops[i])
				lease.Drop()
				p.inHand.Add(-1)
				p.loop.Reconsider()
			})
		}
	}, err
}

func (p *reporter) report(job store.Job, op *store.Operation) {
	outcome := Outcome{
		ID: op.ID, Scope: op.Scope, Subject: op.Subject, Key: op.Key, Params: op.Params,
		State: job.Memo.Outcome, Reason: job.Memo.OutcomeReason, ReplacedBy: job.Memo.ReplacedBy, Replaces: op.Replaces,
	}
	if outcome.State == store.Settled {
		outcome.Receipt.Ref = op.Receipt
	}
	ctx, span := p.signals.resume(p.runner.Working, "report", op)
	err := p.runner.Work(ctx, store.WorkOptions{}, "keep OnOutcome to the database", func(ctx context.Context, tx store.Tx) error {
		if err := p.dest.OnOutcome(ctx, tx, outcome); err != nil {
			return err
		}
		done := job.Change(p.db.Now())
		done.State = store.Completed
		return tx.Records().Update(ctx, done)
	})
	telemetry.End(span, err)
	if err == nil {
		return
	}

	now := p.db.Now()
	again := job.Change(now)
	again.Gate, again.State = store.Open, store.Pending
	if !errors.Is(err, claim.ErrShutdown) {
		again.Attempts++
		again.Job = wait(again.Job, store.Retryable, now.Add(p.dest.Retry.Backoff(again.Attempts)))
		again.Reason = err.Error()
	}
	// If it is fenced, the transaction did commit, or another process has taken over.
	if p.runner.Save(func(ctx context.Context, r store.Records) error { return r.Update(ctx, again) }) == nil && again.Gate == store.Timed {
		p.loop.PokeAt(p.queue, again.Due)
		p.cfg.Logger.WarnContext(ctx, "tillhook: OnOutcome failed and will be retried",
			telemetry.Operation(op), "attempt", again.Attempts, telemetry.Failure(err))
	}
}
