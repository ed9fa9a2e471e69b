package test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill"
	"holdfast/internal/drill/rig"
	"holdfast/internal/need"
	"holdfast/internal/node/charter"
)

// moment returns the time as psql prints it, well apart from the commits before and after.
func (c *cluster) moment() string {
	time.Sleep(drill.ClockError)
	defer time.Sleep(drill.ClockError)
	return c.sql(`SET timezone = 'Asia/Kolkata'`, `SELECT clock_timestamp()::text`)
}

func TestBranches(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(3), smallCaches)
	c.sql(fill("items", 12))
	traffic := c.traffic()
	first, firstAt := c.checksum(c.URL, "items"), c.moment()
	c.sql(`UPDATE items SET text = 'second' WHERE id % 7 = 0`)
	second := c.checksum(c.URL, "items")

	c.run("branch", "create", "app/now")
	cut := time.Now()
	c.failOver()
	c.run("branch", "create", "App/Then", "--at", firstAt)
	c.run("branch", "create", "app/cut", "--at", cut.Format(time.RFC3339Nano))
	c.must(traffic.CheckMoment(t.Context(), c.Admin(), "app/cut", cut))
	now, then := c.run("url", "app/now"), c.run("url", "app/then")
	require.Equal(t, second, c.checksum(now, "items"))
	require.Equal(t, first, c.checksum(then, "items"))

	c.query(now, `DELETE FROM items WHERE id % 2 = 0`)
	third := c.checksum(now, "items")
	c.run("branch", "create", "app/grandchild", "--from", "now")
	c.run("branch", "create", "app/ancient", "--from", "now", "--at", firstAt)
	require.Equal(t, third, c.checksum(c.run("url", "app/grandchild"), "items"))
	require.Equal(t, first, c.checksum(c.run("url", "app/ancient"), "items"))
	require.Equal(t, second, c.checksum(c.URL, "items"))
	c.must(c.tools.Verify(t.Context(), c.run("url", "app/grandchild")))
	require.Regexp(t, `app/grandchild +\S.* now `, c.run("branch", "list", "app"))

	require.Contains(t, c.refuse("branch", "create", "app/now"), "already exists")
	require.Contains(t, c.refuse("branch", "delete", "app/now", "--yes"), "has the child app/grandchild")
	require.Contains(t, c.refuse("branch", "delete", "app/then"), "--yes")
	require.Contains(t, c.refuse("branch", "delete", "app", "--yes"), "tenant delete")
	require.Contains(t, c.refuse("tenant", "delete", "app", "--yes"), "other branches")
	for _, at := range []string{"2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z", "2027-01-02 10:00", "01/02/2027"} {
		require.Regexp(t, `(before the history|in the future|ambiguous).*can be restored from 2`, c.refuse("branch", "create", "app/bad", "--at", at))
	}
	c.run("branch", "delete", "app/grandchild", "--yes")
	c.run("branch", "delete", "app/now", "--yes")
	traffic.verify()
}

func TestCollectionSparesWhatAChildNeeds(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(2), smallCaches, func(o *rig.Options) { o.Tenant.Retention = time.Second })
	c.sql(fill("items", 20), `CHECKPOINT`)
	want := c.checksum(c.URL, "items")
	c.run("branch", "create", "app/child")
	c.sql(`DROP TABLE items`, fill("other", 20), `CHECKPOINT`, `DROP TABLE other`, `CHECKPOINT`, `SELECT pg_switch_wal()`, `CHECKPOINT`)
	size := func() int64 { _, size := rig.FilesUnder(c.bucketDir(), ""); return size }
	c.awaitUploaded()
	peak := size()
	c.eventually("collection", func() bool { return size() < peak*3/4 })
	c.run("switchover", "app/child")
	require.Equal(t, want, c.checksum(c.run("url", "app/child"), "items"))
	kept := size()
	c.run("branch", "delete", "app/child", "--yes")
	c.eventually("the collection of what only the child needed", func() bool { return size() < kept*3/4 })
}

func TestAChildDoesNotActAsItsParent(t *testing.T) {
	t.Parallel()
	c := start(t)
	archive := need.OpenDir(t)
	c.must(os.Chmod(archive, 0o777))
	c.sql(`ALTER SYSTEM SET archive_mode = on`, fmt.Sprintf(`ALTER SYSTEM SET archive_command = 'touch %s/%%f'`, archive),
		`SELECT pg_create_physical_replication_slot('standby', true)`,
		`CREATE SUBSCRIPTION feed CONNECTION 'host=127.0.0.1 port=1' PUBLICATION p WITH (connect = false)`, `ALTER SUBSCRIPTION feed ENABLE`)
	c.run("switchover", "app")
	const role = `SELECT concat_ws(' ', current_setting('archive_mode'), (SELECT count(*) FROM pg_replication_slots), subenabled, subslotname) FROM pg_subscription`
	c.run("branch", "create", "app/child")
	require.Equal(t, "off 0 f", c.query(c.run("url", "app/child"), role))
	require.Equal(t, "on 1 t feed", c.sql(role))
}

func TestRestore(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(2), smallCaches)
	c.sql(fill("items", 10))
	stop := c.load("--file", script(t, `UPDATE items SET id = id WHERE id = 5`))
	good, goodAt := c.checksum(c.URL, "items"), c.moment()
	c.sql(`DELETE FROM items WHERE id > 100`)
	bad, badAt := c.checksum(c.URL, "items"), c.moment()

	roles := c.healthy()
	c.must(c.Freeze(roles.Primary))
	var result struct{ Kept api.BranchStatus }
	c.must(json.Unmarshal([]byte(c.run("restore", "app", "--at", goodAt, "--json")), &result), c.Thaw(roles.Primary))
	stop()
	require.Equal(t, c.URL, c.run("url", "app"))
	require.Equal(t, good, c.checksum(c.URL, "items"))
	kept := "app/" + result.Kept.Name
	require.Equal(t, bad, c.checksum(c.run("url", kept), "items"))
	c.run("branch", "create", "app/undo", "--from", result.Kept.Name, "--at", badAt)
	require.Equal(t, bad, c.checksum(c.run("url", "app/undo"), "items"))

	c.run("branch", "delete", "app/undo", "--yes")
	c.run("branch", "delete", kept, "--yes")
	c.failOver()
	require.Equal(t, good, c.checksum(c.URL, "items"))

	// A time after an idle database's last commit is in no entry of its log.
	c.sql(`CHECKPOINT`)
	time.Sleep(time.Second)
	c.run("restore", "app", "--at", "300ms ago")
	require.Equal(t, good, c.checksum(c.URL, "items"))
	c.must(c.tools.Verify(t.Context(), c.URL))
}

func script(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "script.sql")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestRecoverFromTheBucketAlone(t *testing.T) {
	t.Parallel()
	c := start(t, withShards(3), smallCaches, func(o *rig.Options) { o.Tenant.Retention = 2 * time.Second })
	c.sql(fill("items", 10))
	c.run("branch", "create", "app/child")
	c.query(c.run("url", "app/child"), `DELETE FROM items WHERE id % 3 = 0`)
	want, wantChild := c.checksum(c.URL, "items"), c.checksum(c.run("url", "app/child"), "items")
	traffic := c.traffic()
	c.failOver()
	c.awaitUploaded()

	// The old cluster lives on, as one behind a broken network would.
	fresh, port := shell{t, filepath.Join(t.TempDir(), "fresh")}, freePort(t)
	arguments := []string{"--bucket", c.bucketDir(), "--port", port, "--pg-bin", string(c.tools), "n1=127.0.0.1", "n2=127.0.0.2", "n3=127.0.0.3"}
	require.Contains(t, fresh.refuse(append([]string{"init"}, arguments...)...), "belongs to another cluster")
	require.Contains(t, fresh.refuse(append([]string{"recover"}, arguments...)...), "--yes")
	var result struct{ Branches []charter.Recovered }
	c.must(json.Unmarshal([]byte(fresh.run(append([]string{"recover", "--yes", "--json"}, arguments...)...)), &result))
	require.Equal(t, []string{"app/main", "app/child"}, []string{result.Branches[0].Branch, result.Branches[1].Branch})
	c.sql(`TRUNCATE items`, `CHECKPOINT`)
	c.await(func(status api.Status) bool {
		return strings.Contains(strings.Join(status.Alerts, "\n"), "has taken the bucket over")
	})
	time.Sleep(3 * time.Second) // Its retention passes, so it would collect if it could.

	recovered, err := devcluster.Open(t.Context(), devcluster.Options{Dir: fresh.dir, Executable: holdfast})
	c.must(err, recovered.StartAll())
	defer func() { c.must(recovered.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	_, err = recovered.Admin().AwaitServing(ctx, "app/child", 0)
	c.must(err, traffic.CheckMoment(ctx, recovered.Admin(), "app", result.Branches[0].Time))
	require.Equal(t, want, c.checksum(fresh.run("url", "app"), "items"))
	require.Equal(t, wantChild, c.checksum(fresh.run("url", "app/child"), "items"))
	c.must(c.tools.Verify(ctx, fresh.run("url", "app")))
	require.Contains(t, fresh.run("scrub"), "0 missing, 0 damaged")

	c.must(c.Kill("n1"), c.Start("n1"))
	c.eventually("a survivor to refuse to start", func() bool { return strings.Contains(c.logOf("n1"), "holdfast: start the node") })
}
