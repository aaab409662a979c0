package sqlstore

import (
	"context"

	"github.com/tillhook/tillhook/store"
)

func erasing(sql string) *deferred {
	return &deferred{phase: erase, Statement: Statement{Plan: Indexed, SQL: sql}}
}

var (
	erasePayloads = erasing(`UPDATE tillhook_events SET erased = true, payload = $2, envelope = $2 WHERE {any id}`)
	eraseParams   = erasing(`UPDATE tillhook_operations SET erased = true, params = $2 WHERE {any id}`)
	eraseResults  = erasing(`UPDATE tillhook_effects SET result = $2 WHERE {any id}`)
	eraseReasons  = erasing(`UPDATE tillhook_log SET reason = '' WHERE {any ref} AND kind <> 'audit'`)
	deleteEvents  = erasing(`DELETE FROM tillhook_events WHERE {any id}`)
	deleteEntries = erasing(`DELETE FROM tillhook_log WHERE {any ref} AND kind <> 'audit'`)
)

func (r records) Erase(ctx context.Context, e store.Erasure) error {
	var writes []write
	add := func(stmt *deferred, ids []store.ID, args ...any) {
		for _, id := range ids {
			writes = append(writes, write{stmt, append(Row{id}, args...)})
		}
	}
	add(erasePayloads, e.Payloads, []byte{})
	add(eraseParams, e.Params, []byte{})
	add(eraseResults, e.Results, []byte("null"))
	add(eraseReasons, e.Reasons)
	add(deleteEvents, e.Events)
	add(deleteEntries, e.Events)
	return r.later(ctx, writes...)
}
