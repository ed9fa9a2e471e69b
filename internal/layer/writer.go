package layer

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"holdfast/internal/change"
	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// maxExtents keeps the directory of a layer of many small, scattered patches to about 1 MiB.
const maxExtents = 1 << 16

// Sink takes the layers of a new run, one at a time. After an error it must clean up by itself.
type Sink interface {
	// Name names the next layer.
	Name() Name
	// Keep stores a complete layer. Unless it fails, data is used again afterwards.
	Keep(ctx context.Context, layer Info, data []byte) error
}

// runWriter splits versions, which come in key order, into blocks and layers.
type runWriter struct {
	sink       Sink
	layerBytes int64
	run        Run

	// open is false between layers.
	open      bool
	layer     Info
	directory storedDirectory
	block     blockInfo
	*writeBuffers
}

type writeBuffers struct {
	// raw and compressed hold the open block, and stored the open layer.
	raw, compressed []byte
	stored          bytes.Buffer
}

var writeBufferPool = sync.Pool{New: func() any { return &writeBuffers{} }}

func newRunWriter(sink Sink, layerBytes int64, run Run) *runWriter {
	buffers, _ := writeBufferPool.Get().(*writeBuffers)
	return &runWriter{sink: sink, layerBytes: layerBytes, run: run, writeBuffers: buffers}
}

func (w *runWriter) add(ctx context.Context, v version) error {
	key := keyOf(v.page, v.position)
	samePage := len(w.directory.Extents) > 0 && w.layer.Last.page() == v.page
	if len(w.raw) >= blockLimit || len(w.raw) >= blockTarget && !samePage {
		w.endBlock()
	}
	if len(w.raw) == 0 {
		if err := w.makeRoom(ctx, key, samePage); err != nil {
			return err
		}
		w.block.First = key
	}
	w.raw = v.appendTo(w.raw)
	w.block.Last, w.layer.Last = key, key
	w.layer.Oldest = min(w.layer.Oldest, v.position)
	w.layer.Image = w.layer.Image && v.kind != change.Patch && !samePage
	w.addExtent(extent{File: v.page.File, First: v.page.Block, Last: v.page.Block})
	return nil
}

// copyBlock adds another layer's block as it is stored, which spares compressing it again.
func (w *runWriter) copyBlock(ctx context.Context, from *Info, d *directory, block blockInfo, stored []byte) error {
	w.endBlock()
	if err := w.makeRoom(ctx, block.First, false); err != nil {
		return err
	}
	for _, e := range d.extentsFrom(block.First.page()) {
		if (id.Page{File: e.File, Block: e.First}).Compare(block.Last.page()) > 0 {
			break
		}
		if e.File == block.First.File {
			e.First = max(e.First, block.First.Block)
		}
		if e.File == block.Last.File {
			e.Last = min(e.Last, block.Last.Block)
		}
		w.addExtent(e)
	}
	w.layer.Last, w.layer.Oldest, w.layer.Image = block.Last, min(w.layer.Oldest, from.Oldest), w.layer.Image && from.Image
	w.appendBlock(block, stored)
	return nil
}

// reuse makes a stored layer the run's next.
func (w *runWriter) reuse(ctx context.Context, layer Info) error {
	err := w.endLayer(ctx)
	w.run.Layers = append(w.run.Layers, layer)
	return err
}

// finish ends the run.
func (w *runWriter) finish(ctx context.Context, dropped drops) (Run, error) {
	if w.run.HasDrops = len(dropped) > 0; w.run.HasDrops {
		w.beginLayer(lastKey)
		w.directory.Drops = dropped.encode()
	}
	if err := w.endLayer(ctx); err != nil {
		return Run{}, err
	}
	writeBufferPool.Put(w.writeBuffers) // Not after a failure, whose request may still be reading them.
	return w.run, nil
}

func (w *runWriter) addExtent(e extent) {
	if n := len(w.directory.Extents); n > 0 {
		if last := &w.directory.Extents[n-1]; last.File == e.File && e.First-last.Last <= 1 {
			last.Last = e.Last
			return
		}
	}
	w.directory.Extents = append(w.directory.Extents, e)
}

// makeRoom readies a layer for a block that starts at first. Layers end between pages if they
// can, because only then may a merge reuse them.
func (w *runWriter) makeRoom(ctx context.Context, first Key, samePage bool) error {
	limit := w.layerBytes
	if samePage {
		limit += limit / 4
	}
	if int64(w.stored.Len()) >= limit || len(w.directory.Extents) >= maxExtents {
		if err := w.endLayer(ctx); err != nil {
			return err
		}
	}
	w.beginLayer(first)
	return nil
}

func (w *runWriter) beginLayer(first Key) {
	if !w.open {
		w.open, w.layer = true, Info{Name: w.sink.Name(), First: first, Last: first, Oldest: first.Position, Image: true}
	}
}

func (w *runWriter) endBlock() {
	if len(w.raw) == 0 {
		return
	}
	w.compressed = s2.Encode(slices.Grow(w.compressed[:0], s2.MaxEncodedLen(len(w.raw))), w.raw) //nolint:staticcheck // S2 is part of the stored format.
	w.block.Size, w.block.Raw, w.block.Sum = uint32(len(w.compressed)), uint32(len(w.raw)), codec.Checksum(w.compressed)
	w.raw = w.raw[:0]
	w.appendBlock(w.block, w.compressed)
}

func (w *runWriter) appendBlock(block blockInfo, stored []byte) {
	block.Offset = int64(w.stored.Len())
	w.directory.Blocks = append(w.directory.Blocks, block)
	w.stored.Write(stored)
}

func (w *runWriter) endLayer(ctx context.Context) error {
	if !w.open {
		return nil
	}
	w.endBlock()
	layer, sealed := w.layer, directoryFormat.Seal(w.directory)
	layer.DirectoryOffset, layer.DirectorySum = int64(w.stored.Len()), codec.Checksum(sealed)
	w.stored.Write(sealed)
	layer.Size = int64(w.stored.Len())
	w.run.Layers = append(w.run.Layers, layer)
	w.open, w.layer, w.directory = false, Info{}, storedDirectory{}
	defer w.stored.Reset()
	return w.sink.Keep(ctx, layer, w.stored.Bytes())
}
