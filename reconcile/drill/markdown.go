package drill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Markdown returns the report for people. It counts the deliveries of items that
// passed, where the JSON lists each.
func (r *Report) Markdown() string {
	var p page
	p.line("# Drill: %s", r.Verdict)
	p.line("%s.", r.tally())
	if r.Stopped != "" {
		p.line("**Stopped** by %s. Work and dispatch are paused in that trial's store.", escape(r.Stopped))
	}
	c := r.Candidate
	p.table([]string{"Release", "Policy revision", "Schema", "Seed"},
		[]string{cmp.Or(c.Release, "not set"), cmp.Or(c.PolicyRevision, "not set"), fmt.Sprint(c.Schema), fmt.Sprint(r.Seed)})

	for _, item := range r.Items {
		if item.Shortest != nil {
			p.failure(item)
		}
	}
	for rest := r.Items; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Scenario == rest[0].Scenario {
			n++
		}
		p.scenario(rest[:n])
		rest = rest[n:]
	}
	if len(r.Untested) > 0 {
		p.line("## Not tested")
		p.list("-", r.Untested)
	}
	p.line("## Fixtures")
	var rows [][]string
	for _, f := range c.Fixtures {
		rows = append(rows, []string{f.Scenario, f.Step, f.Representation, f.Digest[:min(16, len(f.Digest))]})
	}
	p.table([]string{"Scenario", "Step", "Representation", "SHA-256 begins"}, rows...)
	return strings.TrimSuffix(p.String(), "\n")
}

type page struct{ strings.Builder }

func (p *page) failure(item Item) {
	p.line("## Failed: %s: %s", escape(item.Scenario), escape(item.Name))
	p.line("%s. The shortest schedule found, whose store is %s:", escape(item.Detail), escape(item.Shortest.Store))
	p.list("1.", item.Shortest.Schedule)
	var rows [][]string
	for _, d := range item.Shortest.Deliveries {
		rows = append(rows, []string{d.Step, string(d.Outcome), d.Reason})
	}
	for _, op := range item.Shortest.Operations {
		rows = append(rows, []string{op.Destination + " for " + op.Subject, string(op.State), "in its ledger: " + cmp.Or(strings.Join(op.Ledger, ", "), "nothing")})
	}
	p.table([]string{"Delivery or operation", "Outcome", "Detail"}, rows...)
	p.line("%s", escape(item.Next))
}

func (p *page) scenario(items []Item) {
	p.line("## %s", escape(items[0].Scenario))
	var rows [][]string
	var holds []string
	for _, item := range items {
		verdict := string(item.Verdict)
		if item.Detail != "" {
			verdict += ": " + item.Detail
		} else if len(item.Held) > 0 {
			verdict += ", held"
		}
		rows = append(rows, []string{item.Name, verdict, deliveries(item.Trials), item.Next})
		holds = append(holds, item.Held...)
	}
	p.table([]string{"Item", "Verdict", "Deliveries", "Next"}, rows...)
	if slices.Sort(holds); len(holds) > 0 {
		p.line("Held for a person:")
		p.list("-", slices.Compact(holds))
	}
}

// deliveries counts them by outcome, as in "1 applied, 2 duplicate".
func deliveries(trials []Trial) string {
	n := map[Outcome]int{}
	for _, t := range trials {
		for _, d := range t.Deliveries {
			n[d.Outcome]++
		}
	}
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(n)) {
		parts = append(parts, fmt.Sprintf("%d %s", n[outcome], outcome))
	}
	return strings.Join(parts, ", ")
}

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n\n", args...) }

func (p *page) list(marker string, lines []string) {
	for _, line := range lines {
		fmt.Fprintf(p, "%s %s\n", marker, escape(line))
	}
	p.WriteString("\n")
}

func (p *page) table(head []string, rows ...[]string) {
	for _, row := range slices.Concat([][]string{head, slices.Repeat([]string{"---"}, len(head))}, rows) {
		for _, cell := range row {
			fmt.Fprintf(p, "| %s ", escape(cell))
		}
		p.WriteString("|\n")
	}
	p.WriteString("\n")
}

// escape keeps the host's text from being read as markup.
func escape(text string) string {
	var b strings.Builder
	for _, r := range strings.Join(strings.Fields(text), " ") {
		if strings.ContainsRune("\\`*_[]<>|&#~", r) {
			b.WriteByte('\\')
		}
		b.WriteRune(r)
	}
	return b.String()
}
