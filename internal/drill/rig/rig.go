// Package rig is a scratch cluster of real processes with everything that can be done to it. The
// drill, the tests and the benchmarks all stand on it.
package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/netns"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
)

// Tenant is the name of the tenant that a rig starts with.
const Tenant = "app"

// Options shape a rig.
type Options struct {
	// Cluster needs no Dir or Port.
	Cluster devcluster.Options
	Tenant  api.CreateTenant
	// Namespaces puts each node in a network namespace, so that links can be cut.
	Namespaces bool
	// Faulty gives the nodes the clocks, disks and bucket of package faulty.
	Faulty bool
}

// Rig is a running cluster with one tenant.
type Rig struct {
	*devcluster.Cluster
	Network *netns.Network
	// URL is the tenant's.
	URL     string
	scratch string
	kept    bool
	hosts   map[id.Node]int
}

// Start makes a cluster in a new temporary directory, and returns once its tenant serves.
func Start(ctx context.Context, options Options) (_ *Rig, err error) {
	r := &Rig{hosts: map[id.Node]int{}}
	if r.scratch, err = os.MkdirTemp("", "holdfast-rig-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if err := r.open(ctx, options); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if err := r.StartAll(); err != nil {
		return nil, err
	}
	if _, err := r.AwaitNodes(ctx); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, r.LogTails())
	}
	options.Tenant.Name = Tenant
	if err := r.Admin().CreateTenant(ctx, options.Tenant); err != nil {
		return nil, err
	}
	if _, err := r.AwaitHealthy(ctx); err != nil {
		return nil, err
	}
	r.URL, err = r.Admin().URL(ctx, Tenant, admin.URLOptions{})
	return r, err
}

func (r *Rig) open(ctx context.Context, options Options) (err error) {
	cluster := options.Cluster
	cluster.Dir, cluster.Nodes = filepath.Join(r.scratch, "cluster"), slices.Clone(cluster.Nodes)
	if cluster.Nodes == nil {
		cluster.Nodes = devcluster.Identical(3)
	}
	if options.Namespaces {
		if r.Network, err = netns.New(len(cluster.Nodes)); err != nil {
			return err
		}
		for i := range cluster.Nodes {
			cluster.Nodes[i].Host, r.hosts[cluster.Nodes[i].Name] = r.Network.Address(i+1), i+1
		}
	}
	cluster.Launcher = func(name id.Node) (launcher []string) {
		if r.Network != nil {
			launcher = r.Network.Launcher(r.hosts[name])
		}
		if options.Faulty {
			launcher = append(launcher, "env", faulty.Variable+"="+r.faultFile(name))
		}
		return launcher
	}
	cluster.Env = append(slices.Clip(cluster.Env), "AWS_EC2_METADATA_DISABLED=true")
	if cluster.Port, err = devcluster.FreePort(); err != nil {
		return err
	}
	r.Cluster, err = devcluster.Open(ctx, cluster)
	return err
}

// Keep makes Close leave the nodes' logs and data, and returns where they are.
func (r *Rig) Keep() string {
	r.kept = true
	return r.scratch
}

// Close kills the cluster and removes all of it. Its clients must have stopped.
func (r *Rig) Close() (err error) {
	if r.Cluster != nil {
		r.KillAll()
		err = r.Cluster.Close()
	}
	if r.Network != nil {
		err = errors.Join(err, r.Network.Close())
	}
	if err != nil {
		return fmt.Errorf("%w; left %s behind", err, r.scratch)
	}
	if r.kept {
		return nil
	}
	return os.RemoveAll(r.scratch)
}

// KillAll kills the nodes that are running, all at one moment.
func (r *Rig) KillAll() {
	for _, action := range []func(id.Node) error{r.Freeze, r.Kill} {
		for _, name := range r.Names() {
			_ = action(name) // It may be dead already.
		}
	}
}

// Patience is how long anything may take before it counts as needing a person.
const Patience = 2 * time.Minute

// Roles says which nodes do the tenant's work.
type Roles struct {
	Controller, Primary, Attached id.Node
	Term                          id.Term
	Generation                    id.Generation
}

// RolesOf reads a status. The pageserver is that of shard 0.
func RolesOf(status api.Status) Roles {
	branch, _ := admin.FindBranch(status, Tenant)
	roles := Roles{Controller: status.Controller, Primary: branch.Primary, Term: branch.Term}
	if tenant, found := admin.FindTenant(status, Tenant); found {
		roles.Attached, roles.Generation = tenant.Shards[0].Attached, tenant.Shards[0].Generation
	}
	return roles
}

// caughtUp is how far behind a replica may be, under load, and still count as healthy.
const caughtUp = 8 << 20

// Healthy reports whether the cluster is whole, and could take any one fault.
func Healthy(status api.Status) bool {
	if !status.Serving || len(status.Problems) > 0 || status.Tolerates < len(status.Voters)/2 {
		return false
	}
	for _, node := range status.Nodes {
		if node.State != api.Active || !node.Answered || len(node.Faults) > 0 {
			return false
		}
	}
	for _, tenant := range status.Tenants {
		if slices.ContainsFunc(tenant.Shards, func(shard api.ShardStatus) bool { return !shard.Ready || shard.MigratingTo != "" }) {
			return false
		}
		for _, branch := range tenant.Branches {
			lags := func(replica api.ReplicaStatus) bool { return branch.Behind(replica.End) > caughtUp }
			if branch.RestorableFrom.IsZero() || len(branch.WantedSafekeepers) > 0 || slices.ContainsFunc(branch.Replicas, lags) {
				return false
			}
		}
	}
	return true
}

// Await waits, within Patience, for a status that meets a condition.
func (r *Rig) Await(ctx context.Context, condition func(api.Status) bool) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	status, err := r.Admin().Await(ctx, condition)
	if errors.Is(err, context.DeadlineExceeded) {
		text, _ := json.Marshal(status)
		err = fmt.Errorf("%w\nlast status: %.3000s\n%s", err, text, r.LogTails())
	}
	return status, err
}

// AwaitHealthy waits until the cluster is whole.
func (r *Rig) AwaitHealthy(ctx context.Context) (Roles, error) {
	status, err := r.Await(ctx, Healthy)
	return RolesOf(status), err
}

// AwaitApart waits until the cluster is whole and its primary, pageserver and controller are on three nodes.
func (r *Rig) AwaitApart(ctx context.Context) (Roles, error) {
	status, err := r.Await(ctx, func(status api.Status) bool {
		roles := RolesOf(status)
		return Healthy(status) && roles.Primary != roles.Attached && roles.Primary != roles.Controller && roles.Attached != roles.Controller
	})
	return RolesOf(status), err
}

// LogTails returns the end of every node's log.
func (r *Rig) LogTails() string {
	var tails strings.Builder
	for _, name := range r.Names() {
		log, _ := os.ReadFile(r.LogPath(name))
		lines := strings.SplitAfter(string(log), "\n")
		fmt.Fprintf(&tails, "--- %s\n%s", name, strings.Join(lines[max(len(lines)-30, 0):], ""))
	}
	return tails.String()
}

func (r *Rig) faultFile(name id.Node) string { return filepath.Join(r.scratch, string(name)+".faults") }

// SetFaults replaces the faults of some nodes, or without any named, of all.
func (r *Rig) SetFaults(faults faulty.Faults, names ...id.Node) (err error) {
	if len(names) == 0 {
		names = r.Names()
	}
	for _, name := range names {
		err = errors.Join(err, faulty.Set(r.faultFile(name), faults))
	}
	return err
}

// Cut loses all that one node sends to another.
func (r *Rig) Cut(from, to id.Node) error { return r.Network.Cut(r.hosts[from], r.hosts[to]) }

// Isolate cuts a node off from the others. Clients still reach all of them.
func (r *Rig) Isolate(name id.Node) (err error) {
	for _, other := range r.Others(name) {
		err = errors.Join(err, r.Cut(name, other), r.Cut(other, name))
	}
	return err
}

// Others returns the nodes apart from some.
func (r *Rig) Others(names ...id.Node) []id.Node {
	return slices.DeleteFunc(r.Names(), func(name id.Node) bool { return slices.Contains(names, name) })
}

var urlHosts = regexp.MustCompile(`@[^/]*(:\d+)/`)

// Through returns the tenant's URL with only one node's endpoint.
func (r *Rig) Through(name id.Node) string {
	config, _ := r.Config(name) // An unknown node gives a URL that leads nowhere.
	return urlHosts.ReplaceAllString(r.URL, "@"+config.Host()+"$1/")
}
