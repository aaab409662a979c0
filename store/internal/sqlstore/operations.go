package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/tillhook/tillhook/store"
)

const insertOperationSQL = `
	INSERT INTO tillhook_operations (id, environment, tenant, destination, key, subject, group_name,
		event, effect, replaces, created_at, trace, digest, params)
	{values}`

var (
	insertOperation = &Statement{Plan: Fixed, SQL: insertOperationSQL + ` ON CONFLICT DO NOTHING`}
	assumeOperation = &deferred{phase: writeFacts, Statement: Statement{Plan: Fixed, SQL: insertOperationSQL}}
)

func assumes(step Step) bool { return step.Statement == &assumeOperation.Statement }

func (r records) AddOperation(ctx context.Context, o *store.Operation) (*store.Operation, error) {
	row := Row{
		o.ID, string(o.Scope.Environment), o.Scope.Tenant, o.Destination, o.Key, o.Subject, o.Group,
		o.Event, o.Effect, o.Replaces, toMicros(o.CreatedAt), o.Trace, blob(o.Digest), blob(o.Params),
	}
	if r.opts.Optimistic && !o.Effect.IsZero() {
		return nil, r.later(ctx, write{assumeOperation, row})
	}
	added := false
	if err := r.send(ctx, Step{Statement: insertOperation, Rows: []Row{row}, Added: func(store.ID) { added = true }}); err != nil || added {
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

const operationColumns = `id, environment, tenant, destination, key, subject, group_name, digest, erased,
	event, effect, replaces, created_at, trace, abandoned`

func scanOperation(rows *sql.Rows, o *store.Operation, load store.Load) error {
	var created int64
	dest := []any{
		&o.ID, (*string)(&o.Scope.Environment), &o.Scope.Tenant, &o.Destination, &o.Key, &o.Subject, &o.Group, &o.Digest, &o.Erased,
		&o.Event, &o.Effect, &o.Replaces, &created, &o.Trace, &o.Abandoned,
	}
	if load.Payload {
		dest = append(dest, (*[]byte)(&o.Params))
	}
	if load.Restores {
		dest = append(dest, &o.Restores)
	}
	err := rows.Scan(dest...)
	o.CreatedAt = micros(created).time()
	return err
}

var finishedOperations = map[store.State]string{store.Settled: "NOT abandoned", store.Abandoned: "abandoned"}

func (r records) Operations(ctx context.Context, f store.OperationQuery) ([]store.Operation, error) {
	q := newQuery("id", f.IDs)
	q.inState("tillhook_operations", f.States, f.Newest, finishedOperations)
	q.equal("destination", f.Destination)
	q.equal("subject", f.Subject)
	if f.Heading != 0 {
		q.where("id = (SELECT id FROM tillhook_jobs WHERE lane = ? AND lane <> 0 AND (gate > 0 OR ordered) ORDER BY seq LIMIT 1)", f.Heading)
	}
	if f.Unerased {
		q.where("erased = false")
	}

	columns := operationColumns
	if f.Payload {
		columns += ", params"
	}
	if f.Restores {
		columns += `, (SELECT body FROM tillhook_documents d WHERE d.kind = 'restores' AND d.key = tillhook_operations.environment)`
	}
	ops, ids := make([]store.Operation, 0, len(f.IDs)), make([]store.ID, 0, len(f.IDs))
	steps := q.steps("SELECT "+columns+" FROM tillhook_operations", f.Filter, order{"created_at", "id", f.After.ID}, eachRow(func(rows *sql.Rows) error {
		ops = append(ops, store.Operation{})
		o := &ops[len(ops)-1]
		err := scanOperation(rows, o, f.Load)
		ids = append(ids, o.ID)
		return err
	}))
	if err := r.send(ctx, append(q.locks(r, "tillhook_operations", f.Load), steps...)...); err != nil {
		return nil, err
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
	jobs, err := r.Jobs(ctx, ids)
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
