package drill

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestOrdersAreAllOrADistinctSample(t *testing.T) {
	for _, c := range []struct{ steps, limit, want int }{{1, 24, 0}, {2, 1, 1}, {3, 24, 5}, {4, 23, 23}, {4, 22, 22}, {40, 24, 24}} {
		found := orders(c.steps, c.limit, rand.New(rand.NewPCG(1, 1)))
		distinct := map[string]bool{}
		for _, order := range found {
			if sorted := slices.Sorted(slices.Values(order)); slices.Equal(order, sorted) || len(slices.Compact(sorted)) != c.steps {
				t.Errorf("%v is not another order of %d steps", order, c.steps)
			}
			distinct[fmt.Sprint(order)] = true
		}
		if len(found) != c.want || len(distinct) != c.want {
			t.Errorf("%+v: got %d orders, %d distinct", c, len(found), len(distinct))
		}
	}
}

func TestAnotherSeedSamplesOtherOrders(t *testing.T) {
	sample := func(seed uint64) string {
		d := &drill{Plan: Plan{Seed: seed, Budget: Budget{Orders: 5}}}
		sc := &script{Scenario: &Scenario{Name: "six steps"}}
		for i := range 6 {
			sc.steps = append(sc.steps, &step{Step: Step{Name: fmt.Sprint(i)}})
		}
		var all []string
		for _, s := range d.reorderings(sc).schedules {
			all = append(all, s.describe(sc)...)
		}
		return fmt.Sprint(all)
	}
	if sample(1) == sample(2) {
		t.Errorf("seeds 1 and 2 both give %s", sample(1))
	}
}
