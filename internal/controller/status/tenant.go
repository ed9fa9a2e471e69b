package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
)

var modeNames = map[api.LocationMode]string{api.Secondary: "secondary", api.Attached: "attached", api.Outgoing: "outgoing", api.Deleting: "deleting"}

func (b *builder) addTenant(tenant *catalog.Tenant) {
	status := api.TenantStatus{
		Name: tenant.Name, ID: tenant.ID, PostgresVersion: tenant.PostgresVersion, Retention: tenant.Retention,
		Safekeepers: tenant.Safekeepers, Settings: tenant.Settings,
	}
	// Each branch's progress is that of its slowest shard.
	progress := map[id.Branch]api.BranchProgress{}
	var unserved string
	for _, shard := range b.State.ShardsOf(tenant.ID) {
		described, served := b.describeShard(tenant, &shard, progress)
		if status.Shards = append(status.Shards, described); !served {
			unserved = fmt.Sprintf("shard %d has no working pageserver", shard.ID.Index)
		}
	}
	for _, branch := range b.State.BranchesOf(tenant.ID) {
		if branch.Name == "" {
			continue
		}
		described := b.describeBranch(tenant, &branch, progress[branch.ID], unserved)
		missed := branch.Stage == catalog.Live && !branch.Importing() || b.State.Recovering(&branch)
		if status.Branches = append(status.Branches, described); !described.Serving && missed {
			b.status.Serving = false
			b.problem("%s does not serve: %s", tenant.BranchName(&branch), cmp.Or(described.Problem, described.State))
		}
	}
	b.status.Tenants = append(b.status.Tenants, status)
}

func (b *builder) describeShard(tenant *catalog.Tenant, shard *catalog.Shard, progress map[id.Branch]api.BranchProgress) (status api.ShardStatus, served bool) {
	status = api.ShardStatus{
		Index: int(shard.ID.Index), Attached: shard.Attached.Node, Secondaries: append([]id.Node{}, shard.Secondaries...),
		Generation: shard.Generation, Validated: shard.Validated.Index,
	}
	if shard.Migrating() {
		status.MigratingTo = shard.Home()
	}
	for _, l := range b.locations[shard.ID] {
		status.Locations = append(status.Locations, api.LocationStatus{
			Node: l.node, Mode: modeNames[l.Mode], Ready: l.Ready, WarmBytes: l.WarmBytes, WantedBytes: l.WantedBytes, DownloadedBytes: l.DownloadedBytes,
		})
		if l.Problem != "" {
			b.alert("shard %d of %s on %s: %s", shard.ID.Index, tenant.Name, l.node, l.Problem)
		}
		if served = served || l.Mode != api.Secondary; l.Mode != api.Attached || l.Generation != shard.Generation {
			continue
		}
		status.Ready = l.Ready
		for _, own := range l.Branches {
			if others, known := progress[own.Branch]; known {
				own.Ingested, own.Oldest = min(own.Ingested, others.Ingested), max(own.Oldest, others.Oldest)
			}
			progress[own.Branch] = own
		}
	}
	return status, served
}

func (b *builder) describeBranch(tenant *catalog.Tenant, branch *catalog.Branch, progress api.BranchProgress, unserved string) api.BranchStatus {
	status := api.BranchStatus{
		Name: branch.Name, ID: branch.ID, Port: branch.Port, Primary: branch.Primary.Node, Term: branch.Term,
		Safekeepers: id.NodesOf(branch.Members), Ingested: progress.Ingested, Uploaded: b.State.Uploaded(branch),
	}
	if status.Parent = b.namedAncestor(branch); branch.Forked != 0 {
		status.Forked = branch.Forked.Time().UTC()
	}
	if tenant.Since != 0 {
		status.RestorableFrom = max(tenant.Since, b.Now.Add(-tenant.Retention), progress.Oldest).Time().UTC()
	}
	if branch.Reconfiguring() {
		status.WantedSafekeepers = id.NodesOf(branch.Wanted)
	}
	primary := b.primaryOf(branch)
	for _, member := range branch.Replicas() {
		if replica, known := b.replicas[branch.ID.Log()][member]; known {
			status.Replicas = append(status.Replicas, api.ReplicaStatus{Node: member.Node, End: replica.End, Floor: replica.Floor})
			if status.Commit = max(status.Commit, replica.Commit); replica.Promised > branch.Term {
				primary = api.PrimaryReport{Phase: api.TakingOver} // This node has yet to hear of a later term.
			}
		}
	}
	status.Commit, status.Applied, status.PendingRestart = max(status.Commit, primary.Commit), primary.Applied, primary.PendingRestart
	if len(primary.PendingRestart) > 0 {
		b.alert("%s needs a switchover for %s to take effect", tenant.BranchName(branch), strings.Join(primary.PendingRestart, ", "))
	}
	status.State, status.Problem = b.stateOf(tenant, branch, primary, unserved)
	status.Serving = status.State == "serving"
	return status
}

// namedAncestor passes over the ancestors that were deleted.
func (b *builder) namedAncestor(branch *catalog.Branch) string {
	for branch.Parent != 0 {
		if branch = b.State.Branch(branch.Tenant, branch.Parent); branch.Name != "" {
			return branch.Name
		}
	}
	return ""
}

func (b *builder) primaryOf(branch *catalog.Branch) api.PrimaryReport {
	if report := b.Reports[branch.Primary.Node]; report != nil {
		for _, primary := range report.Compute.Primaries {
			if primary.Branch == branch.ID && primary.Term == branch.Term {
				return primary
			}
		}
	}
	return api.PrimaryReport{}
}

func (b *builder) stateOf(tenant *catalog.Tenant, branch *catalog.Branch, primary api.PrimaryReport, unserved string) (state, problem string) {
	if branch.Stage == catalog.Pending {
		return "pending", unserved
	}
	if len(branch.Members) == 0 {
		return "down", fmt.Sprintf("it waits for %d safekeepers", tenant.Safekeepers)
	}
	if missing := b.weigh(branch.ID.Log(), branch.Members); missing != "" {
		return "down", "its log " + missing
	}
	runs := func(node catalog.Node) bool {
		report := b.Reports[node.Name]
		return report != nil && report.Compute.Fault == "" && report.Identity.Runs(tenant.PostgresVersion, branch.Libraries)
	}
	switch {
	case branch.Importing():
		return "importing", primary.Cause
	case branch.Duty == api.Fence || branch.TermDuty == api.Fence:
		return "restoring", ""
	case branch.Resigning != "" || branch.TermDuty != api.Serve:
		return "switching over", ""
	case primary.Phase == api.Ended:
		return "down", primary.Cause
	case primary.Phase == 0 && !slices.ContainsFunc(b.State.Nodes, runs):
		return "down", fmt.Sprintf("no working node has PostgreSQL %d with the libraries [%s]", tenant.PostgresVersion, strings.Join(branch.Libraries, " "))
	case primary.Phase == 0 && branch.Primary.Node != "" && b.Reports[branch.Primary.Node] == nil:
		return "down", fmt.Sprintf("its primary %s does not answer", branch.Primary.Node)
	case primary.Phase <= api.TakingOver:
		return "taking over", ""
	case unserved != "":
		return "down", unserved
	case primary.Phase == api.Recovering:
		return "recovering", ""
	}
	return "serving", ""
}
