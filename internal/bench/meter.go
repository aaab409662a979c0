package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// meter measures what a stretch of a trial costs.
type meter struct {
	database *database
	start    usage
}

type usage struct {
	at               time.Time
	process, backend time.Duration // CPU time; zero where there is no /proc
	roundTrips       int64
}

func startMeter(d *database) meter {
	runtime.GC() // of what came before
	return meter{d, d.usage()}
}

// figures returns the rate of n things since the start, and the cost of each.
// The process's CPU includes the senders'.
func (m meter) figures(rate string, n int) []figure {
	elapsed := time.Since(m.start.at)
	end := m.database.usage()
	each := func(total int64) float64 { return float64(total) / float64(n) }
	figures := []figure{{rate, float64(n) / elapsed.Seconds()}}
	if end.process > 0 {
		figures = append(figures, figure{"Process CPU µs each", each((end.process - m.start.process).Microseconds())})
	}
	if end.backend > 0 {
		figures = append(figures, figure{"PostgreSQL CPU µs each", each((end.backend - m.start.backend).Microseconds())})
	}
	if m.database.proxy != nil {
		figures = append(figures, figure{"Round trips each", each(end.roundTrips - m.start.roundTrips)})
	}
	return figures
}

func (d *database) usage() usage {
	var u usage
	u.process, _ = cpuTime(os.Getpid())
	if d.server != 0 {
		u.backend = familyCPUTime(d.server)
	}
	if d.proxy != nil {
		u.roundTrips = d.proxy.RoundTrips()
	}
	u.at = time.Now()
	return u
}

// familyCPUTime is the CPU time of a process and its children, living or ended.
func familyCPUTime(parent int) time.Duration {
	own, total := cpuTime(parent)
	total += own
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", parent))
	for _, child := range strings.Fields(string(children)) {
		pid, _ := strconv.Atoi(child)
		own, _ := cpuTime(pid)
		total += own
	}
	return total
}

// cpuTime reads a process's own CPU time, and that of its ended children.
func cpuTime(pid int) (own, ended time.Duration) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])) // from the third, past the name
	if len(fields) < 15 {
		return 0, 0
	}
	ticks := func(i int) time.Duration {
		n, _ := strconv.Atoi(fields[i])
		return time.Duration(n) * 10 * time.Millisecond
	}
	return ticks(11) + ticks(12), ticks(13) + ticks(14)
}
