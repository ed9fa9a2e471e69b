package layer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// versionOverhead estimates the memory that a record takes besides its data.
const versionOverhead = 80

// Memtable holds a branch's newest changes. One writer and many readers may use it at once.
type Memtable struct {
	mu         sync.RWMutex
	start, end id.Position
	time       timing.Stamp
	size       int64
	// newest holds, for each page, one more than the index of its last version.
	newest   map[id.Page]int32
	versions []linkedVersion
	drops    drops
	lastFile id.File
}

type linkedVersion struct {
	version
	// previous is one more than the index of the page's previous version, or zero.
	previous int32
}

// NewMemtable returns a table for the changes after start, which the log reached at the given time.
func NewMemtable(start id.Position, time timing.Stamp) *Memtable {
	return &Memtable{start: start, end: start, time: time, newest: map[id.Page]int32{}, drops: drops{}}
}

// Next returns an empty table that continues this one.
func (m *Memtable) Next() *Memtable { return NewMemtable(m.end, m.time) }

// Span returns the positions between which the table holds all changes. Only its writer may call it.
func (m *Memtable) Span() (start, end id.Position) { return m.start, m.end }

// Size estimates the table's memory. Only its writer may call it.
func (m *Memtable) Size() int64 { return m.size }

// Add applies the log entry that ends at end, whole or not at all. The table keeps the payload.
func (m *Memtable) Add(end id.Position, time timing.Stamp, payload []byte) error {
	if end <= m.end {
		return fmt.Errorf("entry ends at %d, but %d is already ingested", end, m.end)
	}
	records := make([]change.Record, 0, 32)
	for record, err := range change.Records(payload) {
		if err == nil && record.Kind != change.Drop && record.Page == clockPage {
			err = fmt.Errorf("page %v is reserved", clockPage)
		}
		if err != nil {
			return fmt.Errorf("entry that ends at %d: %w", end, err)
		}
		records = append(records, record)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stamp(end, time)
	first := len(m.versions)
	for _, record := range records {
		if record.Kind == change.Drop {
			m.drop(record.Page.File, drop{record.Page.Block, record.End, end}, m.versions[first:])
		} else {
			m.push(version{record.Kind, record.Page, end, record.Data})
		}
	}
	m.end = end
	m.size += int64(len(payload))
	return nil
}

func (m *Memtable) push(v version) {
	m.versions = append(m.versions, linkedVersion{v, m.newest[v.page]})
	m.newest[v.page] = int32(len(m.versions))
	m.lastFile = max(m.lastFile, v.page.File)
	m.size += versionOverhead
}

// drop records a drop. It will apply before the versions of its own entry (invariant 2), so those
// among them that it follows and covers become zeros.
func (m *Memtable) drop(file id.File, dropped drop, sameEntry []linkedVersion) {
	for i := range sameEntry {
		if v := &sameEntry[i]; v.page.File == file && dropped.covers(v.page.Block) {
			v.kind, v.data = change.Whole, nil
		}
	}
	m.drops[file] = append(m.drops[file], dropped)
	m.size += versionOverhead
}

// search gives the reader a page's versions up to at, newest first, until it needs no more.
func (m *Memtable) search(r *reader, page id.Page, at id.Position) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	dropped := m.drops.latest(page, 0, at)
	for i := m.newest[page]; i > 0 && !r.based; i = m.versions[i-1].previous {
		if v := m.versions[i-1].version; v.position < dropped {
			break
		} else if v.position <= at {
			r.take(v)
		}
	}
	if dropped > 0 {
		r.takeZeros()
	}
}

// Flush writes a table that no longer changes as a run, in layers of about layerBytes.
func (m *Memtable) Flush(ctx context.Context, sink Sink, layerBytes int64) (Run, error) {
	w := newRunWriter(sink, layerBytes, Run{Start: m.start, End: m.end, Time: m.time})
	var history []int32
	for _, page := range slices.SortedFunc(maps.Keys(m.newest), id.Page.Compare) {
		history = history[:0]
		for i := m.newest[page]; i > 0; i = m.versions[i-1].previous {
			history = append(history, i-1)
		}
		for _, i := range slices.Backward(history) {
			if err := w.add(ctx, m.versions[i].version); err != nil {
				return Run{}, err
			}
		}
	}
	return w.finish(ctx, m.drops)
}
