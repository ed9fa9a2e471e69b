package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill"
	"holdfast/internal/need"
)

func TestTheDrillPassesWithoutFUSEOrPostgreSQL(t *testing.T) {
	t.Parallel()
	s := shell{t, t.TempDir()}
	report := s.run("drill", "--storage-only", "--pg-bin", t.TempDir(), "--seed", "3", "--duration", "1s", "--faults", "3")
	require.Contains(t, report, "Storage only")
	require.Regexp(t, `\d\.\d\d s +0 +[#.]+ +kill n\d \(primary`, report)
	require.Contains(t, report, "ok    registers are linearizable")
}

func TestAFailedDrillKeepsItsEvidence(t *testing.T) {
	scratch := need.OpenDir(t)
	t.Setenv("TMPDIR", scratch)
	var log string
	feignCrash := func(drill.Outcome) {
		logs, err := filepath.Glob(filepath.Join(scratch, "*/cluster/nodes/n1/node.log"))
		require.NoError(t, err)
		require.Len(t, logs, 1)
		log = logs[0]
		require.NoError(t, os.WriteFile(log, []byte("panic: feigned\n"), 0o600))
	}
	report, err := drill.Run(t.Context(), drill.Options{Faults: 1, StorageOnly: true, Executable: holdfast, OnFault: feignCrash})
	require.NoError(t, err)
	require.False(t, report.Passed())
	require.DirExists(t, report.Evidence)
	require.Contains(t, log, report.Evidence)
	require.FileExists(t, log)
}
