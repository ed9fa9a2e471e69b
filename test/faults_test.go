package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/pageclient"
	"holdfast/internal/timing"
)

func TestAHungDiskLosesItsWork(t *testing.T) {
	t.Parallel()
	c := start(t, withFaults, smallCaches)
	traffic, before := c.traffic(), c.healthy()
	c.must(c.SetFaults(faulty.Faults{DiskHangs: true}, before.Attached))
	status := c.await(func(status api.Status) bool { return rig.RolesOf(status).Attached != before.Attached })
	hung, _ := admin.FindNode(status, before.Attached)
	require.True(t, hung.Answered)
	require.NotEmpty(t, hung.Faults)
	traffic.awaitCommit()
	c.must(c.SetFaults(faulty.Faults{}))
	require.Equal(t, before.Term, c.healthy().Term)
	traffic.verify()
}

func TestAStoppedPostmasterIsReplacedAndABusyOneIsNot(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.run("tenant", "set", "app", "max_connections=8")
	c.run("switchover", "app")
	before := c.healthy()
	postmaster, err := strconv.Atoi(c.sql(`SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)`))
	c.must(err)
	for err == nil {
		var conn *pgx.Conn
		if conn, err = pgx.Connect(t.Context(), c.URL); err == nil {
			defer conn.PgConn().Conn().Close()
		}
	}
	require.ErrorContains(t, err, "too many clients")
	time.Sleep(4 * timing.Fast().OfflineAfter)
	require.Equal(t, before.Term, c.healthy().Term)

	c.must(syscall.Kill(postmaster, syscall.SIGSTOP))
	c.await(func(status api.Status) bool { return status.Serving && mainOf(status).Term > before.Term })
	require.Contains(t, c.run("events"), "the postmaster is stopped")
	require.Equal(t, "1", c.sql("SELECT 1"))
}

func TestACrashOfPostgreSQLOrItsMountGetsANewTerm(t *testing.T) {
	t.Parallel()
	c := start(t)
	traffic := c.traffic()
	for _, victim := range []func(rig.Roles) int{
		func(rig.Roles) int { return int(c.connect(c.URL).PgConn().PID()) },
		func(roles rig.Roles) int {
			node, _ := admin.FindNode(c.status(), roles.Primary)
			child, err := exec.Command("pgrep", "-P", fmt.Sprint(node.PID), "-f", "mount-server").Output()
			pid, _ := strconv.Atoi(strings.TrimSpace(string(child)))
			c.must(err)
			return pid
		},
	} {
		before := c.healthy()
		c.must(syscall.Kill(victim(before), syscall.SIGKILL))
		c.await(func(status api.Status) bool { return status.Serving && mainOf(status).Term > before.Term })
	}
	traffic.verify()
}

func TestPostgreSQLServesWithoutAnyController(t *testing.T) {
	t.Parallel()
	voters, workers := devcluster.Split()[:3], devcluster.Identical(6)[3:]
	for i := range workers {
		workers[i].Roles = []api.Role{api.SafekeeperRole, api.PageserverRole, api.ComputeRole, api.EndpointRole}
	}
	c := start(t, withNodes(slices.Concat(voters, workers)))
	// The voters hold the catalog, so the tenant's log must be elsewhere.
	for _, voter := range voters {
		c.run("node", "pause", string(voter.Name))
	}
	c.run("tenant", "create", "apart")
	branch, _ := admin.FindBranch(c.status(), "apart")
	require.ElementsMatch(t, []id.Node{"n4", "n5", "n6"}, branch.Safekeepers)
	traffic := startTraffic(t, c.run("url", "apart"), c.tools)
	for _, voter := range voters {
		c.must(c.Kill(voter.Name))
	}
	for end := time.Now().Add(10 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		traffic.awaitCommit()
	}
	require.Empty(t, c.status().Controller)
	c.must(c.StartAll())
	after, _ := admin.FindBranch(c.await(rig.Healthy), "apart")
	require.Equal(t, branch.Term, after.Term)
	traffic.verify()
}

func TestALaggingSubscriberResumesWithoutAGap(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.run("tenant", "set", "app", "wal_level=logical")
	c.run("switchover", "app")
	subscriber := startPlain(t, c.tools, true)
	const table = `CREATE TABLE items (id int PRIMARY KEY)`
	c.sql(table, `CREATE PUBLICATION everything FOR ALL TABLES`, `INSERT INTO items SELECT generate_series(1, 100)`)
	c.query(subscriber.url, table, fmt.Sprintf(`CREATE SUBSCRIPTION copy CONNECTION '%s' PUBLICATION everything`, c.URL))
	same := func() bool { return c.checksum(subscriber.url, "items") == c.checksum(c.URL, "items") }
	c.eventually("the first copy", same)
	c.query(subscriber.url, `ALTER SUBSCRIPTION copy DISABLE`)
	c.sql(`INSERT INTO items SELECT generate_series(101, 5000)`, `CHECKPOINT`, `INSERT INTO items VALUES (5001)`)
	c.failOver()
	c.sql(`INSERT INTO items VALUES (5002)`)
	c.query(subscriber.url, `ALTER SUBSCRIPTION copy ENABLE`)
	c.eventually("the rest", same)
}

func TestAStaleNodeAloneWaitsAndSaysForWhat(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.must(c.Kill("n3"))
	c.await(func(status api.Status) bool {
		return status.Serving && status.Controller != "" && status.Controller != "n3"
	})
	c.sql(`CREATE TABLE late AS SELECT 1 AS n`)
	c.must(c.Kill("n1"), c.Kill("n2"), c.Start("n3"))
	c.await(func(status api.Status) bool { return len(status.Tenants) > 0 })
	require.Regexp(t, `app/main does not serve: its log has 1 of its 3 safekeepers, and waits for 1 more of: n[12], n[12]`, c.refuse("status"))
	c.must(c.Start("n1"))
	require.Equal(t, "1", c.sql(`SELECT n FROM late`))
}

// It runs alone: beside another cluster, the shortest freeze may last long enough to count.
func TestFreezesOfThePrimary(t *testing.T) {
	c := start(t)
	traffic := c.traffic()
	for _, span := range frozenSpans {
		before, old := c.healthy(), c.connect(c.run("url", "app", "--direct"))
		c.must(c.Freeze(before.Primary))
		time.Sleep(span)
		c.must(c.Thaw(before.Primary))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		_, err := c.tools.Run(ctx, "psql", c.Through(before.Primary), "-Xc", "SELECT 1")
		require.NoError(t, err, "a client of the thawed node must reach whichever primary there is")
		_, err = old.Exec(ctx, `INSERT INTO marks VALUES ($1)`, -span)
		cancel()
		if after := c.healthy(); span < timing.Fast().OfflineAfter {
			require.Equal(t, before.Term, after.Term)
			require.NoError(t, err)
		} else {
			require.Equal(t, before.Term+1, after.Term)
			require.Error(t, err, "the old primary must commit nothing more")
		}
	}
	traffic.verify()
}

func TestTwoPrimariesDieInTurn(t *testing.T) {
	t.Parallel()
	c := start(t)
	traffic, first := c.traffic(), c.healthy().Primary
	c.must(c.Kill(first))
	second := mainOf(c.await(func(status api.Status) bool { return status.Serving && mainOf(status).Primary != first })).Primary
	traffic.awaitCommit()
	c.must(c.Start(first), c.Kill(second))
	traffic.verify()
}

func TestAnEmptyDiskHasNoVote(t *testing.T) {
	t.Parallel()
	c := start(t)
	traffic := c.traffic()
	c.must(c.Kill("n1"), c.Kill("n2"), c.Wipe("n2"), c.Start("n2"))
	from := time.Now()
	c.await(func(status api.Status) bool {
		return strings.Contains(strings.Join(status.Problems, "\n"), "n2 (with its old disk)")
	})
	time.Sleep(timing.Fast().LeaderlessAfterRestart())
	require.Empty(t, c.status().Controller)
	require.Empty(t, traffic.Ledger().BegunAfter(from))
	c.must(c.Start("n1"))
	c.healthy()
	c.must(c.Kill("n3")) // By now the new disk is a member.
	traffic.verify()
}

func TestAFullDiskHealsQuietly(t *testing.T) {
	t.Parallel()
	c := start(t, withFaults)
	traffic, before := c.traffic(), c.healthy()
	full := c.Others(before.Primary, before.Attached)[0]
	// While logs are trimmed, a safekeeper reuses its files and needs no new space.
	c.must(c.SetFaults(faulty.Faults{BucketDown: true}), c.SetFaults(faulty.Faults{BucketDown: true, DiskFull: true}, full))
	for i := 0; !strings.Contains(c.run("status"), "the disk is full"); i++ {
		require.Less(t, i, 40)
		c.sql(fill(fmt.Sprint("filler", i), 20))
	}
	c.sql(fill("after", 5))
	c.must(c.SetFaults(faulty.Faults{}))
	require.Equal(t, before.Term, c.healthy().Term)
	require.LessOrEqual(t, strings.Count(c.logOf(full), "full"), 3, c.logOf(full))
	c.must(c.Kill(before.Attached))
	traffic.verify()
}

func TestCommitsGoOnWithoutTheBucket(t *testing.T) {
	t.Parallel()
	c := start(t, withFaults, smallCaches)
	traffic, before := c.traffic(), c.healthy()
	c.must(c.SetFaults(faulty.Faults{BucketDown: true}))
	c.sql(fill("meanwhile", 50))
	for end := time.Now().Add(bucketOutage); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		traffic.awaitCommit()
	}
	require.Contains(t, c.run("status"), "taken the bucket away")
	require.Greater(t, mainOf(c.status()).Behind(mainOf(c.status()).Uploaded), uint64(30<<20))
	c.must(c.SetFaults(faulty.Faults{}))
	c.awaitUploaded()
	require.Equal(t, before.Term, c.healthy().Term)
	traffic.verify()
}

func TestBackpressureBoundsAPageserversLag(t *testing.T) {
	t.Parallel()
	// With one pageserver there is no other to turn to, so only backpressure can hold the load back.
	c := start(t, withNodes(slices.Delete(devcluster.Split(), 4, 5)))
	traffic, before := c.traffic(), c.healthy()
	c.must(c.Freeze("p1"))
	loading := c.background(c.tools.Command(t.Context(), "psql", c.URL, "-Xc", fill("bulk", 400)))
	from := mainOf(c.status()).Commit
	for previous := id.Position(0); previous != mainOf(c.status()).Commit; time.Sleep(time.Second) {
		previous = mainOf(c.status()).Commit
	}
	require.Less(t, mainOf(c.status()).Commit-from, id.Position(pageclient.MaxIngestLag+8<<20))
	c.must(c.Kill(before.Primary), c.Thaw("p1"))
	require.NotZero(t, loading.finish(), "the load was still running")
	traffic.verify()
}

func TestAWrongClockIsNamedAndElectsAnyway(t *testing.T) {
	t.Parallel()
	c := start(t, withFaults)
	traffic := c.traffic()
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		controller := c.healthy().Controller
		stepped := c.Others(controller)[0]
		c.must(c.SetFaults(faulty.Faults{ClockAhead: step}, stepped), c.Kill(controller))
		status := c.await(func(status api.Status) bool {
			return status.Controller != "" && status.Controller != controller && strings.Contains(strings.Join(status.Alerts, "\n"), "the system clock of "+string(stepped))
		})
		require.WithinDuration(t, time.Now(), status.Time, time.Minute)
		c.must(c.SetFaults(faulty.Faults{}), c.Start(controller))
	}
	traffic.verify()
}

func TestAPageserverFrozenMidCompactionDeletesNothingNeeded(t *testing.T) {
	t.Parallel()
	c := start(t, withNodes(devcluster.Split()), smallCaches, func(o *rig.Options) { o.Tenant.Retention = time.Second })
	c.sql(fill("churn", 8))
	traffic := c.traffic()
	for range 2 {
		before := c.healthy()
		c.sql(`UPDATE churn SET id = id`, `CHECKPOINT`, `UPDATE churn SET id = id`)
		// A merge has begun when the bucket has a layer of this generation that no index lists yet.
		layers := filepath.Join(c.bucketDir(), "shards", "1-0of1", "layer")
		listed, _ := rig.FilesUnder(layers, "")
		c.eventually("a new layer", func() bool { now, _ := rig.FilesUnder(layers, ""); return !slices.Equal(now, listed) })
		c.must(c.Freeze(before.Attached))
		c.await(func(status api.Status) bool { return rig.RolesOf(status).Generation > before.Generation })
		c.awaitUploaded()
		c.must(c.Thaw(before.Attached))
		require.Equal(t, []id.Node{before.Attached}, c.await(rig.Healthy).Tenants[0].Shards[0].Secondaries)
	}
	require.Contains(t, c.run("scrub"), "0 missing, 0 damaged")
	c.must(c.Kill("p1"), c.Kill("p2"), c.Wipe("p1"), c.Wipe("p2"), c.StartAll())
	c.run("switchover", "app")
	traffic.verify()
}

// flip inverts a byte every so often in part of a file, unless the file has just gone.
func flip(t *testing.T, path string, from, to, every int) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if os.IsNotExist(err) {
		return
	}
	require.NoError(t, err)
	defer file.Close()
	one := make([]byte, 1)
	for at := int64(from); at < int64(to); at += int64(every) {
		if _, err := file.ReadAt(one, at); err == nil {
			_, err = file.WriteAt([]byte{^one[0]}, at)
			require.NoError(t, err)
		}
	}
}

func TestDamageIsRepairedAndNeverServed(t *testing.T) {
	t.Parallel()
	// Nothing but full memtables is uploaded, so the log keeps its entries.
	c := start(t, smallCaches, configured(func(config *node.Config) { config.UploadEvery = node.Duration(time.Hour) }))
	c.sql(fill("precious", 30), `CHECKPOINT`)
	want := c.checksum(c.URL, "precious")
	var roles rig.Roles

	c.await(func(status api.Status) bool { return mainOf(status).Behind(mainOf(status).Uploaded) < 20<<20 })
	// A merge may replace the damaged layers before anything reads them.
	c.eventually("a read of a damaged layer", func() bool {
		roles = c.healthy()
		layers, _ := rig.FilesUnder(c.roleDir(roles.Attached, api.PageserverRole), "")
		for _, layer := range layers {
			if !strings.HasSuffix(layer, ".partial") {
				flip(t, layer, 1000, 4<<20, 200<<10)
			}
		}
		c.run("switchover", "app", "--to", string(roles.Primary))
		require.Equal(t, want, c.checksum(c.URL, "precious"))
		return strings.Contains(c.logOf(roles.Attached), "a cached layer is damaged")
	})

	keeper := c.Others(roles.Primary, roles.Attached)[0]
	// An upload may make the damaged entries needless before they are repaired.
	c.eventually("the repair", func() bool {
		c.sql(`DROP TABLE IF EXISTS newest`, fill("newest", 2))
		c.must(c.Kill(keeper))
		segments, _ := rig.FilesUnder(c.roleDir(keeper, api.SafekeeperRole), ".segment")
		for _, segment := range segments {
			flip(t, segment, 5000, 16<<20, 300<<10)
		}
		c.must(c.Start(keeper))
		c.healthy()
		return strings.Contains(c.logOf(keeper), "repaired damaged entries")
	})
	want += c.checksum(c.URL, "newest")
	c.KillAll()
	c.must(c.Wipe(roles.Primary, api.PageserverRole), c.Wipe(keeper, api.PageserverRole), c.Start(keeper), c.Start(roles.Primary))
	require.Equal(t, want, c.checksum(c.URL, "precious")+c.checksum(c.URL, "newest"))
}

func TestEveryNodeDiesAtOnce(t *testing.T) {
	t.Parallel()
	c := start(t, withFaults)
	traffic := c.traffic()
	for _, order := range [][]id.Node{{"n3", "n1", "n2"}, {"n2", "n3", "n1"}} {
		c.KillAll()
		for _, name := range order {
			c.must(c.Start(name))
			time.Sleep(300 * time.Millisecond)
		}
		traffic.awaitCommit()
	}
	traffic.verify()
}
