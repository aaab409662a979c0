package idempotency

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/store"
)

// A response is kept as a document whose time is when it expires, so that any
// middleware can sweep it, whatever its own window.
const (
	responseKind  = "response"
	responseState = "stored" // the index of documents by time needs one
)

// stored is a document's body. It is gob because JSON would alter a header that is not UTF-8.
type stored struct {
	Fingerprint [len(store.ID{})]byte
	Response    *response
}

// replay returns the response stored for r. If there is none, it returns nil to
// a request that holds the key, and refuses any other.
func (r *request) replay(ctx context.Context, records store.Reader, holdsKey bool) (*response, error) {
	docs, err := records.Documents(ctx, store.DocumentQuery{Kind: responseKind, Key: r.id.String()})
	if err != nil {
		return nil, err
	}
	if len(docs) > 0 {
		r.revision = docs[0].Revision
	}
	if len(docs) == 0 || !docs[0].At.After(records.Now()) {
		if holdsKey {
			return nil, nil
		}
		return nil, refuse(http.StatusConflict, "A request with this Idempotency-Key is still running. Send it again shortly.")
	}

	var s stored
	if err := gob.NewDecoder(bytes.NewReader(docs[0].Body)).Decode(&s); err != nil {
		return nil, fmt.Errorf("a stored response is damaged: %w", err)
	}
	if s.Fingerprint != r.fingerprint {
		return nil, refuse(http.StatusUnprocessableEntity, "This Idempotency-Key was used for a different request. Give each request a key of its own.")
	}
	s.Response.private, s.Response.replayed = http.Header{"Idempotent-Replayed": {"true"}}, true
	return s.Response, nil
}

func (r *request) save(ctx context.Context, records store.Records, res *response, cfg Config) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(stored{r.fingerprint, res}); err != nil {
		return err
	}
	doc := &store.Document{
		Kind: responseKind, Key: r.id.String(), Scope: tillhook.Scope{Environment: cfg.Environment},
		State: responseState, At: records.Now().Add(cfg.KeyWindow), Revision: r.revision, Body: body.Bytes(),
	}
	ok, err := records.Put(ctx, doc)
	if err == nil && !ok && doc.Revision != 0 { // the expired one was swept meanwhile
		doc.Revision = 0
		ok, err = records.Put(ctx, doc)
	}
	if err == nil && !ok {
		return store.ErrFenced
	}
	return err
}

const (
	sweepEvery   = time.Minute
	sweepBatch   = 64
	sweepTimeout = 5 * time.Second
)

// A sweeper has one request at a time remove a batch of expired responses: now
// and then, and without a pause while there are more.
type sweeper struct {
	mu   sync.Mutex
	next time.Time
}

// due reports whether it is the caller's turn to sweep.
func (s *sweeper) due(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.next) {
		return false
	}
	s.next = now.Add(sweepEvery)
	return true
}

func (s *sweeper) sweep(ctx context.Context, db store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	var expired []store.Document
	err := db.Write(ctx, func(ctx context.Context, records store.Records) error {
		// Revisions start again when a key is reused, so a second sweeper could take
		// a new response for the expired one that it read.
		locked, err := records.TryLock(ctx, store.NewID("sweep", responseKind))
		if err != nil || !locked {
			return err
		}
		expired, err = records.Documents(ctx, store.DocumentQuery{
			Kind: responseKind, State: responseState, Filter: store.Filter{Until: records.Now(), Limit: sweepBatch},
		})
		if err != nil {
			return err
		}
		return records.Delete(ctx, expired...)
	})
	if err == nil && len(expired) == sweepBatch {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.next = time.Time{}
	}
	return err
}
