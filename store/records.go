package store

import (
	"context"
	"time"

	"github.com/tillhook/tillhook"
)

// Reader reads Tillhook's records inside a transaction.
type Reader interface {
	// Now is [Store.Now].
	Now() time.Time
	// Installation is a random id made with the schema. It survives a restore.
	Installation() string

	Events(ctx context.Context, q EventQuery) ([]Event, error)
	Effects(ctx context.Context, q EffectQuery) ([]Effect, error)
	Operations(ctx context.Context, q OperationQuery) ([]Operation, error)
	Log(ctx context.Context, q LogQuery) ([]Entry, error)
	Documents(ctx context.Context, q DocumentQuery) ([]Document, error)

	// Jobs returns those of the jobs that are on the schedule.
	Jobs(ctx context.Context, ids []ID) (map[ID]*Job, error)
	// Count tallies the schedule by queue and state.
	Count(ctx context.Context, q CountQuery) ([]Tally, error)
	// Volume counts new events and operations over time.
	Volume(ctx context.Context, q VolumeQuery) (Volume, error)
	// OldestTransaction is the age of the oldest transaction that holds back
	// PostgreSQL's vacuum, among those the role may see. It is zero on SQLite.
	OldestTransaction(ctx context.Context) (time.Duration, error)
}

// Records reads and writes Tillhook's records inside a transaction.
//
// A method without results may put its write off until the next read or the
// commit, and the error, [ErrFenced] included, is then returned there.
type Records interface {
	Reader

	// AddEvents stores the events whose ids are free, and reports which those were.
	// An uncommitted rival is waited for. No two of the events may share an id.
	AddEvents(ctx context.Context, events []*Event) (added map[ID]bool, err error)
	// Readmit replaces an event's tenant, subject, source and exclusion.
	Readmit(ctx context.Context, e *Event) error

	// AddEffect stores e, or returns the effect that already holds its id.
	// An uncommitted rival is waited for.
	AddEffect(ctx context.Context, e *Effect) (holder *Effect, err error)
	// SetResult completes an effect that this transaction added.
	SetResult(ctx context.Context, effect ID, result []byte) error

	// AddOperation is AddEffect for an operation.
	AddOperation(ctx context.Context, o *Operation) (holder *Operation, err error)
	// SetAbandoned tells a finished operation's two states apart.
	SetAbandoned(ctx context.Context, operation ID, abandoned bool) error

	// Append adds to the log.
	Append(ctx context.Context, entries ...Entry) error

	// Schedule adds jobs. An id that already has one fails the transaction.
	Schedule(ctx context.Context, jobs ...Job) error
	// Claim finds jobs to lease. It belongs in [Store.Write].
	Claim(ctx context.Context, c Claim) (Claimed, error)
	// Update applies every change, or fails the transaction with [ErrFenced].
	// A job that finishes opens the next of its ordered lane.
	Update(ctx context.Context, changes ...Change) error
	// Renew extends the leases that are still held under these jobs' revisions.
	Renew(ctx context.Context, until time.Time, jobs ...Job) error

	// Put stores d if its Revision is the stored one, or zero and there is none,
	// and then advances d.Revision. It reports whether it did.
	Put(ctx context.Context, d *Document) (bool, error)
	// Delete removes the documents that are still at these revisions.
	Delete(ctx context.Context, docs ...Document) error

	// Erase removes data for good. The caller sees to it that nothing still needs it.
	Erase(ctx context.Context, e Erasure) error

	// TryLock takes a lock until the transaction ends, unless another has it.
	TryLock(ctx context.Context, id ID) (bool, error)
}

// Erasure lists what to remove.
type Erasure struct {
	// Payloads are events, and Params operations, that keep all but their bodies.
	Payloads, Params []ID
	// Results are effects whose results become JSON's null.
	Results []ID
	// Reasons are events and operations whose log entries lose their reasons.
	Reasons []ID
	// Events are removed whole, with their log entries. Audit entries always stay.
	Events []ID
}

// Filter holds the conditions that all queries share. Each that is set must hold.
type Filter struct {
	Environment tillhook.Environment
	// Tenants restricts the query unless it is nil. The only tenant of a host
	// that names none is "".
	Tenants []string
	// From and Until bound the record's time: From ≤ time < Until.
	From, Until time.Time

	// Records come oldest first, or newest first if Newest is set, up to Limit
	// (default 100), starting beyond After. A query by ids returns all its
	// matches, oldest first.
	Newest bool
	Limit  int
	After  Cursor
}

// Cursor is the time and the identity of the last record of a page.
type Cursor struct {
	At  time.Time `json:"at"`
	ID  ID        `json:"id,omitzero"`   // of an event, effect or operation
	Seq int64     `json:"seq,omitempty"` // of a log entry
	Key string    `json:"key,omitempty"` // of a document
}

// Load says what to fetch beside a record's own fields.
type Load struct {
	// Payload adds an event's Payload and Envelope, or an operation's Params.
	Payload bool
	// Bare leaves out the job and the receipt, without which State is meaningless.
	Bare bool
	// Restores adds [Operation.Restores], without a round trip of its own.
	Restores bool
	// Lock holds the records and their jobs until the transaction ends. It needs ids.
	Lock bool
}

// EventQuery selects events by the time of their first delivery.
type EventQuery struct {
	Filter
	Load
	// IDs restricts the query unless it is nil.
	IDs      []ID
	States   []State
	Provider string
	// Type matches exactly or, if it ends in "*", by prefix.
	Type       string
	Subject    string
	EventID    string
	DeliveryID string
	Exclusion  Exclusion
	// Unerased leaves out, without reading them, those whose payloads are gone.
	Unerased bool
}

// EffectQuery selects effects. It is quick by id or subject, and otherwise reads them all.
type EffectQuery struct {
	Filter
	// IDs restricts the query unless it is nil.
	IDs     []ID
	Subject string
	Action  string
}

// OperationQuery selects operations by the time they were enqueued.
type OperationQuery struct {
	Filter
	Load
	// IDs restricts the query unless it is nil.
	IDs         []ID
	States      []State
	Destination string
	Subject     string
	// Heading, unless zero, selects the operation that is first in that [Job.Lane].
	Heading int64
	// Unerased leaves out, without reading them, those whose parameters are gone.
	Unerased bool
}

// LogQuery selects log entries. It is quick by ref, by token and for audit
// entries, and otherwise reads them all.
type LogQuery struct {
	Filter
	// Refs restricts the query unless it is nil.
	Refs  []ID
	Kind  EntryKind
	Token string
	// Paged makes a query by up to 2,000 refs heed Newest and Limit too.
	Paged bool
}

// DocumentQuery selects documents of one kind.
type DocumentQuery struct {
	Filter
	Kind    string
	Key     string
	State   string
	Subject string
}

// CountQuery bounds a count, so that it stays cheap under any backlog.
type CountQuery struct {
	// Environment selects the queues whose names start with it and a slash.
	Environment tillhook.Environment
	// Tenants restricts the count unless it is nil.
	Tenants []string
	// Cap is the most jobs to count among each of the open, the timed and the
	// shut ones. The default is 50,000.
	Cap int
	// Deadline makes the jobs that were scheduled before it [Tally.Overdue].
	Deadline time.Time
}

// Tally is the jobs of one queue in one state.
type Tally struct {
	Queue string `json:"queue"`
	State State  `json:"state"`
	Count int    `json:"count"`
	// Capped means that there may be more.
	Capped bool `json:"capped"`
	// Oldest is the earliest [Job.Since] among those counted.
	Oldest time.Time `json:"oldest"`
	// Overdue is how many of those counted are older than [CountQuery.Deadline].
	Overdue int `json:"overdue,omitempty"`
}

// Migration is one step of the schema, as plain SQL that goose and Atlas can apply.
type Migration struct {
	Version int
	// Name is a file name for it, such as "0001_tillhook.sql".
	Name string
	SQL  string
}
