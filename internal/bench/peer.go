package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/tillhook/tillhook/verify"
)

// peerPlanner keeps PostgreSQL from caching a plan that suits an empty queue.
const peerPlanner = "&enable_seqscan=off&enable_bitmapscan=off&jit=off"

const peerEffects = `CREATE TABLE effects (key text PRIMARY KEY)`

const insertEffect = `INSERT INTO effects (key) VALUES ($1) ON CONFLICT DO NOTHING`

func (p payment) effectKey() string { return p.Metadata.OrderID + "/fulfil/" + p.ID }

// peerConnections is the best pool size found, with room for any workers asked for.
func peerConnections(e *env) int { return min(12+e.workers, 250) }

// peerReceiver verifies a delivery and acknowledges it once save has stored it.
func peerReceiver(e *env, save func(ctx context.Context, id string, body []byte) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The drivers are faster when they have no cancellation to watch for.
		ctx := context.WithoutCancel(r.Context())
		body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
		if _, err := body.ReadFrom(r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		result, err := e.verifier.Verify(ctx, &verify.Request{Method: r.Method, URL: r.URL, Header: r.Header, Body: body.Bytes()})
		if err != nil || len(result.Events) != 1 {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if err := save(ctx, result.Events[0].ID, body.Bytes()); err != nil {
			slog.ErrorContext(ctx, "a peer could not store an event", "error", err)
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
}

func decodePayment(body []byte) (payment, error) {
	var event struct {
		Data struct {
			Object payment `json:"object"`
		} `json:"data"`
	}
	err := json.Unmarshal(body, &event)
	return event.Data.Object, err
}
