package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// sender plays the provider.
type sender struct {
	senders int
	url     string
	do      func(*http.Request) (status int, err error)
	close   func()
	// pause follows a 503.
	pause   time.Duration
	refused atomic.Int64
	slowest atomic.Int64 // answer, in nanoseconds
}

func newSender(receiver http.Handler, opts *options) *sender {
	s := &sender{senders: opts.senders, url: "http://127.0.0.1/", close: func() {}, pause: 10 * time.Millisecond}
	s.do = func(r *http.Request) (int, error) {
		w := httptest.NewRecorder()
		receiver.ServeHTTP(w, r)
		return w.Code, nil
	}
	if opts.http {
		server := httptest.NewServer(receiver)
		transport := &http.Transport{MaxIdleConnsPerHost: opts.senders}
		s.url = server.URL
		s.close = func() { transport.CloseIdleConnections(); server.Close() }
		s.do = func(r *http.Request) (int, error) {
			reply, err := transport.RoundTrip(r)
			if err != nil {
				return 0, err
			}
			defer reply.Body.Close()
			_, err = io.Copy(io.Discard, reply.Body)
			return reply.StatusCode, err
		}
	}
	return s
}

// deliver sends an event until it is answered 200. Only a 503 is worth another try.
func (s *sender) deliver(ctx context.Context, e *event) error {
	for ctx.Err() == nil {
		r, err := e.request(ctx, s.url)
		if err != nil {
			return err
		}
		start := time.Now()
		status, err := s.do(r)
		for took, most := int64(time.Since(start)), s.slowest.Load(); took > most && !s.slowest.CompareAndSwap(most, took); {
			most = s.slowest.Load()
		}
		switch {
		case err != nil || status == http.StatusOK:
			return err
		case status != http.StatusServiceUnavailable:
			return fmt.Errorf("a delivery was answered %d", status)
		}
		s.refused.Add(1)
		time.Sleep(s.pause)
	}
	return ctx.Err()
}

// sent is how a workload's deliveries went.
type sent struct {
	latencies []time.Duration // from a delivery's first try to its 200
	refused   int64           // answers of 503
}

func (s *sender) sendAll(ctx context.Context, w *workload) (sent, error) {
	latencies := make([]time.Duration, len(w.deliveries))
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range s.senders {
		group.Go(func() error {
			// A context of its own, as each connection has, keeps senders off one lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for {
				i := int(next.Add(1)) - 1
				if i >= len(w.deliveries) {
					return nil
				}
				start := time.Now()
				if err := s.deliver(ctx, &w.events[w.deliveries[i]]); err != nil {
					return err
				}
				latencies[i] = time.Since(start)
			}
		})
	}
	err := group.Wait()
	return sent{latencies, s.refused.Swap(0)}, err
}
