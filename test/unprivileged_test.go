//go:build all

package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill/rig"
	"holdfast/internal/need"
)

// The machine's /dev/fuse may be root's alone, so the user gets one of its own in a private mount namespace.
const asNobody = `mount -t tmpfs none "$1/dev" && mknod -m 666 "$1/dev/fuse" c 10 229 && mount --bind "$1/dev/fuse" /dev/fuse && shift &&
	exec setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"`

func TestAnOrdinaryUserRunsTheDrill(t *testing.T) {
	t.Parallel()
	need.Root(t)
	need.FUSE(t)
	need.Program(t, "fusermount3")
	home := need.OpenDir(t)
	require.NoError(t, errors.Join(os.Mkdir(filepath.Join(home, "dev"), 0o755), os.Chmod(home, 0o777)))
	command := exec.Command("unshare", "--mount", "sh", "-c", asNobody, "sh", home, holdfast, "drill", "--pg-bin", need.Postgres(t), "--duration=1s", "--faults=3")
	command.Dir, command.Env = home, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + home}
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "No partitions: network namespaces need root")
	left, _ := rig.FilesUnder(home, "")
	require.Empty(t, left)
}
