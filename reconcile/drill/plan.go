package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tillhook/tillhook/inbox"
	"github.com/tillhook/tillhook/outbox"
	"github.com/tillhook/tillhook/store"
	"github.com/tillhook/tillhook/verify"
)

// Plan is the host's code, and the scenarios to hold it to.
type Plan struct {
	// Open returns a new store for each trial. name, such as "drill_007", suits a
	// file or a schema. A store that has records is refused. The drill closes the
	// store and never deletes it, so it stays as evidence.
	Open func(ctx context.Context, name string) (store.Store, error)

	// Inbox returns the host's configuration, at each start and restart. Its
	// Environment must be tillhook.Test. The drill sets the logger, the
	// concurrency and the settings that wait in real time.
	//
	// db is for handlers that need the store itself. Give client to load steps:
	// it answers from [Scenario.Replies], and never reaches the network.
	Inbox func(db store.Store, client *http.Client) inbox.Config

	// Endpoints are where the webhooks go.
	Endpoints []Endpoint

	// Destinations are the host's, by name. Their Send and Lookup are never
	// called. Each is played by an inert destination with a ledger of its own, which
	// remembers keys for KeyWindow, and can be looked up if there is a Lookup.
	Destinations map[string]outbox.Destination

	Scenarios []Scenario
	Budget    Budget

	// Seed picks the arrival orders where there are more than [Budget.Orders].
	// The same seed gives the same schedules.
	Seed uint64
}

// Endpoint is one of the host's sources, and a way to play its provider.
type Endpoint struct {
	// Source is the host's, with a verifier whose secret is made up for the drill.
	Source inbox.Source

	// Sign signs with that secret, and Forge with any other. Both are required.
	// [github.com/tillhook/tillhook/verify/verifytest] has one for each provider.
	Sign, Forge func(r *verify.Request, at time.Time) error
}

func (e *Endpoint) name() string { return cmp.Or(e.Source.Name, e.Source.Verifier.Provider()) }

// Budget bounds a whole drill. What it leaves unfinished is [Inconclusive].
type Budget struct {
	// Deliveries is the most requests to make. The default is 10,000.
	Deliveries int

	// Concurrency is the most deliveries and host actions at once, and the most
	// handlers and calls in each of two workers. The default is 4. With 1 nothing can race.
	Concurrency int

	// Time is real time. The default is 5 minutes.
	Time time.Duration

	// Storage is the most bytes of Tillhook's records to write: payloads and
	// parameters, and 256 for each record. The default is 64 MiB.
	Storage int

	// Orders is the most other arrival orders to try for one scenario. Beyond it
	// they are sampled. The default is 24, which covers four steps.
	Orders int
}

func (b Budget) check() (Budget, error) {
	if b.Deliveries < 0 || b.Concurrency < 0 || b.Time < 0 || b.Storage < 0 || b.Orders < 0 {
		return b, errors.New("a Budget is negative; leave it zero for the default")
	}
	return Budget{
		Deliveries: cmp.Or(b.Deliveries, 10_000), Concurrency: cmp.Or(b.Concurrency, 4), Time: cmp.Or(b.Time, 5*time.Minute),
		Storage: cmp.Or(b.Storage, 64<<20), Orders: cmp.Or(b.Orders, 24),
	}, nil
}

func (p Plan) check() (Plan, error) {
	switch {
	case p.Open == nil || p.Inbox == nil:
		return p, errors.New("the plan needs both Open and Inbox")
	case len(p.Scenarios) == 0:
		return p, errors.New("the plan has no Scenarios")
	case len(p.Endpoints) == 0:
		return p, errors.New("the plan has no Endpoints")
	}
	named := map[string]bool{}
	for i, e := range p.Endpoints {
		if e.Source.Verifier == nil || e.Sign == nil || e.Forge == nil {
			return p, fmt.Errorf("endpoint %d needs Source.Verifier, Sign and Forge", i+1)
		}
		if named[e.name()] {
			return p, fmt.Errorf("two endpoints are named %q; give each a Source.Name", e.name())
		}
		named[e.name()] = true
	}
	var err error
	p.Budget, err = p.Budget.check()
	return p, err
}

// endpoint returns the endpoint of that name, or the first for "".
func (p *Plan) endpoint(name string) (*Endpoint, error) {
	for i := range p.Endpoints {
		if e := &p.Endpoints[i]; name == "" || name == e.name() {
			return e, nil
		}
	}
	return nil, fmt.Errorf("no endpoint is named %q", name)
}
