package postgres

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/need"
)

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != SupervisorCommand {
		m.Run()
	} else if err := RunSupervisor(); err != nil {
		panic(err)
	}
}

// prepared returns a new data directory on a plain disk.
func prepared(t *testing.T) Config {
	installations, err := Find(need.Postgres(t))
	require.NoError(t, err)
	account, err := FindAccount()
	require.NoError(t, err)
	c := Config{Installation: installations[0], Account: account, RunDir: need.OpenDir(t), Host: "127.0.0.1", Port: 1, SharedBuffers: 16 << 20, User: "owner"}
	require.NoError(t, account.MakeDir(VolumeDir(c.RunDir)))
	require.NoError(t, Prepare(t.Context(), c, "original", "secret"))
	require.NoError(t, account.own(filepath.Join(c.DataDir(), configurationFile))) // as a mount would
	require.NoError(t, c.writeRunDir())
	return c
}

// An import's standby is stopped at the cut-over, however far it has got.
func TestAdoptionFinishesTheRecoveryOfABackup(t *testing.T) {
	c := prepared(t)
	signal := filepath.Join(c.DataDir(), recoverySignal)
	require.NoError(t, c.runAlone(t.Context(), fmt.Sprintf("SELECT pg_backup_start('', true)\nCREATE ROLE late\n"+
		"COPY (SELECT string_to_table(labelfile, chr(10)) FROM pg_backup_stop(false)) TO '%s/backup_label'\n", c.DataDir()), "exit_on_error=on", "wal_keep_size=64MB"))
	require.NoError(t, os.WriteFile(signal, nil, 0o600))
	require.ErrorContains(t, c.runAlone(t.Context(), "", "restore_command=false", "recovery_target_lsn=0/1"), "before consistent recovery point")
	require.NoError(t, os.Remove(signal)) // as the end of a mount would
	require.NoError(t, os.Remove(filepath.Join(VolumeDir(c.RunDir), lineageFile)))

	c.User = "importer"
	require.NoError(t, Prepare(t.Context(), c, "copy", "secret"))
	require.NoError(t, c.runAlone(t.Context(), "DROP ROLE late, importer\n", "exit_on_error=on"))
}
