package pageserver

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/timing"
)

// location is one shard on this pageserver, under one generation and in one kind of mode.
type location struct {
	*Pageserver
	shard  id.Shard
	logger *slog.Logger
	store  layer.Store
	cancel context.CancelFunc
	done   chan struct{}
	// due is raised at each change of the assignment, and when there is something to upload.
	due        signal
	assignment atomic.Pointer[api.ShardAssignment]
	// attachment is set once an index is loaded.
	attachment atomic.Pointer[attachment]
	downloaded atomic.Int64

	mu       sync.Mutex
	status   api.ShardReport
	failures map[string]error
}

func serves(mode api.LocationMode) bool { return mode == api.Attached || mode == api.Outgoing }

// startLocation takes the shard's files over from previous, if there is one.
func (p *Pageserver) startLocation(assigned api.ShardAssignment, previous *location) *location {
	ctx, cancel := context.WithCancel(p.ctx)
	l := &location{failures: map[string]error{},
		Pageserver: p, shard: assigned.Shard, logger: p.options.Logger.With("shard", assigned.Shard, "generation", assigned.Generation),
		cancel: cancel, done: make(chan struct{}), due: newSignal(),
	}
	l.store = layer.Store{Shard: l.shard, Source: &layerSource{location: l, ctx: ctx, misses: map[layer.Name]int64{}}, Directories: p.directories}
	l.assignment.Store(&assigned)
	p.group.Go(func() {
		defer close(l.done)
		if previous != nil {
			previous.stop()
			l.downloaded.Add(previous.downloaded.Load())
		}
		switch assigned.Mode {
		case api.Secondary:
			l.keepWarm(ctx)
		case api.Deleting:
			l.persist(ctx, "delete the shard", func() error { return l.deleteAll(ctx) })
		default:
			l.attach(ctx)
		}
	})
	return l
}

// update takes a new assignment, unless that calls for a new location.
func (l *location) update(assigned api.ShardAssignment) bool {
	old := l.assignment.Load()
	sameKind := old.Mode == assigned.Mode || serves(old.Mode) && serves(assigned.Mode)
	if !sameKind || old.Generation != assigned.Generation && assigned.Mode != api.Secondary {
		return false
	}
	if !reflect.DeepEqual(old, &assigned) {
		l.assignment.Store(&assigned)
		l.due.raise()
	}
	return true
}

func (l *location) stop() {
	l.cancel()
	<-l.done
}

// note changes what the location reports.
func (l *location) note(change func(*api.ShardReport)) {
	l.mu.Lock()
	change(&l.status)
	l.mu.Unlock()
	l.options.OnChange()
}

func (l *location) fails(what string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures[what] != nil
}

func (l *location) report() api.ShardReport {
	l.mu.Lock()
	report := l.status
	for what, err := range l.failures {
		report.Problem = max(report.Problem, fmt.Sprintf("cannot %s: %v", what, err))
	}
	l.mu.Unlock()
	assigned := l.assignment.Load()
	report.Shard, report.Mode, report.Generation, report.DownloadedBytes = l.shard, assigned.Mode, assigned.Generation, l.downloaded.Load()
	if a := l.attachment.Load(); a != nil {
		report.Branches, report.Ready = a.progress()
	}
	return report
}

// persist repeats an attempt, ever more slowly, until it succeeds or ctx ends.
func (l *location) persist(ctx context.Context, what string, attempt func() error) bool {
	defer l.noteOutcome(what, nil)
	for pause := l.options.Timing.Tst; ; pause = min(2*pause, 2*time.Second) {
		err := attempt()
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		l.noteOutcome(what, err)
		timing.Sleep(ctx, pause)
	}
}

// The kinds of work whose failure changes what a location does.
const (
	loading   = "load the index"
	uploading = "upload"
)

// noteOutcome begins or ends the report of a failure at one kind of work.
func (l *location) noteOutcome(what string, err error) {
	l.mu.Lock()
	_, failing := l.failures[what]
	if delete(l.failures, what); err != nil {
		l.failures[what] = err
	}
	l.mu.Unlock()
	if err != nil && !failing {
		l.logger.Warn("cannot "+what+"; trying again", "error", err)
	}
	if err != nil || failing {
		l.options.OnChange()
	}
}

func (l *location) deleteAll(ctx context.Context) error {
	l.keepFiles(nil)
	objects, err := ledger.Everything(ctx, l.bucket, l.shard, l.assignment.Load().Generation)
	if err == nil {
		err = deleteKeys(ctx, l.bucket, keysOf(objects))
	}
	if err == nil {
		l.note(func(r *api.ShardReport) { r.Ready = true })
	}
	return err
}

// keepFiles removes the shard's local files, apart from those of some layers that are in the bucket.
func (l *location) keepFiles(layers []layer.Info) {
	kept := ledger.Names(layers)
	l.files.removeIf(l.shard, func(name layer.Name) bool { return !kept[name] })
	for name := range kept {
		l.files.unpin(fileKey{l.shard, name})
	}
}
