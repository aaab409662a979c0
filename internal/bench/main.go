// Command bench measures the whole job, from a signed delivery to a stored
// receipt, for each contender on SQLite and on a durable PostgreSQL of its own.
// It prints Markdown tables, and fails if a run ends with a wrong count.
//
//	go run . -stores postgres -measures e2e -deliveries 10000 -runs 5
//	go run . -stress -runs 1
//
// Runs are interleaved, so that a machine's drift falls on every contender alike.
// Compare figures only within one report.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if dsn, ok := os.LookupEnv(replicaVariable); ok {
		err = runReplica(ctx, dsn)
	} else {
		err = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	opts, err := parseOptions(args, progress)
	if err != nil {
		return err
	}
	lab, err := openLab(opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.close()) }()

	if opts.cpuProfile != "" {
		file, err := os.Create(opts.cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	results, err := compete(ctx, lab, progress)
	if err != nil {
		return err
	}
	_, err = io.WriteString(out, results.markdown(opts))
	return err
}

// compete runs every trial. Each round starts with a different contender.
func compete(ctx context.Context, lab *lab, progress io.Writer) (results, error) {
	opts, all := lab.opts, results{}
	for round := range opts.runs {
		for _, m := range opts.measures {
			for _, store := range opts.stores {
				for i := range opts.entrants {
					e := opts.entrants[(i+round)%len(opts.entrants)]
					if !m.suits(e, store) {
						continue
					}
					name := fmt.Sprintf("run %d: %s, %s on %s", round+1, m.name, e.name, store)
					figures, err := lab.try(ctx, m, store, e)
					if err != nil {
						return nil, fmt.Errorf("%s: %w", name, err)
					}
					fmt.Fprintf(progress, "%s: %s %s\n", name, number(figures[0].value), figures[0].name)
					all.add(cell{m.name, store, e.name}, figures)
				}
			}
		}
	}
	return all, nil
}
