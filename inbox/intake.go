package inbox

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/tillhook/tillhook/internal/canon"
	"github.com/tillhook/tillhook/internal/queues"
	"github.com/tillhook/tillhook/store"
)

// store writes deliveries that share a commit, and sets each arrival's disposition.
func (in *Inbox) store(ctx context.Context, r store.Records, deliveries []*delivery) error {
	var arrivals []*arrival
	for _, d := range deliveries {
		arrivals = append(arrivals, d.arrivals...)
	}
	repeats, err := in.storeNew(ctx, r, arrivals)
	if err != nil || len(repeats) == 0 {
		return err
	}

	holders, err := loadEvents(ctx, r, repeats, func(a *arrival) store.ID { return a.event.ID }, store.Load{Bare: true})
	if err != nil {
		return err
	}
	var conflicts []*arrival
	for _, a := range repeats {
		conflict, err := in.storeRepeat(ctx, r, a, holders[a.event.ID])
		if err != nil {
			return err
		}
		if conflict != nil {
			conflicts = append(conflicts, conflict)
		}
	}
	_, err = in.storeNew(ctx, r, conflicts) // a conflict that repeats is logged with its original
	return err
}

// storeNew stores the arrivals whose identities are new, and returns the rest.
func (in *Inbox) storeNew(ctx context.Context, r store.Records, arrivals []*arrival) (repeats []*arrival, err error) {
	events := make([]*store.Event, 0, len(arrivals))
	seen := make(map[store.ID]bool, len(arrivals))
	for _, a := range arrivals {
		if !seen[a.event.ID] {
			seen[a.event.ID], events = true, append(events, &a.event)
		}
	}
	added, err := r.AddEvents(ctx, events)
	if err != nil {
		return nil, err
	}

	now := r.Now()
	var jobs []store.Job
	var entries []store.Entry
	for _, a := range arrivals {
		e := &a.event
		if !added[e.ID] {
			repeats = append(repeats, a)
			continue
		}
		delete(added, e.ID)
		job := in.newJob(e, a.role(), a.held, now)
		switch a.disposition = e.Disposition; a.disposition {
		case store.Skipped:
			entries = append(entries, store.Entry{Ref: e.ID, Kind: store.AttemptEntry, Scope: e.Scope, At: now, Outcome: string(store.Ignored), Reason: a.reason})
			continue
		case store.Malformed:
			job = shut(job, store.Unreadable, a.reason)
		case store.Conflict:
			job = shut(job, store.Conflicting, a.reason)
		case store.Accepted, store.Duplicate:
		}
		jobs = append(jobs, job)
	}
	if err := r.Schedule(ctx, jobs...); err != nil {
		return nil, err
	}
	return repeats, r.Append(ctx, entries...)
}

// newJob schedules an event that has been admitted. held means that its source does not accept its representation.
func (in *Inbox) newJob(e *store.Event, role queues.Role, held bool, now time.Time) store.Job {
	job := store.Job{
		ID: e.ID, Queue: queues.Of(in.cfg.Environment, role), Tenant: e.Scope.Tenant, Kind: kind(e.Provider, e.Type),
		Size: len(e.Payload) + len(e.Envelope), Since: now, State: store.Queued,
	}
	if e.Subject != "" {
		job.Lane = store.NewID("subject", string(e.Scope.Environment), e.Scope.Tenant, e.Subject).Int64()
	}
	if held {
		return shut(job, store.Held, unknownRepresentation(e))
	}
	return job
}

// storeRepeat logs an arrival whose identity holder has. If their content
// differs, it returns what to quarantine.
func (in *Inbox) storeRepeat(ctx context.Context, r store.Records, a *arrival, holder *store.Event) (conflict *arrival, err error) {
	e := &a.event
	same, err := sameContent(ctx, r, a, holder)
	if err != nil {
		return nil, err
	}
	entry := store.Entry{
		Ref: holder.ID, Kind: store.DeliveryEntry, Scope: holder.Scope, At: e.ReceivedAt, Token: e.DeliveryID,
		Detail: store.Detail{Origin: e.Origin, Source: e.Source},
	}
	switch a.disposition = store.Duplicate; {
	case e.Disposition == store.Malformed:
		a.disposition, entry.Reason = store.Malformed, a.reason
	case !same:
		conflict = quarantine(a, holder)
		a.disposition, entry.Reason = store.Conflict, conflict.reason
	case readmissible(holder) && e.Disposition == store.Accepted:
		admitted, err := in.readmit(ctx, r, a)
		if err != nil {
			return nil, err
		}
		if admitted {
			a.disposition, entry.Scope, entry.Reason = store.Accepted, e.Scope, "it had been ignored: "+string(holder.Exclusion)
		}
	case readmissible(holder):
		a.disposition, entry.Reason = store.Skipped, a.reason
	}
	entry.Outcome = string(a.disposition)
	return conflict, r.Append(ctx, entry)
}

// sameContent reads the holder's payload only if the bytes differ, which they seldom do.
func sameContent(ctx context.Context, r store.Reader, a *arrival, holder *store.Event) (bool, error) {
	if bytes.Equal(a.event.Digest, holder.Digest) {
		return true, nil
	}
	if a.event.Type != holder.Type {
		return false, nil
	}
	full, err := loadEvent(ctx, r, holder.ID, store.Load{Payload: true, Bare: true})
	if err != nil || full.Erased { // nothing is left to differ from
		return true, err
	}
	around, err := open(full)
	if err != nil {
		return false, err
	}
	return bytes.Equal(canon.Digest(around.Content.in(full.Payload)), canon.Digest(a.content)), nil
}

func quarantine(a *arrival, original *store.Event) *arrival {
	e := a.event
	e.ID = store.NewID("conflict", original.ID.String(), e.Type, string(canon.Digest(a.content))).Under(e.EventID)
	e.Original, e.Disposition, e.Exclusion = original.ID, store.Conflict, ""
	// It is shown beside the original, so to the same tenant's operators.
	e.Scope, e.Subject = original.Scope, original.Subject
	return &arrival{event: e, reason: "its content differs from that of the event with the same id"}
}

// readmissible reports whether admission may be repeated for an event. A person's dismissal stands.
func readmissible(e *store.Event) bool {
	return e.Exclusion != "" && e.Exclusion != store.Dismissed && !e.Erased
}

// readmit queues an ignored event that a later delivery has had admitted, unless someone else just has.
func (in *Inbox) readmit(ctx context.Context, r store.Records, a *arrival) (bool, error) {
	stored, err := loadEvent(ctx, r, a.event.ID, store.Load{Lock: true})
	if err != nil || !readmissible(stored) || stored.Job != nil {
		return false, err
	}
	if err := r.Readmit(ctx, &a.event); err != nil {
		return false, err
	}
	return true, r.Schedule(ctx, in.newJob(&a.event, a.role(), a.held, r.Now()))
}

// loadEvents reads the event of each item, and fails if one is missing.
func loadEvents[T any](ctx context.Context, r store.Reader, items []T, id func(T) store.ID, what store.Load) (map[store.ID]*store.Event, error) {
	ids := make([]store.ID, len(items))
	for i, item := range items {
		ids[i] = id(item)
	}
	found, err := r.Events(ctx, store.EventQuery{IDs: ids, Load: what})
	if err != nil {
		return nil, err
	}
	events := make(map[store.ID]*store.Event, len(found))
	for i := range found {
		events[found[i].ID] = &found[i]
	}
	for _, id := range ids {
		if events[id] == nil {
			return nil, fmt.Errorf("inbox: event %s: %w", id, store.ErrNotFound)
		}
	}
	return events, nil
}

func loadEvent(ctx context.Context, r store.Reader, id store.ID, what store.Load) (*store.Event, error) {
	events, err := loadEvents(ctx, r, []store.ID{id}, func(id store.ID) store.ID { return id }, what)
	return events[id], err
}
