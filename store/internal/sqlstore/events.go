package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/tillhook/tillhook/store"
)

var insertEvent = &Statement{Plan: Fixed, Bulk: true, SQL: `
	INSERT INTO tillhook_events (id, environment, tenant, provider, account, event_id, event_id_hash, type,
		subject, subject_hash, representation, source, origin, delivery_id, disposition, original, exclusion,
		received_at, validated_at, trace, digest, envelope, payload)
	SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23
	{from rows} WHERE true ON CONFLICT DO NOTHING RETURNING id`}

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
			e.ID, string(e.Scope.Environment), e.Scope.Tenant, e.Provider, e.Account, e.EventID, hash(e.EventID), e.Type,
			e.Subject, hash(e.Subject), e.Representation, e.Source, string(e.Origin), e.DeliveryID, string(e.Disposition), e.Original, string(e.Exclusion),
			toMicros(e.ReceivedAt), toMicros(e.ValidatedAt), e.Trace, blob(e.Digest), blob(e.Envelope), blob(e.Payload),
		}
	}
	err := r.ask(ctx, Step{Statement: insertEvent, Rows: rows, Scan: func(rows *sql.Rows) error {
		for rows.Next() {
			var id store.ID
			if err := rows.Scan(&id); err != nil {
				return err
			}
			added[id] = true
		}
		return nil
	}})
	return added, err
}

var readmitEvent = &deferred{phase: writeFacts, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_events AS e SET tenant = $2, subject = $3, subject_hash = $4, exclusion = $5
	{from rows} WHERE {each e.id}`}}

func (r records) Readmit(ctx context.Context, e *store.Event) error {
	return r.later(ctx, write{readmitEvent, Row{e.ID, e.Scope.Tenant, e.Subject, hash(e.Subject), string(e.Exclusion)}})
}

type eventRow struct {
	store.Event
	Received  micros `db:"received_at"`
	Validated micros `db:"validated_at"`
}

var finishedEvents = map[store.State]string{store.Completed: "exclusion = ''", store.Ignored: "exclusion <> ''"}

func (r records) Events(ctx context.Context, f store.EventQuery) ([]store.Event, error) {
	q := newQuery("id", f.IDs)
	q.inState("tillhook_events", f.States, finishedEvents)
	q.equal("provider", f.Provider)
	q.match("type", f.Type)
	q.hashed("subject", f.Subject)
	q.hashed("event_id", f.EventID)
	q.equal("delivery_id", f.DeliveryID)
	q.equal("exclusion", string(f.Exclusion))
	if f.Unerased {
		q.where("NOT erased")
	}

	columns := `id, ` + scopeColumns + `, provider, account, event_id AS eventid, type, subject, representation, digest,
		erased, source, origin, delivery_id AS deliveryid, disposition, original, received_at, validated_at, trace, exclusion`
	if f.Payload {
		columns += ", envelope, payload"
	}
	var rows []eventRow
	steps := q.steps("SELECT "+columns+" FROM tillhook_events", f.Filter, order{"received_at", "id", f.After.ID}, scanAll(&rows))
	if err := r.send(ctx, append(q.locks(r, "tillhook_events", f.Load), steps...)...); err != nil {
		return nil, err
	}

	events, ids := make([]store.Event, len(rows)), make([]store.ID, len(rows))
	for i := range rows {
		row := &rows[i]
		row.ReceivedAt, row.ValidatedAt = row.Received.time(), row.Validated.time()
		events[i], ids[i] = row.Event, row.ID
	}
	if !f.Bare {
		jobs, err := r.jobs(ctx, ids)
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
