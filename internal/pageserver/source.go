package pageserver

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"holdfast/internal/bucket"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
)

// requestCost is the number of bytes whose transfer takes about as long as one request to the bucket.
const requestCost = 256 << 10

// layerSource implements layer.Source over the local disk and the bucket. A layer that is not on
// the disk is read in ranges, until those have cost as much as fetching all of it would.
type layerSource struct {
	*location
	ctx context.Context

	counting sync.Mutex
	misses   map[layer.Name]int64
}

// maxCountedLayers bounds the memory for counting misses.
const maxCountedLayers = 1 << 14

func (s *layerSource) ReadAt(ctx context.Context, info *layer.Info, into []byte, offset int64, access layer.Access) error {
	err := s.files.readAt(fileKey{s.shard, info.Name}, into, offset, access != layer.Immediate)
	switch {
	case !errors.Is(err, errAbsent):
		return err
	case access == layer.Immediate:
		return layer.ErrWouldBlock
	case access == layer.Patient && s.worthFetching(info, int64(len(into))) && s.heavyWork.TryAcquire(1):
		s.group.Go(func() {
			defer s.heavyWork.Release(1)
			_ = s.download(s.ctx, *info) // Reads go on in ranges, and report a lasting failure.
		})
	}
	s.downloaded.Add(int64(len(into)))
	return s.bucket.GetRange(ctx, ledger.LayerKey(s.shard, info.Name), offset, into)
}

func (s *layerSource) worthFetching(info *layer.Info, bytes int64) bool {
	s.counting.Lock()
	defer s.counting.Unlock()
	if len(s.misses) >= maxCountedLayers {
		clear(s.misses)
	}
	if s.misses[info.Name] += bytes + requestCost; s.misses[info.Name] < info.Size {
		return false
	}
	delete(s.misses, info.Name)
	return true
}

func (s *layerSource) Discard(info *layer.Info, offset int64) {
	key := fileKey{s.shard, info.Name}
	if s.files.has(key) {
		s.logger.Error("a cached layer is damaged; reading the bucket's copy", "layer", info.Name, "offset", offset)
		s.files.remove(key)
	}
}

func (l *location) download(ctx context.Context, info layer.Info) error {
	data, err := fetchLayer(ctx, l.bucket, l.shard, info)
	if err != nil {
		return err
	}
	l.downloaded.Add(info.Size)
	return l.files.write(fileKey{l.shard, info.Name}, data, false)
}

// fetchLayer returns a layer from the bucket, checked.
func fetchLayer(ctx context.Context, b bucket.Bucket, shard id.Shard, info layer.Info) ([]byte, error) {
	key := ledger.LayerKey(shard, info.Name)
	data, err := b.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	if err := layer.Verify(info, data); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return data, nil
}
