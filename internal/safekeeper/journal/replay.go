package journal

import (
	"log/slog"
	"math"

	"holdfast/internal/codec"
)

// finding is a frame, or a stretch of the ring that has none.
type finding struct {
	offset, end int64
	header      frameHeader
	// framed says that the header is sound, and whole that the entries are too.
	framed, whole bool
}

// scanner reads the ring from front to back.
type scanner struct {
	journal  *Journal
	end      int64
	window   []byte
	windowAt int64
}

const scanWindow = 1 << 20

func (s *scanner) bytes(offset int64, n int) ([]byte, error) {
	if offset < s.windowAt || offset+int64(n) > s.windowAt+int64(len(s.window)) {
		size := max(n, int(min(scanWindow, s.end-offset)))
		s.window, s.windowAt = append(s.window[:0], make([]byte, size)...), offset
		if err := s.journal.ring.read(s.window, offset); err != nil {
			return nil, err
		}
	}
	return s.window[offset-s.windowAt:], nil
}

// next returns the first frame at or after offset, or a finding that is not framed.
func (s *scanner) next(offset int64) (finding, error) {
	for offset+frameHeaderSize <= s.end {
		data, err := s.bytes(offset, frameHeaderSize)
		if err != nil {
			return finding{}, err
		}
		for ; len(data) >= frameHeaderSize; data, offset = data[frameAlignment:], offset+frameAlignment {
			if header, ok := parseFrameHeader(data, s.journal.disk, offset); ok {
				entries, err := s.bytes(offset+frameHeaderSize, int(header.length))
				whole := err == nil && codec.Checksum(entries[:header.length]) == header.checksum
				return finding{offset, offset + frameSize(int(header.length)), header, true, whole}, err
			}
		}
	}
	return finding{offset: math.MaxInt64}, nil
}

// replayer rebuilds the logs from the findings, in order.
type replayer struct {
	journal *Journal
	saved   checkpoint
	logger  *slog.Logger
	// restored says that the checkpoint's place in the ring has been passed.
	restored bool
	// doubtful marks the logs that may have had a frame where one could not be read.
	doubtful map[*Log]bool
}

func (j *Journal) replay(saved checkpoint, logger *slog.Logger) error {
	for _, state := range saved.Replicas {
		state.Commit, state.End = state.Floor, state.Floor
		j.logs = append(j.logs, &Log{State: state})
	}
	r := replayer{journal: j, saved: saved, logger: logger, doubtful: map[*Log]bool{}}
	s := scanner{journal: j, end: j.ring.end()}

	// A finding waits until something shows that its flush completed.
	var waiting []finding
	offset, sealed := saved.Start, saved.Tail
	for more := true; more; {
		found, err := s.next(offset)
		if err != nil {
			return err
		}
		if found.offset > offset {
			waiting = append(waiting, finding{offset: offset, end: found.offset})
		}
		if more = found.framed; more {
			waiting = append(waiting, found)
			offset, sealed = found.end, max(sealed, found.header.sealed)
		}
		for ; len(waiting) > 0 && waiting[0].offset < sealed; waiting = waiting[1:] {
			r.apply(waiting[0])
		}
	}

	tail := sealed
	for _, found := range waiting {
		if !found.whole || found.offset != tail {
			break
		}
		tail = found.end
		r.apply(found)
	}
	r.finish()
	j.durable, j.stagedAt = tail, tail
	if offset > tail {
		logger.Info("dropped a torn write at the end of the journal", "bytes", offset-tail)
	}

	// The last flush may be in the kernel's cache only, so it is written again; and what followed
	// the tear is erased, lest new frames end just where an old one starts.
	last := make([]byte, max(min(offset, s.end), tail)-sealed)
	if err := j.ring.read(last[:tail-sealed], sealed); err != nil {
		return err
	}
	return j.ring.write(last, sealed)
}

func (r *replayer) apply(found finding) {
	if found.offset >= r.saved.Tail {
		r.restore()
	}
	if !found.framed {
		r.logger.Error("part of the journal is damaged; repairing from peers", "offset", found.offset)
		r.doubt()
		if found.end > r.saved.Tail {
			// The stretch reaches past the checkpoint, so it may hide later frames too.
			r.restore()
			r.doubt()
		}
		return
	}
	i, known := r.journal.findLog(found.header.log)
	if !known {
		return
	}
	l, header := r.journal.logs[i], found.header
	if found.whole {
		l.place(extent{from: header.from, frame: found.offset, length: header.length})
	} else if placed := (extent{from: header.from, length: header.length}); placed.to() > l.Floor {
		r.logger.Error("entries in the journal are damaged; repairing from peers", "log", l.Log, "position", header.from)
		l.Forget(placed.from, placed.to())
	}
	l.Commit, l.Time = max(header.commit, l.Floor), max(l.Time, header.time)
	l.Truncate(header.end)
	delete(r.doubtful, l)
}

// doubt drops all that a lost frame may have replaced. A log's next frame tells its true end again,
// and leaves a hole before it.
func (r *replayer) doubt() {
	for _, l := range r.journal.logs {
		l.Truncate(l.Commit)
		r.doubtful[l] = true
	}
}

func (r *replayer) restore() {
	if r.restored {
		return
	}
	r.restored = true
	clear(r.doubtful)
	for i, l := range r.journal.logs {
		l.Commit = r.saved.Replicas[i].Commit
		l.Truncate(r.saved.Replicas[i].End)
	}
}

func (r *replayer) finish() {
	r.restore()
	for l := range r.doubtful {
		l.Repairing = true
	}
}
