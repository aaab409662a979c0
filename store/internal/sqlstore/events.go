package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/tillhook/tillhook/store"
)

var insertEvent = &Statement{Plan: Fixed, Bulk: true, SQL: `
	INSERT INTO tillhook_events (id, environment, tenant, provider, account, event_id, type,
		subject, representation, source, origin, delivery_id, disposition, original, exclusion,
		received_at, validated_at, trace, digest, envelope, payload)
	{values} ON CONFLICT DO NOTHING`}

func (r records) AddEvents(ctx context.Context, events []*store.Event) (map[store.ID]bool, error) {
	added := make(map[store.ID]bool, len(events))
	if len(events) == 0 {
		return added, nil
	}
	// In one order, so that two batches with the same events cannot deadlock.
	events = slices.SortedFunc(slices.Values(events), func(a, b *store.Event) int { return a.ID.Compare(b.ID) })
	rows := make([]Row, len(events))
	for i, e := range events {
		rows[i] = Row{
			e.ID, string(e.Scope.Environment), e.Scope.Tenant, e.Provider, e.Account, e.EventID, e.Type,
			e.Subject, e.Representation, e.Source, string(e.Origin), e.DeliveryID, string(e.Disposition), e.Original, string(e.Exclusion),
			toMicros(e.ReceivedAt), toMicros(e.ValidatedAt), e.Trace, blob(e.Digest), blob(e.Envelope), blob(e.Payload),
		}
	}
	err := r.ask(ctx, Step{Statement: insertEvent, Rows: rows, Added: func(id store.ID) { added[id] = true }})
	return added, err
}

var readmitEvent = &deferred{phase: writeFacts, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_events AS e SET tenant = $2, subject = $3, exclusion = $4, source = $5
	{from rows} WHERE {each e.id}`}}

func (r records) Readmit(ctx context.Context, e *store.Event) error {
	return r.later(ctx, write{readmitEvent, Row{e.ID, e.Scope.Tenant, e.Subject, string(e.Exclusion), e.Source}})
}

const eventColumns = `id, environment, tenant, provider, account, event_id, type, subject, representation, digest,
	erased, source, origin, delivery_id, disposition, original, received_at, validated_at, trace, exclusion`

func scanEvent(rows *sql.Rows, e *store.Event, payload bool) error {
	var received, validated int64
	dest := []any{
		&e.ID, (*string)(&e.Scope.Environment), &e.Scope.Tenant, &e.Provider, &e.Account, &e.EventID, &e.Type, &e.Subject, &e.Representation, &e.Digest,
		&e.Erased, &e.Source, (*string)(&e.Origin), &e.DeliveryID, (*string)(&e.Disposition), &e.Original, &received, &validated, &e.Trace, (*string)(&e.Exclusion),
		&e.Envelope, &e.Payload,
	}
	if !payload {
		dest = dest[:len(dest)-2]
	}
	err := rows.Scan(dest...)
	e.ReceivedAt, e.ValidatedAt = micros(received).time(), micros(validated).time()
	return err
}

var finishedEvents = map[store.State]string{store.Completed: "exclusion = ''", store.Ignored: "exclusion <> ''"}

func (r records) Events(ctx context.Context, f store.EventQuery) ([]store.Event, error) {
	q := newQuery("id", f.IDs)
	q.inState("tillhook_events", f.States, f.Newest, finishedEvents)
	q.equal("provider", f.Provider)
	q.match("type", f.Type)
	q.equal("subject", f.Subject)
	q.prefixed("event_id", f.EventID)
	q.equal("delivery_id", f.DeliveryID)
	q.equal("exclusion", string(f.Exclusion))
	if f.Unerased {
		q.where("erased = false")
	}

	columns := eventColumns
	if f.Payload {
		columns += ", envelope, payload"
	}
	events, ids := make([]store.Event, 0, len(f.IDs)), make([]store.ID, 0, len(f.IDs))
	steps := q.steps("SELECT "+columns+" FROM tillhook_events", f.Filter, order{"received_at", "id", f.After.ID}, eachRow(func(rows *sql.Rows) error {
		events = append(events, store.Event{})
		e := &events[len(events)-1]
		err := scanEvent(rows, e, f.Payload)
		ids = append(ids, e.ID)
		return err
	}))
	for _, step := range steps {
		step.Bulk = f.Payload
	}
	if err := r.send(ctx, append(q.locks(r, "tillhook_events", f.Load), steps...)...); err != nil {
		return nil, err
	}
	if !f.Bare {
		jobs, err := r.Jobs(ctx, ids)
		if err != nil {
			return nil, err
		}
		for i := range events {
			events[i].Job = jobs[events[i].ID]
		}
	}
	if f.IDs != nil {
		slices.SortStableFunc(events, func(a, b store.Event) int { return a.ReceivedAt.Compare(b.ReceivedAt) })
	}
	return events, nil
}
