//go:build all

package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
)

// newestPostgres returns the programs of version 18, with pgvector.
func newestPostgres(t *testing.T) string {
	program, err := filepath.EvalSymlinks(need.Program(t, "pg_createsubscriber"))
	require.NoError(t, err)
	// A copy by links, because PostgreSQL's user may not be able to enter the checkout.
	copied := filepath.Join(need.OpenDir(t), "18")
	if exec.Command("cp", "-al", filepath.Join(program, "../.."), copied).Run() != nil {
		require.NoError(t, errors.Join(os.RemoveAll(copied), exec.Command("cp", "-a", filepath.Join(program, "../.."), copied).Run()))
	}
	return filepath.Join(copied, "bin")
}

func TestTenantsOfTwoVersionsGoOnlyWhereTheyCanRun(t *testing.T) {
	t.Parallel()
	bin := newestPostgres(t)
	c := start(t, withNodes(devcluster.Identical(5)), func(o *rig.Options) {
		usual := o.Cluster.Configure
		o.Cluster.Configure = func(name id.Node, config *node.Config) {
			if usual(name, config); name >= "n4" {
				config.PostgresBin = bin
			}
		}
	})
	require.Contains(t, c.refuse("tenant", "create", "old", "--postgres", "12"), "no node has PostgreSQL 12")
	c.run("tenant", "create", "vectors", "--postgres", "18")
	url := c.run("url", "vectors")
	c.query(url, `CREATE EXTENSION vector`, `CREATE TABLE points AS SELECT g AS id, ARRAY[g, -g, 1]::vector(3) AS at FROM generate_series(1, 2000) g`,
		`CREATE INDEX ON points USING hnsw (at vector_l2_ops)`)
	traffic := startTraffic(t, url, rig.Tools(bin))
	require.Contains(t, c.refuse("switchover", "vectors", "--to", "n1"), "needs PostgreSQL 18")
	before, _ := admin.FindBranch(c.status(), "vectors")
	c.must(c.Kill(before.Primary))
	c.await(func(status api.Status) bool {
		after, _ := admin.FindBranch(status, "vectors")
		return after.Serving && after.Term > before.Term
	})
	const nearest = `SELECT id || ' on ' || left(current_setting('server_version'), 2) FROM points ORDER BY at <-> '[700, -700, 1]' LIMIT 1`
	require.Equal(t, "700 on 18", c.query(url, nearest))
	c.run("branch", "create", "vectors/copy")
	require.Equal(t, "700 on 18", c.query(c.run("url", "vectors/copy"), nearest))
	require.Contains(t, c.refuse("doctor"), "lacks PostgreSQL 18")
	traffic.verify()
}
