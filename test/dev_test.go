package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/drill/rig"
	"holdfast/internal/need"
)

// leftovers lists the mounts, and the processes, that belong to a cluster's directory.
func leftovers(t *testing.T, pids []int, roots []string) (found []string) {
	for _, pid := range pids {
		if syscall.Kill(pid, 0) == nil {
			found = append(found, fmt.Sprint("process ", pid))
		}
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	for _, root := range roots {
		if bytes.Contains(mounts, []byte(root)) {
			found = append(found, root)
		}
	}
	return found
}

func TestDev(t *testing.T) {
	t.Parallel()
	need.FUSE(t)
	s, bin := shell{t, filepath.Join(t.TempDir(), "a directory")}, need.Postgres(t)
	arguments := []string{"dev", "--port", freePort(t), "--pg-bin", bin}
	require.Contains(t, s.refuse("status"), "holdfast dev")
	dev := s.background(s.command(arguments...))
	pasted := dev.expect(`(?m)^  (\S*psql '.*')$`)
	dev.expect("Ctrl-C")
	answer, err := exec.Command("sh", "-c", pasted+" -XAtc 'CREATE TABLE kept AS SELECT 42 AS n' -c 'CREATE UNLOGGED TABLE light AS SELECT 7 AS n'").CombinedOutput()
	require.NoError(t, err, "%s", answer)
	url := s.run("url", "App")
	require.Contains(t, pasted, url)
	require.Contains(t, s.refuse(arguments...), "in use by another process")

	var status api.Status
	s.must(json.Unmarshal([]byte(s.run("status", "--json")), &status))
	primary := string(mainOf(status).Primary)
	s.run("dev", "kill", primary)
	dev.expect("app/main moves from " + primary)
	dev.expect(`app/main serves on n\d after .*detection`)
	require.Equal(t, "42", s.query(url, "SELECT n FROM kept"))
	require.Contains(t, s.run("events"), primary+" is offline")
	require.Contains(t, s.run("status"), "Can lose 0 more nodes")
	require.Contains(t, s.refuse("dev", "thaw", primary), "not frozen")
	require.Contains(t, s.refuse("dev", "kill", "n9"), "no node")
	s.run("dev", "start", primary)
	s.run("dev", "freeze", primary)
	s.run("dev", "thaw", primary)

	s.run("tenant", "create", "Second", "--shards", "2")
	require.Regexp(t, `second +\d+ +2 `, s.run("tenant", "list"))
	require.Equal(t, "1", s.query(s.run("url", "second", "--direct"), "SELECT 1"))
	require.Contains(t, s.refuse("tenant", "create", "second"), "already exists")
	require.Contains(t, s.refuse("tenant", "create", "../etc"), "not a valid tenant name")
	require.Contains(t, s.refuse("tenant", "delete", "second"), "--yes")
	s.run("tenant", "delete", "second", "--yes")
	require.Contains(t, s.refuse("url", "second"), "no tenant second")
	s.eventually("the tenant's objects to go", func() bool {
		objects, _ := rig.FilesUnder(filepath.Join(s.dir, "bucket", "shards", "2-0of2"), "")
		return len(objects) == 0
	})

	s.query(url, "INSERT INTO light VALUES (8)")
	s.must(json.Unmarshal([]byte(s.run("status", "--json")), &status))
	backend := s.connect(url)
	pids, roots := []int{int(backend.PgConn().PID())}, []string{filepath.Dir(s.query(url, "SHOW data_directory"))}
	for _, node := range status.Nodes {
		pids = append(pids, node.PID)
	}
	require.Len(t, leftovers(t, pids, nil), 4)
	require.Zero(t, dev.finish(os.Interrupt), dev.output.String())
	require.Empty(t, leftovers(t, pids, roots))

	again := s.background(s.command("dev"))
	again.expect("Ctrl-C")
	require.Equal(t, "42", s.query(url, "SELECT n FROM kept"))
	require.Equal(t, "8", s.query(url, "SELECT max(n) FROM light"), "a planned stop keeps unlogged tables")
	require.Zero(t, again.finish(os.Interrupt))
}

func TestDevSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	s := shell{t, t.TempDir()}
	complaint := s.refuse("dev", "--pg-bin", t.TempDir())
	require.Contains(t, complaint, "no usable PostgreSQL")
	require.Contains(t, complaint, "drill --storage-only")
}
