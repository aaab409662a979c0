package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

type options struct {
	entrants []entrant
	stores   []storeKind
	measures []measure
	runs     int

	workload   workloadSpec
	senders    int
	idleEvents int
	http       bool
	scale      float64

	workers          int
	roundTrip        time.Duration
	handlerDelay     time.Duration
	destinationDelay time.Duration

	timeout    time.Duration
	cpuProfile string
}

func parseOptions(args []string, usage io.Writer) (*options, error) {
	o := &options{}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	choose(flags, "contenders", &o.entrants, append(entrants(), variants()...), func(e entrant) string { return e.name })
	o.entrants = entrants()
	choose(flags, "stores", &o.stores, bothStores(), func(s storeKind) string { return string(s) })
	choose(flags, "measures", &o.measures, append(comparisons(), stresses()...), func(m measure) string { return m.name })
	o.measures = comparisons()
	flags.BoolFunc("stress", "put Tillhook under every stress, instead of comparing it with its peers", func(string) error {
		o.measures = stresses()
		return nil
	})
	flags.Float64Var(&o.scale, "scale", 1, "share of their full size at which the stresses run")
	o.stores = bothStores()
	flags.IntVar(&o.runs, "runs", 3, "runs of each trial")
	flags.IntVar(&o.workload.deliveries, "deliveries", 20_000, "deliveries in a trial, duplicates included")
	flags.Float64Var(&o.workload.duplicates, "duplicates", 0.1, "share of deliveries that repeat another; half race their original")
	flags.IntVar(&o.workload.orders, "orders", 5_000, "orders that the events are spread over")
	flags.Float64Var(&o.workload.hot, "hot", 0, "share of events that go to one order")
	flags.IntVar(&o.workload.size, "size", 2_500, "approximate bytes in a body")
	flags.Uint64Var(&o.workload.seed, "seed", 1, "seed of the workload")
	flags.IntVar(&o.senders, "senders", 64, "senders, each waiting for its answer before it sends again")
	flags.IntVar(&o.idleEvents, "idle-events", 60, "events sent one by one in the idle measure")
	flags.BoolVar(&o.http, "http", false, "send over loopback HTTP, instead of calling the handler")
	flags.IntVar(&o.workers, "workers", 0, "handlers at once, and calls at once (default: each contender's best)")
	flags.DurationVar(&o.roundTrip, "rtt", 0, "delay added to each round trip to PostgreSQL; also counts them")
	flags.DurationVar(&o.handlerDelay, "handler-delay", 0, "time that a handler spends before its transaction's writes")
	flags.DurationVar(&o.destinationDelay, "destination-delay", 0, "time that the destination takes")
	flags.DurationVar(&o.timeout, "timeout", 30*time.Minute, "limit on one trial")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of all trials to this `file`")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	w := o.workload
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; lists are separated by commas", flags.Arg(0))
	case min(o.runs, w.deliveries, w.orders, w.size, o.senders, o.idleEvents) < 1:
		return nil, errors.New("-runs, -deliveries, -orders, -size, -senders and -idle-events must be 1 or more")
	case o.workers < 0 || min(o.roundTrip, o.handlerDelay, o.destinationDelay, o.timeout) < 0:
		return nil, errors.New("-workers and the durations cannot be negative")
	case !(w.duplicates >= 0 && w.duplicates < 1 && w.hot >= 0 && w.hot <= 1):
		return nil, errors.New("-duplicates and -hot are shares, such as 0.1")
	}
	return o, nil
}

// choose defines a flag that picks some of all by name.
func choose[T any](flags *flag.FlagSet, flagName string, chosen *[]T, all []T, name func(T) string) {
	names := make([]string, len(all))
	for i, item := range all {
		names[i] = name(item)
	}
	known := strings.Join(names, ",")
	flags.Func(flagName, "a `list` from "+known, func(list string) error {
		*chosen = nil
		for want := range strings.SplitSeq(list, ",") {
			i := slices.Index(names, strings.TrimSpace(want))
			if i < 0 {
				return fmt.Errorf("choose from %s", known)
			}
			*chosen = append(*chosen, all[i])
		}
		return nil
	})
}
