package reconcile

import (
	"context"
	"time"

	"github.com/tillhook/tillhook"
	"github.com/tillhook/tillhook/store"
)

// The kinds of a run's and a checkpoint's documents. These are stored.
const (
	runKind        = "reconciliation run"
	checkpointKind = "reconciliation checkpoint"
)

// A Window is a stretch of the provider's time, in whole seconds: From ≤ time < Until.
type Window struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

func (w Window) String() string {
	return w.From.UTC().Format(time.RFC3339) + " to " + w.Until.UTC().Format(time.RFC3339)
}

// Verdict is how a run ended.
type Verdict string

// The verdicts.
const (
	// Clean means that all was read, nothing was missing, and no finding is open.
	Clean Verdict = "clean"
	// Differed means that all was read, and that events were missing or findings are open.
	Differed Verdict = "differed"
	// Inconclusive means that something could not be read.
	Inconclusive Verdict = "inconclusive"
)

// A Run is the record of one comparison.
type Run struct {
	ID         store.ID       `json:"id"`
	Reconciler string         `json:"reconciler"`
	Provider   string         `json:"provider"`
	Scope      tillhook.Scope `json:"scope"`
	ReportOnly bool           `json:"report_only"`
	StartedAt  time.Time      `json:"started_at"`
	EndedAt    time.Time      `json:"ended_at,omitzero"`
	// Window is what the run set out to compare, and Through the checkpoint that it left.
	Window  Window    `json:"window"`
	Through time.Time `json:"through"`

	Verdict Verdict `json:"verdict,omitempty"`
	// Reason says why the run is inconclusive.
	Reason string `json:"reason,omitempty"`

	// Listed counts the provider's events, Missing those with a route that the inbox
	// lacked, and Recovered those of them that this run was the first to queue.
	Listed    int `json:"listed"`
	Missing   int `json:"missing"`
	Recovered int `json:"recovered"`
	// Opened and Healed count the findings that it changed, and Open those that
	// it left open or suspected.
	Opened int `json:"opened"`
	Healed int `json:"healed"`
	Open   int `json:"open"`

	cursor store.Cursor
}

// Cursor is the [Query.After] of the page that follows a run from [Runs].
func (r Run) Cursor() store.Cursor { return r.cursor }

// Runs returns a page of the runs that have ended. Each reconciler keeps its latest 500.
func Runs(ctx context.Context, db store.Store, q Query) (runs []Run, err error) {
	f, err := q.check()
	if err == nil {
		err = read(ctx, db, func(s *snapshot) {
			runs = decode(s, store.DocumentQuery{Filter: f, Kind: runKind}, func(r *Run, d store.Document) {
				r.cursor = store.Cursor{At: d.At, Key: d.Key}
			})
		})
	}
	return runs, failed("runs", err)
}

// Status is where one reconciler stands.
type Status struct {
	Reconciler string         `json:"reconciler"`
	Scope      tillhook.Scope `json:"scope"`
	// Running is the run in hand. Last is the latest to have ended, and
	// LastConclusive the latest that read everything. Each may be nil.
	Running        *Run `json:"running,omitempty"`
	Last           *Run `json:"last,omitempty"`
	LastConclusive *Run `json:"last_conclusive,omitempty"`
}

// Statuses returns the status of each reconciler that has ever begun a run, up
// to [MaxCount]. Alert on the age of LastConclusive.
func Statuses(ctx context.Context, db store.Store, f Filter) (all []Status, err error) {
	if err = f.Environment.Validate(); err == nil {
		err = read(ctx, db, func(s *snapshot) {
			all = decode(s, store.DocumentQuery{Filter: f.oldest(MaxCount), Kind: checkpointKind}, func(*Status, store.Document) {})
		})
	}
	return all, failed("statuses", err)
}

// LastConclusive returns the latest run, of any reconciler, that read everything. It is nil if none has.
func LastConclusive(ctx context.Context, db store.Store, f Filter) (last *Run, err error) {
	all, err := Statuses(ctx, db, f)
	for _, s := range all {
		if run := s.LastConclusive; run != nil && (last == nil || run.EndedAt.After(last.EndedAt)) {
			last = run
		}
	}
	return last, err
}
