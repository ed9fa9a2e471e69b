package volume_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/pageclient"
	"holdfast/internal/volume"
	"holdfast/internal/volume/volumetest"
)

// tree is a volume's files by name. They are all in its root.
type tree map[string][]byte

func open(t testing.TB, store *volumetest.Store) *volume.Volume {
	v, err := volume.Open(context.Background(), store.Options(3))
	require.NoError(t, err)
	t.Cleanup(v.Close)
	return v
}

func contents(t *testing.T, v *volume.Volume) tree {
	entries, err := v.List(volume.Root)
	require.NoError(t, err)
	found := tree{}
	for _, entry := range entries {
		data := make([]byte, entry.Size+10)
		n, err := v.ReadAt(entry.Number, data, 0)
		require.NoError(t, err)
		found[entry.Name] = data[:n]
	}
	return found
}

func resize(data []byte, size int) []byte {
	resized := make([]byte, size)
	copy(resized, data)
	return resized
}

// step makes one random change to a volume and to its model.
func step(t *testing.T, random *rand.Rand, v *volume.Volume, model tree) {
	pickName := func() string { return strings.Repeat("n", 1+random.IntN(3)*90) + fmt.Sprint(random.IntN(2)) }
	pickOffset := func() int { return random.IntN(6)*change.PageSize + random.IntN(2)*random.IntN(change.PageSize) }
	name := pickName()
	file, err := v.Lookup(volume.Root, name)
	switch kind := random.IntN(10); {
	case err != nil:
		_, err = v.Create(volume.Root, name, syscall.S_IFREG|0o600)
		model[name] = []byte{}
	case kind == 0:
		err = v.Remove(volume.Root, name, false)
		delete(model, name)
	case kind == 1:
		other, data := pickName(), model[name]
		err = v.Rename(volume.Root, name, volume.Root, other)
		delete(model, name)
		model[other] = data
	case kind == 2:
		model[name] = resize(model[name], pickOffset())
		err = v.Truncate(file.Number, int64(len(model[name])))
	default:
		offset, data := pickOffset(), bytes.Repeat([]byte{byte(random.IntN(3))}, 1+pickOffset()/2)
		data[random.IntN(len(data))] = byte(random.Uint32())
		model[name] = resize(model[name], max(len(model[name]), offset+len(data)))
		copy(model[name][offset:], data)
		err = v.WriteAt(file.Number, data, int64(offset), kind == 3)
	}
	require.NoError(t, err)
}

func TestEveryCutOfTheLogIsTheTreeAfterSomeOperation(t *testing.T) {
	for seed := range uint64(12) {
		random, store, model := rand.New(rand.NewPCG(seed, 0)), volumetest.NewStore(), tree{}
		v, states := open(t, store), map[id.Position]tree{0: {}}
		for range 150 {
			step(t, random, v, model)
			states[v.End()] = maps.Clone(model)
			if random.IntN(10) == 0 {
				require.Equal(t, model, contents(t, v), "seed %d", seed)
			} else if random.IntN(30) == 0 {
				v = open(t, store)
			}
		}
		for cut := id.Position(seed % 5); cut <= v.End(); cut += 5 {
			require.Equal(t, states[cut], contents(t, open(t, store.Cut(cut))), "seed %d, cut %d", seed, cut)
		}
	}
}

func TestAnUnlinkedFileLastsUntilItIsReleasedOrTheVolumeReopened(t *testing.T) {
	store := volumetest.NewStore()
	v := open(t, store)
	file, err := v.Create(volume.Root, "wal", syscall.S_IFREG|0o600)
	_, held := v.Hold(file.Number)
	require.NoError(t, errors.Join(err, held, v.WriteAt(file.Number, bytes.Repeat([]byte("x"), 5*change.PageSize), 0, false), v.Remove(volume.Root, "wal", false)))
	page := make([]byte, change.PageSize)
	_, err = v.ReadAt(file.Number, page, 0)
	require.NoError(t, err)
	require.EqualValues(t, 'x', page[0])

	reopened := open(t, store)
	require.NoError(t, reopened.Sync())
	require.NoError(t, store.Read(t.Context(), 0, pageclient.Page{Key: id.Page{File: file.Number}, Written: reopened.End(), Into: page}))
	require.Zero(t, page[0], "its pages should be dropped")
	next, err := reopened.Create(volume.Root, "wal", syscall.S_IFREG|0o600)
	require.NoError(t, err)
	require.Greater(t, next.Number, file.Number)
}

func TestAnIdleVolumeIsReadAfterCollectionHasPassedItsEnd(t *testing.T) {
	store := volumetest.NewStore()
	writer := open(t, store)
	file, err := writer.Create(volume.Root, "table", syscall.S_IFREG|0o600)
	require.NoError(t, errors.Join(err, writer.WriteAt(file.Number, []byte("rows"), 0, true)))

	pages, options := &collectedPages{Pages: store}, store.Options(1)
	options.Pages = pages
	v, err := volume.Open(t.Context(), options)
	require.NoError(t, err)
	defer v.Close()
	pages.horizon, err = store.Append(nil) // As when the log's members change.
	require.NoError(t, err)
	require.Equal(t, tree{"table": []byte("rows")}, contents(t, v))
	require.Equal(t, tree{"table": []byte("rows")}, contents(t, open(t, store)))
}

type collectedPages struct {
	volume.Pages
	horizon id.Position
}

func (p *collectedPages) Read(ctx context.Context, at id.Position, pages ...pageclient.Page) error {
	if at < p.horizon {
		return pageclient.ErrCollected
	}
	return p.Pages.Read(ctx, at, pages...)
}

func TestOnlyChangedBytesAreLogged(t *testing.T) {
	logged, options := &measuredLog{Log: volumetest.NewStore()}, volumetest.NewStore().Options(8)
	options.Log = logged
	v, err := volume.Open(t.Context(), options)
	require.NoError(t, err)
	defer v.Close()
	file, _ := v.Create(volume.Root, "table", syscall.S_IFREG|0o600)
	page := make([]byte, change.PageSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(page)
	require.NoError(t, v.WriteAt(file.Number, page, 0, false))
	page[4000]++
	require.NoError(t, v.WriteAt(file.Number, page, 0, false))
	require.Less(t, logged.last, 32)
}

type measuredLog struct {
	volume.Log
	last int
}

func (l *measuredLog) Append(payload []byte) (id.Position, error) {
	l.last = len(payload)
	return l.Log.Append(payload)
}

func FuzzNamespace(f *testing.F) {
	f.Add([]byte("HFNS\x01\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x80\x00\x00\x00\x00\x00\x00\x00" + strings.Repeat("\x00", 40) +
		"\x01\x01\x80\x81\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00a"))
	f.Fuzz(func(t *testing.T, page []byte) {
		store := volumetest.NewStore()
		_, _ = store.Append(change.Record{Kind: change.Whole, Data: page[:min(len(page), change.PageSize)]}.AppendTo(nil))
		if v, err := volume.Open(t.Context(), store.Options(1)); err == nil {
			defer v.Close()
			_, err := v.Stat(volume.Root)
			require.NoError(t, err)
		}
	})
}
