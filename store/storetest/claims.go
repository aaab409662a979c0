package storetest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tillhook/tillhook/store"
)

func claimContracts() []contract {
	return []contract{
		{"ClaimTakesItsQueueInOrderAndWithinBounds", claimBounds},
		{"TimedJobOpensOnlyWhenDue", timedJob},
		{"LapsedLeaseFencesItsHolderOff", lapsedLease},
		{"RenewExtendsOnlyALeaseThatIsHeld", renew},
		{"LockedJobCostsNoOtherItsRenewal", renewBesideLock},
		{"TenantsTakeTurns", tenantsTakeTurns},
		{"SkippedKindsAreLeftForOthers", skippedKinds},
		{"PauseStopsClaimsUntilItIsDeleted", pause},
	}
}

// leaseEnd is when the suite's leases run out. Claims are made at(0) unless they say otherwise.
const leaseEnd = 30

// lease makes a claim, with defaults for what c leaves out, and leases its jobs.
func (s *subject) lease(c store.Claim) (claimed store.Claimed, err error) {
	c.Queue, c.Lock, c.Now = cmp.Or(c.Queue, queue), "lock", cmp.Or(c.Now, at(0))
	c.Limit, c.Scan, c.Promote = cmp.Or(c.Limit, 100), cmp.Or(c.Scan, 100), true
	err = s.db.Write(s.ctx, func(ctx context.Context, r store.Records) (err error) {
		if claimed, err = r.Claim(ctx, c); err != nil {
			return err
		}
		changes := make([]store.Change, len(claimed.Jobs))
		for i, j := range claimed.Jobs {
			changes[i] = change(j, gated(store.Leased, store.Processing, c.Now.Add(leaseEnd*time.Second)))
			claimed.Jobs[i] = changes[i].Job
		}
		return r.Update(ctx, changes...)
	})
	return claimed, err
}

func (s *subject) claim(c store.Claim) store.Claimed {
	s.Helper()
	claimed, err := s.lease(c)
	s.must(err)
	return claimed
}

func kinds(jobs []store.Job) []string {
	return each(jobs, func(j store.Job) string { return j.Kind })
}

// claims leases jobs, and ends the test unless they are the ones named.
func (s *subject) claims(c store.Claim, want ...string) []store.Job {
	s.Helper()
	jobs := s.claim(c).Jobs
	if got := kinds(jobs); !slices.Equal(got, want) {
		s.Fatalf("claimed %q, want %q", got, want)
	}
	return jobs
}

func claimBounds(s *subject) {
	s.schedule(job("other", inQueue("test/inbox")), job("a"), job("b"), job("c"), job("d"), job("e"), job("f"))
	first := s.claim(store.Claim{Limit: 2})
	same(s, "by count", kinds(first.Jobs), "a", "b")
	equal(s, "more after the first", first.More, true)
	s.claims(store.Claim{Bytes: 25, From: first.From}, "c", "d")
	s.claims(store.Claim{Bytes: 1}, "e")
	last := s.claim(store.Claim{})
	same(s, "the rest", kinds(last.Jobs), "f")
	equal(s, "more after the last", last.More, false)
	s.claims(store.Claim{})
}

func timedJob(s *subject) {
	s.schedule(
		job("timed", gated(store.Timed, store.Retryable, at(5))),
		job("watching", inLane(1), gated(store.Watching, store.Waiting, at(6))),
		job("shut", gated(store.Shut, store.Held, at(1))),
	)
	s.claims(store.Claim{Now: at(5).Add(-time.Microsecond)})
	s.claims(store.Claim{Now: at(5)}, "timed")
	s.claims(store.Claim{Now: at(6)}, "watching")
	s.claims(store.Claim{Now: at(9999)}, "timed", "watching")
}

func lapsedLease(s *subject) {
	s.addAll("a")
	s.schedule(job("a", inLane(1)))
	held := s.claims(store.Claim{}, "a")[0]
	s.claims(store.Claim{Now: at(leaseEnd - 1)})
	s.claims(store.Claim{Now: at(leaseEnd), Skip: []string{"a"}}) // opened, though nobody took it
	equal(s, "state", s.jobOf("a").State, store.Processing)
	s.fails("the old holder", s.update(change(held, completed)), store.ErrFenced)
	s.must(s.update(change(s.claims(store.Claim{Now: at(leaseEnd)}, "a")[0], completed)))
}

func renew(s *subject) {
	s.schedule(job("held"), job("lost"))
	jobs := s.claims(store.Claim{}, "held", "lost")
	jobs[1].Revision++
	timed := job("timed", gated(store.Timed, store.Retryable, at(5)))
	s.schedule(timed)
	s.write(func(ctx context.Context, r store.Records) error { return r.Renew(ctx, at(99), jobs[0], jobs[1], timed) })
	s.claims(store.Claim{Now: at(98)}, "lost", "timed")
	s.must(s.update(change(jobs[0], completed)))
}

func renewBesideLock(s *subject) {
	if s.db.Serial() {
		return // its one writer has no row locks to meet
	}
	s.schedule(job("free"), job("locked"))
	jobs := s.claims(store.Claim{}, "free", "locked")
	s.must(s.db.InTx(s.ctx, func(ctx context.Context, tx store.Tx) error {
		_, err := tx.Records().Events(ctx, store.EventQuery{IDs: ids("locked"), Load: store.Load{Lock: true}})
		s.write(func(ctx context.Context, r store.Records) error { return r.Renew(ctx, at(99), jobs...) })
		return err
	}))
	s.claims(store.Claim{Now: at(98)}, "locked")
}

func tenantsTakeTurns(s *subject) {
	s.schedule(each(names("big", 20), func(name string) store.Job { return job(name, ofTenant("m")) })...)
	s.schedule(job("a1", ofTenant("a")), job("z1", ofTenant("z")), job("unnamed"), job("a2", ofTenant("a")))
	var served []string
	var last store.Claimed
	for range 24 {
		last = s.claim(store.Claim{Limit: 1, Tenant: last.Tenant, From: last.From})
		served = append(served, each(last.Jobs, func(j store.Job) string { return j.Tenant })...)
	}
	if len(served) != 24 {
		s.Fatalf("24 claims served %q", served)
	}
	same(s, "the first round", slices.Sorted(slices.Values(served[:4])), "", "a", "m", "z")
	same(s, "the second round", slices.Sorted(slices.Values(served[4:6])), "a", "m")
}

func skippedKinds(s *subject) {
	s.schedule(job("charge"), job("refund"), job("charge.failed"), job("arge"))
	s.claims(store.Claim{Skip: []string{"charge", "refund"}, Limit: 2, Scan: 2}, "charge.failed", "arge")
	s.claims(store.Claim{}, "charge", "refund")
}

func pause(s *subject) {
	for _, key := range []string{queue, "switch"} {
		s.schedule(job(key), job("other"+key, inQueue("other")))
		doc := &store.Document{Kind: store.Pause, Key: key}
		s.put(doc)
		s.claims(store.Claim{Switch: "switch"})
		s.claims(store.Claim{Queue: "other", Switch: "another"}, "other"+key)
		s.write(func(ctx context.Context, r store.Records) error { return r.Delete(ctx, *doc) })
		s.claims(store.Claim{Switch: "switch"}, key)
	}
}
