// Package batch lets concurrent writers share a commit. It has no timer: a
// batch is whatever arrived during the previous one, so a lone writer never waits.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

const (
	maxItems = 256
	maxBytes = 4 << 20
	// A second writer starts only for a batch worth its commit.
	worthWriter = 16
)

// A Group writes items of one kind. Its goroutines run only while items wait.
type Group[T any] struct {
	db      store.Store
	write   func(context.Context, store.Records, []T) error
	timeout time.Duration

	mu      sync.Mutex
	waiting []*waiter[T]
	writers int
}

type waiter[T any] struct {
	item T
	size int
	gone <-chan struct{}
	done chan error
}

// New returns a group that calls write, in a transaction of at most timeout,
// for each batch. A batch that fails is written again in parts, so write must
// leave its items fit for that.
func New[T any](db store.Store, timeout time.Duration, write func(context.Context, store.Records, []T) error) *Group[T] {
	return &Group[T]{db: db, write: write, timeout: timeout}
}

// Do returns nil once item, of about size bytes, is committed. If ctx ends
// first, the item may still be committed later.
func (g *Group[T]) Do(ctx context.Context, item T, size int) error {
	w := &waiter[T]{item: item, size: size, gone: ctx.Done(), done: make(chan error, 1)}
	g.mu.Lock()
	g.waiting = append(g.waiting, w)
	if g.writers == 0 || g.writers == 1 && len(g.waiting) >= worthWriter && !g.db.Serial() {
		g.writers++
		go g.drain() //nolint:contextcheck,gosec // a batch belongs to no one caller
	}
	g.mu.Unlock()

	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (g *Group[T]) drain() {
	for batch := g.next(); len(batch) > 0; batch = g.next() {
		g.commit(batch)
	}
}

// next takes a batch. If there is none, the calling writer must stop.
func (g *Group[T]) next() (batch []*waiter[T]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for bytes := 0; len(g.waiting) > 0 && len(batch) < maxItems && bytes < maxBytes; {
		w := g.waiting[0]
		g.waiting[0], g.waiting = nil, g.waiting[1:]
		if !w.left() {
			batch, bytes = append(batch, w), bytes+w.size
		}
	}
	if len(batch) == 0 {
		g.writers--
	}
	return batch
}

func (w *waiter[T]) left() bool {
	select {
	case <-w.gone:
		return true
	default:
		return false
	}
}

func (g *Group[T]) commit(batch []*waiter[T]) {
	items := make([]T, len(batch))
	for i, w := range batch {
		items[i] = w.item
	}
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	began := false
	err := g.db.Write(ctx, func(ctx context.Context, r store.Records) error {
		began = true
		return g.write(ctx, r, items)
	})

	// Halve a batch that one of its items may have failed, until that one stands alone.
	if err != nil && began && len(batch) > 1 && ctx.Err() == nil && !errors.Is(err, store.ErrUncertain) {
		var halves sync.WaitGroup
		halves.Go(func() { g.commit(batch[:len(batch)/2]) })
		g.commit(batch[len(batch)/2:])
		halves.Wait()
		return
	}
	for _, w := range batch {
		w.done <- err
	}
}
