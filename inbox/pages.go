package inbox

import (
	"context"
	"iter"
	"slices"

	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// pages yields all that a query matches, each page from a transaction of its
// own that has ended by then. f is the query's filter, and has a limit.
func pages[Q, R any](ctx context.Context, db store.Store, list func(store.Reader, context.Context, Q) ([]R, error), q *Q, f *store.Filter, cursor func(*R) store.Cursor) iter.Seq2[[]R, error] {
	return func(yield func([]R, error) bool) {
		for {
			page, err := read(ctx, db, list, *q)
			if err != nil {
				yield(nil, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			// A query by ids breaks ties in no particular order.
			slices.SortStableFunc(page, func(a, b R) int {
				x, y := cursor(&a), cursor(&b)
				if order := x.At.Compare(y.At); order != 0 {
					return order
				}
				return x.ID.Compare(y.ID)
			})
			f.After = cursor(&page[len(page)-1])
			if !yield(page, nil) || len(page) < f.Limit {
				return
			}
		}
	}
}

// read makes one query.
func read[Q, R any](ctx context.Context, db store.Store, list func(store.Reader, context.Context, Q) ([]R, error), q Q) (found []R, err error) {
	err = db.Read(ctx, func(ctx context.Context, r store.Reader) (err error) {
		found, err = list(r, ctx, q)
		return err
	})
	return found, err
}

func eventCursor(e *store.Event) store.Cursor { return store.Cursor{At: e.ReceivedAt, ID: e.ID} }

func eventIDs(events []store.Event) []store.ID {
	ids := make([]store.ID, len(events))
	for i := range events {
		ids[i] = events[i].ID
	}
	return ids
}

// withLocked calls fn in a transaction that holds those of the events that still
// exist. It starts again if that loses a race, so fn must be fit to repeat.
func (in *Inbox) withLocked(ctx context.Context, ids []store.ID, fn func(context.Context, store.Records, []store.Event) error) error {
	if len(ids) == 0 {
		return nil
	}
	for try := 1; ; try++ {
		err := in.db.Write(ctx, func(ctx context.Context, r store.Records) error {
			events, err := r.Events(ctx, store.EventQuery{IDs: ids, Load: store.Load{Lock: true}})
			if err != nil {
				return err
			}
			return fn(ctx, r, events)
		})
		if retry.ClassOf(err) != retry.Conflict || try > maxReruns || !claim.Sleep(ctx, rerunning.Backoff(try)) {
			return err
		}
	}
}

// forEach calls fn for each page, and stops at the first error.
func forEach[R any](all iter.Seq2[[]R, error], fn func([]R) error) error {
	for page, err := range all {
		if err == nil {
			err = fn(page)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
