package postgres

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/lib/pq"

	"github.com/tillhook/tillhook/store"
)

// A broadcaster wakes other processes with NOTIFY. That takes a server-wide lock
// until it commits, so it is sent apart from the work and only every so often.
type broadcaster struct {
	db      *sql.DB
	dsn     string // where to listen, if anywhere
	channel string

	ctx    context.Context //nolint:containedctx // ends at close
	cancel context.CancelFunc

	mu      sync.Mutex
	pending map[string]bool // nil while nothing is being sent
	running sync.WaitGroup
}

const (
	announceEvery = 2 * time.Millisecond
	closePatience = 2 * time.Second
)

func newBroadcaster(db *sql.DB, dsn, schema string) *broadcaster {
	b := &broadcaster{db: db, dsn: dsn, channel: "tillhook_" + store.NewID(schema).String()[:16]}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *broadcaster) Announce(queue string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return
	}
	if b.pending == nil {
		b.pending = map[string]bool{}
		b.running.Go(b.send)
	}
	b.pending[queue] = true
}

func (b *broadcaster) send() {
	for {
		b.mu.Lock()
		script := ""
		for queue := range b.pending {
			script += "NOTIFY " + b.channel + ", " + pq.QuoteLiteral(queue) + ";"
		}
		clear(b.pending)
		if script == "" {
			b.pending = nil
		}
		b.mu.Unlock()
		if script == "" {
			return
		}
		_, _ = b.db.ExecContext(b.ctx, script) // polling makes up for a lost one
		time.Sleep(announceEvery)
	}
}

func (b *broadcaster) Listen(wake func(queue string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dsn == "" || b.ctx.Err() != nil {
		return
	}
	listener := pq.NewDialListener(dialer{}, b.dsn, time.Second, 30*time.Second, nil)
	b.running.Go(func() { _ = listener.Listen(b.channel) }) // blocks until connected or closed
	b.running.Go(func() {
		for n := range listener.Notify {
			if n == nil { // reconnected, and may have missed some
				n = &pq.Notification{}
			}
			wake(n.Extra)
		}
	})
	context.AfterFunc(b.ctx, func() { _ = listener.Close() })
}

// close waits for its goroutines, unless the driver keeps them on a silent connection.
func (b *broadcaster) close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	done := make(chan struct{})
	go func() {
		b.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closePatience):
	}
}
