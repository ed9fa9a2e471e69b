package pageserver_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/bucket"
	"holdfast/internal/pageserver"
	"holdfast/internal/timing"
)

// refusingBucket refuses to store one kind of object, and notes every attempt.
type refusingBucket struct {
	bucket.Bucket
	layerPuts atomic.Int64

	mu sync.Mutex
	// refused is a part of the keys that it refuses, or empty.
	refused  string
	refusals []time.Time
	stored   map[string]int
}

func newRefusingHarness(t *testing.T) (*harness, *refusingBucket) {
	b := &refusingBucket{stored: map[string]int{}}
	return newHarness(t, 1, func(o *pageserver.Options) { b.Bucket, o.Bucket = o.Bucket, b }), b
}

func (b *refusingBucket) Put(ctx context.Context, key string, data []byte) error {
	if strings.Contains(key, "/layer/") {
		b.layerPuts.Add(1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refused != "" && strings.Contains(key, b.refused) {
		b.refusals = append(b.refusals, time.Now())
		return errors.New("refused")
	}
	b.stored[key]++
	return b.Bucket.Put(ctx, key, data)
}

func (b *refusingBucket) refuse(part string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refused = part
}

func (b *refusingBucket) awaitRefusals(h *harness, count int) (times []time.Time) {
	h.await(func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		times = slices.Clone(b.refusals)
		return len(times) >= count
	})
	return times
}

func TestAnUploadGoesOnWhereItFailed(t *testing.T) {
	h, b := newRefusingHarness(t)
	b.refuse("/index/")
	h.write(h.branches[0], h.randomRecord().AppendTo(nil))
	b.awaitRefusals(h, 3)
	b.refuse("")
	h.await(h.validate)

	b.mu.Lock()
	defer b.mu.Unlock()
	for key, count := range b.stored {
		require.Equal(t, 1, count, key)
	}
}

func TestAFailingMergeIsReportedAndRepeatedEverMoreSlowly(t *testing.T) {
	h, b := newRefusingHarness(t)
	h.write(h.branches[0], h.randomRecord().AppendTo(nil))
	h.await(h.validate)
	problem := func() string { return h.servers[h.attached].Report().Shards[0].Problem }

	b.refuse("/layer/")
	h.assignment.Retention = time.Second
	h.clock.Add(int64(retention))
	h.assign()
	times := b.awaitRefusals(h, 4)
	require.GreaterOrEqual(t, times[3].Sub(times[0]), (1+2+4)*timing.Fast().Tst)
	require.Contains(t, problem(), "cannot compact")

	b.refuse("")
	h.await(func() bool { return problem() == "" })
	h.check(h.branches[0])
}

func TestABranchIsDeletedWhileAnotherIsMerged(t *testing.T) {
	h, b := newRefusingHarness(t)
	parent := h.branches[0]
	h.write(parent, h.randomRecord().AppendTo(nil))
	h.fork(parent, 1)

	b.refuse("/layer/")
	h.assignment.Retention = time.Second
	h.assign()
	b.mu.Lock() // The parent's merge stops at its upload, and the child's turn comes after it.
	before := b.layerPuts.Load()
	h.clock.Add(int64(retention))
	h.await(func() bool { return b.layerPuts.Load() > before })
	h.branches, h.assignment.Branches = h.branches[:1], h.assignment.Branches[:1]
	h.assign()
	h.await(func() bool { return len(h.servers[h.attached].Report().Shards[0].Branches) == 1 })
	b.mu.Unlock()

	b.awaitRefusals(h, 2)
	h.check(parent)
}
