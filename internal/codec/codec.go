// Package codec turns structs into bytes and back, for messages and for stored metadata.
//
// Stored structs number their fields with `cbor:"N,keyasint"`, so that renaming one is harmless.
// Decoding checks that the input is whole before it allocates, so a false length costs nothing.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/fxamacker/cbor/v2"
)

// maxItems bounds an array or map: ten times the largest catalog that is tested.
const maxItems = 1 << 20

var (
	// Sorted keys make equal values encode equally, which a repeated upload and a replayed
	// simulation both rely on.
	encoding = must(cbor.EncOptions{Sort: cbor.SortBytewiseLexical, Time: cbor.TimeRFC3339Nano}.UserBufferEncMode())
	decoding = must(cbor.DecOptions{MaxArrayElements: maxItems, MaxMapPairs: maxItems, UTF8: cbor.UTF8DecodeInvalid}.DecMode())

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func must[Mode any](mode Mode, err error) Mode {
	if err != nil {
		panic(err)
	}
	return mode
}

// Append appends the encoding of value to buf. It panics on a type that has no encoding.
func Append[T any](buf []byte, value T) []byte {
	out := bytes.NewBuffer(buf)
	if err := encoding.MarshalToBuffer(value, out); err != nil {
		panic(fmt.Sprintf("encode %T: %v", value, err))
	}
	return out.Bytes()
}

// Decode fills the value that pointer refers to. The result shares no memory with data.
func Decode[Pointer any](data []byte, pointer Pointer) error {
	return decoding.Unmarshal(data, pointer)
}

// Checksum is the CRC-32C that guards every stored format.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// ErrDamaged marks bytes that fail their checksum or do not fit their format.
var ErrDamaged = errors.New("damaged")

// Format describes a stored struct, which is laid out as:
//
//	+----------+-----------+-------------+------------+------+
//	| crc (4B) | magic (4B)| version (2B)| length (4B)| CBOR |
//	+----------+-----------+-------------+------------+------+
//
// Integers are little-endian. Length counts the CBOR, and the checksum covers all that follows it.
type Format[T any] struct {
	Magic   string // four letters
	Version uint16
}

const formatHeaderSize = 14

// Seal returns the stored form of value.
func (f Format[T]) Seal(value T) []byte {
	sealed := Append(make([]byte, formatHeaderSize), value)
	copy(sealed[4:8], f.Magic)
	binary.LittleEndian.PutUint16(sealed[8:], f.Version)
	binary.LittleEndian.PutUint32(sealed[10:], uint32(len(sealed)-formatHeaderSize))
	binary.LittleEndian.PutUint32(sealed, Checksum(sealed[4:]))
	return sealed
}

// Open reads what Seal wrote, and ignores bytes after it.
func (f Format[T]) Open(sealed []byte) (T, error) {
	var value T
	if len(sealed) < formatHeaderSize || string(sealed[4:8]) != f.Magic {
		return value, fmt.Errorf("%w: no %s header", ErrDamaged, f.Magic)
	}
	end := formatHeaderSize + int64(binary.LittleEndian.Uint32(sealed[10:]))
	if end > int64(len(sealed)) || binary.LittleEndian.Uint32(sealed) != Checksum(sealed[4:end]) {
		return value, fmt.Errorf("%w: %s fails its checksum", ErrDamaged, f.Magic)
	}
	if version := binary.LittleEndian.Uint16(sealed[8:]); version != f.Version {
		return value, fmt.Errorf("%s has format version %d, but this release reads %d; run the release that wrote it", f.Magic, version, f.Version)
	}
	if err := Decode(sealed[formatHeaderSize:end], &value); err != nil {
		return value, fmt.Errorf("%w: %s: %w", ErrDamaged, f.Magic, err)
	}
	return value, nil
}
