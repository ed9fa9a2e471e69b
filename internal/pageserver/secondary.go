package pageserver

import (
	"context"
	"errors"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
)

// keepWarm mirrors the attached location's hot layers, as each validated index lists them.
func (l *location) keepWarm(ctx context.Context) {
	var mirrored api.IndexName
	for ok := true; ok; ok = l.due.await(ctx, 0) {
		l.persist(ctx, "fetch the attached location's layers", func() error {
			validated := l.assignment.Load().Validated
			if validated == mirrored {
				return nil
			}
			err := l.mirror(ctx, validated)
			if errors.Is(err, bucket.ErrNotFound) && l.awaitNewer(ctx, validated) {
				return nil
			}
			if err == nil {
				mirrored = validated
			}
			return err
		})
	}
}

// awaitNewer gives a newer index, which would explain a missing object, the time to be announced.
func (l *location) awaitNewer(ctx context.Context, validated api.IndexName) bool {
	l.due.await(ctx, l.options.Timing.OfflineAfter)
	l.due.raise()
	return l.assignment.Load().Validated != validated
}

func (l *location) mirror(ctx context.Context, name api.IndexName) error {
	index, err := ledger.Read(ctx, l.bucket, l.shard, name)
	if err != nil {
		return err
	}
	hot := index.Layers()
	slices.SortFunc(index.Cold, layer.Name.Compare)
	hot = slices.DeleteFunc(hot, func(info layer.Info) bool {
		_, cold := slices.BinarySearchFunc(index.Cold, info.Name, layer.Name.Compare)
		return cold
	})
	l.keepFiles(hot)
	var wanted, warm int64
	var missing []layer.Info
	for _, info := range slices.Backward(hot) {
		wanted += info.Size
		if l.files.has(fileKey{l.shard, info.Name}) {
			warm += info.Size
		} else {
			missing = append(missing, info)
		}
	}
	for _, info := range missing {
		// A secondary evicts nothing: two of them would take turns at it forever.
		if !l.files.hasRoom(info.Size) {
			continue
		}
		l.note(func(r *api.ShardReport) { r.WantedBytes, r.WarmBytes = wanted, warm })
		if err := l.heavily(ctx, func() error { return l.download(ctx, info) }); err != nil {
			return err
		}
		warm += info.Size
	}
	l.note(func(r *api.ShardReport) { r.WantedBytes, r.WarmBytes, r.Ready = wanted, warm, true })
	return nil
}
