package journal

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"holdfast/internal/disk"
)

const (
	segmentSuffix = ".segment"
	// maxSegments is how many segments may exist before released ones are removed, not reused. A
	// reused file flushes faster than a new one, whose blocks the file system has yet to mark written.
	maxSegments = 16
	// blockSize is the unit in which file systems read and write.
	blockSize = 4 << 10
)

// ring is one endless stream of bytes, kept in files of equal size that are named by their number.
// One goroutine changes it while any number read.
type ring struct {
	dir         disk.Dir
	segmentSize int64
	// capacity is the offset up to which space is reserved.
	capacity int64

	mu       sync.RWMutex
	segments map[int64]disk.File
}

func segmentName(number int64) string { return fmt.Sprintf("%016x%s", number, segmentSuffix) }

func segmentNumber(name string) (int64, bool) {
	digits, isSegment := strings.CutSuffix(name, segmentSuffix)
	number, err := strconv.ParseUint(digits, 16, 32)
	return int64(number), isSegment && err == nil
}

func (r *ring) open(names []string) error {
	r.segments = map[int64]disk.File{}
	for _, name := range names {
		if number, ok := segmentNumber(name); ok {
			file, err := r.dir.Open(name)
			if err != nil {
				return err
			}
			r.segments[number] = file
		}
	}
	return nil
}

func (r *ring) numbers() []int64 { return slices.Sorted(maps.Keys(r.segments)) }

// block is blockSize, or less in the tiny segments of a simulation.
func (r *ring) block() int64 { return min(blockSize, r.segmentSize/8) }

// end is the offset after the last segment.
func (r *ring) end() int64 {
	if len(r.segments) == 0 {
		return 0
	}
	return (slices.Max(r.numbers()) + 1) * r.segmentSize
}

// each calls visit for the parts of p, placed at offset, that fall in each segment.
func (r *ring) each(p []byte, offset int64, visit func(file disk.File, part []byte, at int64) error) error {
	for len(p) > 0 {
		at := offset % r.segmentSize
		n := min(int64(len(p)), r.segmentSize-at)
		r.mu.RLock()
		file := r.segments[offset/r.segmentSize]
		r.mu.RUnlock()
		if err := visit(file, p[:n], at); err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// read fills p. What is missing reads as zeros, and so fails its checksum like any other damage.
func (r *ring) read(p []byte, offset int64) error {
	return r.each(p, offset, func(file disk.File, part []byte, at int64) (err error) {
		n := 0
		if file != nil {
			n, err = file.ReadAt(part, at)
		}
		clear(part[n:])
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// write stores p durably as the stream's end, below capacity. It fills the last block with zeros, or
// the kernel would first read that block of a reused segment from the disk, while a commit waits.
func (r *ring) write(p []byte, offset int64) error {
	if len(p) > 0 {
		p = append(p, make([]byte, -(offset+int64(len(p)))&(r.block()-1))...)
	}
	return r.each(p, offset, func(file disk.File, part []byte, at int64) error {
		if file == nil {
			return errors.New("a segment of the journal is missing")
		}
		if _, err := file.WriteAt(part, at); err != nil {
			return err
		}
		return file.Sync()
	})
}

// reserve raises capacity to at least offset, or as far as there is space.
func (r *ring) reserve(offset int64) error {
	for r.capacity < offset {
		number := r.capacity / r.segmentSize
		if r.segments[number] == nil {
			file, err := r.dir.Open(segmentName(number))
			if err != nil {
				return err
			}
			r.set(number, file)
		}
		if err := r.segments[number].Allocate(r.segmentSize); err != nil {
			return err
		}
		if err := errors.Join(r.segments[number].Sync(), r.dir.Sync()); err != nil {
			return err
		}
		r.capacity = (number + 1) * r.segmentSize
	}
	return nil
}

// release gives up the segments that end at or before offset.
func (r *ring) release(offset int64) error {
	for _, number := range r.numbers() {
		if (number+1)*r.segmentSize > offset {
			break
		}
		if err := r.retire(number); err != nil {
			return err
		}
	}
	return nil
}

func (r *ring) retire(number int64) error {
	file, next := r.segments[number], r.capacity/r.segmentSize
	r.set(number, nil)
	if len(r.segments) >= maxSegments {
		return errors.Join(file.Close(), r.dir.Remove(segmentName(number)))
	}
	// What is in the way was left by a reservation that failed or a crash that forgot it.
	if inTheWay := r.segments[next]; inTheWay != nil {
		_ = inTheWay.Close() // It holds nothing.
	}
	r.set(next, file)
	if err := r.dir.Rename(segmentName(number), segmentName(next)); err != nil {
		return err
	}
	return r.reserve(r.capacity + 1)
}

func (r *ring) set(number int64, file disk.File) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if file == nil {
		delete(r.segments, number)
	} else {
		r.segments[number] = file
	}
}

func (r *ring) close() {
	for _, file := range r.segments {
		_ = file.Close() // All that matters was synced.
	}
}
