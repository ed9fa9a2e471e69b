package test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/timing"
)

func TestEachNodeIsKilledAndFrozenUnderLoad(t *testing.T) {
	c := start(t)
	c.pgbench("--initialize", "--quiet", "--scale=30")
	require.Contains(t, c.pgbench("--client=4", "--transactions=200"), "processed: 800/800")
	stop, traffic := c.load("--client=4"), c.traffic()
	for _, fault := range []struct {
		name     string
		do, undo func(id.Node) error
	}{{"kill", c.Kill, c.Start}, {"freeze", c.Freeze, c.Thaw}} {
		for _, name := range c.Names() {
			roles, from := c.healthy(), time.Now()
			c.must(fault.do(name))
			c.await(func(status api.Status) bool {
				node, _ := admin.FindNode(status, name)
				return node.State == api.Offline && rig.RolesOf(status).Primary != name
			})
			traffic.awaitCommit()
			t.Logf("%s %s of %+v: outage %v", fault.name, name, roles, traffic.Ledger().Outage(from, time.Now()))
			c.must(fault.undo(name))
		}
	}
	c.healthy()
	stop()
	traffic.verify()
	require.Equal(t, "t", c.sql(`SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)`))
}

func TestASecondFailoverIsAPromotionToo(t *testing.T) {
	t.Parallel()
	// Left to itself, the checkpoint after the first would take hours.
	c := start(t)
	c.run("tenant", "set", "app", "checkpoint_timeout=10h", "max_wal_size=1GB")
	c.sql(fill("dirty", 20))
	for _, timeline := range []string{"2", "3"} {
		c.failOver()
		c.eventually("a checkpoint on timeline "+timeline, func() bool { return c.sql(`SELECT timeline_id FROM pg_control_checkpoint()`) == timeline })
	}
}

func TestAScanSurvivesItsPageserver(t *testing.T) {
	t.Parallel()
	c := start(t, withNodes(devcluster.Split()), smallCaches)
	c.sql(fill("big", 60))
	want := c.checksum(c.URL, "big")
	c.awaitUploaded()
	c.run("switchover", "app") // A fresh mount has nothing in the kernel's cache either.
	before := c.await(func(status api.Status) bool {
		return rig.Healthy(status) && !slices.ContainsFunc(status.Tenants[0].Shards[0].Locations, func(l api.LocationStatus) bool { return l.Warmth() < 100 && l.Mode == "secondary" })
	}).Tenants[0].Shards[0]
	_, cached := rig.FilesUnder(c.roleDir(before.Attached, api.PageserverRole), "")

	conn := c.connect(c.URL)
	_, err := conn.Exec(t.Context(), `BEGIN; DECLARE scan CURSOR FOR SELECT * FROM big; MOVE 1000 IN scan`)
	c.must(err, c.Kill(before.Attached))
	moved, err := conn.Exec(t.Context(), `MOVE ALL IN scan`)
	require.NoError(t, err)
	require.EqualValues(t, 60*6000-1000, moved.RowsAffected())
	require.Equal(t, want, c.checksum(c.URL, "big"))
	after := c.status().Tenants[0].Shards[0]
	require.Equal(t, before.Secondaries[0], after.Attached)
	require.Equal(t, before.Generation+1, after.Generation)

	c.must(c.Start(before.Attached))
	var returned api.LocationStatus
	c.await(func(status api.Status) bool {
		for _, returned = range status.Tenants[0].Shards[0].Locations {
			if returned.Node == before.Attached {
				return returned.Mode == "secondary" && returned.Ready && returned.Warmth() == 100
			}
		}
		return false
	})
	// A merge that was due at the kill is done by the successor, and its layers are new to everyone.
	var merged int64
	layers, _ := filepath.Glob(filepath.Join(c.bucketDir(), "shards/1-0of1/layer", fmt.Sprintf("%016x-*", after.Generation)))
	for _, layer := range layers {
		_, size := rig.FilesUnder(layer, "")
		merged += size
	}
	require.Less(t, returned.DownloadedBytes, merged+cached/4, "it should reuse its layers")
}

func TestCachesAreDisposable(t *testing.T) {
	t.Parallel()
	c := start(t, smallCaches, withShards(2))
	c.sql(fill("uploaded", 10))
	c.awaitUploaded()
	c.sql(fill("recent", 1))
	want := c.checksum(c.URL, "uploaded") + c.checksum(c.URL, "recent")
	c.KillAll()
	for _, name := range c.Names() {
		c.must(c.Wipe(name, api.ComputeRole, api.PageserverRole))
	}
	c.must(c.StartAll())
	require.Equal(t, want, c.checksum(c.URL, "uploaded")+c.checksum(c.URL, "recent"))
	c.must(c.tools.Verify(t.Context(), c.URL))
}

func TestAMinorityAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	c := start(t)
	traffic, primary := c.traffic(), c.healthy().Primary
	others := c.Others(primary)
	c.must(c.Kill(others[0]), c.Kill(others[1]))
	from := time.Now()
	c.await(func(status api.Status) bool { return !status.Serving && status.Controller == "" })
	require.Contains(t, c.refuse("status"), "has 1 of its 3 safekeepers, and waits for 1 more of: ")
	time.Sleep(2 * timing.Fast().Lease)
	require.Empty(t, traffic.Ledger().BegunAfter(from))
	c.must(c.Start(others[0]))
	traffic.verify()
}

func TestSwitchoverHoldsNewClients(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.sql(`CREATE UNLOGGED TABLE light AS SELECT 1 AS n`)
	refusals := countRefusals(t, c.tools, c.URL)
	for _, name := range append(c.Others(c.healthy().Primary), c.healthy().Primary) {
		require.Contains(t, c.run("switchover", "app", "--to", string(name)), "serves on "+string(name))
	}
	require.Empty(t, refusals())
	require.Equal(t, "1", c.sql(`SELECT n FROM light`))
}

// slowConn is a distant client's: each of its messages takes a while.
type slowConn struct {
	net.Conn
	onAnswer func()
}

func (s slowConn) Write(message []byte) (int, error) {
	time.Sleep(300 * time.Millisecond)
	return s.Conn.Write(message)
}

func (s slowConn) Read(into []byte) (int, error) {
	defer s.onAnswer()
	return s.Conn.Read(into)
}

func TestSwitchoverLetsASlowLoginFinish(t *testing.T) {
	t.Parallel()
	c := start(t, configured(func(config *node.Config) { config.Timing = "relaxed" }))
	c.sql(`CHECKPOINT`)
	config, err := pgx.ParseConfig(c.URL)
	c.must(err)
	switchover := c.command("switchover", "app")
	begin := sync.OnceFunc(func() { c.must(switchover.Start()) })
	config.Fallbacks, config.ConnectTimeout = nil, 0
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return slowConn{conn, begin}, err
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	c.must(err, switchover.Wait())
	_ = conn.Close(t.Context()) // The switchover has ended its session.
}

// countRefusals connects with libpq again and again, until its result is called for the failures.
func countRefusals(t *testing.T, tools rig.Tools, url string) func() []string {
	ctx, cancel := context.WithCancel(t.Context())
	var refusals []string
	attempts := 0
	var connecting sync.WaitGroup
	connecting.Go(func() {
		for ; timing.Sleep(ctx, 20*time.Millisecond); attempts++ {
			// \echo needs a connection and sends nothing over it.
			if _, err := tools.Run(t.Context(), "psql", url, "-Xc", `\echo`); err != nil {
				refusals = append(refusals, err.Error())
			}
		}
	})
	t.Cleanup(func() { cancel(); connecting.Wait() })
	return func() []string {
		cancel()
		connecting.Wait()
		require.Positive(t, attempts)
		return refusals
	}
}
