package drill

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tillhook/tillhook/store"
)

// Verdict is how an item, or a whole drill, came out.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "passed"
	Failed Verdict = "failed"
	// Inconclusive means that the drill could not tell. It is never a pass.
	Inconclusive Verdict = "inconclusive"
)

// Report is what a drill found. Write it with [encoding/json] or [Report.Markdown].
// It holds no payload and no parameters, but does quote the handlers' reasons and errors.
type Report struct {
	// Verdict is [Failed] if any item is, and otherwise [Inconclusive] if any is.
	Verdict   Verdict   `json:"verdict"`
	Candidate Candidate `json:"candidate"`
	Seed      uint64    `json:"seed"`
	// Stopped is the stop condition that ended the drill, if one did.
	Stopped string `json:"stopped,omitempty"`
	Items   []Item `json:"items"`
	// Untested lists the cases that the plan or its providers gave no way to try.
	Untested []string `json:"untested,omitempty"`
}

// Candidate is what was drilled.
type Candidate struct {
	// Release and PolicyRevision are the inbox's, and Schema the version of the store's.
	Release        string    `json:"release"`
	PolicyRevision string    `json:"policy_revision"`
	Schema         int       `json:"schema"`
	Fixtures       []Fixture `json:"fixtures"`
}

// Fixture pins a step's webhook.
type Fixture struct {
	Scenario       string `json:"scenario"`
	Step           string `json:"step"`
	Representation string `json:"representation"`
	// Digest is the SHA-256 of the step's Header and Body.
	Digest string `json:"digest"`
}

// Item is one thing that a scenario has to stand.
type Item struct {
	Scenario string  `json:"scenario"`
	Name     string  `json:"name"`
	Verdict  Verdict `json:"verdict"`
	// Detail says why it did not pass, and Next what to do.
	Detail string `json:"detail,omitempty"`
	Next   string `json:"next"`
	// Held lists what was left for a person, and why. In an item that passed, that was right.
	Held   []string `json:"held,omitempty"`
	Trials []Trial  `json:"trials"`
	// Shortest is the simplest trial found that fails in the same way.
	Shortest *Trial `json:"shortest,omitempty"`
}

// Trial is one schedule, and what came of it.
type Trial struct {
	// Store is the name that [Plan.Open] was given. It is empty if the trial was not run.
	Store    string   `json:"store,omitempty"`
	Schedule []string `json:"schedule"`
	// Deliveries has every one that was intended, and each repeat after a 5xx.
	Deliveries []Delivery  `json:"deliveries"`
	Operations []Operation `json:"operations,omitempty"`
	Held       []string    `json:"held,omitempty"`
	// Ending is what there was before the adjustment.
	Ending Ending `json:"ending,omitzero"`
}

// Delivery is what became of one event of one request.
type Delivery struct {
	Step   string `json:"step"`
	Status int    `json:"status,omitempty"`
	// Outcome can also be "not sent", "to be sent again", "lost", or the state of an unfinished event.
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`
	// Revision is the order's revision that the decision evaluated, if the handler said.
	Revision string `json:"revision,omitempty"`
}

// Operation sets the store's record of an operation beside its destination's.
type Operation struct {
	Destination string      `json:"destination"`
	Subject     string      `json:"subject"`
	State       store.State `json:"state"`
	Receipt     string      `json:"receipt,omitempty"`
	// Ledger has the destination's receipt for each time that it performed the operation.
	Ledger []string `json:"ledger,omitempty"`
}

func (r *Report) conclude() {
	r.Verdict = Passed
	for _, v := range []Verdict{Inconclusive, Failed} {
		if slices.ContainsFunc(r.Items, func(item Item) bool { return item.Verdict == v }) {
			r.Verdict = v
		}
	}
}

// Err returns nil if every item passed. Otherwise it tells of each one that was
// run and did not, with its shortest schedule and what to do.
func (r *Report) Err() error {
	if r.Verdict == Passed {
		return nil
	}
	var b strings.Builder
	fmt.Fprintf(&b, "drill: %s (%s; seed %d)", r.Verdict, r.tally(), r.Seed)
	for _, item := range r.problems() {
		fmt.Fprintf(&b, "\n%s: %s: %s: %s", item.Verdict, item.Scenario, item.Name, item.Detail)
		if item.Shortest != nil {
			for i, line := range item.Shortest.Schedule {
				fmt.Fprintf(&b, "\n\t%d. %s", i+1, line)
			}
		}
		b.WriteString("\n\t" + item.Next)
	}
	return errors.New(b.String())
}

// problems returns the items that did not pass, less those that were not run for a reason already given.
func (r *Report) problems() (found []Item) {
	for _, item := range r.Items {
		said := slices.ContainsFunc(found, func(other Item) bool { return other.Detail == item.Detail })
		if item.Verdict != Passed && (item.Trials[0].Store != "" || !said) {
			found = append(found, item)
		}
	}
	return found
}

func (r *Report) tally() string {
	n := map[Verdict]int{}
	for _, item := range r.Items {
		n[item.Verdict]++
	}
	return fmt.Sprintf("%d passed, %d failed, %d inconclusive", n[Passed], n[Failed], n[Inconclusive])
}
