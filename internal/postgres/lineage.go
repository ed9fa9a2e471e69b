package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"holdfast/internal/codec"
)

// lineage is stored in a volume, so a copy of the volume can tell that it is one.
type lineage struct {
	Owner string `cbor:"1,keyasint"`
	// Settings is the version of the tenant's settings that has been applied to ALTER SYSTEM's file.
	Settings uint64 `cbor:"2,keyasint"`
}

var lineageFormat = codec.Format[lineage]{Magic: "HFPL", Version: 1}

func (c Config) readLineage() (lineage, error) {
	sealed, err := os.ReadFile(filepath.Join(VolumeDir(c.RunDir), lineageFile))
	if errors.Is(err, fs.ErrNotExist) {
		return lineage{}, nil
	} else if err != nil {
		return lineage{}, err
	}
	return lineageFormat.Open(sealed)
}

func (c Config) writeLineage(l lineage) error {
	return replaceFile(filepath.Join(VolumeDir(c.RunDir), lineageFile), lineageFormat.Seal(l))
}

// replaceFile changes a file in a volume, durably and all at once.
func replaceFile(path string, content []byte) error {
	if err := errors.Join(os.WriteFile(path+".new", content, 0o600), syncPath(path+".new")); err != nil {
		return err
	}
	return errors.Join(os.Rename(path+".new", path), syncPath(filepath.Dir(path)))
}

// Prepare readies a volume for Start, as that of owner. It makes the data directory if there is
// none, and adopts one that was made for someone else: by a branch, a restore or an import.
func Prepare(ctx context.Context, c Config, owner, password string) error {
	known, err := c.readLineage()
	if err != nil {
		return err
	}
	if _, err := os.Stat(c.DataDir()); errors.Is(err, fs.ErrNotExist) {
		if err := c.writeLineage(lineage{owner, c.Settings.Version}); err != nil {
			return err
		}
		return c.initialize(ctx, password)
	}
	if err := c.undoAlterSystem(); err != nil || known.Owner == owner {
		return err
	}
	if err := c.adopt(ctx, known.Owner == "", password); err != nil {
		return err
	}
	return c.writeLineage(lineage{owner, c.Settings.Version})
}

// adopt keeps a copy from acting as its original: it gets no slots, no archiving and no running
// subscriptions. Single-user mode starts none of the workers that would act first.
func (c Config) adopt(ctx context.Context, imported bool, password string) error {
	slots, err := filepath.Glob(filepath.Join(c.DataDir(), slotsDir, "*"))
	for _, slot := range slots {
		err = errors.Join(err, os.RemoveAll(slot))
	}
	for _, name := range []string{configurationFile, alterSystemFile} {
		err = errors.Join(err, commentOut(filepath.Join(c.DataDir(), name), replicationSwitches...))
	}
	if err := errors.Join(err, c.writeRunDir()); err != nil {
		return err
	}
	script := "UPDATE pg_catalog.pg_subscription SET subenabled = false, subslotname = NULL\n"
	if imported {
		role := pgx.Identifier{c.User}.Sanitize()
		script += fmt.Sprintf("DO $$BEGIN CREATE ROLE %s; EXCEPTION WHEN duplicate_object THEN END$$\n", role)
		script += fmt.Sprintf("ALTER ROLE %s SUPERUSER LOGIN REPLICATION PASSWORD E'%s'\n", role, escapeValue.Replace(password))
	}
	settings := []string{"exit_on_error=on", "default_transaction_read_only=off", "password_encryption=scram-sha-256", "shared_buffers=64MB"}
	state, err := readControl(c.DataDir())
	if err == nil && state.withinBackup {
		// Crash recovery would overlook the backup's end and fail. Archive recovery, with an empty
		// archive, sees it. The pinned end command would eat a line of the script.
		settings = append(settings, "restore_command=false", "recovery_end_command=")
		err = os.WriteFile(filepath.Join(c.DataDir(), recoverySignal), nil, 0o600)
	}
	if err != nil {
		return err
	}
	return c.mending(func() error { return c.runAlone(ctx, script, settings...) })
}

// runAlone runs a script in single-user mode. The settings, as NAME=VALUE, override even pinned ones.
func (c Config) runAlone(ctx context.Context, script string, settings ...string) error {
	arguments := c.commandLine("--single")
	for _, s := range settings {
		arguments = append(arguments, "-c", s)
	}
	// People drop or rename the other two, and shared catalogs can be changed from any.
	return c.runToEnd(ctx, script, append(arguments, "template0"))
}

// undoAlterSystem lets the parameters that were set since the last call win over ALTER SYSTEM,
// which is how a setting that keeps PostgreSQL from starting is undone.
func (c Config) undoAlterSystem() error {
	known, err := c.readLineage()
	var names []string
	for _, parameter := range c.Settings.Parameters {
		if parameter.Version > known.Settings {
			names = append(names, parameter.Name)
		}
	}
	if err != nil || len(names) == 0 {
		return err
	}
	if err := commentOut(filepath.Join(c.DataDir(), alterSystemFile), names...); err != nil {
		return err
	}
	return c.writeLineage(lineage{known.Owner, c.Settings.Version})
}
