package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

const (
	// A session that was idle for longer is checked before use.
	trustIdle = time.Second
	// cleanupTimeout bounds what is done on a connection after its work was cancelled.
	cleanupTimeout = 5 * time.Second
)

// A pool keeps sessions between transactions, because their prepared statements
// last only as long as the *sql.Conn does.
type pool struct {
	db      *sql.DB
	dialect Dialect
	clock   *clock
	// borrowed means that db is the host's, which must get its connections back.
	borrowed bool
	slots    semaphore

	mu     sync.Mutex
	idle   []*session // the most recently used last
	reaper *time.Timer
	waits  int64 // db's count of callers that had to wait, when last seen
	closed bool
}

type session struct {
	Session
	born, used time.Time
}

// get returns a working session. The caller gives it back with put.
func (p *pool) get(ctx context.Context) (*session, error) {
	if err := p.slots.acquire(ctx); err != nil {
		return nil, err
	}
	for {
		s, fresh, err := p.take(ctx)
		if err != nil {
			p.slots.release()
			return nil, err
		}
		if time.Since(s.used) < trustIdle && !p.clock.stale() {
			return s, nil
		}
		stop := context.AfterFunc(ctx, s.Sever)
		err = p.clock.sample(ctx, s)
		if stop() && err == nil {
			return s, nil
		}
		s.discard()
		if fresh || ctx.Err() != nil {
			p.slots.release()
			return nil, withCause(ctx, err)
		}
	}
}

func (p *pool) take(ctx context.Context) (s *session, fresh bool, err error) {
	p.mu.Lock()
	closed := p.closed
	if n := len(p.idle); n > 0 {
		s, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	p.mu.Unlock()
	switch {
	case closed:
		return nil, false, store.ErrClosed
	case s != nil:
		return s, false, nil
	}
	conn, err := p.dialect.Connect(ctx, p.db)
	if err != nil {
		return nil, false, withCause(ctx, err)
	}
	now := time.Now()
	return &session{Session: conn, born: now, used: now}, true, nil
}

// put takes a session back. It is broken unless it is known to be outside a transaction.
func (p *pool) put(s *session, broken bool) {
	defer p.slots.release()
	if broken {
		s.discard()
		return
	}
	s.used = time.Now()
	p.mu.Lock()
	linger := p.linger(s)
	if linger > 0 {
		p.idle = append(p.idle, s)
		if p.reaper == nil {
			p.reaper = time.AfterFunc(linger, func() { p.reap(linger) })
		}
	}
	p.mu.Unlock()
	if linger == 0 {
		s.close()
	}
}

// linger is how long to keep s idle. A host's connection goes back at once if
// someone has had to wait for one, and soon if someone could have to.
func (p *pool) linger(s *session) time.Duration {
	if p.closed {
		return 0
	}
	if !p.borrowed {
		return 5 * time.Minute
	}
	stats := p.db.Stats()
	waited := stats.WaitCount != p.waits
	p.waits = stats.WaitCount
	switch {
	case waited || s.used.Sub(s.born) > time.Minute: // so that the host's limit on age applies
		return 0
	case stats.MaxOpenConnections > 0:
		return 20 * time.Millisecond
	}
	return 2 * time.Second
}

func (p *pool) reap(linger time.Duration) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle) && time.Since(p.idle[n].used) >= linger {
		n++
	}
	expired := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	if len(p.idle) > 0 {
		p.reaper.Reset(linger - time.Since(p.idle[0].used))
	} else {
		p.reaper = nil
	}
	p.mu.Unlock()
	for _, s := range expired {
		s.close()
	}
}

// close closes the idle sessions. Those in use close when they come back.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	if p.reaper != nil {
		p.reaper.Stop()
	}
	p.mu.Unlock()
	p.reap(0)
}

// close returns the connection to its *sql.DB as it was found.
func (s *session) close() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.Sever)()
	if s.Detach(ctx) != nil {
		Discard(s.Conn())
	}
	_ = s.Conn().Close()
}

func (s *session) discard() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // Detach frees what it can without waiting for the server
	s.Sever()
	_ = s.Detach(ctx)
	Discard(s.Conn())
}

// Discard closes conn for good, where Close would return it to its pool.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	_ = conn.Close()
}

// A semaphore serves its waiters in order of arrival.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s semaphore) release() { <-s }
