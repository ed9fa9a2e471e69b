// Package id defines the identifiers and counters that the parts of Holdfast exchange. Each is a
// distinct type, so that one cannot be passed for another. Numbers are never reused.
package id

import (
	"cmp"
	"fmt"
	"slices"
)

// Node is a node's name, which its certificate also carries.
type Node string

// Incarnation tells one run of a process from every other. It is drawn at random.
type Incarnation uint64

// Disk identifies a safekeeper's storage. An emptied disk gets a new identity.
type Disk uint64

// Member is one replica of a log: a disk, and the node at which to reach it.
type Member struct {
	Node Node `cbor:"1,keyasint" json:"node"`
	Disk Disk `cbor:"2,keyasint" json:"disk,string"`
}

// NodesOf returns the nodes at which members are reached.
func NodesOf(members []Member) []Node {
	nodes := make([]Node, len(members))
	for i, member := range members {
		nodes[i] = member.Node
	}
	return nodes
}

// Tenant numbers a PostgreSQL cluster with its branches, from 1.
type Tenant uint64

// Branch numbers a volume and its log, from 1 and across all tenants.
type Branch uint64

// Log returns the log that holds the branch's changes.
func (b Branch) Log() Log { return Log(b) }

// Log numbers a replicated log: the catalog's or a branch's.
type Log uint64

// CatalogLog is the log that holds the catalog.
const CatalogLog Log = 0

// Position is a byte offset in a log, always at the edge of an entry. "At position X" means with
// every entry that ends at or before X applied. A branch's log starts at the position where it
// left its parent, so positions compare along a line of ancestors.
type Position uint64

// Term numbers the writers of one log, from 1.
type Term uint64

// Generation numbers the attachments of one shard, from 1.
type Generation uint64

// Epoch counts how often a cluster has been recovered from its bucket. It is the upper half of every
// generation, tenant and branch number, so survivors of an earlier epoch never use a later one's.
type Epoch uint32

// Base returns the number after which the epoch's own numbers begin.
func (e Epoch) Base() uint64 { return uint64(e) << 32 }

// Epoch returns the epoch that issued the generation.
func (g Generation) Epoch() Epoch { return Epoch(g >> 32) }

// Shard is one of the Count parts over which a tenant's pages are striped.
type Shard struct {
	Tenant Tenant `cbor:"1,keyasint" json:"tenant"`
	Index  uint16 `cbor:"2,keyasint" json:"index"`
	Count  uint16 `cbor:"3,keyasint" json:"count"`
}

func (s Shard) String() string { return fmt.Sprintf("%d-%dof%d", s.Tenant, s.Index, s.Count) }

// Compare orders shards by tenant, then index.
func (s Shard) Compare(other Shard) int {
	return cmp.Or(cmp.Compare(s.Tenant, other.Tenant), cmp.Compare(s.Index, other.Index))
}

// File numbers a file in a volume.
type File uint64

// Block numbers a page in a file.
type Block uint32

// Page is the key of one page of a volume.
type Page struct {
	File  File  `cbor:"1,keyasint"`
	Block Block `cbor:"2,keyasint"`
}

func (p Page) String() string { return fmt.Sprintf("%d:%d", p.File, p.Block) }

// Compare orders pages by file, then block.
func (p Page) Compare(other Page) int {
	if p.File != other.File {
		return cmp.Compare(p.File, other.File)
	}
	return cmp.Compare(p.Block, other.Block)
}

// SameMembers compares two configurations, in any order.
func SameMembers(a, b []Member) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(member Member) bool { return !slices.Contains(b, member) })
}
