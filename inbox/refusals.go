package inbox

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// refusalHours is how long a refusal is remembered.
	refusalHours = 24
	// refusalLogEvery spaces the log lines of one source and reason.
	refusalLogEvery = 10 * time.Second
)

// A Refusal counts the requests that one source turned away for one reason.
type Refusal struct {
	Source string `json:"source"`
	// Reason is "overloaded", "too_slow", "not_stored", or one of the words of
	// [github.com/tillhook/tillhook/verify.Refusal].
	Reason string `json:"reason"`
	// Status is the HTTP status that they got.
	Status int       `json:"status"`
	Count  int       `json:"count"`
	Last   time.Time `json:"last"`
}

// Refusals returns what this process has refused in the last day, to the hour,
// the latest first. They are kept in memory, since a refusal writes nothing to
// the store, and belong to no tenant, since nothing in them was verified.
func (in *Inbox) Refusals() []Refusal {
	hour := hourOf(in.db.Now())
	in.refusals.mu.Lock()
	defer in.refusals.mu.Unlock()
	var recent []Refusal
	for refusal, tally := range in.refusals.tallies {
		for _, h := range tally.hours {
			if h.hour > hour-refusalHours {
				refusal.Count += h.count
			}
		}
		if refusal.Last = tally.last; refusal.Count > 0 {
			recent = append(recent, refusal)
		}
	}
	slices.SortFunc(recent, func(a, b Refusal) int {
		return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Reason, b.Reason))
	})
	return recent
}

// A refusalBook is bounded because no sender chooses a source's name or a reason.
type refusalBook struct {
	mu      sync.Mutex
	tallies map[Refusal]*refusalTally // by Source, Reason and Status
}

type refusalTally struct {
	hours [refusalHours]struct {
		hour  int64
		count int
	}
	last, logged time.Time
	unlogged     int
}

// add counts a refusal. If a log line is due, it returns how many refusals that line stands for.
func (b *refusalBook) add(key Refusal, now time.Time) (toLog int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tallies == nil {
		b.tallies = map[Refusal]*refusalTally{}
	}
	tally := b.tallies[key]
	if tally == nil {
		tally = &refusalTally{}
		b.tallies[key] = tally
	}
	hour := hourOf(now)
	h := &tally.hours[hour%refusalHours]
	if h.hour != hour {
		h.hour, h.count = hour, 0
	}
	h.count++
	tally.last = now
	if tally.unlogged++; now.Sub(tally.logged).Abs() >= refusalLogEvery {
		toLog, tally.unlogged, tally.logged = tally.unlogged, 0, now
	}
	return toLog
}

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }
