package sqlstore

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"strings"

	"github.com/tillhook/tillhook/internal/text"
	"github.com/tillhook/tillhook/store"
)

var insertEntry = &deferred{phase: writeLog, Statement: Statement{Plan: Fixed, SQL: `
	INSERT INTO tillhook_log (ref, kind, environment, tenant, at, outcome, reason, token, detail)
	{values}`}}

// auditToken lets the index of tokens list the audit entries, which have none of their own.
const auditToken = "\x01audit"

func (r records) Append(ctx context.Context, entries ...store.Entry) error {
	writes := make([]write, len(entries))
	for i := range entries {
		e := &entries[i]
		token := text.Clip(e.Token, text.MaxKey)
		if e.Kind == store.AuditEntry {
			token = auditToken
		}
		writes[i] = write{insertEntry, Row{
			e.Ref, string(e.Kind), string(e.Scope.Environment), e.Scope.Tenant, toMicros(e.At),
			e.Outcome, text.Clip(e.Reason, text.MaxReason), token, toJSON(&e.Detail),
		}}
	}
	return r.later(ctx, writes...)
}

type entryRow struct {
	store.Entry
	Time micros `db:"time"`
	JSON string `db:"detail"`
}

func (r records) Log(ctx context.Context, f store.LogQuery) ([]store.Entry, error) {
	q := newQuery("ref", f.Refs)
	if f.Paged && len(f.Refs) > 0 {
		q = amongRefs(f.Refs)
	}
	q.equal("kind", string(f.Kind))
	if f.Kind == store.AuditEntry && f.Refs == nil {
		q.equal("token", auditToken)
	}
	q.equal("token", f.Token)

	var rows []entryRow
	const selectLog = `SELECT ref, seq, kind, ` + scopeColumns + `, at AS time, outcome, reason, token, detail FROM tillhook_log`
	if err := r.send(ctx, q.steps(selectLog, f.Filter, order{"at", "seq", f.After.Seq}, scanAll(&rows))...); err != nil {
		return nil, err
	}
	entries := make([]store.Entry, len(rows))
	for i, row := range rows {
		if row.At = row.Time.time(); row.Kind == store.AuditEntry {
			row.Token = ""
		}
		if err := fromJSON(row.JSON, &row.Detail); err != nil {
			return nil, err
		}
		entries[i] = row.Entry
	}
	if f.Refs != nil && !f.Paged {
		slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	return entries, nil
}

// amongRefs spells the refs out, so that one limit covers them all. The list is
// padded to a power of two, which keeps the statements to prepare few.
func amongRefs(refs []store.ID) *query {
	q := &query{}
	marks := make([]string, 1<<bits.Len(uint(len(refs)-1)))
	for i := range marks {
		marks[i] = q.bind("?", refs[min(i, len(refs)-1)])
	}
	q.where("ref IN (" + strings.Join(marks, ", ") + ")")
	return q
}
