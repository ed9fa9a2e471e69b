package catalog

import (
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/codec"
	"holdfast/internal/id"
)

const (
	// keptEvents is how many events the catalog holds.
	keptEvents = 1000
	// keptOutcomes is how many later requests may pass before a repeat is taken for a new one.
	keptOutcomes = 1000
)

// Record is one atomic change, and the payload of one entry in the catalog's log:
//
//	+-----+------+---+--------+----------------+
//	| crc | HCAT | 1 | length | Record as CBOR |    (codec.Format)
//	+-----+------+---+--------+----------------+
//
// It carries whole rows, so applying it takes no decisions.
type Record struct {
	// Snapshot replaces the whole catalog. The log is trimmed only to the start of such a record.
	Snapshot *State `cbor:"1,keyasint,omitempty"`

	Reign  Reign       `cbor:"2,keyasint,omitzero"`
	Voters []id.Member `cbor:"3,keyasint,omitempty"`

	// These rows are inserted, or replace those with the same key.
	Nodes    []Node   `cbor:"4,keyasint,omitempty"`
	Tenants  []Tenant `cbor:"5,keyasint,omitempty"`
	Shards   []Shard  `cbor:"6,keyasint,omitempty"`
	Branches []Branch `cbor:"7,keyasint,omitempty"`

	DropNodes []id.Node `cbor:"8,keyasint,omitempty"`
	// DropTenants drops their shards too.
	DropTenants  []id.Tenant `cbor:"9,keyasint,omitempty"`
	DropBranches []id.Branch `cbor:"10,keyasint,omitempty"`

	Outcomes []Outcome `cbor:"11,keyasint,omitempty"`
	// Events get their sequence numbers when they are applied.
	Events []api.Event `cbor:"12,keyasint,omitempty"`
}

var recordFormat = codec.Format[Record]{Magic: "HCAT", Version: 1}

// Note adds an event. The controller gives it its time.
func (r *Record) Note(kind api.EventKind, subject, message string) {
	r.Events = append(r.Events, api.Event{Kind: kind, Subject: subject, Message: message})
}

// DeleteTenant ends a tenant's branches, and has its shards freed.
func (r *Record) DeleteTenant(state *State, tenant Tenant) {
	tenant.Deleted, tenant.Password = true, ""
	r.Tenants = append(r.Tenants, tenant)
	for _, branch := range state.BranchesOf(tenant.ID) {
		r.DropBranches = append(r.DropBranches, branch.ID)
	}
}

// Encode returns the record's stored form.
func (r *Record) Encode() []byte { return recordFormat.Seal(*r) }

// Decode reads what Encode wrote.
func Decode(payload []byte) (Record, error) { return recordFormat.Open(payload) }

// Empty reports whether the record changes nothing.
func (r *Record) Empty() bool {
	rows := len(r.Voters) + len(r.Nodes) + len(r.Tenants) + len(r.Shards) + len(r.Branches) +
		len(r.DropNodes) + len(r.DropTenants) + len(r.DropBranches) + len(r.Outcomes) + len(r.Events)
	return rows == 0 && r.Snapshot == nil && r.Reign == Reign{}
}

// Apply makes the record's change.
func (s *State) Apply(record *Record) {
	if record.Snapshot != nil {
		*s = *record.Snapshot.Clone()
	}
	if record.Reign != (Reign{}) {
		s.Reign = record.Reign
	}
	if len(record.Voters) > 0 {
		s.Voters = record.Voters
	}
	for _, node := range record.Nodes {
		s.Nodes = put(s.Nodes, node, compareNodes)
		s.Removed = drop(s.Removed, []id.Node{node.Name}, func(name *id.Node) id.Node { return *name })
	}
	for _, tenant := range record.Tenants {
		s.Tenants = put(s.Tenants, tenant, compareTenants)
		s.LastTenant = max(s.LastTenant, tenant.ID)
	}
	for _, shard := range record.Shards {
		s.Shards = put(s.Shards, shard, compareShards)
	}
	for _, branch := range record.Branches {
		s.Branches = put(s.Branches, branch, compareBranches)
		s.LastBranch = max(s.LastBranch, branch.ID)
	}

	s.Nodes = drop(s.Nodes, record.DropNodes, func(n *Node) id.Node { return n.Name })
	s.Removed = append(s.Removed, record.DropNodes...)
	s.Tenants = drop(s.Tenants, record.DropTenants, func(t *Tenant) id.Tenant { return t.ID })
	s.Shards = drop(s.Shards, record.DropTenants, func(row *Shard) id.Tenant { return row.ID.Tenant })
	s.Branches = drop(s.Branches, record.DropBranches, func(b *Branch) id.Branch { return b.ID })

	s.Outcomes = keepLast(append(s.Outcomes, record.Outcomes...), keptOutcomes)
	for _, event := range record.Events {
		event.Sequence = 1
		if len(s.Events) > 0 {
			event.Sequence = s.Events[len(s.Events)-1].Sequence + 1
		}
		s.Events = keepLast(append(s.Events, event), keptEvents)
	}
}

func put[Row any](table []Row, row Row, compare func(a, b Row) int) []Row {
	at, found := slices.BinarySearchFunc(table, row, compare)
	if !found {
		return slices.Insert(table, at, row)
	}
	table[at] = row
	return table
}

func drop[Row any, Key comparable](table []Row, keys []Key, key func(*Row) Key) []Row {
	if len(keys) == 0 {
		return table
	}
	kept := table[:0]
	for i := range table {
		if !slices.Contains(keys, key(&table[i])) {
			kept = append(kept, table[i])
		}
	}
	clear(table[len(kept):])
	return kept
}

func keepLast[Item any](items []Item, limit int) []Item { return items[max(0, len(items)-limit):] }
