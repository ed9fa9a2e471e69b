package journal

import (
	"errors"
	"fmt"
	"log/slog"

	"holdfast/internal/codec"
	"holdfast/internal/disk"
	"holdfast/internal/id"
)

// DefaultSegmentSize is the size of a new journal's files.
const DefaultSegmentSize = 16 << 20

// Options are what Open needs.
type Options struct {
	// NewDisk and SegmentSize are used if the directory has no promises. NewDisk is random and not
	// zero, and SegmentSize is a power of two.
	NewDisk     id.Disk
	SegmentSize int64
	Logger      *slog.Logger
}

// Open recovers a directory. All that it returns is durable.
func Open(dir disk.Dir, options Options) (*Journal, error) {
	j := &Journal{ring: ring{dir: dir}}
	if err := j.recover(dir, options); err != nil {
		j.Close()
		return nil, fmt.Errorf("open the journal: %w", err)
	}
	return j, nil
}

func (j *Journal) recover(dir disk.Dir, options Options) error {
	if err := j.checkpoints.open(dir); err != nil {
		return err
	}
	saved, err := j.checkpoints.read()
	if errors.Is(err, codec.ErrDamaged) {
		saved, err = checkpoint{Disk: options.NewDisk, SegmentSize: options.SegmentSize}, setAside(dir, options)
	}
	if err != nil {
		return err
	}
	names, err := dir.List()
	if err != nil {
		return err
	}
	j.disk, j.sequence, j.start, j.ring.segmentSize = saved.Disk, saved.Sequence, saved.Start, saved.SegmentSize
	if err := errors.Join(j.ring.open(names), dir.Sync()); err != nil {
		return err
	}
	if err := j.replay(saved, options.Logger); err != nil {
		return err
	}
	j.ring.capacity = j.stagedAt - j.stagedAt%j.ring.segmentSize
	// The checkpoint comes before any new segment, so segments without one are a sign of damage.
	j.Checkpoint()
	flush := j.BeginFlush()
	// Space from an earlier run is counted before released segments are put after it.
	if err := j.ring.reserve(j.ring.end()); err != nil && !disk.IsFull(err) {
		return err
	}
	flush.Run()
	return j.EndFlush(flush)
}

// setAside keeps the segments of a directory whose promises are lost, for a person to look at. A
// replica that may have promised anything must never vote again, so the disk starts afresh.
func setAside(dir disk.Dir, options Options) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	moved := 0
	for _, name := range names {
		if _, isSegment := segmentNumber(name); isSegment {
			if err := dir.Rename(name, fmt.Sprintf("%s.%x.damaged", name, options.NewDisk)); err != nil {
				return err
			}
			moved++
		}
	}
	if moved > 0 {
		options.Logger.Error("both copies of the promises are damaged; starting as a new disk", "segments set aside", moved)
	}
	return nil
}
