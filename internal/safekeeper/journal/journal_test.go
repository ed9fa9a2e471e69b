package journal

import (
	"bytes"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/disk/disktest"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
)

var options = Options{NewDisk: 77, SegmentSize: 1 << 10, Logger: slog.New(slog.DiscardHandler)}

// writer appends to two logs of a journal.
type writer struct {
	*Journal
	t      testing.TB
	random *rand.Rand
	// flushed is how far each log was reported durable, and written is all that it was given.
	flushed [2]id.Position
	written [2][]byte
}

func newWriter(t testing.TB, dir *disktest.Dir, seed uint64) *writer {
	j, err := Open(dir, options)
	require.NoError(t, err)
	w := &writer{Journal: j, t: t, random: rand.New(rand.NewPCG(seed, 0))}
	j.Add(&Log{Log: 0, Promised: 1})
	j.Add(&Log{Log: 1, Promised: 1})
	require.True(t, w.flush())
	return w
}

func (w *writer) put() {
	l, payload := w.logs[w.random.IntN(2)], bytes.Repeat([]byte{byte(w.random.Uint32())}, w.random.IntN(150))
	entry := redolog.Entry{End: l.End + id.Position(redolog.HeaderSize+len(payload)), Term: 1, Kind: redolog.Data, Payload: payload}.AppendTo(nil)
	require.True(w.t, w.HasRoom(len(entry), false))
	w.written[l.Log], l.End = append(w.written[l.Log], entry...), l.End+id.Position(len(entry))
	w.Put(l, l.End-id.Position(len(entry)), entry)
}

func (w *writer) flush() bool {
	flush := w.BeginFlush()
	if flush.Run(); w.EndFlush(flush) != nil {
		return false
	}
	w.flushed = [2]id.Position{w.logs[0].End, w.logs[1].End}
	return true
}

func (w *writer) work(flushes int) {
	for ok := true; ok && flushes > 0; flushes-- {
		for range 1 + w.random.IntN(3) {
			w.put()
		}
		ok = w.flush()
	}
}

// requireOnlyWhatWasWritten reads every stretch that a reopened log claims to have.
func (w *writer) requireOnlyWhatWasWritten(j *Journal, l *Log) {
	for _, e := range l.extents {
		read := j.BeginRead(l, e.from, e.to())
		read.Run()
		require.True(w.t, bytes.Equal(w.written[l.Log][e.from:e.to()], read.Entries))
	}
}

func TestATornWriteLosesNothingFlushedAndIsNotTakenForDamage(t *testing.T) {
	for seed := range uint64(500) {
		dir := disktest.New()
		w := newWriter(t, dir, seed)
		dir.LosePowerAfter(w.random.IntN(60))
		w.work(100)
		dir.PowerCut(w.random)
		j, err := Open(dir, options)
		require.NoError(t, err)
		for _, l := range j.Logs() {
			_, _, hole := l.Hole()
			require.False(t, hole || l.Repairing, "seed %d", seed)
			require.GreaterOrEqual(t, l.End, w.flushed[l.Log], "seed %d", seed)
			w.requireOnlyWhatWasWritten(j, l)
		}
	}
}

func TestDamageToFlushedEntriesIsAdmitted(t *testing.T) {
	dir := disktest.New()
	w := newWriter(t, dir, 1)
	w.work(8)
	end := w.durable
	w.Put(w.logs[0], w.logs[0].End, nil) // The next flush is what shows that the last one completed.
	w.flush()
	admitted := 0
	for offset := range end {
		damaged := dir.Clone()
		damaged.Flip(segmentName(offset/options.SegmentSize), offset%options.SegmentSize)
		j, err := Open(damaged, options)
		require.NoError(t, err)
		for _, l := range j.Logs() {
			if _, _, hole := l.Hole(); hole || l.Repairing {
				admitted++
			} else {
				require.Equal(t, w.flushed[l.Log], l.End, "byte %d", offset)
			}
			w.requireOnlyWhatWasWritten(j, l)
		}
	}
	require.Greater(t, admitted, int(end)*9/10, "only padding may be harmless")
}

func TestAWriteCoversItsLastBlockAndNoMore(t *testing.T) {
	dir := disktest.New()
	r := ring{dir: dir, segmentSize: 16 * blockSize}
	require.NoError(t, r.open(nil))
	require.NoError(t, r.reserve(1))
	old := bytes.Repeat([]byte{1}, 3*blockSize)
	require.NoError(t, r.write(old, 0))
	require.NoError(t, r.write([]byte{2, 2}, blockSize-1))
	wanted := slices.Concat(old[:blockSize-1], []byte{2, 2}, make([]byte, blockSize-1), old[2*blockSize:])
	require.Equal(t, wanted, dir.Stored(segmentName(0))[:len(old)])
}

func TestADiskWithoutItsPromisesIsANewOne(t *testing.T) {
	dir := disktest.New()
	newWriter(t, dir, 1).work(3)
	again := options
	again.NewDisk++
	for i, wanted := range []id.Disk{options.NewDisk, again.NewDisk} {
		damaged := dir.Clone()
		for _, name := range checkpointNames[:i+1] {
			damaged.Flip(name, 20)
		}
		j, err := Open(damaged, again)
		require.NoError(t, err)
		require.Equal(t, wanted, j.Disk())
		require.Len(t, j.Logs(), 2-2*i)
	}
}

func FuzzOpen(f *testing.F) {
	dir := disktest.New()
	newWriter(f, dir, 1).work(6)
	names, _ := dir.List()
	f.Add(uint8(2), uint16(64), []byte("junk"))
	f.Add(uint8(2), uint16(0), frameHeader{length: math.MaxUint32}.appendTo(nil, options.NewDisk, 0))
	f.Fuzz(func(t *testing.T, file uint8, offset uint16, junk []byte) {
		damaged := dir.Clone()
		opened, _ := damaged.Open(names[int(file)%len(names)])
		_, _ = opened.WriteAt(junk, int64(offset%1024))
		j, err := Open(damaged, options)
		require.NoError(t, err)
		require.Equal(t, options.NewDisk, j.Disk())
	})
}
