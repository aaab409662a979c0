// Package batch lets concurrent writers share a commit. A batch is whatever has
// arrived by the time its transaction can start, so a lone writer never waits.
package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

const (
	maxItems = 512
	maxBytes = 4 << 20
	// A second writer starts only for a batch worth its commit.
	worthWriter = 24
	// A failure is slow if it takes more than this fraction of the timeout.
	slowShare = 8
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
	for g.busy() {
		g.commit(nil)
	}
}

// busy reports whether items wait. If none does, the calling writer must stop.
func (g *Group[T]) busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting = slices.DeleteFunc(g.waiting, (*waiter[T]).left); len(g.waiting) == 0 {
		g.writers--
	}
	return len(g.waiting) > 0
}

func (g *Group[T]) take() []*waiter[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	batch := make([]*waiter[T], 0, min(len(g.waiting), maxItems))
	for bytes := 0; len(g.waiting) > 0 && len(batch) < maxItems && bytes < maxBytes; {
		w := g.waiting[0]
		g.waiting[0], g.waiting = nil, g.waiting[1:]
		if !w.left() {
			batch, bytes = append(batch, w), bytes+w.size
		}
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

// commit writes a batch or, if that is nil, what is waiting once it has the
// database's attention.
func (g *Group[T]) commit(batch []*waiter[T]) {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	began, start := false, time.Now()
	err := g.db.Write(ctx, func(ctx context.Context, r store.Records) error {
		if began = true; batch == nil {
			batch = g.take()
		}
		items := make([]T, len(batch))
		for i, w := range batch {
			items[i] = w.item
		}
		return g.write(ctx, r, items)
	})
	if batch == nil {
		batch = g.take()
	}

	// Halve a batch that one of its items may have failed, until that one stands alone.
	// Callers take a fence for final, so it never goes to a neighbour, even when time is up.
	suspect := errors.Is(err, store.ErrFenced) || err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrUncertain)
	if suspect && began && len(batch) > 1 {
		size := (len(batch) + 1) / 2
		if time.Since(start) > g.timeout/slowShare {
			size = 1 // it waited for a lock, and there is no time to wait at each halving
		}
		var parts sync.WaitGroup
		for part := range slices.Chunk(batch, size) {
			parts.Go(func() { g.commit(part) })
		}
		parts.Wait()
		return
	}
	for _, w := range batch {
		w.done <- err
	}
}
