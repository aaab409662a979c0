package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/store"
)

// pageRest leaves the database to other work between two pages.
const pageRest = 10 * time.Millisecond

// eachPage hands fn the environment's operations that match q, a page to a
// transaction. They are read again under a lock, so may no longer match. If
// there are none, it costs one read.
func (o *Outbox) eachPage(ctx context.Context, q store.OperationQuery, what store.Load, fn func(context.Context, store.Records, []*store.Operation) error) error {
	q.Environment, q.Bare, what.Lock = o.cfg.Environment, true, true
	for {
		var page []store.Operation
		err := o.db.Read(ctx, func(ctx context.Context, r store.Reader) (err error) {
			page, err = r.Operations(ctx, q)
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		ids := make([]store.ID, len(page))
		for i := range page {
			ids[i] = page[i].ID
		}
		err = o.db.Write(ctx, func(ctx context.Context, r store.Records) error {
			ops, err := load(ctx, r, what, ids...)
			if err != nil {
				return err
			}
			return fn(ctx, r, ops)
		})
		if err != nil || len(page) < q.Limit {
			return err
		}
		last := page[len(page)-1]
		q.After = store.Cursor{At: last.CreatedAt, ID: last.ID}
		claim.Sleep(ctx, pageRest)
	}
}

// load reads operations, in the order of their ids. All must exist.
func load(ctx context.Context, r store.Reader, what store.Load, ids ...store.ID) ([]*store.Operation, error) {
	found, err := r.Operations(ctx, store.OperationQuery{IDs: ids, Load: what})
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	byID := make(map[store.ID]*store.Operation, len(found))
	for i := range found {
		byID[found[i].ID] = &found[i]
	}
	ops := make([]*store.Operation, len(ids))
	for i, id := range ids {
		if ops[i] = byID[id]; ops[i] == nil {
			return nil, notFound(id)
		}
	}
	return ops, nil
}

// loadOne reads an operation as any restore leaves it.
func loadOne(ctx context.Context, r store.Reader, what store.Load, id store.ID) (*store.Operation, error) {
	what.Restores = true
	ops, err := load(ctx, r, what, id)
	if err != nil {
		return nil, err
	}
	_, err = applyRestores(ctx, r, ops...)
	return ops[0], err
}

func notFound(id store.ID) error {
	return fmt.Errorf("outbox: operation %s: %w", id, store.ErrNotFound)
}
