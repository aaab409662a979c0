package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/tillhook/tillhook/verify"
)

// replicaVariable makes this program a worker on the database that it names.
const replicaVariable = "BENCH_REPLICA"

// runReplica works until its standard input ends, and prints each shipment.
func runReplica(ctx context.Context, dsn string) error {
	verifier, err := verify.Stripe(verify.Config{Secrets: []string{signingSecret}})
	if err != nil {
		return err
	}
	e := &env{store: onSQLite, dsn: dsn, verifier: verifier, shop: &shop{forward: func(what shipment) { fmt.Println(what.OrderID, what.PaymentID) }}}
	if strings.HasPrefix(dsn, "postgres://") {
		e.store = onPostgres
	}
	c, err := variant{}.setUp(ctx, e)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return errors.Join(c.work(ctx), c.close())
}

// A replica is a worker in a process of its own, whose memory holds nothing of the benchmark's.
type replica struct {
	pid  int
	stop func()
}

// startReplica starts a worker whose shipments go into the trial's ledger.
func (t *trial) startReplica(ctx context.Context) (*replica, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), replicaVariable+"="+t.env.dsn), os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t.worked = true
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			order, payment, _ := strings.Cut(lines.Text(), " ")
			t.env.shop.ship(shipment{order, payment})
		}
		if err := cmd.Wait(); err != nil {
			t.fail(fmt.Errorf("replica: %w", err))
		}
	}()
	return &replica{pid: cmd.Process.Pid, stop: func() { _ = stdin.Close(); <-done }}, nil
}

// peakMemory is the most that a process has had resident, in MB. It is zero where there is no /proc.
func peakMemory(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kilobytes, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	n, _ := strconv.Atoi(kilobytes)
	return float64(n) / 1024
}
