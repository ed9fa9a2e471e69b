//go:build all

package test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill"
	"holdfast/internal/need"
)

// The nodes of the other tests are built as they ship. These run under the race detector.
func TestTheDrillFindsNoRace(t *testing.T) {
	need.FUSE(t)
	racy := filepath.Join(need.OpenDir(t), "holdfast")
	require.NoError(t, build(racy, "-race"))
	report, err := drill.Run(t.Context(), drill.Options{Seed: 5, Faults: 3, Shards: 2, Timing: "relaxed", PostgresBin: need.Postgres(t), Executable: racy})
	require.NoError(t, err)
	require.True(t, report.Passed(), "%+v", report.Verdicts)
}
