package sqlstore

import (
	"context"
	"slices"

	"github.com/tillhook/tillhook/store"
)

const insertOperationSQL = `
	INSERT INTO tillhook_operations (id, environment, tenant, destination, key, subject, subject_hash, group_name,
		event, effect, replaces, created_at, trace, digest, params)
	SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15 {from rows}`

var (
	insertOperation = &Statement{Plan: Fixed, SQL: insertOperationSQL + ` WHERE true ON CONFLICT DO NOTHING RETURNING 1`}
	assumeOperation = &deferred{phase: writeFacts, Statement: Statement{Plan: Fixed, SQL: insertOperationSQL}}
)

func (r records) AddOperation(ctx context.Context, o *store.Operation) (*store.Operation, error) {
	row := Row{
		o.ID, string(o.Scope.Environment), o.Scope.Tenant, o.Destination, o.Key, o.Subject, hash(o.Subject), o.Group,
		o.Event, o.Effect, o.Replaces, toMicros(o.CreatedAt), o.Trace, blob(o.Digest), blob(o.Params),
	}
	if r.opts.Optimistic && !o.Effect.IsZero() {
		return nil, r.later(ctx, write{assumeOperation, row})
	}
	var added int
	if err := r.send(ctx, Step{Statement: insertOperation, Rows: []Row{row}, Scan: scanOne(&added)}); err != nil || added == 1 {
		return nil, err
	}
	holders, err := r.Operations(ctx, store.OperationQuery{IDs: []store.ID{o.ID}, Load: store.Load{Bare: true}})
	return holder(holders, err)
}

var setAbandoned = &deferred{phase: writeFacts, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_operations AS o SET abandoned = $2 {from rows} WHERE {each o.id}`}}

func (r records) SetAbandoned(ctx context.Context, operation store.ID, abandoned bool) error {
	return r.later(ctx, write{setAbandoned, Row{operation, abandoned}})
}

type operationRow struct {
	store.Operation
	Created micros `db:"created_at"`
	Value   []byte `db:"value"`
}

var finishedOperations = map[store.State]string{store.Settled: "NOT abandoned", store.Abandoned: "abandoned"}

func (r records) Operations(ctx context.Context, f store.OperationQuery) ([]store.Operation, error) {
	q := newQuery("id", f.IDs)
	q.inState("tillhook_operations", f.States, finishedOperations)
	q.equal("destination", f.Destination)
	q.hashed("subject", f.Subject)
	if f.Unerased {
		q.where("NOT erased")
	}

	columns := `id, ` + scopeColumns + `, destination, key, subject, group_name AS "group", digest, erased,
		event, effect, replaces, created_at, trace, abandoned`
	if f.Payload {
		columns += ", params AS value"
	}
	var rows []operationRow
	steps := q.steps("SELECT "+columns+" FROM tillhook_operations", f.Filter, order{"created_at", "id", f.After.ID}, scanAll(&rows))
	if err := r.send(ctx, append(q.locks(r, "tillhook_operations", f.Load), steps...)...); err != nil {
		return nil, err
	}

	ops, ids := make([]store.Operation, len(rows)), make([]store.ID, len(rows))
	for i := range rows {
		row := &rows[i]
		row.CreatedAt, row.Params = row.Created.time(), row.Value
		ops[i], ids[i] = row.Operation, row.ID
	}
	if !f.Bare {
		if err := r.addStatus(ctx, ops, ids); err != nil {
			return nil, err
		}
	}
	if f.IDs != nil {
		slices.SortStableFunc(ops, func(a, b store.Operation) int { return a.CreatedAt.Compare(b.CreatedAt) })
	}
	return ops, nil
}

// addStatus gives each operation its job or its receipt.
func (r records) addStatus(ctx context.Context, ops []store.Operation, ids []store.ID) error {
	jobs, err := r.jobs(ctx, ids)
	if err != nil {
		return err
	}
	finished := slices.DeleteFunc(ids, func(id store.ID) bool { return jobs[id] != nil })
	entries, err := r.Log(ctx, store.LogQuery{Refs: finished, Kind: store.ReceiptEntry})
	if err != nil {
		return err
	}
	receipts := make(map[store.ID]store.Entry, len(entries))
	for _, e := range slices.Backward(entries) {
		receipts[e.Ref] = e
	}
	for i := range ops {
		o := &ops[i]
		o.Job, o.Receipt, o.SettledAt = jobs[o.ID], receipts[o.ID].Token, receipts[o.ID].At
	}
	return nil
}
