package pageserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/timing"
)

const partialSuffix = ".partial"

// fileKey names a layer's file, which is SHARD.LAYER.
type fileKey struct {
	shard id.Shard
	name  layer.Name
}

func parseFileKey(text string) (key fileKey, ok bool) {
	shard, name, _ := strings.Cut(text, ".")
	if _, err := fmt.Sscanf(shard, "%d-%dof%d", &key.shard.Tenant, &key.shard.Index, &key.shard.Count); err != nil {
		return key, false
	}
	key.name, ok = layer.ParseName(name)
	return key, ok
}

type layerFile struct {
	path   string
	size   int64
	usedAt timing.Instant
	// pinned says that the bucket does not have it yet.
	pinned  bool
	removed atomic.Bool
}

// layerFiles is the local disk: whole layers, of which the least recently used are evicted.
type layerFiles struct {
	dir         string
	capacity    int64
	writeFile   func(string, []byte, os.FileMode) error
	writes      atomic.Uint64
	descriptors descriptors
	watchdog

	mu      sync.Mutex
	byShard map[id.Shard]map[layer.Name]*layerFile
	used    int64
}

func openLayerFiles(options Options) (*layerFiles, error) {
	dir := options.Dir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	f := &layerFiles{
		dir: dir, capacity: options.DiskBytes, writeFile: options.WriteFile, byShard: map[id.Shard]map[layer.Name]*layerFile{},
		subject: "the disk", patience: 10 * options.Timing.OfflineAfter, descriptors: newDescriptors(),
	}
	for _, entry := range entries {
		key, isLayer := parseFileKey(entry.Name())
		if info, err := entry.Info(); err == nil && isLayer {
			f.add(key, info.Size(), false)
		} else if strings.HasSuffix(entry.Name(), partialSuffix) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // The next start tries again.
		}
	}
	return f, err
}

func (f *layerFiles) path(key fileKey) string {
	return filepath.Join(f.dir, key.shard.String()+"."+key.name.String())
}

// write stores a layer.
func (f *layerFiles) write(key fileKey, data []byte, pinned bool) error {
	done := f.begin()
	// Two readers may fetch one layer at the same time.
	partial := fmt.Sprintf("%s.%d%s", f.path(key), f.writes.Add(1), partialSuffix)
	err := f.writeFile(partial, data, 0o600)
	if err == nil {
		err = os.Rename(partial, f.path(key))
	}
	if err != nil {
		_ = os.Remove(partial) // It may not exist.
	}
	if done(err); err == nil {
		f.add(key, int64(len(data)), pinned)
	}
	return err
}

func (f *layerFiles) add(key fileKey, size int64, pinned bool) {
	f.mu.Lock()
	if f.byShard[key.shard] == nil {
		f.byShard[key.shard] = map[layer.Name]*layerFile{}
	}
	replaced := f.lookup(key)
	if replaced == nil {
		f.used += size
	}
	f.byShard[key.shard][key.name] = &layerFile{path: f.path(key), size: size, usedAt: timing.Now(), pinned: pinned}
	f.mu.Unlock()
	if replaced != nil {
		f.descriptors.forget(replaced)
	}
	f.evict()
}

// evict makes a tenth of the room free once there is none, so that it seldom has to sort.
func (f *layerFiles) evict() {
	f.mu.Lock()
	var victims []fileKey
	if excess := f.used - f.capacity; excess > 0 {
		for shard, files := range f.byShard {
			for name, file := range files {
				if !file.pinned {
					victims = append(victims, fileKey{shard, name})
				}
			}
		}
		slices.SortFunc(victims, func(a, b fileKey) int { return cmp.Compare(f.lookup(a).usedAt, f.lookup(b).usedAt) })
		count := 0
		for excess += f.capacity / 10; excess > 0 && count < len(victims); count++ {
			excess -= f.lookup(victims[count]).size
		}
		victims = victims[:count]
	}
	f.mu.Unlock()
	for _, key := range victims {
		f.remove(key)
	}
}

func (f *layerFiles) lookup(key fileKey) *layerFile { return f.byShard[key.shard][key.name] }

func (f *layerFiles) remove(key fileKey) {
	f.mu.Lock()
	file := f.lookup(key)
	if file != nil {
		f.used -= file.size
		if delete(f.byShard[key.shard], key.name); len(f.byShard[key.shard]) == 0 {
			delete(f.byShard, key.shard)
		}
	}
	f.mu.Unlock()
	if file != nil {
		f.descriptors.forget(file)
		_ = os.Remove(file.path) // One that stays is found at the next start.
	}
}

func (f *layerFiles) removeIf(shard id.Shard, unwanted func(layer.Name) bool) {
	f.mu.Lock()
	names := slices.Collect(maps.Keys(f.byShard[shard]))
	f.mu.Unlock()
	for _, name := range names {
		if unwanted(name) {
			f.remove(fileKey{shard, name})
		}
	}
}

// keepOnly removes the files of every shard that is not held.
func (f *layerFiles) keepOnly(held func(id.Shard) bool) {
	f.mu.Lock()
	shards := slices.Collect(maps.Keys(f.byShard))
	f.mu.Unlock()
	for _, shard := range shards {
		f.removeIf(shard, func(layer.Name) bool { return !held(shard) })
	}
}

func (f *layerFiles) has(key fileKey) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lookup(key) != nil
}

func (f *layerFiles) unpin(key fileKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if file := f.lookup(key); file != nil {
		file.pinned = false
	}
}

func (f *layerFiles) hasRoom(size int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used+size <= f.capacity
}

// errAbsent says that the local disk cannot supply a layer.
var errAbsent = errors.New("the layer is not on the local disk")

// readAt fills into. Unless patient, it returns layer.ErrWouldBlock rather than wait for the disk.
func (f *layerFiles) readAt(key fileKey, into []byte, offset int64, patient bool) error {
	f.mu.Lock()
	file := f.lookup(key)
	if file != nil {
		file.usedAt = timing.Now()
	}
	f.mu.Unlock()
	if file == nil {
		return errAbsent
	}
	if patient {
		defer f.beginRead()()
	}
	if f.descriptors.readCached(file, into, offset) {
		return nil
	} else if !patient {
		return layer.ErrWouldBlock
	}
	opened, err := os.Open(file.path)
	if err == nil {
		defer opened.Close()
		if _, err = opened.ReadAt(into, offset); err == nil {
			return nil
		}
	}
	if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) {
		f.remove(key)
	}
	return errAbsent
}

// keepProbing ends a fault once the disk takes writes again, since a pageserver with a fault is
// given nothing to write.
func (f *layerFiles) keepProbing(ctx context.Context) {
	for timing.Sleep(ctx, time.Second) {
		if probe := (fileKey{}); f.fault() != "" && f.write(probe, make([]byte, 1<<20), false) == nil {
			f.remove(probe)
		}
	}
}
