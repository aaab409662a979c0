package inbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/internal/claim"
	"github.com/tillhook/tillhook/store"
)

// Retention says how long completed and ignored events are kept, counted from
// their first delivery. [Inbox.Run] applies it. It never touches unfinished
// events, holds, dead letters, open conflicts and their originals, or effect keys.
type Retention struct {
	// Payloads is when an event's body and headers are erased. It can then no
	// longer be replayed. The default is 30 days, or Identities if that is less.
	Payloads time.Duration

	// Identities is when the event and its log are removed. A later delivery of it
	// is then a new event, and only the effect key stops a second change. The
	// default is 400 days, or Payloads if that is more.
	Identities time.Duration

	// EraseOnCompletion erases a payload in the transaction that completes its event.
	EraseOnCompletion bool
}

const (
	day = 24 * time.Hour
	// sweepPage is how many events one transaction erases.
	sweepPage = 200
	// sweepPolls is the pause between sweeps in poll intervals: a minute by default.
	sweepPolls = 80
)

func (r Retention) check() (Retention, error) {
	for _, d := range []time.Duration{r.Payloads, r.Identities} {
		if d != 0 && d < time.Minute {
			return r, fmt.Errorf("a Retention of %v is under a minute; it is a time.Duration, such as 30*24*time.Hour", d)
		}
	}
	r.Identities = cmp.Or(r.Identities, max(400*day, r.Payloads))
	r.Payloads = cmp.Or(r.Payloads, min(30*day, r.Identities))
	if r.Identities < r.Payloads {
		return r, fmt.Errorf("Retention.Identities (%v) is below Retention.Payloads (%v); a payload cannot outlive its event", r.Identities, r.Payloads)
	}
	return r, nil
}

// retain applies the retention until ctx ends.
func (in *Inbox) retain(ctx context.Context) {
	for failing := false; ctx.Err() == nil; claim.Sleep(ctx, min(time.Hour, sweepPolls*in.timing.Poll)) {
		err := in.sweep(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			in.cfg.Logger.WarnContext(ctx, "tillhook: cannot apply retention to events; trying again", "error", err)
		}
		failing = err != nil
	}
}

func (in *Inbox) sweep(ctx context.Context) error {
	now, keep := in.db.Now(), in.cfg.Retention
	for _, q := range in.ownEvents() {
		q.States, q.Bare, q.Limit = []store.State{store.Completed, store.Ignored}, true, sweepPage
		q.Until = now.Add(-keep.Identities)
		if err := in.expire(ctx, q, func(ids []store.ID) store.Erasure { return store.Erasure{Events: ids} }); err != nil {
			return err
		}
		q.Until, q.Unerased = now.Add(-keep.Payloads), true
		if err := in.expire(ctx, q, func(ids []store.ID) store.Erasure { return store.Erasure{Payloads: ids} }); err != nil {
			return err
		}
	}
	return nil
}

// ownEvents selects what this inbox is to erase in time: its environment's events,
// and those that were ignored for being of the other, where no inbox may be running.
func (in *Inbox) ownEvents() []store.EventQuery {
	other := tillhook.Live
	if in.cfg.Environment == other {
		other = tillhook.Test
	}
	return []store.EventQuery{
		{Filter: store.Filter{Environment: in.cfg.Environment}},
		{Filter: store.Filter{Environment: other}, Exclusion: store.OtherEnvironment},
	}
}

// expire erases the events that q selects, if they are still finished once they are locked.
func (in *Inbox) expire(ctx context.Context, q store.EventQuery, erasure func([]store.ID) store.Erasure) error {
	var disputed map[store.ID]bool
	for page, err := range pages(ctx, in.db, store.Reader.Events, &q, &q.Filter, eventCursor) {
		if err == nil && disputed == nil {
			disputed, err = in.disputed(ctx)
		}
		if err != nil {
			return err
		}
		began := time.Now()
		ids := slices.DeleteFunc(eventIDs(page), func(id store.ID) bool { return disputed[id] })
		if err := in.withLocked(ctx, ids, func(ctx context.Context, r store.Records, events []store.Event) error {
			return r.Erase(ctx, erasure(eventIDs(slices.DeleteFunc(events, func(e store.Event) bool { return e.Job != nil }))))
		}); err != nil {
			return err
		}
		claim.Sleep(ctx, time.Since(began)) // a backlog leaves half the time to others
	}
	return nil
}

// disputed returns the originals of open conflicts, which an operator has yet to compare with them.
func (in *Inbox) disputed(ctx context.Context) (map[store.ID]bool, error) {
	originals := map[store.ID]bool{}
	q := store.EventQuery{Filter: store.Filter{Limit: listPage}, Load: store.Load{Bare: true}, States: []store.State{store.Conflicting}}
	for page, err := range pages(ctx, in.db, store.Reader.Events, &q, &q.Filter, eventCursor) {
		if err != nil {
			return nil, err
		}
		for i := range page {
			originals[page[i].Original] = true
		}
	}
	return originals, nil
}
