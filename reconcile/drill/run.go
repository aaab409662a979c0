package drill

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Run plays a plan and reports on it. It returns an error only if the plan cannot
// be played: for what the drill found, see [Report.Err]. If ctx ends, the items
// that are left are [Inconclusive].
func Run(ctx context.Context, plan Plan) (*Report, error) {
	plan, err := plan.check()
	if err != nil {
		return nil, fmt.Errorf("drill: %w", err)
	}
	d := &drill{Plan: plan, report: &Report{Seed: plan.Seed}, reached: map[reach]bool{}, probed: map[*Endpoint]bool{}}
	scripts := make([]*script, len(plan.Scenarios))
	for i := range scripts {
		s := &plan.Scenarios[i]
		if scripts[i], err = newScript(ctx, &d.Plan, s); err != nil {
			return nil, fmt.Errorf("drill: scenario %q: %w", s.Name, err)
		}
		if slices.ContainsFunc(scripts[:i], func(other *script) bool { return other.Name == s.Name }) {
			return nil, fmt.Errorf("drill: two scenarios are named %q", s.Name)
		}
		d.report.Candidate.Fixtures = append(d.report.Candidate.Fixtures, scripts[i].fixtures()...)
	}

	ctx, cancel := context.WithTimeoutCause(ctx, plan.Budget.Time, exhausted("Time"))
	defer cancel()
	for _, sc := range scripts {
		if d.rehearse(ctx, sc); d.err != nil {
			return nil, fmt.Errorf("drill: scenario %q: %w", sc.Name, d.err)
		}
	}
	for i := range d.Endpoints {
		if e := &d.Endpoints[i]; !d.probed[e] {
			d.untested("%s: no transport case, as none of the Steps is to be applied through it", e.name())
		}
	}
	d.report.conclude()
	return d.report, nil
}

// A drill is a plan that is being played.
type drill struct {
	Plan
	report *Report
	// err is why the plan cannot be played, and ended why no more items are.
	err   error
	ended *finding

	stores              int
	deliveries, storage atomic.Int64
	probed              map[*Endpoint]bool
	// reached and stopped are what baselines have shown: the points that each step
	// passes, and how many operations of the current script stop with no help.
	reached map[reach]bool
	stopped int
}

type reach struct {
	step  *step
	point point
}

func (d *drill) untested(format string, args ...any) {
	d.report.Untested = append(d.report.Untested, fmt.Sprintf(format, args...))
}

// keyWindow is the longest that any destination remembers a key.
func (d *drill) keyWindow() (longest time.Duration) {
	for _, dest := range d.Destinations {
		longest = max(longest, dest.KeyWindow)
	}
	return longest
}

func (d *drill) rehearse(ctx context.Context, sc *script) {
	if sc.adjustment == nil {
		d.untested("%s: it has no Adjustment, so a key that is too broad may go unseen", sc.Name)
	}
	var skip *finding
	if d.exercise(ctx, sc, sc.baseline(), nil, true) != Passed {
		skip = &finding{verdict: Inconclusive, detail: "not run, as the scenario does not pass as written", next: "See to that item first."}
	}
	for _, ex := range d.agenda(ctx, sc) {
		d.exercise(ctx, sc, ex, skip, false)
	}
}

// exercise adds an item to the report. Its trials end at the first that does not pass.
func (d *drill) exercise(ctx context.Context, sc *script, ex exercise, skip *finding, baseline bool) Verdict {
	item := Item{Scenario: sc.Name, Name: ex.name, Verdict: Passed, Next: "None."}
	found := skip
	if d.ended != nil {
		found = d.ended
	}
	for _, s := range ex.schedules {
		t := newTrial(d, sc, s)
		if found == nil && d.err == nil {
			if found = t.run(ctx); baseline {
				d.learn(t)
			}
			if found != nil && found.verdict == Failed {
				item.Shortest, found = d.shrink(ctx, t, found)
			}
		}
		record := t.record()
		item.Trials = append(item.Trials, record)
		for _, hold := range record.Held {
			if !slices.Contains(item.Held, hold) {
				item.Held = append(item.Held, hold)
			}
		}
	}

	switch {
	case found != nil:
		item.Verdict, item.Detail, item.Next = found.verdict, found.detail, found.next
		d.end(found)
	case len(item.Held) > 0:
		item.Next = "Give such holds an owner."
	}
	d.report.Items = append(d.report.Items, item)
	return item.Verdict
}

func (d *drill) learn(baseline *trial) {
	for r := range baseline.reached {
		d.reached[r] = true
	}
	d.stopped = baseline.stopped
}

// shrink returns the simplest trial that breaks the same rule as t, and how it did.
func (d *drill) shrink(ctx context.Context, t *trial, found *finding) (*Trial, *finding) {
	shrink(t.script, t.schedule, func(s schedule) bool {
		less := newTrial(d, t.script, s)
		again := less.run(ctx)
		if again == nil || again.rule != found.rule {
			return false
		}
		t, found = less, again
		return true
	})
	record := t.record()
	return &record, found
}

// end sees to it that nothing more is run after a finding that ends the drill.
func (d *drill) end(f *finding) {
	switch {
	case d.ended != nil || !f.final:
	case f.verdict == Failed:
		d.report.Stopped = f.detail
		d.ended = &finding{verdict: Inconclusive, detail: "not run, as the drill had stopped", next: "See to what stopped it, and run the drill again."}
	default:
		d.ended = f
	}
}
