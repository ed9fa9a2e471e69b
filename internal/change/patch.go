package change

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"holdfast/internal/codec"
)

// A patch is a sequence of runs, with little-endian integers:
//
//	+-------------+-------------+-------+
//	| offset (2B) | length (2B) | bytes |
//	+-------------+-------------+-------+
const runHeaderSize = 4

// AppendRun appends to patch a run that puts data at offset in the page.
func AppendRun(patch []byte, offset int, data []byte) []byte {
	patch = binary.LittleEndian.AppendUint16(patch, uint16(offset))
	patch = binary.LittleEndian.AppendUint16(patch, uint16(len(data)))
	return append(patch, data...)
}

// diff appends to patch the runs that turn the whole page before into after.
func diff(patch, before, after []byte) []byte {
	// Equal stretches are skipped a chunk at a time; runs are found a word at a time.
	const chunk, word = 256, 8
	differs := func(at int) bool {
		return binary.LittleEndian.Uint64(before[at:]) != binary.LittleEndian.Uint64(after[at:])
	}
	for at := 0; at < PageSize; {
		if at%chunk == 0 && bytes.Equal(before[at:at+chunk], after[at:at+chunk]) {
			at += chunk
			continue
		}
		start := at
		for at < PageSize && differs(at) {
			at += word
		}
		if at == start {
			at += word
			continue
		}
		patch = AppendRun(patch, start, after[start:at])
	}
	return patch
}

func applyRuns(page, patch []byte) error {
	for len(patch) > 0 {
		if len(patch) < runHeaderSize {
			return fmt.Errorf("%w: patch ends inside a run's header", codec.ErrDamaged)
		}
		offset, length := int(binary.LittleEndian.Uint16(patch)), int(binary.LittleEndian.Uint16(patch[2:]))
		patch = patch[runHeaderSize:]
		if length > len(patch) || offset+length > PageSize {
			return fmt.Errorf("%w: run of %d bytes at offset %d", codec.ErrDamaged, length, offset)
		}
		copy(page[offset:], patch[:length])
		patch = patch[length:]
	}
	return nil
}
