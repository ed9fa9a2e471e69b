//go:build all

package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill"
	"holdfast/internal/need"
)

// Each of these drills once found a bug at its last fault.
func TestDrillsThatOnceFailed(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]drill.Options{
		"a branch restored to before its own start, then deleted during a merge": {Seed: 800, Faults: 10},
		"a branch by a clock that was set while all nodes started":               {Seed: 801, Faults: 10},
	} {
		t.Run(name, func(t *testing.T) {
			need.FUSE(t)
			options.PostgresBin, options.Executable = need.Postgres(t), holdfast
			report, err := drill.Run(t.Context(), options)
			require.NoError(t, err)
			require.True(t, report.Passed(), "%+v", report.Verdicts)
		})
	}
}
