// Package journal stores all the replicas of one safekeeper. Their entries share one ring of
// segment files, so one flush serves them all, and their promises are in a checkpoint beside it.
//
// A Journal's methods change memory only, and are for one goroutine. Disk is touched by Open, by
// Flush.Run, of which one runs at a time, and by Read.Run.
//
// Invariants:
//
//  1. A flush stores its frames, then its checkpoint, and only then gives up old segments.
//  2. Frames are staged only into space that is already reserved.
//  3. A bad frame is a torn write only if nothing says that its flush completed. Otherwise it is
//     damage, and leaves a hole or marks logs as Repairing.
package journal

import (
	"cmp"
	"fmt"
	"slices"

	"holdfast/internal/codec"
	"holdfast/internal/disk"
	"holdfast/internal/id"
)

// Journal is an open directory of replicas.
type Journal struct {
	disk        id.Disk
	ring        ring
	checkpoints checkpointFiles
	sequence    uint64
	logs        []*Log // by number

	// Offsets in the ring: start <= durable <= stagedAt <= capacity.
	start, durable, stagedAt, capacity int64
	staged, spare                      []byte
	checkpointDue                      bool
	// unsealed says that nothing on disk shows that the last entries' flush completed.
	unsealed, stagedEntries bool
	// shortfall is the size of the largest frame that found no room since the last reservation.
	shortfall int64
	full      bool
}

// headroomSegments are reserved ahead, for what arrives during one flush. One more is kept for
// what lets a full cluster heal.
const headroomSegments = 3

// Disk returns the identity that the directory got when it was empty.
func (j *Journal) Disk() id.Disk { return j.disk }

// Logs returns the replicas in order. The caller must not change the slice.
func (j *Journal) Logs() []*Log { return j.logs }

func (j *Journal) findLog(number id.Log) (int, bool) {
	return slices.BinarySearchFunc(j.logs, number, func(l *Log, number id.Log) int { return cmp.Compare(l.Log, number) })
}

// Add starts storing a new, empty log.
func (j *Journal) Add(l *Log) {
	i, _ := j.findLog(l.Log)
	j.logs, j.checkpointDue = slices.Insert(j.logs, i, l), true
}

// Remove forgets a log, its promises too.
func (j *Journal) Remove(l *Log) {
	if i, found := j.findLog(l.Log); found {
		j.logs, j.checkpointDue = slices.Delete(j.logs, i, i+1), true
	}
}

// Checkpoint makes the next flush store every log's State, all at once.
func (j *Journal) Checkpoint() { j.checkpointDue = true }

func (j *Journal) tail() int64 { return j.stagedAt + int64(len(j.staged)) }

// HasRoom reports whether so many bytes of entries can be staged. Vital ones may use the reserve.
func (j *Journal) HasRoom(entries int, vital bool) bool {
	limit := j.capacity
	if !vital {
		limit -= j.ring.segmentSize
	}
	if j.tail()+frameSize(entries) <= limit {
		return true
	}
	j.shortfall = max(j.shortfall, frameSize(entries))
	return false
}

// Full reports whether the disk has no space, and what was reserved on it is nearly used up.
func (j *Journal) Full() bool {
	return j.full && j.capacity-j.tail() < j.ring.segmentSize*3/2+j.shortfall
}

// RetryReserving makes the next flush ask a full disk for space again.
func (j *Journal) RetryReserving() { j.full = false }

// Put stages entries, which belong at from, together with the log's End and Commit. There must be room.
func (j *Journal) Put(l *Log, from id.Position, entries []byte) {
	offset := j.tail()
	l.place(extent{from: from, frame: offset, length: uint32(len(entries))})
	l.recorded = l.Commit
	j.staged = frameHeader{
		checksum: codec.Checksum(entries), length: uint32(len(entries)), sealed: j.stagedAt,
		log: l.Log, from: from, end: l.End, commit: l.Commit, time: l.Time,
	}.appendTo(j.staged, j.disk, offset)
	j.staged = append(j.staged, entries...)
	j.staged = append(j.staged, make([]byte, -len(entries)&(frameAlignment-1))...)
	j.stagedEntries = j.stagedEntries || len(entries) > 0
}

// Unsealed reports whether damage to the last entries would look like a torn write. Any later flush
// ends that.
func (j *Journal) Unsealed() bool { return j.unsealed }

// Dirty reports whether anything has changed since the last flush began.
func (j *Journal) Dirty() bool { return len(j.staged) > 0 || j.checkpointDue }

func (j *Journal) wantedCapacity() int64 {
	return j.tail() + j.shortfall + (headroomSegments+1)*j.ring.segmentSize
}

// Flush is the disk work that makes a journal's changes durable.
type Flush struct {
	journal            *Journal
	frames, checkpoint []byte
	at, release        int64
	reserve            int64
	entries, full      bool
	err                error
}

// BeginFlush takes all changes so far. It returns nil if there is nothing to do.
func (j *Journal) BeginFlush() *Flush {
	wanted := j.wantedCapacity()
	if j.full {
		wanted = 0
	}
	if !j.Dirty() && wanted <= j.capacity {
		return nil
	}
	flush := &Flush{journal: j, frames: j.staged, at: j.stagedAt, reserve: wanted, entries: j.stagedEntries}
	j.stagedAt, j.staged, j.spare, j.stagedEntries = j.tail(), j.spare, nil, false
	if j.checkpointDue {
		flush.checkpoint, flush.release = j.sealCheckpoint(), j.start
	}
	return flush
}

func (j *Journal) sealCheckpoint() []byte {
	j.sequence++
	j.checkpointDue = false
	saved := checkpoint{Disk: j.disk, Sequence: j.sequence, SegmentSize: j.ring.segmentSize, Start: j.start, Tail: j.stagedAt}
	for _, l := range j.logs {
		saved.Replicas, l.recorded = append(saved.Replicas, l.State), l.Commit
	}
	return checkpointFormat.Seal(saved)
}

// Run does the flush's writing, and may block.
func (f *Flush) Run() {
	ring := &f.journal.ring
	if f.err = ring.write(f.frames, f.at); f.err == nil && f.checkpoint != nil {
		f.err = f.journal.checkpoints.write(f.checkpoint, ring.segmentSize/16)
	}
	if f.err != nil {
		return
	}
	if f.checkpoint != nil {
		f.err = ring.release(f.release)
	}
	if f.err == nil {
		f.err = ring.reserve(f.reserve)
	}
	if disk.IsFull(f.err) {
		f.err, f.full = nil, true
	}
}

// EndFlush notes the result of Run. After an error the journal must be closed: the kernel may have
// dropped the writes, and would report a second attempt as a success.
func (j *Journal) EndFlush(f *Flush) error {
	if f.err != nil {
		return fmt.Errorf("flush the journal: %w", f.err)
	}
	j.durable, j.capacity, j.full = f.at+int64(len(f.frames)), j.ring.capacity, j.full || f.full
	if !j.full && j.wantedCapacity() <= j.capacity {
		j.shortfall = 0
	}
	if len(f.frames) > 0 || f.checkpoint != nil {
		j.unsealed = f.entries && f.checkpoint == nil
	}
	if int64(cap(f.frames)) <= j.ring.segmentSize/4 {
		j.spare = f.frames[:0]
	}
	return nil
}

// Tidy lets the next flush give up segments that no log uses. If a few old entries hold on to many
// more, it also returns where they are, to be read and Put again.
func (j *Journal) Tidy() (straggler *Log, from id.Position) {
	oldest, live := j.durable, int64(0)
	for _, l := range j.logs {
		live += int64(l.stored) + frameHeaderSize*int64(len(l.extents))
		for _, e := range l.extents {
			if e.frame < oldest {
				oldest, straggler, from = e.frame, l, e.from
			}
		}
	}
	if oldest/j.ring.segmentSize > j.start/j.ring.segmentSize {
		j.start, j.checkpointDue = oldest, true
	}
	if garbage := j.durable - oldest - live; garbage <= live+2*j.ring.segmentSize && (!j.full || garbage <= live) {
		return nil, 0
	}
	return straggler, from
}

// Close closes the files. Changes that were not flushed are lost.
func (j *Journal) Close() {
	j.ring.close()
	j.checkpoints.close()
}
