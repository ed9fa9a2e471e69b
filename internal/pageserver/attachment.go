package pageserver

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/timing"
)

// attachment is a location that serves pages. Its goroutines form a pipeline: ingest fills each
// branch's memtable, flush makes runs of full ones, upload stores those and an index, and compact
// merges the runs that are in the bucket.
type attachment struct {
	*location
	workers              sync.WaitGroup
	flushDue, compactDue signal
	// sent names the layers uploaded for the next index, so that a retry goes on where it failed.
	sent sync.Map

	state    sync.RWMutex
	ledger   *ledger.Ledger
	branches map[id.Branch]*branch
	// lost are the new branches whose origins had been collected.
	lost []id.Branch
	// dirty says that the last index is out of date.
	dirty bool
	// moved is closed, and replaced, at every change that a goroutine may be waiting for.
	moved chan struct{}
}

// branch is one branch of an attachment. Its slices are replaced, never changed, so views share them.
type branch struct {
	ledger.Branch
	// ctx ends when the branch is deleted.
	ctx    context.Context
	cancel context.CancelFunc
	source api.BranchSource
	// reading ends when the source's safekeepers change.
	reading     context.Context
	stopReading context.CancelFunc
	hurry       signal
	compaction

	// writing is held, before the attachment's lock, to change or replace the last memtable.
	writing sync.Mutex
	tables  []*layer.Memtable
	// filledSince is when the last memtable got its first change.
	filledSince timing.Instant
	// ingested is zero until the ancestors have reached the origin.
	ingested, uploaded id.Position
	caughtUp           bool
}

func (l *location) attach(ctx context.Context) {
	l.attaching.Add(1)
	var index *ledger.Index
	assigned := l.assignment.Load()
	loaded := l.persist(ctx, loading, func() (err error) {
		index, err = ledger.Load(ctx, l.bucket, l.shard, assigned.Generation, assigned.Validated)
		return err
	})
	if l.attaching.Add(-1); !loaded {
		return
	}
	a := &attachment{
		location: l, ledger: ledger.New(index, assigned.Generation), branches: map[id.Branch]*branch{},
		flushDue: newSignal(), compactDue: newSignal(), moved: make(chan struct{}), dirty: true,
	}
	for _, stored := range index.Branches {
		a.addBranch(ctx, stored)
	}
	l.keepFiles(index.Layers())
	a.follow(ctx, l.assignment.Load())
	l.attachment.Store(a)
	a.workers.Go(func() { a.keepFlushing(ctx) })
	a.workers.Go(func() { a.keepCompacting(ctx) })
	a.letCrowdPass(ctx)
	a.keepUploading(ctx)
	a.workers.Wait()
}

// letCrowdPass delays the first upload when many shards attach at once, so that all serve sooner.
func (a *attachment) letCrowdPass(ctx context.Context) {
	if a.attaching.Load() > maxRequests {
		a.crowdedUntil.Store(int64(timing.Now().Add(2 * a.options.Timing.OfflineAfter)))
	}
	if left := timing.Instant(a.crowdedUntil.Load()).Sub(timing.Now()); left > 0 {
		timing.Sleep(ctx, left)
	}
}

func (a *attachment) addBranch(ctx context.Context, stored ledger.Branch) *branch {
	b := &branch{Branch: stored, uploaded: stored.End(), hurry: newSignal(), filledSince: timing.Never}
	b.ctx, b.cancel = context.WithCancel(ctx)
	b.reading, b.stopReading = context.WithCancel(b.ctx)
	var time timing.Stamp
	if len(b.Runs) > 0 {
		time = b.Runs[len(b.Runs)-1].Time
	}
	b.tables = []*layer.Memtable{layer.NewMemtable(stored.End(), time)}
	a.branches[b.ID] = b
	return b
}

// follow makes the branches those of the assignment.
func (a *attachment) follow(ctx context.Context, assigned *api.ShardAssignment) {
	var garbage []layer.Info
	a.change(func() {
		listed := map[id.Branch]bool{}
		lostBefore := a.lost
		a.lost = nil
		for _, source := range assigned.Branches {
			listed[source.Branch] = true
			b := a.branches[source.Branch]
			if b == nil && source.Parent != 0 && !a.retains(source.Parent, source.Origin) {
				a.lost = append(a.lost, source.Branch)
				continue
			}
			if b == nil {
				b, a.dirty = a.addBranch(ctx, ledger.Branch{ID: source.Branch, Parent: source.Parent, Origin: source.Origin}), true
			}
			if b.source.Branch == 0 {
				a.workers.Go(func() { a.ingest(b) })
			}
			if !slices.Equal(b.source.Safekeepers, source.Safekeepers) {
				b.stopReading()
				b.reading, b.stopReading = context.WithCancel(b.ctx)
			}
			b.source = source
		}
		a.dirty = a.dirty || !slices.Equal(a.lost, lostBefore)
		for number, b := range a.branches {
			if !listed[number] {
				b.cancel()
				delete(a.branches, number)
				garbage, a.dirty = append(garbage, ledger.LayersOf(b.Runs)...), true
			}
		}
		a.ledger.Abandon(garbage)
	})
	a.forget(garbage)
}

// retains reports whether a branch can still be read at a position. The caller holds the lock.
func (a *attachment) retains(number id.Branch, position id.Position) bool {
	b := a.branches[number]
	return b != nil && (position >= b.Horizon || slices.Contains(a.pins(number), position))
}

// pins returns, in order, where a branch's children begin. The caller holds the lock.
func (a *attachment) pins(parent id.Branch) (origins []id.Position) {
	for _, child := range a.branches {
		if child.Parent == parent {
			origins = append(origins, child.Origin)
		}
	}
	slices.Sort(origins)
	return origins
}

// change makes a change to the state, and wakes all that wait for one.
func (a *attachment) change(apply func()) {
	a.state.Lock()
	defer a.state.Unlock()
	apply()
	close(a.moved)
	a.moved = make(chan struct{})
}

// await reports whether a condition on the state came true before ctx ended.
func (a *attachment) await(ctx context.Context, condition func() bool) bool {
	for {
		a.state.RLock()
		met, moved := condition(), a.moved
		a.state.RUnlock()
		if met {
			return true
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return false
		}
	}
}

// list returns the branches, parents first.
func (a *attachment) list() []*branch {
	a.state.RLock()
	defer a.state.RUnlock()
	return a.sorted()
}

func (a *attachment) sorted() []*branch {
	return slices.SortedFunc(maps.Values(a.branches), func(x, y *branch) int { return cmp.Compare(x.ID, y.ID) })
}

// view returns a branch's history, or nil. The caller holds the lock.
func (a *attachment) view(number id.Branch) *layer.View {
	b := a.branches[number]
	if b == nil {
		return nil
	}
	return &layer.View{Parent: a.view(b.Parent), Origin: b.Origin, Runs: b.Runs, Memtables: b.tables}
}

// oldest returns where the history that leads up to b's position limit begins without a gap.
func (a *attachment) oldest(b *branch, limit id.Position) (id.Position, timing.Stamp) {
	switch parent := a.branches[b.Parent]; {
	case b.Horizon > limit:
		return limit, b.HorizonTime
	case b.Horizon > 0 || parent == nil:
		return b.Horizon, b.HorizonTime
	default:
		return a.oldest(parent, b.Origin)
	}
}

func (a *attachment) progress() (branches []api.BranchProgress, ready bool) {
	a.state.RLock()
	defer a.state.RUnlock()
	ready = true
	for _, b := range a.branches {
		_, since := a.oldest(b, b.ingested)
		branches = append(branches, api.BranchProgress{Branch: b.ID, Oldest: since, Ingested: b.ingested})
		ready = ready && (b.caughtUp || len(b.source.Safekeepers) == 0)
	}
	return branches, ready
}

// forget frees what is held locally for layers that are gone.
func (a *attachment) forget(layers []layer.Info) {
	for _, info := range layers {
		a.files.remove(fileKey{a.shard, info.Name})
		a.store.Forget(info)
	}
}

// layerSink implements layer.Sink. It remembers what it was given, which is garbage if the run fails.
type layerSink struct {
	attachment *attachment
	keep       func(context.Context, layer.Info, []byte) error
	written    []layer.Info
}

func (s *layerSink) Name() layer.Name {
	s.attachment.state.Lock()
	defer s.attachment.state.Unlock()
	return s.attachment.ledger.NameLayer()
}

func (s *layerSink) Keep(ctx context.Context, info layer.Info, data []byte) error {
	s.written = append(s.written, info)
	return s.keep(ctx, info, data)
}

// layerBytes keeps layers small beside the disk, so that eviction is fine-grained.
func (a *attachment) layerBytes() int64 { return min(max(a.options.DiskBytes/64, 256<<10), 8<<20) }
