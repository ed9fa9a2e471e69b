package pageserver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/timing"
)

const maxMergePause = time.Minute

// compaction is what keepCompacting remembers of a branch.
type compaction struct {
	collectedAt, mergeAgainAt timing.Instant
	mergePause                time.Duration
	mergeFailure              error
}

// keepCompacting bounds the work of a read, and collects what retention no longer needs.
func (a *attachment) keepCompacting(ctx context.Context) {
	for {
		retention := a.assignment.Load().Retention
		if !a.compactDue.await(ctx, min(retention/4, time.Minute)) {
			return
		}
		var failures error
		for _, b := range a.list() {
			// One attempt each, so that a branch with a damaged layer holds no other up.
			if timing.Now() >= b.mergeAgainAt {
				if b.mergeFailure = a.compact(b, retention); b.mergeFailure == nil || b.ctx.Err() != nil {
					b.mergeFailure, b.mergePause = nil, 0
				} else {
					b.mergePause = min(max(2*b.mergePause, a.options.Timing.Tst), maxMergePause)
					b.mergeAgainAt = timing.Now().Add(b.mergePause)
					time.AfterFunc(b.mergePause, a.compactDue.raise)
				}
			}
			failures = cmp.Or(failures, b.mergeFailure)
		}
		a.noteOutcome("compact", failures)
	}
}

func (a *attachment) compact(b *branch, retention time.Duration) error {
	// Little garbage is collected too, but seldom: that rewrites much for a small gain.
	merge, from := a.planMerge(b, retention, timing.Now().Sub(b.collectedAt)/4 > retention)
	if len(merge.Runs) == 0 {
		return nil
	}
	if from == 0 {
		b.collectedAt = timing.Now()
	}
	defer a.compactDue.raise()
	return a.heavily(b.ctx, func() error { return a.merge(b, merge, from) })
}

// planMerge advances a branch's horizon, and picks runs to merge, which start at index from.
func (a *attachment) planMerge(b *branch, retention time.Duration, overdue bool) (merge layer.Merge, from int) {
	a.state.Lock()
	defer a.state.Unlock()
	// The branch may have been deleted since it was listed.
	if a.assignment.Load().Mode != api.Attached || b.ctx.Err() != nil {
		return merge, 0
	}
	runs, _ := splitRuns(b.Runs, b.uploaded)
	if now, trusted := a.options.Clock(); trusted {
		// Never past what every shard has in the bucket (rule 8): a recovery forks there.
		if horizon := layer.Horizon(runs, now.Add(-retention), b.source.Uploaded); horizon > b.Horizon {
			expired, _ := splitRuns(runs, horizon)
			b.Horizon, b.HorizonTime = horizon, expired[len(expired)-1].Time
		}
	}
	merge.Retained.Horizon, merge.Retained.Pins = b.Horizon, a.pins(b.ID)

	expiry := layer.Expired(runs, merge.Retained)
	to := expiry.Count
	if to == 0 || expiry.Fresh < expiry.Settled/2 && !overdue {
		// What was collected stays apart, so that no run spans more than a few retentions.
		settled := 0
		if len(runs) > 0 && runs[0].Collected {
			settled = 1
		}
		from, to = layer.Crowded(runs[settled:])
		from, to = from+settled, to+settled
	}
	view := a.view(b.ID)
	merge.Runs, merge.Oldest, merge.Inherited, merge.LayerBytes = runs[from:to], from == 0, view.Parent.FileLimit(), a.layerBytes()
	merge.Read = func(ctx context.Context, page id.Page, at id.Position, into []byte) error {
		return a.store.Read(ctx, view, at, page, into, layer.Scan)
	}
	if b.ingested == 0 {
		merge.Runs = nil // The ancestors have yet to reach the origin, so the view is incomplete.
	}
	return merge, from
}

func (a *attachment) merge(b *branch, merge layer.Merge, from int) error {
	sink := &layerSink{attachment: a, keep: func(ctx context.Context, info layer.Info, data []byte) error {
		if err := a.bucket.Put(ctx, ledger.LayerKey(a.shard, info.Name), data); err != nil {
			return err
		}
		return a.files.write(fileKey{a.shard, info.Name}, data, false)
	}}
	run, err := a.store.Merge(b.ctx, merge, sink)
	garbage := sink.written
	a.change(func() {
		if err = cmp.Or(err, b.ctx.Err()); err == nil {
			b.Runs = slices.Concat(b.Runs[:from], []layer.Run{run}, b.Runs[from+len(merge.Runs):])
			reused := ledger.Names(run.Layers)
			garbage = slices.DeleteFunc(ledger.LayersOf(merge.Runs), func(info layer.Info) bool { return reused[info.Name] })
		}
		a.ledger.Abandon(garbage)
		a.dirty = a.dirty || err == nil || len(garbage) > 0
	})
	a.forget(garbage)
	a.due.raise()
	return err
}
