package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// cell names a trial that is run several times.
type cell struct {
	measure   string
	store     storeKind
	contender string
}

// results holds each cell's figures, in the order that they were given.
type results map[cell][]series

type series struct {
	name   string
	values []float64 // one for each run
}

func (s series) median() float64 { return quantile(s.values, 0.5) }

func (r results) add(c cell, figures []figure) {
	for _, f := range figures {
		i := slices.IndexFunc(r[c], func(s series) bool { return s.name == f.name })
		if i < 0 {
			i, r[c] = len(r[c]), append(r[c], series{name: f.name})
		}
		r[c][i].values = append(r[c][i].values, f.value)
	}
}

func (r results) markdown(opts *options) string {
	var b strings.Builder
	w := opts.workload
	fmt.Fprintf(&b, "Medians; interleaved runs: %d; %s on %s/%s, %d cores. ", opts.runs, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fmt.Fprintf(&b, "%d deliveries of about %d bytes, %.0f%% of them duplicates, over %d orders, from %d senders.\n",
		w.deliveries, w.size, 100*w.duplicates, w.orders, opts.senders)
	for _, m := range opts.measures {
		for _, store := range opts.stores {
			r.table(&b, m, store, opts.entrants)
		}
	}
	return b.String()
}

func (r results) table(b *strings.Builder, m measure, store storeKind, entrants []entrant) {
	var peers []float64
	var columns []string
	for _, e := range entrants {
		for i, s := range r[cell{m.name, store, e.name}] {
			if i == 0 && e.peer {
				peers = append(peers, s.median())
			}
			if !slices.Contains(columns, s.name) {
				columns = append(columns, s.name)
			}
		}
	}
	if len(columns) == 0 {
		return
	}
	row := func(cells []string) { fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | ")) }
	fmt.Fprintf(b, "\n### %s: %s\n\n", m.title, store)
	row(append([]string{"Contender", columns[0], "Range", "Against the best peer"}, columns[1:]...))
	b.WriteString("|---|" + strings.Repeat("--:|", len(columns)+2) + "\n")
	for _, e := range entrants {
		all := r[cell{m.name, store, e.name}]
		if len(all) == 0 {
			continue
		}
		headline := all[0]
		cells := []string{
			e.name, number(headline.median()),
			number(slices.Min(headline.values)) + "–" + number(slices.Max(headline.values)),
			ratio(headline.median(), peers, m.latency),
		}
		others := make([]string, len(columns))
		for _, s := range all {
			others[slices.Index(columns, s.name)] = number(s.median())
		}
		row(append(cells, others[1:]...))
	}
}

func ratio(value float64, peers []float64, latency bool) string {
	switch {
	case len(peers) == 0:
		return ""
	case latency:
		return fmt.Sprintf("%.2fx the time", value/slices.Min(peers))
	}
	return fmt.Sprintf("%.2fx", value/slices.Max(peers))
}

func number(v float64) string {
	if v != 0 && v < 100 {
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	s := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// quantile interpolates between the two nearest values, of which there is at least one.
func quantile[T float64 | time.Duration](values []T, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	low := int(at)
	high := min(low+1, len(sorted)-1)
	return float64(sorted[low]) + (at-float64(low))*float64(sorted[high]-sorted[low])
}
