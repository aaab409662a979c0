package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/tillhook/tillhook/verify/verifytest"
)

const (
	signingSecret = "whsec_benchmark"
	eventType     = "payment_intent.succeeded"
)

type workloadSpec struct {
	deliveries int
	duplicates float64
	orders     int
	hot        float64
	size       int
	// amount and order, if set, are every payment's.
	amount int64
	order  string
	// seed decides everything. Workloads with different seeds share no event.
	seed uint64
}

// workload is a list of signed Stripe deliveries. Signing is done beforehand and
// bodies are put together as they are sent, so it costs little time or memory.
type workload struct {
	events     []event
	deliveries []int // indexes of events, in the order of sending
}

type event struct {
	payment   payment
	head      string // the start of the body, with all that is unique to the event
	rest      []byte // shared with other events
	signature string
}

func (e *event) body() []byte {
	return append(append(make([]byte, 0, len(e.head)+len(e.rest)), e.head...), e.rest...)
}

func (e *event) request(ctx context.Context, url string) (*http.Request, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(e.body()))
	if err != nil {
		return nil, err
	}
	r.Header["Content-Type"] = []string{"application/json; charset=utf-8"}
	r.Header["Stripe-Signature"] = []string{e.signature}
	return r, nil
}

func orderID(n int) string { return fmt.Sprintf("order_%d", n) }

func newWorkload(spec workloadSpec) (*workload, error) {
	random := rand.New(rand.NewPCG(spec.seed, 0))
	repeats := int(float64(spec.deliveries) * spec.duplicates)
	w := &workload{events: make([]event, spec.deliveries-repeats)}

	rests := make([][]byte, min(max(16<<20/spec.size, 4), 256))
	sign := verifytest.Stripe(signingSecret)
	for i := range w.events {
		e := &w.events[i]
		e.payment = payment{ID: "pi_" + token(random, 24), Amount: cmp.Or(spec.amount, 100+random.Int64N(50_000))}
		e.payment.Metadata.OrderID = cmp.Or(spec.order, orderID(random.IntN(spec.orders)))
		if random.Float64() < spec.hot {
			e.payment.Metadata.OrderID = orderID(0)
		}
		e.head = bodyHead("evt_"+token(random, 24), e.payment)
		if i < len(rests) {
			rests[i] = bodyRest(random, spec.size-len(e.head))
		}
		e.rest = rests[i%len(rests)]
		signed, err := sign.Sign("/", e.body())
		if err != nil {
			return nil, err
		}
		e.signature = signed.Header.Get("Stripe-Signature")
	}
	w.deliveries = schedule(random, len(w.events), repeats)
	return w, nil
}

// schedule orders the events and their repeats. Half of the repeats come right
// behind their original, so that another sender races it; the rest come later.
func schedule(random *rand.Rand, events, repeats int) []int {
	type slot struct{ at, event int }
	slots := make([]slot, 0, events+repeats)
	for i := range events {
		slots = append(slots, slot{i, i})
	}
	for n := range repeats {
		i := random.IntN(events)
		slots = append(slots, slot{i + n%2*random.IntN(events-i), i})
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(a.at, b.at) })
	order := make([]int, len(slots))
	for i, s := range slots {
		order[i] = s.event
	}
	return order
}
