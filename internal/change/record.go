// Package change defines the records that change a volume's pages, how they are laid out in a log
// entry, and which shard each belongs to. A page that no record has written reads as zeros.
package change

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"

	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// PageSize is the size of every page.
const PageSize = 8192

// Namespace is the file whose pages hold the volume's names, modes and sizes. It lives on shard 0.
const Namespace id.File = 0

// Kind says what a record does.
type Kind uint8

const (
	// Whole replaces a page with Data followed by zeros.
	Whole Kind = 1 + iota
	// Patch overwrites runs of a page's bytes; Data is built with AppendRun.
	Patch
	// Drop turns the blocks from Page.Block up to, but not including, End back into zeros.
	Drop
	// Packed replaces a page with Data, which is the whole page compressed with S2.
	Packed
)

// EndOfFile is the End of a Drop that takes the rest of a file.
const EndOfFile id.Block = math.MaxUint32

// Record is one change. The records of one log entry apply in order, and atomically.
//
//	+-----------+----------------+-----------------+-------------------------+------+
//	| kind (1B) | file (uvarint) | block (uvarint) | length or end (uvarint) | data |
//	+-----------+----------------+-----------------+-------------------------+------+
type Record struct {
	Kind Kind
	Page id.Page
	End  id.Block
	Data []byte
}

// AppendTo appends the record to an entry's payload.
func (r Record) AppendTo(payload []byte) []byte {
	payload = append(payload, byte(r.Kind))
	payload = binary.AppendUvarint(payload, uint64(r.Page.File))
	payload = binary.AppendUvarint(payload, uint64(r.Page.Block))
	if r.Kind == Drop {
		return binary.AppendUvarint(payload, uint64(r.End))
	}
	return append(binary.AppendUvarint(payload, uint64(len(r.Data))), r.Data...)
}

// Records iterates over an entry's payload, and ends after an error. Data aliases the payload.
func Records(payload []byte) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for len(payload) > 0 {
			record, rest, err := cut(payload)
			if !yield(record, err) || err != nil {
				return
			}
			payload = rest
		}
	}
}

func cut(payload []byte) (Record, []byte, error) {
	kind, rest := Kind(payload[0]), payload[1:]
	var fields [3]uint64
	for i := range fields {
		value, size := binary.Uvarint(rest)
		if size <= 0 || (i > 0 && value > math.MaxUint32) {
			return Record{}, nil, fmt.Errorf("%w: record header", codec.ErrDamaged)
		}
		fields[i], rest = value, rest[size:]
	}
	record := Record{Kind: kind, Page: id.Page{File: id.File(fields[0]), Block: id.Block(fields[1])}}
	switch length := fields[2]; {
	case kind == Drop:
		record.End = id.Block(length)
		return record, rest, nil
	case length <= uint64(len(rest)) && (kind == Patch || kind == Packed || kind == Whole && length <= PageSize):
		record.Data = rest[:length:length]
		return record, rest[length:], nil
	default:
		return Record{}, nil, fmt.Errorf("%w: record of kind %d and length %d for page %v", codec.ErrDamaged, kind, length, record.Page)
	}
}

// Apply changes page, which has PageSize bytes and is one that the record covers.
func (r Record) Apply(page []byte) error {
	switch r.Kind {
	case Patch:
		return applyRuns(page, r.Data)
	case Packed:
		return unpack(page, r.Data)
	}
	clear(page[copy(page, r.Data):])
	return nil
}

// Rebuild fills a buffer for each of pages. For one page after the other, the payload has a record
// that replaces it, and then any patches.
func Rebuild(payload []byte, pages []id.Page, into [][]byte) error {
	i := -1
	for record, err := range Records(payload) {
		if err != nil {
			return err
		}
		if record.Kind != Patch {
			i++
		}
		if i < 0 || i >= len(pages) || record.Page != pages[i] || record.Kind == Drop {
			return fmt.Errorf("%w: a record for page %v is out of place", codec.ErrDamaged, record.Page)
		}
		if err := record.Apply(into[i]); err != nil {
			return err
		}
	}
	if i+1 < len(pages) {
		return fmt.Errorf("%w: no record for page %v", codec.ErrDamaged, pages[i+1])
	}
	return nil
}
