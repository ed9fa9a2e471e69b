package rig

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"holdfast/internal/timing"
)

// Tools runs PostgreSQL's client programs from a directory.
type Tools string

// Command returns one of them, with a URL as its last argument.
func (t Tools) Command(ctx context.Context, program, url string, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, filepath.Join(string(t), program), append(arguments, url)...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

// Run runs one of them to its end, and returns its output.
func (t Tools) Run(ctx context.Context, program, url string, arguments ...string) (string, error) {
	output, err := t.Command(ctx, program, url, arguments...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, output[max(len(output)-2000, 0):])
	}
	return string(output), err
}

// Verify reads every table and index, which checks their pages' checksums too, and that they agree.
func (t Tools) Verify(ctx context.Context, url string) error {
	if _, err := t.Run(ctx, "pg_amcheck", url, "--heapallindexed", "--install-missing"); err != nil {
		return err
	}
	failures, err := t.Run(ctx, "psql", url, "-XAtc", "SELECT current_setting('data_checksums') || sum(checksum_failures) FROM pg_stat_database")
	if err == nil && strings.TrimSpace(failures) != "on0" {
		return fmt.Errorf("data checksums and their failures are %q, not on and 0", failures)
	}
	return err
}

// Load keeps pgbench running, and starts it again whenever a failover ends it, until stop is called.
func (t Tools) Load(ctx context.Context, url string, arguments ...string) (stop func()) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Hour)
	var running sync.WaitGroup
	running.Go(func() {
		for timing.Sleep(ctx, 50*time.Millisecond) {
			_, _ = t.Run(ctx, "pgbench", url, append([]string{"--no-vacuum", "--protocol=prepared", "--time=3600"}, arguments...)...)
		}
	})
	return func() { cancel(); running.Wait() }
}
