package sqlstore

import (
	"sync"
	"time"
)

// anyQueue stands for every queue.
const anyQueue = ""

// A hub tells claim loops that their queue has work.
type hub struct {
	remote Broadcaster // nil if other processes cannot be reached
	listen sync.Once

	mu       sync.Mutex
	watchers map[*func()]string
	expected map[string]bool
}

func (h *hub) watch(queue string, wake func()) (stop func()) {
	if h.remote != nil {
		h.listen.Do(func() { h.remote.Listen(func(queue string) { h.wake(queue) }) })
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers[&wake] = queue
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.watchers, &wake)
	}
}

func (h *hub) wake(queue string) (heard bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for wake, watched := range h.watchers {
		if queue == watched || queue == anyQueue {
			(*wake)()
			heard = true
		}
	}
	return heard
}

// committed troubles other processes only if this one does not work the queue.
func (h *hub) committed(queue string) {
	if !h.wake(queue) && h.remote != nil {
		h.remote.Announce(queue)
	}
}

// expect is for a transaction whose commit we never see: it guesses twice when
// that will be, and leaves the rest to polling.
func (h *hub) expect(queue string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.expected[queue] {
		return
	}
	h.expected[queue] = true
	time.AfterFunc(5*time.Millisecond, func() {
		h.mu.Lock()
		delete(h.expected, queue)
		h.mu.Unlock()
		h.committed(queue)
		time.AfterFunc(50*time.Millisecond, func() { h.committed(queue) })
	})
}
