package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/reconcile"
)

// startStripe stands in for Stripe's list of events, of which it has one.
func startStripe(key string, event []byte, created time.Time) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/events" || r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, "{}", http.StatusUnauthorized)
			return
		}
		from, _ := strconv.ParseInt(r.FormValue("created[gte]"), 10, 64)
		until, _ := strconv.ParseInt(r.FormValue("created[lt]"), 10, 64)
		var listed []byte
		if at := created.Unix(); from <= at && at < until {
			listed = event
		}
		fmt.Fprintf(w, `{"object": "list", "has_more": false, "data": [%s]}`, listed)
	}))
}

// withhold has Stripe make an event and send no webhook, and then reconciles once.
func (s *stage) withhold(ctx context.Context, event []byte) error {
	now := time.Now()
	r := recovery{key: "rk_test_stage", since: now.Add(-time.Hour), every: time.Minute}
	mock := startStripe(r.key, event, now.Add(-10*time.Minute))
	defer mock.Close()
	r.api = mock.URL

	stripe, err := r.provider()
	if err != nil {
		return err
	}
	reconciler, err := r.reconciler(stripe, s.receiver, nil)
	if err != nil {
		return err
	}
	_, err = reconciler.Once(ctx)
	return err
}

func (s *stage) printTimeline(ctx context.Context, orderID string, out io.Writer) error {
	explanation, err := reconcile.Explain(ctx, s.db, tillhook.Scope{Environment: environment}, orderID)
	if err == nil {
		fmt.Fprintln(out, "   "+strings.ReplaceAll(explanation.String(), "\n", "\n   "))
	}
	return err
}
