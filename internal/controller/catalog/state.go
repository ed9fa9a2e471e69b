// Package catalog defines what the controller has decided: nodes, tenants, shards, branches and
// recent events. It is stored as records in a log of its own, and the controller and every node's
// mirror get the same State by applying the same records.
//
// Tenant and branch numbers are never reused. Terms and generations only rise, and each is issued
// to one incarnation of one node. The slices inside a row are never changed, so rows may be copied
// freely.
package catalog

import (
	"cmp"
	"slices"
	"sort"

	"holdfast/internal/api"
	"holdfast/internal/id"
)

// State is the catalog at one position of its log. The zero State is the empty catalog. Pointers
// and slices that its methods return are valid until the next Apply.
type State struct {
	// Reign is zero until the first controller has committed.
	Reign Reign `cbor:"1,keyasint,omitzero"`
	// Voters are the members of the catalog's log, as the controller last noted them.
	Voters []id.Member `cbor:"2,keyasint,omitempty"`
	Epoch  id.Epoch    `cbor:"12,keyasint,omitempty"`
	// LastTenant and LastBranch are the highest numbers ever used.
	LastTenant id.Tenant `cbor:"3,keyasint,omitempty"`
	LastBranch id.Branch `cbor:"4,keyasint,omitempty"`

	// Each table is ordered by its key. Shards and branches are ordered by tenant first.
	Nodes    []Node   `cbor:"5,keyasint,omitempty"`
	Tenants  []Tenant `cbor:"6,keyasint,omitempty"`
	Shards   []Shard  `cbor:"7,keyasint,omitempty"`
	Branches []Branch `cbor:"8,keyasint,omitempty"`
	// Removed names the nodes that may not join again by themselves.
	Removed []id.Node `cbor:"9,keyasint,omitempty"`

	// Outcomes and Events hold the most recent, oldest first.
	Outcomes []Outcome   `cbor:"10,keyasint,omitempty"`
	Events   []api.Event `cbor:"11,keyasint,omitempty"`
}

// Clone returns a State that changes independently.
func (s *State) Clone() *State {
	clone := *s
	clone.Nodes, clone.Removed = slices.Clone(s.Nodes), slices.Clone(s.Removed)
	clone.Tenants = slices.Clone(s.Tenants)
	clone.Shards, clone.Branches = slices.Clone(s.Shards), slices.Clone(s.Branches)
	clone.Outcomes, clone.Events = slices.Clone(s.Outcomes), slices.Clone(s.Events)
	return &clone
}

func compareNodes(a, b Node) int     { return cmp.Compare(a.Name, b.Name) }
func compareTenants(a, b Tenant) int { return cmp.Compare(a.ID, b.ID) }
func compareShards(a, b Shard) int   { return a.ID.Compare(b.ID) }
func compareBranches(a, b Branch) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.ID, b.ID))
}

// span returns the run of an ordered table for which compare, of a row to the key, gives zero.
func span[Row any](table []Row, compare func(*Row) int) []Row {
	from := sort.Search(len(table), func(i int) bool { return compare(&table[i]) >= 0 })
	table = table[from:]
	return table[:sort.Search(len(table), func(i int) bool { return compare(&table[i]) > 0 })]
}

func find[Row any](table []Row, compare func(*Row) int) *Row {
	if at, found := sort.Find(len(table), func(i int) int { return -compare(&table[i]) }); found {
		return &table[at]
	}
	return nil
}

// Node returns a node, or nil.
func (s *State) Node(name id.Node) *Node {
	return find(s.Nodes, func(n *Node) int { return cmp.Compare(n.Name, name) })
}

// Tenant returns a tenant, or nil.
func (s *State) Tenant(tenant id.Tenant) *Tenant {
	return find(s.Tenants, func(t *Tenant) int { return cmp.Compare(t.ID, tenant) })
}

// Shard returns a shard, or nil.
func (s *State) Shard(shard id.Shard) *Shard {
	return find(s.Shards, func(row *Shard) int { return row.ID.Compare(shard) })
}

// ShardsOf returns a tenant's shards.
func (s *State) ShardsOf(tenant id.Tenant) []Shard {
	return span(s.Shards, func(row *Shard) int { return cmp.Compare(row.ID.Tenant, tenant) })
}

// BranchesOf returns a tenant's branches, parents before their children.
func (s *State) BranchesOf(tenant id.Tenant) []Branch {
	return span(s.Branches, func(row *Branch) int { return cmp.Compare(row.Tenant, tenant) })
}

// Branch returns one of a tenant's branches, or nil.
func (s *State) Branch(tenant id.Tenant, branch id.Branch) *Branch {
	return find(s.BranchesOf(tenant), func(row *Branch) int { return cmp.Compare(row.ID, branch) })
}

// Children returns the branches whose parent is the given one.
func (s *State) Children(parent *Branch) []*Branch {
	var children []*Branch
	siblings := s.BranchesOf(parent.Tenant)
	for i := range siblings {
		if siblings[i].Parent == parent.ID {
			children = append(children, &siblings[i])
		}
	}
	return children
}

// Recovering reports whether a branch is one that a recovery forked, and that does not exist yet.
func (s *State) Recovering(branch *Branch) bool {
	replaced := s.Branch(branch.Tenant, branch.Replaces)
	return branch.Stage == Pending && replaced != nil && replaced.Stage != Live
}

// Current reports whether holder is still its node's latest run.
func (s *State) Current(holder Holder) bool {
	node := s.Node(holder.Node)
	return node != nil && node.Incarnation == holder.Incarnation
}

// Uploaded returns the lowest validated position among a branch's shards (rule 6).
func (s *State) Uploaded(branch *Branch) id.Position {
	shards := s.ShardsOf(branch.Tenant)
	var lowest id.Position
	for i := range shards {
		if uploaded := shards[i].Uploaded(branch.ID).Position; i == 0 || uploaded < lowest {
			lowest = uploaded
		}
	}
	return max(lowest, branch.Origin)
}

// Outcome returns how a recent request ended.
func (s *State) Outcome(request uint64) (Outcome, bool) {
	at := slices.IndexFunc(s.Outcomes, func(o Outcome) bool { return o.Request == request })
	if at < 0 {
		return Outcome{}, false
	}
	return s.Outcomes[at], true
}

// EventsAfter returns a copy of the kept events whose sequence is above after.
func (s *State) EventsAfter(after uint64) []api.Event {
	from := sort.Search(len(s.Events), func(i int) bool { return s.Events[i].Sequence > after })
	return append([]api.Event{}, s.Events[from:]...)
}
