package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tillhook/tillhook/internal/provenance"
	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// How a receipt came, and how a cancellation is logged. These are stored.
const (
	byReply   = "reply"
	byLookup  = "lookup"
	byHost    = "host"
	cancelled = "cancelled"
)

// ErrMayHaveHappened is why [Cancel] refuses. It is permanent.
var ErrMayHaveHappened = errors.New("outbox: the operation may have happened")

// Settle records a receipt that reached the host by another way, such as the
// destination's own webhook. It settles the operation for good, whatever its
// state, and reports false if it was settled already.
func Settle(ctx context.Context, tx store.Transactor, id store.ID, receipt Receipt) (settled bool, err error) {
	err = tx.InTx(ctx, func(ctx context.Context, tx store.Tx) (err error) {
		entry := store.Entry{Kind: store.ReceiptEntry, Outcome: byHost, Token: receipt.Ref}
		settled, err = settleAsFound(ctx, tx.Records(), id, entry, true)
		return err
	})
	if err != nil {
		return false, err
	}
	provenance.From(ctx).Trail.Add(store.Link{Operation: id, Existed: true})
	return settled, nil
}

// settleAsFound settles an operation in whatever state it is.
func settleAsFound(ctx context.Context, r store.Records, id store.ID, receipt store.Entry, report bool) (bool, error) {
	op, err := lock(ctx, r, id)
	if err != nil {
		return false, err
	}
	receipt.Ref, receipt.Scope, receipt.At = op.ID, op.Scope, r.Now()
	switch {
	case op.State() != store.Settled:
		return true, settle(ctx, r, op, receipt, report)
	case text.Clip(receipt.Token, text.MaxKey) == op.Receipt:
		return false, nil
	}
	// The first receipt stands, but a different one may mean that it happened twice.
	receipt.Reason = "differs from the receipt that settled the operation"
	return false, r.Append(ctx, receipt)
}

// settle settles an operation as it was read, or fails the transaction if it has changed.
func settle(ctx context.Context, r store.Records, op *store.Operation, receipt store.Entry, report bool) error {
	if op.Abandoned {
		if err := r.SetAbandoned(ctx, op.ID, false); err != nil {
			return err
		}
	}
	return finish(ctx, r, op, store.Settled, receipt, report)
}

// finish takes an operation off the schedule, and has the host told of it if report is set.
func finish(ctx context.Context, r store.Records, op *store.Operation, state store.State, entry store.Entry, report bool) error {
	if op.Job != nil {
		change := op.Job.Change(entry.At)
		change.State = state
		if err := r.Update(ctx, change); err != nil {
			return err
		}
	}
	if report {
		if err := r.Schedule(ctx, outcomeJob(op, state, entry.Reason, entry.At)); err != nil {
			return err
		}
	}
	return r.Append(ctx, entry)
}

// Cancel abandons an operation that cannot have happened: one never sent, or
// whose every call is proved to have had no effect. For any other it returns
// [ErrMayHaveHappened]. Cancelling twice is no error.
func Cancel(ctx context.Context, tx store.Transactor, id store.ID, reason string) error {
	err := tx.InTx(ctx, func(ctx context.Context, tx store.Tx) error {
		r := tx.Records()
		op, err := lock(ctx, r, id)
		if err != nil {
			return err
		}
		if op.State() == store.Abandoned {
			log, err := r.Log(ctx, store.LogQuery{Refs: []store.ID{id}})
			if err != nil || slices.ContainsFunc(log, func(e store.Entry) bool { return e.Detail.Step == cancelled }) {
				return err
			}
		}
		if mayHaveHappened(op) {
			return retry.Permanent(fmt.Errorf("%w: it is %s", ErrMayHaveHappened, op.State()))
		}
		entry := store.Entry{
			Ref: id, Kind: store.AttemptEntry, Scope: op.Scope, At: r.Now(),
			Outcome: string(store.Abandoned), Reason: reason, Detail: store.Detail{Step: cancelled},
		}
		return abandon(ctx, r, op, entry)
	})
	if err == nil {
		provenance.From(ctx).Trail.Add(store.Link{Operation: id, Existed: true})
	}
	return err
}

func mayHaveHappened(op *store.Operation) bool {
	return op.Job == nil || op.Job.State == store.Sending || op.Job.Memo.Uncertain
}

func abandon(ctx context.Context, r store.Records, op *store.Operation, entry store.Entry) error {
	if err := r.SetAbandoned(ctx, op.ID, true); err != nil {
		return err
	}
	return finish(ctx, r, op, store.Abandoned, entry, true)
}

// lock reads an operation, which then cannot change until the transaction ends.
func lock(ctx context.Context, r store.Records, id store.ID) (*store.Operation, error) {
	ops, err := r.Operations(ctx, store.OperationQuery{IDs: []store.ID{id}, Load: store.Load{Lock: true}})
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	if len(ops) == 0 {
		return nil, notFound(id)
	}
	return &ops[0], nil
}

func notFound(id store.ID) error {
	return fmt.Errorf("outbox: operation %s: %w", id, store.ErrNotFound)
}
