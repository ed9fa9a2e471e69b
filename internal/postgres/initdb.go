package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	// locale sorts alike under every C library, so that indexes stay valid on every node.
	locale = "C.UTF-8"
	// walSegmentMB is small because a promotion copies the last segment before it takes a write.
	walSegmentMB = 2
	// parallelSyncs lets the flushes of a thousand files share round trips.
	parallelSyncs = 16
)

// initialize builds the data directory under another name and renames it once all of it is
// durable, so an interrupted attempt is redone and never served.
func (c Config) initialize(ctx context.Context, password string) error {
	incomplete := c.DataDir() + ".incomplete"
	if err := os.RemoveAll(incomplete); err != nil {
		return err
	}
	if err := c.initdb(ctx, incomplete, password); err != nil {
		return err
	}
	// What initdb chose for this machine would override the defaults of every node.
	if err := commentOut(filepath.Join(incomplete, configurationFile), "shared_buffers", "max_wal_size", "min_wal_size", "dynamic_shared_memory_type"); err != nil {
		return err
	}
	if err := syncTree(incomplete); err != nil {
		return err
	}
	if err := os.Rename(incomplete, c.DataDir()); err != nil {
		return err
	}
	return syncPath(VolumeDir(c.RunDir))
}

func (c Config) initdb(ctx context.Context, dir, password string) error {
	return c.runToEnd(ctx, password+"\n", []string{
		c.Installation.Program("initdb"), "--pgdata=" + dir, "--username=" + c.User, "--pwfile=/dev/stdin",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=" + locale, "--data-checksums",
		fmt.Sprintf("--wal-segsize=%d", walSegmentMB), "--no-sync", "--no-instructions",
	})
}

var complaint = regexp.MustCompile(`initdb: error:|FATAL:|PANIC:|LOG:  (invalid value|unrecognized configuration|syntax error)`)

// runToEnd runs one of PostgreSQL's programs on some input.
func (c Config) runToEnd(ctx context.Context, input string, arguments []string) error {
	var complaints []string
	run, err := startProgram(ctx, c.Account, arguments, func(line []byte) {
		// Other lines may quote the statement that sets the password.
		if complaint.Match(line) && len(complaints) < maxCauseLines {
			complaints = append(complaints, string(line))
		}
	})
	if err != nil {
		return err
	}
	_, _ = run.input.WriteString(input) // If the program is gone, its outcome says why.
	_ = run.input.Close()
	run.wait()
	switch {
	case run.outcome == nil:
		return nil
	case errors.As(run.outcome, new(exitError)) && ctx.Err() == nil:
		return fmt.Errorf("%w: %s: %s", ErrRefused, run.name, strings.Join(complaints, "; "))
	}
	return fmt.Errorf("%s failed: %w", run.name, run.outcome)
}

// syncTree flushes each file, because a FUSE file system never hears of syncfs.
func syncTree(root string) error {
	var syncs errgroup.Group
	syncs.SetLimit(parallelSyncs)
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			syncs.Go(func() error { return syncPath(path) })
		}
		return err
	})
	return errors.Join(err, syncs.Wait())
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
