package pageserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
)

const (
	// maxTableBytes is the size at which a memtable becomes a run.
	maxTableBytes = 16 << 20
	// maxUnuploaded is how far ingest may run ahead of a working bucket. A promoted secondary has
	// that much more to replay.
	maxUnuploaded = 48 << 20
	// ingestPause lets commits gather into batches, unless a read waits for them. Many shards pause
	// for longer, so that together they ask no more often than eight do.
	ingestPause = 20 * time.Millisecond
)

// ingest replays a branch's committed log for as long as the branch exists.
func (a *attachment) ingest(b *branch) {
	if !a.await(b.ctx, func() bool {
		return b.Parent == 0 || a.branches[b.Parent] != nil && a.branches[b.Parent].ingested >= b.Origin
	}) {
		return
	}
	defer func() {
		a.state.RLock()
		defer a.state.RUnlock()
		a.releaseTables(b.tables)
	}()
	var from id.Position
	a.change(func() { b.ingested, from = b.uploaded, b.uploaded })
	for caughtUp := false; a.persist(b.ctx, "replay the log", func() error {
		a.state.RLock()
		reading, sources := b.reading, b.source.Safekeepers
		a.state.RUnlock()
		batch, err := a.logs.Read(reading, redolog.Request{Log: b.ID.Log(), From: from, Shard: a.shard, Sources: sources, NoWait: !caughtUp})
		if err != nil {
			return nil //nolint:nilerr // The safekeepers changed, or the branch ended.
		}
		if from < batch.Floor {
			return fmt.Errorf("branch %d's log starts at %d, but the index ends at %d", b.ID, batch.Floor, from)
		}
		from, err = a.apply(b, batch)
		atEnd := err == nil && from >= batch.Commit
		a.change(func() { b.ingested, b.caughtUp = from, caughtUp || atEnd })
		if atEnd && !caughtUp {
			caughtUp = true
			// What it had to replay has already waited for an upload under another attachment.
			a.freezeIfOlder(b, 0)
			a.options.OnChange()
		}
		if a.awaitRoom(b); atEnd {
			b.hurry.await(b.ctx, ingestPause*time.Duration(1+a.shard.Count/8))
		}
		return err
	}); {
	}
}

// apply adds a batch to the last memtable, and returns how far that reaches.
func (a *attachment) apply(b *branch, batch redolog.Batch) (end id.Position, err error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	table := a.lastTable(b)
	before := table.Size()
	for _, entry := range batch.Entries {
		if err = table.Add(entry.End, entry.Time, entry.Payload); err != nil {
			break
		}
	}
	if _, end = table.Span(); err == nil && batch.Next > end {
		end, err = batch.Next, table.Add(batch.Next, batch.Time, nil)
	}
	total := a.tableBytes.Add(table.Size() - before)
	// Positions count too: a shard that gets few records must not hold the log's trimming back.
	start, _ := table.Span()
	if size := max(table.Size(), int64(end-start)/2); size >= min(maxTableBytes, a.options.MemoryBytes/8) || total > a.options.MemoryBytes/2 && size > 64<<10 {
		a.freeze(b)
	} else if end > start && b.filledSince == timing.Never {
		b.filledSince = timing.Now()
		a.flushDue.raise()
	}
	return end, err
}

func (a *attachment) lastTable(b *branch) *layer.Memtable {
	a.state.RLock()
	defer a.state.RUnlock()
	return b.tables[len(b.tables)-1]
}

// freeze starts a new memtable, and has the last one flushed. The caller holds b.writing.
func (a *attachment) freeze(b *branch) {
	b.filledSince = timing.Never
	a.change(func() { b.tables = append(slices.Clip(b.tables), b.tables[len(b.tables)-1].Next()) })
	a.flushDue.raise()
}

// awaitRoom holds ingest back, and through it the primary, while flushes or uploads lag.
func (a *attachment) awaitRoom(b *branch) {
	for met := false; !met && b.ctx.Err() == nil; {
		// A bucket that hangs announces nothing.
		ctx, cancel := context.WithTimeout(b.ctx, a.options.Timing.Heartbeat)
		met = a.await(ctx, func() bool { return a.hasRoom(b) })
		cancel()
	}
}

func (a *attachment) hasRoom(b *branch) bool {
	ahead := a.assignment.Load().Mode == api.Attached && b.End() > b.uploaded+maxUnuploaded
	return len(b.tables) <= 2 && (!ahead || a.bucket.fault() != "" || a.fails(uploading))
}

// keepFlushing turns memtables into runs on the local disk.
func (a *attachment) keepFlushing(ctx context.Context) {
	for wait := time.Duration(0); a.flushDue.await(ctx, wait); {
		wait = 0
		for _, b := range a.list() {
			if left := a.freezeIfOlder(b, a.options.UploadEvery); left > 0 && (wait == 0 || left < wait) {
				wait = left
			}
			a.persist(b.ctx, "write a layer", func() error { return a.flush(b) })
		}
	}
}

// freezeIfOlder returns how long the last memtable may still be kept, or zero if it is empty.
func (a *attachment) freezeIfOlder(b *branch, limit time.Duration) time.Duration {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.filledSince == timing.Never {
		return 0
	}
	if left := limit - timing.Now().Sub(b.filledSince); left > 0 {
		return left
	}
	a.freeze(b)
	return 0
}

func (a *attachment) flush(b *branch) error {
	for {
		a.state.RLock()
		tables := b.tables
		a.state.RUnlock()
		if len(tables) == 1 {
			return nil
		}
		sink := &layerSink{attachment: a, keep: func(_ context.Context, info layer.Info, data []byte) error {
			return a.files.write(fileKey{a.shard, info.Name}, data, true)
		}}
		run, err := tables[0].Flush(b.ctx, sink, a.layerBytes())
		a.change(func() {
			if err = cmp.Or(err, b.ctx.Err()); err == nil {
				b.Runs, b.tables, a.dirty = append(slices.Clip(b.Runs), run), slices.Clone(b.tables[1:]), true
			}
		})
		if err != nil {
			a.forget(sink.written)
			return err
		}
		a.releaseTables(tables[:1])
		a.due.raise()
	}
}

func (a *attachment) releaseTables(tables []*layer.Memtable) {
	for _, table := range tables {
		a.tableBytes.Add(-table.Size())
	}
}
