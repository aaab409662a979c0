package store

import (
	"math/rand/v2"
	"time"
)

// Gate says what stands between a job and its next claim. The values are stored.
type Gate int

// The gates.
const (
	// Open jobs can be claimed now.
	Open Gate = iota
	// Leased jobs have a holder until Due. If that passes they open again, with
	// their State unchanged, and the holder is fenced off.
	Leased
	// Timed jobs open at Due.
	Timed
	// Watching jobs open at Due, or when a change in their lane sets [Change.Wake].
	Watching
	// Parked jobs stand behind another of their lane. Only a store parks a job.
	Parked
	// Shut jobs wait for a person.
	Shut
)

// Job schedules an unfinished event or operation, whose ID it shares. The
// schedule is narrow and holds nothing that is finished, so it stays small.
type Job struct {
	ID     ID     `json:"-"`
	Queue  string `json:"-"`
	Tenant string `json:"-"`
	// Kind is what [Claim.Skip] matches.
	Kind string `json:"-"`
	// Lane, unless zero, lets only one of the jobs that share it be leased. In
	// an Ordered lane that is always the first, in commit order, to be scheduled.
	Lane    int64 `json:"-"`
	Ordered bool  `json:"-"`
	// Size is roughly the memory that working the job takes, in bytes.
	Size int `json:"-"`
	// Since is when the job was scheduled.
	Since time.Time `json:"since"`

	// Revision fences changes: each gives it a new random value.
	Revision  int64     `json:"revision"`
	Gate      Gate      `json:"-"`
	Due       time.Time `json:"due,omitzero"`
	State     State     `json:"state"`
	Attempts  int       `json:"attempts"`
	Reason    string    `json:"reason,omitempty"`
	ChangedAt time.Time `json:"changed_at"`
	Memo      Memo      `json:"memo,omitzero"`

	// Watched is set by a claim if the lane has [Watching] jobs.
	Watched bool `json:"-"`
}

// Memo is what the inbox and the outbox remember about a job between tries.
// A store keeps it and never reads it.
type Memo struct {
	// Failures counts the tries that were charged to the retry policy.
	Failures int `json:"failures,omitempty"`

	// Lapses counts the leases of an event that ran out in a row, and Crashes
	// its runs in isolation that never ended.
	Lapses  int `json:"lapses,omitempty"`
	Crashes int `json:"crashes,omitempty"`
	// Waits counts how often an event has waited since WaitingSince.
	Waits        int       `json:"waits,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`

	// FirstCall is when an operation's key may first have reached its
	// destination, and LastCall is the latest that a call of unknown outcome
	// can have left.
	FirstCall time.Time `json:"first_call,omitzero"`
	LastCall  time.Time `json:"last_call,omitzero"`
	// Uncertain means that some call may have taken effect.
	Uncertain bool `json:"uncertain,omitempty"`
	// LookedUp means that a look-up has followed the latest call.
	LookedUp bool `json:"looked_up,omitempty"`
	// Permit is what allowed, or will allow, an operation to be sent again.
	Permit string `json:"permit,omitempty"`
	// Running lists the attempts whose calls ignored their deadline and have yet to end.
	Running []int `json:"running,omitempty"`
	// OwedSince is the host's word on how early the operation can have been owed.
	OwedSince time.Time `json:"owed_since,omitzero"`
	// EventAt is when the event that caused an operation arrived, if one did.
	EventAt time.Time `json:"event_at,omitzero"`
	// Restore numbers the latest restore from backup that put the operation in doubt.
	Restore int `json:"restore,omitempty"`
	// Owner and NextStep say who should do what about a hold.
	Owner    string `json:"owner,omitempty"`
	NextStep string `json:"next_step,omitempty"`

	// These are what a job that reports an outcome is about.
	Operation     ID     `json:"operation,omitzero"`
	Outcome       State  `json:"outcome,omitempty"`
	OutcomeReason string `json:"outcome_reason,omitempty"`
	ReplacedBy    ID     `json:"replaced_by,omitzero"`
}

// Change replaces a job's revision, gate, due time, state, attempts, reason and
// memo, if its revision is still Was. A [State.Finished] state removes the job.
type Change struct {
	Job
	Was int64
	// WasOpen means that the job may have been the next in its lane, which must then get another.
	WasOpen bool
	// Wake opens the lane's [Watching] jobs.
	Wake bool
}

// Change starts a change of j that takes place now.
func (j Job) Change(now time.Time) Change {
	c := Change{Job: j, Was: j.Revision, WasOpen: j.Gate == Open}
	c.Revision, c.ChangedAt = NewRevision(), now
	return c
}

// NewRevision returns a revision that no other holder has, and that JSON carries exactly.
func NewRevision() int64 { return 1 + rand.Int64N(1<<52) } //nolint:gosec // unique, not secret

// Claim asks for the jobs of a queue that could be leased now.
type Claim struct {
	Queue string
	// Lock names the queues whose claims take turns: all that share unordered lanes.
	Lock string
	// Switch is a second name, beside Queue, under which claims can be paused.
	Switch string
	Now    time.Time
	// Promote first opens jobs whose time has come.
	Promote bool
	// Tenant is the one served last. Those after it go first, so none can starve the rest.
	Tenant string
	// From is a hint that Tenant has no open job ahead of the last one claimed,
	// which saves walking over finished jobs that the database has yet to sweep.
	From int64
	// Skip lists kinds to leave for other workers.
	Skip []string
	// Limit and Bytes bound the jobs returned, though the first may be of any size.
	Limit, Bytes int
	// Scan bounds the jobs looked at. Those whose lane is taken are parked, but
	// for the next in line of an unordered lane, which the following claims look at again.
	Scan int
}

// Claimed is the answer to a [Claim].
type Claimed struct {
	// Jobs are locked until the transaction ends, and no two share a lane. The
	// caller leases them with [Records.Update].
	Jobs []Job
	// Blocked counts the jobs that stood behind another.
	Blocked int
	// Contended means that an open job waits for its lane, so that it is worth
	// claiming again when a job finishes.
	Contended bool
	// More means that the queue may hold more.
	More bool
	// Tenant and From are for the next claim.
	Tenant string
	From   int64
}
