package inbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/tillhook/tillhook/internal/retryafter"
	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/store"
)

// HTTP makes an existing webhook handler durable, deduplicated and retried. h
// gets a POST with the event's body, headers and query. A 2xx completes the
// event, and any other answer is retried, as the provider would.
//
// h runs outside any transaction of Tillhook's, so it is at-least-once: a crash
// after its work and before the event's completion runs it again. It becomes
// once when it guards its change with
// [github.com/tillhook/tillhook/idempotency.Do], using [EventFrom] for the scope.
//
// Remove h's own signature check. The receiver has made it, signatures are not
// stored, and a timestamp would be stale by the time of a retry. For that
// reason h must no longer be reachable from the network.
func HTTP(h http.Handler) Handler {
	if h == nil {
		return Handler{}
	}
	return Handler{hosted: true, outside: true, load: func(ctx context.Context, ev *Event) (apply, error) {
		req, err := http.NewRequestWithContext(context.WithValue(ctx, eventKey{}, ev), http.MethodPost, "/", bytes.NewReader(ev.Payload))
		if err != nil {
			return nil, err
		}
		req.URL.RawQuery, req.Header = ev.query, ev.Header.Clone()
		req.Header.Set("Content-Length", strconv.Itoa(len(ev.Payload)))
		reply := &statusRecorder{header: http.Header{}}
		h.ServeHTTP(reply, req)

		// A handler that gave up because it was cancelled may have written nothing.
		if reply.status == 0 && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if status := cmp.Or(reply.status, http.StatusOK); status/100 != 2 {
			err := retry.Because(retry.CauseRemote, fmt.Errorf("inbox: the handler answered %d %s", status, http.StatusText(status)))
			if delay, ok := retryafter.Parse(reply.header.Get("Retry-After"), time.Now()); ok {
				err = retry.After(delay, err)
			}
			return nil, err
		}
		return func(context.Context, store.Tx) (Decision, error) { return Applied(), nil }, nil
	}}
}

type eventKey struct{}

// EventFrom returns the event behind a request that [HTTP] makes.
func EventFrom(ctx context.Context) (*Event, bool) {
	ev, ok := ctx.Value(eventKey{}).(*Event)
	return ev, ok
}

// A statusRecorder keeps a reply's status and drops its body.
type statusRecorder struct {
	header http.Header
	status int
}

func (r *statusRecorder) Header() http.Header { return r.header }
func (r *statusRecorder) Flush()              { r.WriteHeader(http.StatusOK) }

func (r *statusRecorder) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *statusRecorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return len(p), nil
}
