// Package status describes a cluster to people, from one node's copy of the catalog and what the
// other nodes answered just now.
package status

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/scheduler"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// Report is one node's answer.
type Report struct {
	Identity   catalog.Identity
	Safekeeper api.SafekeeperReport
	Pageserver api.PageserverReport
	Compute    api.ComputeReport
	Alerts     []string
}

// View is all that one node knows.
type View struct {
	Observer, Controller id.Node
	Now                  timing.Stamp
	State                *catalog.State
	Voters               []id.Member
	Reports              map[id.Node]*Report
}

// nodes returns the catalog's nodes, and the voters that it does not have yet.
func (v View) nodes() []catalog.Node {
	nodes := slices.Clip(v.State.Nodes)
	for _, voter := range v.Voters {
		if v.State.Node(voter.Node) == nil {
			nodes = append(nodes, catalog.Node{Name: voter.Node, State: api.WarmingUp, Policy: api.Normal})
		}
	}
	return nodes
}

// Awaited returns the nodes that have not answered, but may.
func (v View) Awaited() (silent []id.Node) {
	for _, node := range v.nodes() {
		if v.Reports[node.Name] == nil && (node.State != api.Offline || v.Controller == "") {
			silent = append(silent, node.Name)
		}
	}
	return silent
}

// builder gathers a status.
type builder struct {
	View
	status    api.Status
	locations map[id.Shard][]location
	replicas  map[id.Log]map[id.Member]api.ReplicaReport
}

type location struct {
	node id.Node
	api.ShardReport
}

// Status puts the view together.
func (v View) Status() api.Status {
	b := &builder{View: v, locations: map[id.Shard][]location{}, replicas: map[id.Log]map[id.Member]api.ReplicaReport{}}
	b.status = api.Status{
		Observer: v.Observer, Time: v.Now.Time().UTC(), Controller: v.Controller, Voters: id.NodesOf(v.Voters),
		Serving: v.State.Reign.Term != 0, Tolerates: math.MaxInt, Problems: []string{}, Alerts: []string{}, Tenants: []api.TenantStatus{},
	}
	loads := scheduler.Loads(v.State)
	for _, node := range v.nodes() {
		b.addNode(&node, loads)
	}
	if missing := b.weigh(id.CatalogLog, v.Voters); missing != "" {
		b.problem("there is no controller, so nothing can fail over: the catalog %s", missing)
	} else if v.Controller == "" {
		b.problem("a controller is being elected")
	}
	for i := range v.State.Tenants {
		if tenant := &v.State.Tenants[i]; tenant.Deleted {
			b.status.Deleting = append(b.status.Deleting, tenant.Name)
		} else {
			b.addTenant(tenant)
		}
	}
	return b.status
}

func (b *builder) problem(format string, args ...any) {
	b.status.Problems = append(b.status.Problems, fmt.Sprintf(format, args...))
}

// maxAlerts keeps a status readable when a thousand shards have the same trouble.
const maxAlerts = 50

func (b *builder) alert(format string, args ...any) {
	if len(b.status.Alerts) < maxAlerts {
		b.status.Alerts = append(b.status.Alerts, fmt.Sprintf(format, args...))
	}
}

func (b *builder) addNode(node *catalog.Node, loads *scheduler.Scheduler) {
	report, identity, load := b.Reports[node.Name], node.Identity, loads.Load(node.Name)
	status := api.NodeStatus{
		Name: node.Name, State: node.State, Policy: node.Policy, Answered: report != nil,
		Attached: load.Attached, Secondaries: load.Secondaries, Primaries: load.Primaries, Logs: load.Logs,
	}
	switch {
	case report != nil:
		identity = report.Identity
		b.index(node.Name, report)
		status.Faults = slices.DeleteFunc([]string{report.Safekeeper.Fault, report.Pageserver.Fault, report.Pageserver.BucketFault, report.Compute.Fault},
			func(fault string) bool { return fault == "" })
		for _, alert := range slices.Concat(status.Faults, report.Alerts) {
			b.alert("%s: %s", node.Name, alert)
		}
		if status.State == api.Offline || identity.Incarnation != node.Incarnation {
			status.State = api.WarmingUp
		}
	case b.Controller == "" || status.State == api.Offline:
		status.State = api.Offline
		b.alert("node %s is offline", node.Name)
	default:
		b.alert("node %s does not answer", node.Name)
	}
	status.Roles, status.PID, status.Zone, status.Address, status.Installations = identity.Roles, identity.PID, identity.Zone, identity.Address, identity.Installations
	if node.Policy != api.Normal && node.Policy != api.Paused {
		left := loads.MovesLeft(node)
		status.Progress = &api.Progress{Done: max(node.Moves-left, 0), Total: max(node.Moves, left)}
	}
	b.status.Nodes = append(b.status.Nodes, status)
}

func (b *builder) index(node id.Node, report *Report) {
	for _, shard := range report.Pageserver.Shards {
		b.locations[shard.Shard] = append(b.locations[shard.Shard], location{node, shard})
	}
	for _, replica := range report.Safekeeper.Replicas {
		if b.replicas[replica.Log] == nil {
			b.replicas[replica.Log] = map[id.Member]api.ReplicaReport{}
		}
		b.replicas[replica.Log][id.Member{Node: node, Disk: report.Safekeeper.Disk}] = replica
	}
}

// weigh counts a log's spare members toward the cluster's tolerance. If it has no majority, it
// says what the log waits for.
func (b *builder) weigh(log id.Log, members []id.Member) string {
	var missing []string
	for _, member := range members {
		switch report := b.Reports[member.Node]; {
		case report == nil:
			missing = append(missing, string(member.Node))
		case report.Safekeeper.Disk != member.Disk:
			missing = append(missing, string(member.Node)+" (with its old disk)")
		case report.Safekeeper.Fault != "":
			missing = append(missing, string(member.Node)+" ("+report.Safekeeper.Fault+")")
		case b.replicas[log][member].Repairing:
			missing = append(missing, string(member.Node)+" (repairing)")
		}
	}
	spare := len(members) - len(missing) - catalog.Majority(len(members))
	if b.status.Tolerates = min(b.status.Tolerates, max(spare, 0)); spare >= 0 {
		return ""
	}
	return fmt.Sprintf("has %d of its %d safekeepers, and waits for %d more of: %s", len(members)-len(missing), len(members), -spare, strings.Join(missing, ", "))
}
