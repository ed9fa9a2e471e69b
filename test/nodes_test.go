package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
)

func TestNodesAreAddedDrainedFilledAndRemovedUnderLoad(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(8), smallCaches)
	traffic := c.traffic()
	require.Contains(t, c.refuse("node", "remove", "n1"), "add and start another")
	c.run("node", "add", "n4=127.0.0.4")
	c.must(c.Start("n4"))
	attached := func(name id.Node) int { node, _ := admin.FindNode(c.status(), name); return node.Attached }
	c.await(func(status api.Status) bool { return len(status.Nodes) == 4 && rig.Healthy(status) })
	c.run("node", "fill", "n4")
	require.GreaterOrEqual(t, attached("n4"), 2)

	before := c.healthy()
	require.Contains(t, c.run("node", "drain", string(before.Primary)), "0 primaries and 0 attached shards, and is paused")
	c.run("node", "fill", string(before.Primary))
	require.Positive(t, attached(before.Primary))

	// The work is in the catalog, so the next controller finishes it.
	before = c.healthy()
	leaving := c.Others(before.Controller, "n4")[0]
	c.must(c.Admin().Submit(t.Context(), api.Request{RemoveNode: &api.RemoveNode{Name: leaving}}), c.Kill(before.Controller), c.Start(before.Controller))
	status := c.await(func(status api.Status) bool { return len(status.Nodes) == 3 && rig.Healthy(status) })
	require.ElementsMatch(t, c.Others(leaving), status.Voters)
	require.ElementsMatch(t, c.Others(leaving), mainOf(status).Safekeepers)
	c.must(c.Kill(leaving), c.Kill(before.Controller))
	traffic.verify()
}

func TestALogChangesItsNumberOfSafekeepersAndReplacesOneThatStaysAway(t *testing.T) {
	t.Parallel()
	nodes := devcluster.Identical(5)
	for i := 3; i < 5; i++ {
		nodes[i].Roles = []api.Role{api.SafekeeperRole}
	}
	c := start(t, withNodes(nodes), configured(func(config *node.Config) { config.ReplaceAfter = node.Duration(2 * time.Second) }))
	traffic := c.traffic()
	for _, count := range []int{5, 1, 3} {
		c.run("tenant", "set", "app", fmt.Sprint("safekeepers=", count))
		c.await(func(status api.Status) bool {
			return len(mainOf(status).Safekeepers) == count && mainOf(status).WantedSafekeepers == nil
		})
		traffic.awaitCommit()
	}
	away := mainOf(c.status()).Safekeepers[0]
	c.must(c.Kill(away))
	c.await(func(status api.Status) bool {
		return status.Serving && !slices.Contains(mainOf(status).Safekeepers, away)
	})
	traffic.verify()
}

func TestARollingRestartRefusesNoConnection(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(2))
	traffic, refusals := c.traffic(), countRefusals(t, c.tools, c.URL)
	for _, name := range c.Names() {
		c.must(c.Stop(name), c.Start(name))
		c.healthy()
	}
	require.Empty(t, refusals())
	require.NotRegexp(t, `(app/main moves|attached anew).*(offline|restarted|lost it)`, c.run("events"))
	traffic.verify()
}

func TestEverythingLevelsOffUnderOverwrites(t *testing.T) {
	c := start(t, smallCaches, func(o *rig.Options) { o.Tenant.Retention = time.Second })
	c.sql(fill("churn", 4))
	usage := func() map[string]int64 {
		c.awaitUploaded()
		used := map[string]int64{}
		_, used["bucket"] = rig.FilesUnder(c.bucketDir(), "")
		for _, node := range c.status().Nodes {
			for _, role := range []api.Role{api.SafekeeperRole, api.PageserverRole} {
				_, size := rig.FilesUnder(c.roleDir(node.Name, role), "")
				used[string(role)] = max(used[string(role)], size)
			}
			process, err := procfs.NewProc(node.PID)
			c.must(err)
			stat, err := process.Stat()
			c.must(err)
			used["memory"] = max(used["memory"], int64(stat.ResidentMemory()))
		}
		return used
	}
	// Each stretch writes far more than the limits below, and the second must need no more than the first.
	const stretch = 250 << 20
	peaks := [2]map[string]int64{{}, {}}
	for _, peak := range peaks {
		for end := mainOf(c.status()).Commit + stretch; mainOf(c.status()).Commit < end; {
			c.sql(slices.Repeat([]string{`UPDATE churn SET text = md5(random()::text) || md5(random()::text) || md5(random()::text)`, `VACUUM churn`, `CHECKPOINT`}, 4)...)
			for what, used := range usage() {
				peak[what] = max(peak[what], used)
			}
		}
	}
	t.Log(peaks)
	for what, second := range peaks[1] {
		require.Less(t, second-peaks[0][what], int64(stretch/4), what)
	}
}
