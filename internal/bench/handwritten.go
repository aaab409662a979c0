package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

// handWritten is the inbox and outbox that a careful team writes for itself:
// prepared statements, partial indexes, one commit to receive, one transaction
// to work, two commits to dispatch, and polling.
type handWritten struct {
	http.Handler
	env *env
	db  *sql.DB

	receive, claimEvent, addEffect, updateOrder, owe, claimOperation, settle *sql.Stmt
}

const (
	handWrittenWorkers = 4
	handWrittenPoll    = 10 * time.Millisecond
)

// The verbs are the types of a serial key and of a body.
const handWrittenSchema = peerEffects + `;
	CREATE TABLE events (seq %[1]s, id text NOT NULL UNIQUE, done integer NOT NULL DEFAULT 0, body %[2]s NOT NULL);
	CREATE INDEX events_due ON events (seq) WHERE done = 0;
	CREATE TABLE operations (seq %[1]s, params text NOT NULL, attempts integer NOT NULL DEFAULT 0, receipt text);
	CREATE INDEX operations_due ON operations (seq) WHERE attempts = 0`

func newHandWritten(ctx context.Context, e *env) (_ contender, err error) {
	h := &handWritten{env: e}
	var schema, lock string
	if e.store == onSQLite {
		schema = fmt.Sprintf(handWrittenSchema, "integer PRIMARY KEY", "blob")
		h.db, err = openSQLite(e.dsn)
	} else {
		schema = fmt.Sprintf(handWrittenSchema, "bigserial PRIMARY KEY", "bytea COMPRESSION lz4")
		lock = "FOR UPDATE SKIP LOCKED"
		if h.db, err = sql.Open("postgres", e.dsn+peerPlanner+"&binary_parameters=yes"); err == nil {
			h.db.SetMaxOpenConns(peerConnections(e))
			h.db.SetMaxIdleConns(peerConnections(e))
		}
	}
	if err != nil {
		return nil, err
	}

	_, err = h.db.ExecContext(ctx, schema)
	prepare := func(query string) (stmt *sql.Stmt) {
		if err == nil {
			stmt, err = h.db.PrepareContext(ctx, query)
		}
		return stmt
	}
	h.receive = prepare(`INSERT INTO events (id, body) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING`)
	h.claimEvent = prepare(`UPDATE events SET done = 1
		WHERE seq = (SELECT seq FROM events WHERE done = 0 ORDER BY seq LIMIT 1 ` + lock + `) RETURNING body`)
	h.addEffect = prepare(insertEffect)
	h.updateOrder = prepare(updateOrder)
	h.owe = prepare(`INSERT INTO operations (params) VALUES ($1)`)
	h.claimOperation = prepare(`UPDATE operations SET attempts = 1
		WHERE seq = (SELECT seq FROM operations WHERE attempts = 0 ORDER BY seq LIMIT 1 ` + lock + `) RETURNING seq, params`)
	h.settle = prepare(`UPDATE operations SET receipt = $1 WHERE seq = $2`)
	if err != nil {
		return nil, errors.Join(err, h.close())
	}
	h.Handler = peerReceiver(e, func(ctx context.Context, id string, body []byte) error {
		_, err := h.receive.ExecContext(ctx, id, body)
		return err
	})
	return h, nil
}

func (h *handWritten) work(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for range cmp.Or(h.env.workers, handWrittenWorkers) {
		group.Go(func() error { return pollWith(ctx, h.handleOne) })
		group.Go(func() error { return pollWith(ctx, h.dispatchOne) })
	}
	return group.Wait()
}

// pollWith repeats step until ctx ends, pausing whenever it finds no row.
func pollWith(ctx context.Context, step func(context.Context) error) error {
	uncancelled := context.WithoutCancel(ctx)
	for ctx.Err() == nil {
		if err := step(uncancelled); errors.Is(err, sql.ErrNoRows) {
			time.Sleep(handWrittenPoll)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (h *handWritten) handleOne(ctx context.Context) error {
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	var body []byte
	if err := tx.StmtContext(ctx, h.claimEvent).QueryRowContext(ctx).Scan(&body); err != nil {
		return err
	}
	p, err := decodePayment(body)
	if err != nil {
		return err
	}
	h.env.shop.think()
	added, err := rowsAffected(tx.StmtContext(ctx, h.addEffect).ExecContext(ctx, p.effectKey()))
	if err != nil {
		return err
	}
	if added == 0 {
		return tx.Commit()
	}
	if _, err := tx.StmtContext(ctx, h.updateOrder).ExecContext(ctx, p.Amount, p.Metadata.OrderID); err != nil {
		return err
	}
	params, err := json.Marshal(p.shipment())
	if err != nil {
		return err
	}
	if _, err := tx.StmtContext(ctx, h.owe).ExecContext(ctx, string(params)); err != nil {
		return err
	}
	return tx.Commit()
}

func (h *handWritten) dispatchOne(ctx context.Context) error {
	var seq int64
	var params []byte
	if err := h.claimOperation.QueryRowContext(ctx).Scan(&seq, &params); err != nil {
		return err
	}
	var what shipment
	if err := json.Unmarshal(params, &what); err != nil {
		return err
	}
	_, err := h.settle.ExecContext(ctx, h.env.shop.ship(what), seq)
	return err
}

func (h *handWritten) events(ctx context.Context) (int, error) {
	return h.env.count(ctx, `SELECT count(*) FROM events`)
}

func (h *handWritten) receipts(ctx context.Context) (int, error) {
	return h.env.count(ctx, `SELECT count(receipt) FROM operations`)
}

func (h *handWritten) close() error { return h.db.Close() }

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
