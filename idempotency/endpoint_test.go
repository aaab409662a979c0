package idempotency_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/idempotency"
	"github.com/tillhook/tillhook/store"
)

// An endpoint adds a row to the ledger, and answers 201 with the number of its run.
type endpoint struct {
	http.Handler
	runs atomic.Int64
	// then, if set, answers in its place.
	then http.HandlerFunc
}

func newEndpoint(t *testing.T, db store.Store, cfg idempotency.Config) *endpoint {
	t.Helper()
	cfg.Environment = cmp.Or(cfg.Environment, tillhook.Live)
	cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Caller = func(r *http.Request) string { return r.Header.Get("Customer") }
	guard, err := idempotency.Middleware(db, cfg)
	must(t, err)
	e := &endpoint{}
	e.Handler = guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		run := e.runs.Add(1)
		if tx, ok := store.TxFrom(r.Context()); ok {
			if _, err := book("order")(r.Context(), tx); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
		}
		if e.then != nil {
			e.then(w, r)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "order ", run)
	}))
	return e
}

// post returns a customer's request. The header's names and values, which alternate, replace its own.
func post(key, body string, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header = http.Header{"Idempotency-Key": {key}, "Customer": {"c1"}}
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return r
}

func (e *endpoint) send(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	e.ServeHTTP(w, r)
	return w
}

// expect sends r, and checks the status and how the body starts.
func (e *endpoint) expect(t *testing.T, r *http.Request, status int, body string) http.Header {
	t.Helper()
	w := e.send(r)
	if w.Code != status || !strings.HasPrefix(w.Body.String(), body) {
		t.Errorf("%q: got %d %q, want %d %q", r.Header["Idempotency-Key"], w.Code, w.Body, status, body)
	}
	if body == problem && w.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("a refusal has the header %v", w.Header())
	}
	return w.Result().Header
}

const problem = `{"title":`

// hold starts r and keeps it in its handler. finish lets it go on, and waits for its answer.
func (e *endpoint) hold(r *http.Request) (finish func() *httptest.ResponseRecorder) {
	entered, release, done := make(chan bool), make(chan bool), make(chan *httptest.ResponseRecorder)
	e.then = func(w http.ResponseWriter, _ *http.Request) {
		close(entered)
		<-release
		fmt.Fprint(w, "held")
	}
	go func() { done <- e.send(r) }()
	<-entered
	e.then = nil
	return func() *httptest.ResponseRecorder {
		close(release)
		return <-done
	}
}
