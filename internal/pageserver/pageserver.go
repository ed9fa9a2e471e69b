// Package pageserver holds shards. An attached location replays the committed logs into layers,
// answers "page P at position X", uploads, compacts and collects; a secondary keeps a warm copy of
// the layers. The local disk is only a cache: nothing on it is flushed, and nothing on it is trusted.
package pageserver

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Options are what Start needs.
type Options struct {
	Dir string
	// WriteFile is os.WriteFile, unless the disk is to misbehave.
	WriteFile func(string, []byte, os.FileMode) error
	Bucket    bucket.Bucket
	// DiskBytes bounds the layers on the local disk, apart from those that await their upload.
	// MemoryBytes bounds the changes that are not in a layer yet, and the layers' directories.
	DiskBytes, MemoryBytes int64
	// UploadEvery is the longest that a change stays out of a layer. Zero means 20 seconds.
	UploadEvery time.Duration
	// Clock reads the cluster clock, and says whether history may be collected by it.
	Clock func() (now timing.Stamp, trusted bool)
	// OnChange hears that a report would say something that the controller waits for.
	OnChange func()
	Timing   timing.Settings
	Logger   *slog.Logger
}

// Pageserver implements api.Pageserver.
type Pageserver struct {
	options     Options
	bucket      *watchedBucket
	files       *layerFiles
	directories *layer.Directories
	logs        *redolog.Reader
	reads       *readServer
	// tableBytes is the size of all memtables.
	tableBytes atomic.Int64
	// heavyWork admits a few merges and downloads at a time, so that ingest and reads keep the processors.
	heavyWork *semaphore.Weighted

	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
	// attaching counts the shards that are loading an index. crowdedUntil is a timing.Instant.
	attaching, crowdedUntil atomic.Int64

	mu        sync.RWMutex
	locations map[id.Shard]*location
	assigned  bool
}

// Start opens the directory and serves. It holds no shard until it is assigned one.
func Start(mesh *wire.Mesh, options Options) (*Pageserver, error) {
	options.UploadEvery = cmp.Or(options.UploadEvery, 20*time.Second)
	files, err := openLayerFiles(options)
	if err != nil {
		return nil, fmt.Errorf("start the pageserver: %w", err)
	}
	p := &Pageserver{
		options: options, bucket: watch(options.Bucket, options.Timing), files: files,
		directories: layer.NewDirectories(options.MemoryBytes / 4), heavyWork: semaphore.NewWeighted(2),
		logs: redolog.NewReader(mesh, "ingest", options.Timing), locations: map[id.Shard]*location{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.reads = serveReads(mesh, p)
	p.group.Go(func() { files.keepProbing(p.ctx) })
	return p, nil
}

// Close stops all work. What was not uploaded is still in the logs.
func (p *Pageserver) Close() {
	p.cancel()
	p.reads.close()
	p.group.Wait()
	p.logs.Close()
	p.files.descriptors.close()
}

// Assign implements api.Pageserver.
func (p *Pageserver) Assign(assignment api.PageserverAssignment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.locations
	p.locations = make(map[id.Shard]*location, len(assignment.Shards))
	for _, assigned := range assignment.Shards {
		l := before[assigned.Shard]
		if l == nil || !l.update(assigned) {
			l = p.startLocation(assigned, l)
		}
		p.locations[assigned.Shard] = l
		delete(before, assigned.Shard)
	}
	if len(before) == 0 && p.assigned {
		return
	}
	p.assigned = true
	p.group.Go(func() {
		for _, l := range before {
			l.stop()
		}
		p.files.keepOnly(func(shard id.Shard) bool { return p.location(shard) != nil })
	})
}

func (p *Pageserver) location(shard id.Shard) *location {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.locations[shard]
}

// Report implements api.Pageserver.
func (p *Pageserver) Report() api.PageserverReport {
	p.mu.RLock()
	locations := slices.Collect(maps.Values(p.locations))
	p.mu.RUnlock()
	slices.SortFunc(locations, func(a, b *location) int { return a.shard.Compare(b.shard) })
	report := api.PageserverReport{Fault: p.files.fault(), BucketFault: p.bucket.fault(), Shards: make([]api.ShardReport, len(locations))}
	for i, l := range locations {
		report.Shards[i] = l.report()
	}
	return report
}

func (p *Pageserver) heavily(ctx context.Context, work func() error) error {
	if err := p.heavyWork.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.heavyWork.Release(1)
	return work()
}

// signal wakes the one goroutine that waits on it, now or when it next does.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await reports whether it was raised, or limit passed, before ctx ended. A zero limit is none.
func (s signal) await(ctx context.Context, limit time.Duration) bool {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	select {
	case <-s:
	case <-expired:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
