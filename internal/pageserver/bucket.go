package pageserver

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"holdfast/internal/bucket"
	"holdfast/internal/timing"
)

const (
	// parallelRequests is how many objects one shard uploads or deletes at a time.
	parallelRequests = 4
	// maxRequests bounds those of all shards, apart from page reads. A thousand shards that attach at
	// once would otherwise keep the node from answering its heartbeats.
	maxRequests = 32
)

// watchedBucket notes whether the bucket works, and bounds the requests to it.
type watchedBucket struct {
	bucket.Bucket
	watchdog
	slots *semaphore.Weighted
}

// errBucket marks a failure of the bucket itself, which another pageserver would meet too.
var errBucket = errors.New("the bucket fails")

func watch(b bucket.Bucket, settings timing.Settings) *watchedBucket {
	return &watchedBucket{
		Bucket: b, subject: "the bucket", patience: 4 * settings.OfflineAfter, slots: semaphore.NewWeighted(maxRequests),
	}
}

func (b *watchedBucket) call(ctx context.Context, request func() error) error {
	done := b.begin()
	err := request()
	if err == nil || ctx.Err() != nil || errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrRange) {
		done(nil)
		return err
	}
	done(err)
	return fmt.Errorf("%w: %w", errBucket, err)
}

func (b *watchedBucket) queue(ctx context.Context, request func() error) error {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.slots.Release(1)
	return b.call(ctx, request)
}

// List keeps its slot until the loop ends, so the loop must make no request.
func (b *watchedBucket) List(ctx context.Context, prefix string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		if err := b.slots.Acquire(ctx, 1); err != nil {
			yield(bucket.Object{}, err)
			return
		}
		defer b.slots.Release(1)
		b.Bucket.List(ctx, prefix)(yield)
	}
}

func (b *watchedBucket) Get(ctx context.Context, key string) (data []byte, err error) {
	err = b.queue(ctx, func() error { data, err = b.Bucket.Get(ctx, key); return err })
	return data, err
}

func (b *watchedBucket) GetRange(ctx context.Context, key string, offset int64, into []byte) error {
	return b.call(ctx, func() error { return b.Bucket.GetRange(ctx, key, offset, into) })
}

func (b *watchedBucket) Put(ctx context.Context, key string, data []byte) error {
	return b.queue(ctx, func() error { return b.Bucket.Put(ctx, key, data) })
}

func keysOf(objects []bucket.Object) []string {
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = object.Key
	}
	return keys
}

func deleteKeys(ctx context.Context, b bucket.Bucket, keys []string) error {
	return inParallel(ctx, keys, b.Delete)
}

func inParallel[Item any](ctx context.Context, items []Item, do func(context.Context, Item) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}
