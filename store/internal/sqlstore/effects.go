package sqlstore

import (
	"context"
	"fmt"
	"slices"

	"github.com/tillhook/tillhook/store"
)

var insertEffect = &Statement{Plan: Fixed, SQL: `
	INSERT INTO tillhook_effects (id, environment, tenant, subject, action, instance, digest, event, at, result)
	{values} ON CONFLICT DO NOTHING`}

func (r records) AddEffect(ctx context.Context, e *store.Effect) (*store.Effect, error) {
	row := Row{e.ID, string(e.Scope.Environment), e.Scope.Tenant, e.Subject, e.Action, e.Instance, blob(e.Digest), e.Event, toMicros(e.At), blob(e.Result)}
	added := false
	if err := r.ask(ctx, Step{Statement: insertEffect, Rows: []Row{row}, Added: func(store.ID) { added = true }}); err != nil || added {
		return nil, err
	}
	// A second statement, because the first one's snapshot may predate the rival's commit.
	holders, err := r.Effects(ctx, store.EffectQuery{IDs: []store.ID{e.ID}})
	return holder(holders, err)
}

// holder returns the one record that an insert ran into.
func holder[T any](found []T, err error) (*T, error) {
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: its id is taken by a row that this transaction cannot see", store.ErrFenced)
	}
	if err != nil {
		return nil, err
	}
	return &found[0], nil
}

var setResult = &deferred{phase: writeFacts, Statement: Statement{Plan: Indexed, SQL: `
	UPDATE tillhook_effects AS e SET result = $2 {from rows} WHERE {each e.id}`}}

func (r records) SetResult(ctx context.Context, effect store.ID, result []byte) error {
	return r.later(ctx, write{setResult, Row{effect, blob(result)}})
}

type effectRow struct {
	store.Effect
	Time  micros `db:"time"`
	Value []byte `db:"value"`
}

func (r records) Effects(ctx context.Context, f store.EffectQuery) ([]store.Effect, error) {
	q := newQuery("id", f.IDs)
	q.prefixed("subject", f.Subject)
	q.equal("action", f.Action)

	var rows []effectRow
	const selectEffects = `SELECT id, ` + scopeColumns + `, subject, action, instance, digest, event, at AS time, result AS value FROM tillhook_effects`
	if err := r.send(ctx, q.steps(selectEffects, f.Filter, order{"at", "id", f.After.ID}, scanAll(&rows))...); err != nil {
		return nil, err
	}
	effects := make([]store.Effect, len(rows))
	for i, row := range rows {
		row.At, row.Result = row.Time.time(), row.Value
		effects[i] = row.Effect
	}
	if f.IDs != nil {
		slices.SortStableFunc(effects, func(a, b store.Effect) int { return a.At.Compare(b.At) })
	}
	return effects, nil
}
