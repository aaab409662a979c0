package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tillhook/tillhook/store"
)

func laneContracts() []contract {
	return []contract{
		{"LaneLeasesOneJobAtATime", oneAtATime},
		{"LaneGoesOnWhenItsNextJobIsTakenAway", nextTakenAway},
		{"LongLaneDoesNotStarveTheRest", longLane},
		{"WakeOpensItsLanesWatchingJobs", wakeWatching},
		{"OrderedLaneAdvancesOnlyPastFinishedJobs", orderedLane},
		{"RacingWorkersLoseNoJobOfALane", func(s *subject) { raceLanes(s, inLane) }},
		{"RacingWorkersLoseNoJobOfAnOrderedLane", func(s *subject) { raceLanes(s, inOrder) }},
	}
}

func oneAtATime(s *subject) {
	s.schedule(job("a", inLane(1)), job("b", inLane(1)), job("free"), job("free too"), job("x", inLane(2)))
	a := s.claims(store.Claim{}, "a", "free", "free too", "x")[0]
	s.schedule(job("c", inLane(1)), job("d", inLane(1)))
	s.claims(store.Claim{})

	// However a job leaves its lease, the next goes ahead.
	s.must(s.update(change(a, gated(store.Timed, store.Retryable, at(9)))))
	b := s.claims(store.Claim{}, "b")[0]
	s.must(s.update(change(b, gated(store.Shut, store.Held, time.Time{}))))
	c := s.claims(store.Claim{}, "c")[0]
	s.must(s.update(change(c, completed)))
	s.claims(store.Claim{}, "d")
	s.claims(store.Claim{Now: at(9)})
}

func nextTakenAway(s *subject) {
	s.schedule(job("a", inLane(1)), job("b", inLane(1)), job("c", inLane(1)), job("d", inLane(1)))
	a := s.claims(store.Claim{}, "a")[0]
	for i, leave := range []func(*store.Job){completed, gated(store.Shut, store.Held, time.Time{})} {
		next := ids("b", "c")[i]
		s.must(s.update(change(*get(s, store.Reader.Jobs, []store.ID{next})[next], leave)))
	}
	s.must(s.update(change(a, completed)))
	s.claims(store.Claim{}, "d")
}

func longLane(s *subject) {
	s.schedule(each(names("hot", 50), func(name string) store.Job { return job(name, inLane(1)) })...)
	s.schedule(job("cold", inLane(2)))
	var leased []string
	for more, claims := true, 0; more && claims < 50; claims++ {
		claimed := s.claim(store.Claim{Limit: 2, Scan: 10})
		leased, more = append(leased, kinds(claimed.Jobs)...), claimed.More
	}
	same(s, "leased", leased, "hot10000", "cold")
}

func wakeWatching(s *subject) {
	watching := gated(store.Watching, store.Waiting, at(999))
	s.schedule(
		job("watching", inLane(1), watching), job("elsewhere", inLane(2), watching), job("timed", inLane(1), gated(store.Timed, store.Retryable, at(999))),
		job("quiet", inLane(1)), job("waker", inLane(1)), job("unwatched", inLane(3)),
	)
	jobs := s.claims(store.Claim{}, "quiet", "unwatched")
	same(s, "watched", []bool{jobs[0].Watched, jobs[1].Watched}, true, false)
	s.must(s.update(change(jobs[0], completed)))
	wake := change(s.claims(store.Claim{}, "waker")[0], completed)
	wake.Wake = true
	s.must(s.update(wake))
	s.must(s.update(change(s.claims(store.Claim{}, "watching")[0], completed)))
	s.claims(store.Claim{})
}

func orderedLane(s *subject) {
	other := store.Claim{Queue: "other"}
	s.schedule(job("a", inOrder(1)), job("b", inOrder(1), inQueue(other.Queue)), job("c", inOrder(1)))
	s.addAll("c", "b", "a")
	same(s, "the first in the lane", s.operations(store.OperationQuery{Heading: 1}), "a")
	s.claims(other)
	head := s.claims(store.Claim{}, "a")[0]
	for _, stuck := range []func(*store.Job){gated(store.Timed, store.Unknown, at(999)), gated(store.Shut, store.Held, time.Time{})} {
		c := change(head, stuck)
		s.must(s.update(c))
		head = c.Job
		s.claims(store.Claim{})
		s.claims(other)
	}
	s.claims(store.Claim{Now: at(99999)})
	s.claims(store.Claim{Now: at(99999), Queue: other.Queue})
	s.must(s.update(change(head, func(j *store.Job) { j.State = store.Abandoned })))
	s.claims(store.Claim{})
	s.must(s.update(change(s.claims(other, "b")[0], func(j *store.Job) { j.State = store.Settled })))
	s.claims(store.Claim{}, "c")
}

// raceLanes schedules, claims and finishes at once, with the clock stopped: a
// job that is parked and never opened stays that way, and the test gives up.
func raceLanes(s *subject, lane func(int64) func(*store.Job)) {
	const lanes, workers, perLane = 3, 5, 25
	var mu sync.Mutex
	busy, worked, left := map[int64]bool{}, map[int64][]string{}, lanes*perLane
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()

	produce := func(n int64) error {
		for _, name := range names(fmt.Sprint(n, "-"), perLane) {
			if err := s.db.InTx(s.ctx, func(ctx context.Context, tx store.Tx) error { return tx.Records().Schedule(ctx, job(name, lane(n))) }); err != nil {
				return err
			}
		}
		return nil
	}
	// mark notes that a job's lane is taken or given up, and reports whether that is news.
	mark := func(j store.Job, taken bool) bool {
		mu.Lock()
		defer mu.Unlock()
		was := busy[j.Lane]
		if busy[j.Lane] = taken; !taken {
			worked[j.Lane] = append(worked[j.Lane], j.Kind)
			if left--; left == 0 {
				cancel()
			}
		}
		return was != taken
	}
	ordered := job("", lane(1)).Ordered
	work := func() error {
		for ctx.Err() == nil {
			claimed, err := s.lease(store.Claim{Limit: 1, Scan: 4})
			if err != nil {
				return err
			}
			if len(claimed.Jobs) == 0 {
				time.Sleep(time.Millisecond)
				continue
			}
			j := claimed.Jobs[0]
			if !mark(j, true) {
				return errors.New("two jobs of one lane were leased at once")
			}
			err = s.db.InTx(s.ctx, func(ctx context.Context, tx store.Tx) error {
				_, err := tx.ExecContext(ctx, s.insertNote(), j.Kind)
				mark(j, false)
				return errors.Join(err, tx.Records().Update(ctx, change(j, completed)))
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	s.race(lanes+workers, func(i int) (err error) {
		if i < lanes {
			err = produce(int64(i + 1))
		} else {
			err = work()
		}
		if err != nil {
			cancel()
		}
		return err
	})
	equal(s, "jobs worked", len(s.hostNotes()), lanes*perLane)
	for _, names := range worked {
		if ordered && !slices.IsSorted(names) {
			s.Errorf("an ordered lane was worked as %q", names)
		}
	}
}
