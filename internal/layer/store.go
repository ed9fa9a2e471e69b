package layer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/maypok86/otter/v2"

	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// Access says how a read may treat its source.
type Access uint8

const (
	// Immediate fails with ErrWouldBlock rather than wait for a disk or the bucket.
	Immediate Access = iota
	// Patient waits.
	Patient
	// Scan waits, and reads bytes that are not worth caching.
	Scan
)

// ErrWouldBlock ends an Immediate read.
var ErrWouldBlock = errors.New("layer is not in memory")

// Source holds one shard's layers. What it returns is not trusted.
type Source interface {
	ReadAt(ctx context.Context, layer *Info, into []byte, offset int64, access Access) error
	// Discard says that a read at offset was damaged, so the next one should try another copy.
	Discard(layer *Info, offset int64)
}

// Directories is a bounded cache of layers' directories, shared by the shards of a pageserver.
type Directories struct {
	cache *otter.Cache[directoryKey, *directory]
}

type directoryKey struct {
	shard id.Shard
	layer Name
	sum   uint32
}

// NewDirectories returns a cache that takes about capacity bytes.
func NewDirectories(capacity int64) *Directories {
	return &Directories{otter.Must(&otter.Options[directoryKey, *directory]{
		MaximumWeight: uint64(capacity),
		Weigher:       func(_ directoryKey, d *directory) uint32 { return uint32(d.weight) },
		// Upkeep is brief, and waking a goroutine for it would cost a page read more.
		Executor: func(upkeep func()) { upkeep() },
	})}
}

// Store gives checked access to one shard's layers.
type Store struct {
	Shard       id.Shard
	Source      Source
	Directories *Directories
}

// Forget frees the memory held for a layer that is gone.
func (s Store) Forget(layer Info) {
	s.Directories.cache.Invalidate(directoryKey{s.Shard, layer.Name, layer.DirectorySum})
}

// repairing runs read, and once more on another copy if it finds the range damaged.
func (s Store) repairing(layer *Info, offset int64, read func() error) error {
	var err error
	for range 2 {
		if err = read(); !errors.Is(err, codec.ErrDamaged) {
			break
		}
		s.Source.Discard(layer, offset)
	}
	if err != nil {
		return fmt.Errorf("read layer %v of shard %v: %w", layer.Name, s.Shard, err)
	}
	return nil
}

func (s Store) directory(ctx context.Context, layer *Info, access Access) (*directory, error) {
	key := directoryKey{s.Shard, layer.Name, layer.DirectorySum}
	d, cached := s.Directories.cache.GetIfPresent(key)
	if cached {
		return d, nil
	}
	size, err := directorySize(layer)
	if err != nil {
		return nil, err
	}
	sealed := make([]byte, size)
	err = s.repairing(layer, layer.DirectoryOffset, func() (err error) {
		if err = s.Source.ReadAt(ctx, layer, sealed, layer.DirectoryOffset, access); err == nil {
			d, err = parseDirectory(layer, sealed)
		}
		return err
	})
	if err == nil {
		s.Directories.cache.Set(key, d)
	}
	return d, err
}

func (s Store) drops(ctx context.Context, run *Run, access Access) (drops, error) {
	if !run.HasDrops || len(run.Layers) == 0 {
		return drops{}, nil
	}
	d, err := s.directory(ctx, &run.Layers[len(run.Layers)-1], access)
	if err != nil {
		return nil, err
	}
	return d.drops, nil
}

// blockReader reads blocks through a window of stored bytes, and remembers the last one.
type blockReader struct {
	access Access
	// ahead is how many bytes to read at a time.
	ahead int64

	directory *directory
	window    []byte
	offset    int64
	// versions are those of block, and share raw's memory.
	block    *blockInfo
	raw      []byte
	versions []version
}

// stored returns a block's checked bytes, which are valid until the next call.
func (r *blockReader) stored(ctx context.Context, s Store, layer *Info, d *directory, block *blockInfo) (stored []byte, err error) {
	size := int64(block.Size)
	err = s.repairing(layer, block.Offset, func() error {
		held := r.directory == d && r.offset <= block.Offset && block.Offset+size <= r.offset+int64(len(r.window))
		r.directory = nil
		if !held {
			length := int(max(size, min(r.ahead, layer.DirectoryOffset-block.Offset)))
			r.window, r.offset = slices.Grow(r.window[:0], length)[:length], block.Offset
			if err := s.Source.ReadAt(ctx, layer, r.window, r.offset, r.access); err != nil {
				return err
			}
		}
		stored = r.window[block.Offset-r.offset:][:size]
		return block.check(stored)
	})
	if err == nil {
		r.directory = d
	}
	return stored, err
}

// load returns a block's versions, of which there is at least one. They are valid until the next call.
func (r *blockReader) load(ctx context.Context, s Store, layer *Info, d *directory, block *blockInfo) ([]version, error) {
	if r.block == block {
		return r.versions, nil
	}
	r.block = nil
	stored, err := r.stored(ctx, s, layer, d, block)
	if err != nil {
		return nil, err
	}
	if r.raw, err = block.expand(r.raw, stored); err != nil {
		return nil, err
	}
	if r.versions, err = parseVersions(r.versions[:0], r.raw); err != nil {
		return nil, err
	}
	r.block = block
	return r.versions, nil
}
