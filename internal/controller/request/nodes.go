package request

import (
	"fmt"
	"net"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/scheduler"
	"holdfast/internal/id"
)

// takerOfWork looks up a node to which work may be moved.
func (h handler) takerOfWork(name id.Node) (*catalog.Node, error) {
	node, err := h.state.FindNode(name)
	if err == nil && (node.State == api.Offline || node.Leaving()) {
		return nil, api.Refuse(api.Unfit, "node %s is offline or giving its work up", node.Name)
	}
	return node, err
}

func (h handler) migrateShard(r api.MigrateShard) error {
	tenant, err := h.state.FindTenant(r.Tenant)
	if err != nil {
		return err
	}
	shards := h.state.ShardsOf(tenant.ID)
	if r.Shard < 0 || r.Shard >= len(shards) {
		return api.Refuse(api.NotFound, "tenant %s has the shards 0 to %d", tenant.Name, len(shards)-1)
	}
	shard := shards[r.Shard]
	to := h.scheduler().Migration(&shard, true)
	if r.To != "" {
		if to, err = h.takerOfWork(r.To); err != nil {
			return err
		}
	}
	switch {
	case to == nil || !to.Has(api.PageserverRole):
		return api.Refuse(api.Unfit, "that takes another node with the role pageserver")
	case shard.Home() == to.Name:
		return nil
	case shard.Migrating() || shard.Attached.Node == "":
		return api.Refuse(api.Unfit, "shard %d of %s is already moving", r.Shard, tenant.Name)
	}
	// Balancing must not undo what an administrator asked for.
	shard.Avoid = shard.Attached.Node
	shard.MigrateTo(to.Name)
	h.record.Shards = []catalog.Shard{shard}
	return nil
}

func (h handler) addNode(r api.AddNode) error {
	if err := catalog.CheckName("node", string(r.Name)); err != nil {
		return err
	}
	if _, _, err := net.SplitHostPort(r.Address); err != nil {
		return api.Refuse(api.Invalid, "%.80q is not a host and a port", r.Address)
	}
	if existing := h.state.Node(r.Name); existing != nil && existing.Incarnation != 0 {
		return api.Refuse(api.Exists, "node %s is already in the cluster", r.Name)
	}
	h.record.Nodes = []catalog.Node{{Name: r.Name, Address: r.Address, State: api.Offline, Policy: api.Normal}}
	return nil
}

func (h handler) removeNode(r api.RemoveNode) error {
	node, err := h.state.FindNode(r.Name)
	if err != nil {
		return err
	}
	type need struct {
		role  api.Role
		count int
	}
	needs := []need{{api.ControllerRole, len(h.state.Voters)}}
	for i := range h.state.Tenants {
		needs = append(needs, need{api.SafekeeperRole, h.state.Tenants[i].Safekeepers}, need{api.PageserverRole, 1}, need{api.ComputeRole, 1})
	}
	for _, needed := range needs {
		if node.Has(needed.role) && h.count(func(other *catalog.Node) bool { return other != node && other.Has(needed.role) }) < needed.count {
			return api.Refuse(api.Unfit, "the cluster needs %d nodes with the role %s; add and start another before removing %s", needed.count, needed.role, node.Name)
		}
	}
	h.applyPolicy(*node, api.Removing)
	return nil
}

func (h handler) setPolicy(r api.SetPolicy) error {
	node, err := h.state.FindNode(r.Name)
	if err != nil {
		return err
	}
	load := scheduler.Loads(h.state).Load(node.Name)
	alone := func(role api.Role) bool {
		return h.count(func(other *catalog.Node) bool {
			return other != node && other.Has(role) && other.State != api.Offline && !other.Leaving()
		}) == 0
	}
	switch {
	case !slices.Contains([]api.Policy{api.Normal, api.Paused, api.Draining, api.Filling}, r.Policy):
		return api.Refuse(api.Invalid, "%.40q is not a policy", r.Policy)
	case r.Policy == api.Draining && (load.Attached > 0 && alone(api.PageserverRole) || load.Primaries > 0 && alone(api.ComputeRole)):
		return api.Refuse(api.Unfit, "no other node can take the work of %s", node.Name)
	case r.Policy == api.Filling && node.State == api.Offline:
		return api.Refuse(api.Unfit, "node %s is offline; start it first", node.Name)
	}
	for _, shard := range h.state.Shards {
		if r.Policy == api.Filling && shard.Avoid == node.Name {
			shard.Avoid = ""
			h.record.Shards = append(h.record.Shards, shard)
		}
	}
	h.applyPolicy(*node, r.Policy)
	return nil
}

func (h handler) applyPolicy(node catalog.Node, policy api.Policy) {
	node.Policy = policy
	node.Moves = scheduler.Loads(h.state).MovesLeft(&node)
	h.record.Nodes = []catalog.Node{node}
	h.record.Note(api.NodeChanged, string(node.Name), fmt.Sprintf("node %s is %s", node.Name, policy))
}
