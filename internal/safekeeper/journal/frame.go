package journal

import (
	"encoding/binary"

	"holdfast/internal/codec"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
)

// The ring holds frames, each padded to a multiple of 8 bytes, with little-endian integers:
//
//	+-----------+----------+------------------+-------------+---------------+
//	| mark (8B) | crc (4B) | entries crc (4B) | length (4B) | unsealed (4B) |
//	+-----------+---+------+----+----------+--+----------+--+--------+------+--+
//	| log (8B)      | from (8B) | end (8B) | commit (8B) | time (8B) | entries |
//	+---------------+-----------+----------+-------------+-----------+---------+
//
// A frame puts entries at a position of a log, and says where that log ends afterwards; so one kind
// serves to append, to repair and to move. The mark is the frame's offset mixed with the disk's
// identity: it finds the next frame after damage, and tells it from a reused file's old contents.
// Unsealed counts back to where the frame's flush began. All before that was already durable.
const (
	frameHeaderSize = 64
	frameAlignment  = 8
	maxFrameEntries = 2 * redolog.MaxPayload
)

type frameHeader struct {
	checksum, length  uint32
	sealed            int64
	log               id.Log
	from, end, commit id.Position
	time              timing.Stamp
}

// frameSize returns the space that storing so many bytes of entries takes.
func frameSize(entries int) int64 {
	return frameHeaderSize + int64(entries+frameAlignment-1)&^(frameAlignment-1)
}

func mark(disk id.Disk, offset int64) uint64 { return uint64(disk) ^ uint64(offset) }

func (h frameHeader) appendTo(buf []byte, disk id.Disk, offset int64) []byte {
	start := len(buf)
	buf = binary.LittleEndian.AppendUint64(buf, mark(disk, offset))
	for _, field := range [...]uint32{0, h.checksum, h.length, uint32(offset - h.sealed)} {
		buf = binary.LittleEndian.AppendUint32(buf, field)
	}
	for _, field := range [...]uint64{uint64(h.log), uint64(h.from), uint64(h.end), uint64(h.commit), uint64(h.time)} {
		buf = binary.LittleEndian.AppendUint64(buf, field)
	}
	binary.LittleEndian.PutUint32(buf[start+8:], codec.Checksum(buf[start+12:]))
	return buf
}

// parseFrameHeader reports whether data starts with the header of a frame written at offset.
func parseFrameHeader(data []byte, disk id.Disk, offset int64) (frameHeader, bool) {
	if len(data) < frameHeaderSize || binary.LittleEndian.Uint64(data) != mark(disk, offset) ||
		binary.LittleEndian.Uint32(data[8:]) != codec.Checksum(data[12:frameHeaderSize]) {
		return frameHeader{}, false
	}
	header := frameHeader{
		checksum: binary.LittleEndian.Uint32(data[12:]),
		length:   binary.LittleEndian.Uint32(data[16:]),
		sealed:   offset - int64(binary.LittleEndian.Uint32(data[20:])),
		log:      id.Log(binary.LittleEndian.Uint64(data[24:])),
		from:     id.Position(binary.LittleEndian.Uint64(data[32:])),
		end:      id.Position(binary.LittleEndian.Uint64(data[40:])),
		commit:   id.Position(binary.LittleEndian.Uint64(data[48:])),
		time:     timing.Stamp(binary.LittleEndian.Uint64(data[56:])),
	}
	return header, header.length <= maxFrameEntries
}
