package reconciler_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/heartbeat"
	"holdfast/internal/controller/reconciler"
	"holdfast/internal/controller/request"
	"holdfast/internal/controller/scheduler"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// world is a catalog whose nodes do at once whatever it assigns to them.
type world struct {
	*reconciler.Reconciler
	state   *catalog.State
	nodes   map[id.Node]*heartbeat.Node
	names   []id.Node
	now     timing.Instant
	records int
}

var settings = timing.Fast()

func newWorld(zones ...string) *world {
	w := &world{state: &catalog.State{}, nodes: map[id.Node]*heartbeat.Node{}, now: timing.Instant(time.Hour)}
	w.Reconciler = reconciler.New(reconciler.Config{
		Timing: settings, Grace: time.Minute, Observe: func(name id.Node) *heartbeat.Node { return w.nodes[name] },
		Commit: func(record *catalog.Record) { w.records++; w.state.Apply(record) },
	}, w.now)
	for _, zone := range zones {
		w.addNode(zone)
	}
	w.pass()
	return w
}

func (w *world) addNode(zone string) id.Node {
	name := id.Node(fmt.Sprintf("n%03d", len(w.names)))
	w.names, w.nodes[name] = append(w.names, name), &heartbeat.Node{Liveness: heartbeat.Answering, Since: w.now, Identity: catalog.Identity{
		Incarnation: 1, Disk: id.Disk(len(w.names) + 1), Zone: zone, Roles: []api.Role{api.SafekeeperRole, api.PageserverRole, api.ComputeRole},
	}}
	return name
}

func (w *world) addTenants(tb testing.TB, tenants, shards int) {
	for range tenants {
		record := request.Handle(w.state, 7401, api.Request{CreateTenant: &api.CreateTenant{
			Name: fmt.Sprint("t", w.state.LastTenant), Shards: shards, Safekeepers: 3, PostgresVersion: api.NoPostgres, Password: "secret",
		}})
		require.NoError(tb, record.Outcomes[0].Err())
		w.state.Apply(record)
	}
}

func (w *world) pass() { w.Pass(w.now, 1, w.state, w.names) }

func (w *world) run(span time.Duration, each func()) {
	for end := w.now.Add(span); w.now < end; w.now = w.now.Add(2 * settings.Heartbeat) {
		for name, node := range w.nodes {
			holder := catalog.Holder{Node: name, Incarnation: 1}
			node.Locations, node.Primaries = map[id.Shard]heartbeat.Location{}, map[id.Branch]heartbeat.Primary{}
			for _, shard := range w.state.PageserverAssignment(holder).Shards {
				node.Locations[shard.Shard] = heartbeat.Location{Mode: shard.Mode, Generation: shard.Generation, Ready: true}
			}
			for _, primary := range w.state.ComputeAssignment(holder).Primaries {
				node.Primaries[primary.Branch] = heartbeat.Primary{Term: primary.Term, Phase: api.Serving}
			}
			node.Replicas = map[id.Log]heartbeat.Replica{}
			for _, branch := range w.state.Branches {
				node.Replicas[branch.ID.Log()] = heartbeat.Replica{Promised: branch.Term}
			}
		}
		if w.pass(); each != nil {
			each()
		}
	}
}

func (w *world) set(name id.Node, liveness heartbeat.Liveness) {
	w.nodes[name].Liveness, w.nodes[name].Since, w.nodes[name].Heard = liveness, w.now, w.now-1
}

func (w *world) attached(name id.Node) int { return scheduler.Loads(w.state).Load(name).Attached }

func TestCopiesShareNeitherANodeNorAZone(t *testing.T) {
	w := newWorld("a", "a", "b", "b", "c", "c")
	w.addTenants(t, 10, 4)
	w.run(time.Minute, nil)
	zones := func(nodes []id.Node) int {
		seen := map[string]bool{}
		for _, name := range nodes {
			seen[w.state.Node(name).Zone] = true
		}
		return len(seen)
	}
	for _, shard := range w.state.Shards {
		require.Equal(t, 2, zones(shard.Locations()))
	}
	for _, branch := range w.state.Branches {
		require.Equal(t, 3, zones(id.NodesOf(branch.Members)))
	}
}

func TestRebalancingIsSlowAndConverges(t *testing.T) {
	w := newWorld("", "", "")
	w.addTenants(t, 6, 8)
	w.run(time.Second, nil)
	newcomer := w.addNode("")
	w.run(time.Minute, func() {
		require.LessOrEqual(t, len(slices.DeleteFunc(slices.Clone(w.state.Shards), func(s catalog.Shard) bool { return !s.Migrating() })), 1)
	})
	require.InDelta(t, 12, w.attached(newcomer), 1)
	w.records = 0
	w.run(time.Minute, nil)
	require.Zero(t, w.records)
}

func TestAFlappingNodeDoesNotBounceShards(t *testing.T) {
	w := newWorld("", "", "")
	w.addTenants(t, 3, 6)
	w.run(20*time.Second, nil)
	flapper := w.names[2]
	require.Positive(t, w.attached(flapper))
	for flap := range 8 {
		w.set(flapper, heartbeat.Offline)
		w.run(time.Second, nil)
		require.Zero(t, w.attached(flapper))
		w.set(flapper, heartbeat.Answering)
		w.run(8*time.Second, func() {
			require.True(t, flap == 0 || w.attached(flapper) == 0, "it got shards back after flap %d", flap)
		})
	}
	w.run(6*time.Minute, nil)
	require.Positive(t, w.attached(flapper))
}

func TestAPrimaryGoesOnlyWhereItsLibrariesAre(t *testing.T) {
	w := newWorld("", "", "", "")
	for i, found := range []api.Installation{{Version: 18, Libraries: []string{"vector"}}, {Version: 18}, {Version: 15, Libraries: []string{"vector"}}, {Version: 18, Libraries: []string{"vector"}}} {
		w.nodes[w.names[i]].Identity.Installations = []api.Installation{found}
	}
	w.pass()
	w.state.Apply(request.Handle(w.state, 7401, api.Request{CreateTenant: &api.CreateTenant{Name: "app", Safekeepers: 3, Password: "secret", Import: true, Libraries: []string{"vector"}}}))
	w.run(time.Second, nil)
	require.Equal(t, w.names[0], w.state.Branches[0].Primary.Node)
	w.set(w.names[0], heartbeat.Offline)
	w.run(time.Second, nil)
	require.Equal(t, w.names[3], w.state.Branches[0].Primary.Node)
}

// BenchmarkScheduling places all shards and their secondaries on 100 nodes, and then fails one node over.
func BenchmarkScheduling(b *testing.B) {
	for _, shards := range []int{25_000, 50_000, 100_000} {
		b.Run(fmt.Sprint(shards, " shards"), func(b *testing.B) {
			for b.Loop() {
				w := newWorld(slices.Repeat([]string{"a", "b", "c", "d"}, 25)...)
				w.addTenants(b, shards/50, 50)
				w.pass()
				w.set(w.names[7], heartbeat.Offline)
				w.pass()
				require.Zero(b, w.attached(w.names[7]))
				require.Len(b, w.state.Shards[shards-1].Locations(), 2)
			}
		})
	}
}

func TestShardsLeaveANodeThatAloneHasLostTheBucket(t *testing.T) {
	w := newWorld("", "", "")
	w.addTenants(t, 1, 6)
	w.run(time.Minute, nil)
	for _, node := range w.nodes {
		node.BucketFault = "unreachable"
	}
	w.records = 0
	w.run(2*time.Minute, nil)
	require.Zero(t, w.records, "an outage of the whole bucket moves nothing")

	alone := w.state.Shards[0].Attached.Node
	for name, node := range w.nodes {
		if name != alone {
			node.BucketFault = ""
		}
	}
	w.run(2*time.Minute, nil)
	require.Zero(t, w.attached(alone))
}

func TestARestoreThatCannotFinishCanBeCancelled(t *testing.T) {
	w := newWorld("", "", "")
	w.addTenants(t, 1, 1)
	w.run(time.Second, nil)
	ask := func(r api.Request) error {
		record := request.Handle(w.state, 7401, r)
		w.state.Apply(record)
		return record.Outcomes[0].Err()
	}
	main := w.state.Branches[0]
	require.NoError(t, ask(api.Request{CreateBranch: &api.CreateBranch{Tenant: "t0", Name: "before", From: api.Point{Branch: main.ID, Position: 1}, Restore: true}}))
	main.Duty = api.Fence
	w.state.Apply(&catalog.Record{Branches: []catalog.Branch{main}})

	require.NoError(t, ask(api.Request{DeleteBranch: &api.DeleteBranch{Branch: "t0/before"}}))
	require.Len(t, w.state.Branches, 1)
	require.Equal(t, api.Serve, w.state.Branches[0].Duty)
}
