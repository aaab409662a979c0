package outbox

import (
	"context"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/store"
)

const (
	retentionPage  = 100
	retentionEvery = time.Hour
)

// retain erases old parameters until ctx ends. Replicas may do so side by side.
func (o *Outbox) retain(ctx context.Context) {
	var next time.Time
	for claim.Sleep(ctx, o.timing.Poll) {
		now := o.db.Now()
		if now.Before(next) {
			continue
		}
		next = now.Add(min(retentionEvery, o.cfg.Retention))
		if err := o.eraseFinished(ctx, now.Add(-o.cfg.Retention)); err != nil && ctx.Err() == nil {
			o.cfg.Logger.WarnContext(ctx, "tillhook: cannot erase old parameters; trying again later", "error", err)
		}
	}
}

// eraseFinished erases the parameters of the operations that finished before a time.
func (o *Outbox) eraseFinished(ctx context.Context, before time.Time) error {
	old := store.OperationQuery{
		Filter: store.Filter{Until: before, Limit: retentionPage},
		States: []store.State{store.Settled, store.Abandoned}, Unerased: true,
	}
	return o.eachPage(ctx, old, store.Load{}, func(ctx context.Context, r store.Records, ops []*store.Operation) error {
		ids, err := erasable(ctx, r, ops, before)
		if err != nil {
			return err
		}
		return r.Erase(ctx, store.Erasure{Params: ids})
	})
}

// erasable picks, among finished operations, those that finished before a time
// and have been reported. The last outcome is enough, as they are reported in order.
func erasable(ctx context.Context, r store.Reader, ops []*store.Operation, before time.Time) ([]store.ID, error) {
	finished := make(map[store.ID]time.Time, len(ops))
	reports, abandoned := make([]store.ID, len(ops)), []store.ID{}
	for i, op := range ops {
		finished[op.ID], reports[i] = op.SettledAt, outcomeID(op.ID, op.State())
		if op.Abandoned {
			abandoned = append(abandoned, op.ID)
		}
	}
	log, err := r.Log(ctx, store.LogQuery{Refs: abandoned, Kind: store.AttemptEntry})
	if err != nil {
		return nil, err
	}
	for _, e := range log {
		finished[e.Ref] = later(finished[e.Ref], e.At)
	}
	unreported, err := r.Jobs(ctx, reports)
	if err != nil {
		return nil, err
	}
	var ids []store.ID
	for i, op := range ops {
		if finished[op.ID].Before(before) && unreported[reports[i]] == nil {
			ids = append(ids, op.ID)
		}
	}
	return ids, nil
}
