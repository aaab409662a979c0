package sqlstore

import (
	"context"

	"github.com/tillhook/tillhook/store"
)

var (
	insertDocument = &Statement{Plan: Fixed, SQL: `
		INSERT INTO tillhook_documents (kind, key, environment, tenant, subject, state, at, body, revision)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9 + 1) ON CONFLICT DO NOTHING RETURNING revision`}
	updateDocument = &Statement{SQL: `
		UPDATE tillhook_documents SET environment = $3, tenant = $4, subject = $5, state = $6, at = $7, body = $8, revision = $9 + 1
		WHERE kind = $1 AND key = $2 AND revision = $9 RETURNING revision`}
	deleteDocument = &deferred{phase: writeFacts, Statement: Statement{SQL: `
		DELETE FROM tillhook_documents WHERE kind = $1 AND key = $2 AND revision = $3`}}
)

func (r records) Put(ctx context.Context, d *store.Document) (bool, error) {
	stmt := updateDocument
	if d.Revision == 0 {
		stmt = insertDocument
	}
	row := Row{d.Kind, d.Key, string(d.Scope.Environment), d.Scope.Tenant, d.Subject, d.State, toMicros(d.At), blob(d.Body), d.Revision}
	var revision int64
	if err := r.send(ctx, Step{Statement: stmt, Rows: []Row{row}, Scan: scanOne(&revision)}); err != nil || revision == 0 {
		return false, err
	}
	d.Revision = revision
	return true, nil
}

func (r records) Delete(ctx context.Context, docs ...store.Document) error {
	writes := make([]write, len(docs))
	for i, d := range docs {
		writes[i] = write{deleteDocument, Row{d.Kind, d.Key, d.Revision}}
		if d.Kind == store.Pause {
			r.touch(anyQueue)
		}
	}
	return r.later(ctx, writes...)
}

type documentRow struct {
	store.Document
	Time micros `db:"time"`
}

func (r records) Documents(ctx context.Context, f store.DocumentQuery) ([]store.Document, error) {
	q := &query{}
	q.where("kind = ?", f.Kind)
	q.equal("key", f.Key)
	q.equal("state", f.State)
	q.equal("subject", f.Subject)

	var rows []documentRow
	const selectDocuments = `SELECT kind, key, ` + scopeColumns + `, subject, state, at AS time, revision, body FROM tillhook_documents`
	if err := r.send(ctx, q.steps(selectDocuments, f.Filter, order{"at", "key", f.After.Key}, scanAll(&rows))...); err != nil {
		return nil, err
	}
	docs := make([]store.Document, len(rows))
	for i, row := range rows {
		row.At = row.Time.time()
		docs[i] = row.Document
	}
	return docs, nil
}
