package drill

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/tillhook/tillhook/store"
)

// An exercise is the schedules behind one item of the report.
type exercise struct {
	name      string
	schedules []schedule
}

func one(name string, s schedule) exercise { return exercise{name, []schedule{s}} }

func (sc *script) baseline() exercise {
	return one("as written", schedule{moves: play(sc.steps...), again: true})
}

// agenda returns what follows a script's baseline. Points that the baseline did
// not reach are not interrupted.
func (d *drill) agenda(ctx context.Context, sc *script) []exercise {
	all := d.transportCases(ctx, sc)
	if slices.ContainsFunc(sc.steps, func(s *step) bool { return s.endpoint != nil }) {
		var twice []move
		for _, m := range play(sc.steps...) {
			if twice = append(twice, m); m.endpoint != nil {
				twice = append(twice, m)
			}
		}
		all = append(all,
			one("duplicates", schedule{moves: twice}),
			one("concurrent duplicates", schedule{rivals: true, moves: sc.edit(func(m *move) {
				if m.endpoint != nil {
					m.copies = max(1, d.Budget.Concurrency-1)
				}
			})}),
		)
	}
	if len(sc.steps) > 1 {
		race := sc.edit(func(m *move) { m.joined = m.step != sc.steps[0] })
		all = append(all, d.reorderings(sc), one("all at once, with competing workers", schedule{moves: race, rivals: true}))
	}
	all = append(all, one("replay", schedule{moves: play(sc.steps...), replay: true}))
	return slices.Concat(all, d.interruptions(sc), d.faults(sc))
}

func (d *drill) reorderings(sc *script) exercise {
	random := rand.New(rand.NewPCG(d.Seed, uint64(store.NewID(sc.Name).Int64()))) //nolint:gosec // it has to be repeatable
	found := orders(len(sc.steps), d.Budget.Orders, random)
	ex := exercise{name: "every arrival order"}
	if len(orders(len(sc.steps), len(found)+1, random)) > len(found) {
		ex.name = fmt.Sprintf("%d sampled arrival orders", len(found))
	}
	for _, order := range found {
		moves := make([]move, len(order))
		for i, at := range order {
			moves[i].step = sc.steps[at]
		}
		ex.schedules = append(ex.schedules, schedule{moves: moves})
	}
	return ex
}

func (d *drill) interruptions(sc *script) (all []exercise) {
	for _, at := range []interruption{intakeFails, intakeUncertain, beforeCommit, afterCommit, afterCall, afterReceipt, receiptFails, receiptUncertain} {
		moves := sc.edit(func(m *move) {
			if d.reached[reach{m.step, at.point()}] {
				m.interruption = at
			}
		})
		if s := (schedule{moves: moves, again: true}); s.disturbed() {
			all = append(all, one(string(at), s))
		}
	}
	// So long an outage would change the story, which therefore ends there.
	if i := slices.IndexFunc(sc.steps, func(s *step) bool { return d.reached[reach{s, called}] }); i >= 0 && d.keyWindow() > 0 {
		moves := play(sc.steps[:i+1]...)
		moves[i].interruption = longOutage
		all = append(all, one(string(longOutage), schedule{moves: moves}))
	}
	return all
}

func (d *drill) faults(sc *script) (all []exercise) {
	if len(sc.Faults) > 0 || !slices.ContainsFunc(sc.steps, func(s *step) bool { return d.reached[reach{s, called}] }) {
		return nil
	}
	faults := []Fault{LoseReply, Refuse, Stall}
	for _, dest := range d.Destinations {
		if dest.Lookup != nil {
			faults = append(faults, LoseReply|NoLookup)
			break
		}
	}
	for _, f := range faults {
		all = append(all, one("destination: "+f.String(), schedule{moves: play(sc.steps...), fault: f, again: true}))
	}
	return all
}

// transportCases tries each endpoint once, on the first step that it is to apply.
func (d *drill) transportCases(ctx context.Context, sc *script) (all []exercise) {
	for i, genuine := range sc.steps {
		if genuine.Want != Applied || len(genuine.events) == 0 || d.probed[genuine.endpoint] {
			continue
		}
		d.probed[genuine.endpoint] = true
		for _, p := range probes() {
			name := genuine.endpoint.name() + ": " + p.name
			derived, whyNot := p.derive(ctx, *genuine)
			if derived == nil {
				d.untested("%s: %s", name, whyNot)
				continue
			}
			derived.Name, derived.After = genuine.Name+" ("+p.name+")", 0
			at := i
			if p.late {
				at++
			}
			all = append(all, one(name, schedule{moves: slices.Insert(play(sc.steps...), at, move{step: derived})}))
		}
	}
	return all
}
