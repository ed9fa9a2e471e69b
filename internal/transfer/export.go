package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

// Progress hears how many bytes of a stage are done.
type Progress func(stage string, done, total int64)

// Export writes a branch, as of now, to a directory that must not exist or be empty. That appears
// only once it is complete.
func Export(ctx context.Context, client *admin.Client, branch, dir, postgresBin string, progress Progress) error {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is in use; name a new or empty directory", dir)
	}
	_, tenant, _, err := client.Branch(ctx, branch)
	if err != nil {
		return err
	}
	program, err := baseBackupProgram(postgresBin, tenant.PostgresVersion)
	if err != nil {
		return err
	}
	url, err := client.URL(ctx, branch, admin.URLOptions{})
	if err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(filepath.Clean(dir)), filepath.Base(dir)+".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	// A backup cannot outlive its server, so after a failover it starts again.
	for attempt, before := 1, id.Term(0); ; attempt++ {
		serving, failure := client.AwaitServing(ctx, branch, 0)
		if failure != nil || serving.Term == before || attempt > exportAttempts {
			return cmp.Or(failure, err)
		}
		before = serving.Term
		if err = os.RemoveAll(partial); err == nil {
			err = runBaseBackup(ctx, program, url, nil, progress, "--pgdata", partial, "--wal-method=stream")
		}
		if err == nil {
			break
		}
		timing.Sleep(ctx, failoverTime)
	}
	if err := appendParameters(filepath.Join(partial, "postgresql.conf"), tenant.Settings.Parameters); err != nil {
		return err
	}
	// Unlike os.Rename, this replaces an empty directory.
	return os.NewSyscallError("rename to "+dir, syscall.Rename(partial, dir))
}

const (
	exportAttempts = 5
	// failoverTime is long enough for the status to show a failure that a client has felt.
	failoverTime = 3 * time.Second
)

// appendParameters keeps what the administrator set. Holdfast's own settings were never in the directory.
func appendParameters(path string, parameters []api.Parameter) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(postgres.ConfigurationLines(parameters))
	return errors.Join(err, file.Sync(), file.Close())
}
