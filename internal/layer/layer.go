// Package layer keeps the history of a branch's pages in immutable files, and rebuilds a page at
// any position from them.
//
// Records gather in a Memtable, which is written out as a Run. A run holds all that happened
// between two positions, sorted by page and split into layers. Merging neighbouring runs bounds
// the work of a read, and forgets the versions that no retained position can see.
//
// Invariants:
//  1. A branch's runs are in order of position and do not overlap.
//  2. At one position, drops apply before versions, and a page's versions apply in stored order.
//  3. Whatever was collected, every page is exact at the end of every run.
//  4. An Info holds its directory's checksum and the directory holds each block's, so neither
//     damage nor another layer of the same name can be taken for the layer.
package layer

import (
	"cmp"
	"fmt"
	"math"

	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// Name identifies a layer within its shard.
type Name struct {
	_          struct{} `cbor:",toarray"`
	Generation id.Generation
	Number     uint64
}

func (n Name) String() string { return fmt.Sprintf("%016x-%016x", uint64(n.Generation), n.Number) }

// Compare orders names by generation, then number.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Generation, other.Generation), cmp.Compare(n.Number, other.Number))
}

// ParseName is the inverse of String.
func ParseName(text string) (Name, bool) {
	var n Name
	_, err := fmt.Sscanf(text, "%16x-%16x", &n.Generation, &n.Number)
	return n, err == nil && n.String() == text
}

// Key orders the versions in a run.
type Key struct {
	_        struct{} `cbor:",toarray"`
	File     id.File
	Block    id.Block
	Position id.Position
}

// lastKey is both bounds of a layer that holds only drops.
var lastKey = Key{File: math.MaxUint64, Block: math.MaxUint32, Position: math.MaxUint64}

func keyOf(page id.Page, position id.Position) Key {
	return Key{File: page.File, Block: page.Block, Position: position}
}

func (k Key) page() id.Page { return id.Page{File: k.File, Block: k.Block} }

func (k Key) after(other Key) bool {
	if k.page() != other.page() {
		return k.page().Compare(other.page()) > 0
	}
	return k.Position > other.Position
}

// Info describes a layer.
type Info struct {
	Name  Name  `cbor:"1,keyasint"`
	Size  int64 `cbor:"2,keyasint"`
	First Key   `cbor:"3,keyasint"`
	Last  Key   `cbor:"4,keyasint"`
	// Oldest is at or before every version's position.
	Oldest id.Position `cbor:"5,keyasint"`
	// Image says that each page has one version, which is whole. Any other layer is a delta layer.
	Image           bool   `cbor:"6,keyasint,omitempty"`
	DirectoryOffset int64  `cbor:"7,keyasint"`
	DirectorySum    uint32 `cbor:"8,keyasint"`
}

// Run holds a branch's changes after Start, up to End.
type Run struct {
	Start id.Position `cbor:"1,keyasint"`
	End   id.Position `cbor:"2,keyasint"`
	// Time is when the log reached End.
	Time timing.Stamp `cbor:"3,keyasint"`
	// Layers are in key order.
	Layers []Info `cbor:"4,keyasint"`
	// HasDrops says that the last layer's directory lists the drops of the whole run.
	HasDrops bool `cbor:"5,keyasint,omitempty"`
	// Collected says that the run holds only what is visible at its end and at a number of Pins.
	Collected bool `cbor:"6,keyasint,omitempty"`
	Pins      int  `cbor:"7,keyasint,omitempty"`
}

// Size is the number of bytes that the run's layers take.
func (r Run) Size() int64 {
	var size int64
	for i := range r.Layers {
		size += r.Layers[i].Size
	}
	return size
}
