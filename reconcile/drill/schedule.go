package drill

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
)

// A schedule is one way to play a script.
type schedule struct {
	moves []move
	// fault, if set, is given to every destination.
	fault Fault
	// rivals adds a second worker and dispatcher.
	rivals bool
	// replay ends it with a replay of the completed events.
	replay bool
	// again ends it with a restart, every webhook again, and the adjustment.
	again bool
}

// A move is a step's place in a schedule.
type move struct {
	*step
	// copies is how many deliveries are made at once, beyond the first.
	copies int
	// joined starts it together with the move before.
	joined       bool
	interruption interruption
}

func play(steps ...*step) []move {
	moves := make([]move, len(steps))
	for i, s := range steps {
		moves[i].step = s
	}
	return moves
}

// edit returns the script's steps as written, with each move changed by fn.
func (sc *script) edit(fn func(*move)) []move {
	moves := play(sc.steps...)
	for i := range moves {
		fn(&moves[i])
	}
	return moves
}

// rounds yields the runs of moves that start together.
func rounds(moves []move) iter.Seq[[]move] {
	return func(yield func([]move) bool) {
		for start, end := 0, 1; start < len(moves); end++ {
			if end == len(moves) || !moves[end].joined {
				if !yield(moves[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// played returns the script's steps that a schedule has, in the order that they first come.
func (s schedule) played(sc *script) (steps []*step) {
	for _, m := range s.moves {
		if slices.Contains(sc.steps, m.step) && !slices.Contains(steps, m.step) {
			steps = append(steps, m.step)
		}
	}
	return steps
}

// complete reports whether the script's endings apply.
func (s schedule) complete(sc *script) bool { return len(s.played(sc)) == len(sc.steps) }

// asWritten reports whether the outcomes of the script's steps apply too.
func (s schedule) asWritten(sc *script) bool {
	return slices.Equal(s.played(sc), sc.steps) && !slices.ContainsFunc(s.moves, func(m move) bool { return m.joined })
}

// disturbed reports whether the drill gives an operation cause to stop.
func (s schedule) disturbed() bool {
	return s.fault != 0 || slices.ContainsFunc(s.moves, func(m move) bool { return m.interruption != "" })
}

// manifest returns the webhooks that are sent again after the restart.
func (s schedule) manifest(sc *script) []*step {
	return slices.DeleteFunc(slices.Concat(sc.given, s.played(sc)), func(st *step) bool { return st.endpoint == nil })
}

// describe puts a schedule into words, a line for each move.
func (s schedule) describe(sc *script) (lines []string) {
	add := func(applies bool, line string) {
		if applies {
			lines = append(lines, line)
		}
	}
	for _, st := range sc.given {
		add(true, "given "+st.Name)
	}
	add(s.rivals, "start a second worker")
	add(s.fault != 0, "from now on each destination: "+s.fault.String())
	for _, m := range s.moves {
		line := m.Name
		if m.copies > 0 {
			line += fmt.Sprintf(", %d times at once", m.copies+1)
		}
		if m.interruption != "" {
			line += ", with " + string(m.interruption)
		}
		if m.joined {
			line = "at the same time, " + line
		}
		add(true, line)
	}
	add(s.replay, "replay the completed events")
	add(s.again, "restart, and send every webhook again")
	add(s.again && sc.adjustment != nil, sc.Adjustment.Name)
	return lines
}

// orders returns the orders of n steps other than the written one: all of them,
// or if there are more than limit, a sample that starts with the reverse.
func orders(n, limit int, random *rand.Rand) (found [][]int) {
	written := make([]int, n)
	others := 1
	for i := range written {
		written[i], others = i, min(others*(i+1), limit+2)
	}
	if others--; others <= limit {
		for order := slices.Clone(written); nextPermutation(order); {
			found = append(found, slices.Clone(order))
		}
		return found
	}
	seen := map[string]bool{fmt.Sprint(written): true}
	order := slices.Clone(written)
	for slices.Reverse(order); len(found) < limit; order = random.Perm(n) {
		if key := fmt.Sprint(order); !seen[key] {
			seen[key], found = true, append(found, order)
		}
	}
	return found
}

func nextPermutation(p []int) bool {
	i := len(p) - 2
	for i >= 0 && p[i] > p[i+1] {
		i--
	}
	if i < 0 {
		return false
	}
	j := len(p) - 1
	for p[j] < p[i] {
		j--
	}
	p[i], p[j] = p[j], p[i]
	slices.Reverse(p[i+1:])
	return true
}

// simpler yields the schedules that have one thing less than s, or one pair of steps back in order.
func (s schedule) simpler(sc *script) iter.Seq[schedule] {
	return func(yield func(schedule) bool) {
		more := true
		try := func(applies bool, change func(*schedule)) {
			if applies && more {
				less := s
				less.moves = slices.Clone(s.moves)
				change(&less)
				more = yield(less)
			}
		}
		try(s.again, func(s *schedule) { s.again = false })
		try(s.replay, func(s *schedule) { s.replay = false })
		try(s.rivals, func(s *schedule) { s.rivals = false })
		try(s.fault != 0, func(s *schedule) { s.fault = 0 })
		for i := range slices.Backward(s.moves) {
			try(len(s.moves) > 1, func(s *schedule) {
				s.moves = slices.Delete(s.moves, i, i+1)
				s.moves[0].joined = false
			})
		}
		for i, m := range s.moves {
			try(m.copies > 0, func(s *schedule) { s.moves[i].copies = 0 })
			try(m.joined, func(s *schedule) { s.moves[i].joined = false })
			try(m.interruption != "", func(s *schedule) { s.moves[i].interruption = "" })
			if at := slices.Index(sc.steps, m.step); i > 0 && at >= 0 {
				try(at < slices.Index(sc.steps, s.moves[i-1].step), func(s *schedule) { s.moves[i-1], s.moves[i] = s.moves[i], s.moves[i-1] })
			}
		}
	}
}

// shrink returns a schedule that still fails, and of which no simpler one does.
func shrink(sc *script, s schedule, fails func(schedule) bool) schedule {
	for less := range s.simpler(sc) {
		if fails(less) {
			return shrink(sc, less, fails)
		}
	}
	return s
}
