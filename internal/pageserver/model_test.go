package pageserver_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/pageclient"
	"holdfast/internal/pageserver"
	"holdfast/internal/redolog"
	"holdfast/internal/safekeeper/safekeepertest"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
	"holdfast/internal/wire/wiretest"
)

// harness is a log, two pageservers, and a controller that is the test itself.
type harness struct {
	t       testing.TB
	random  *rand.Rand
	network *wiretest.Network
	compute *wire.Mesh
	members []id.Member
	bucket  bucket.Bucket
	options func(*pageserver.Options)
	servers [2]*server
	// attached indexes servers.
	attached   int
	assignment api.ShardAssignment
	branches   []*branch
	clock      atomic.Int64
}

type server struct {
	*pageserver.Pageserver
	name id.Node
	dir  string
	mesh *wire.Mesh
}

// branch is a real log, and the naive model: every entry, its ancestors' first.
type branch struct {
	id      id.Branch
	log     *redolog.Log
	pages   *pageclient.Client
	entries []entry
}

type entry struct {
	end     id.Position
	time    timing.Stamp
	payload []byte
}

const retention = 40 * time.Second

var shard = id.Shard{Tenant: 1, Count: 1}

func newHarness(t testing.TB, seed uint64, options func(*pageserver.Options)) *harness {
	h := &harness{t: t, random: rand.New(rand.NewPCG(seed, 0)), network: wiretest.NewNetwork(t), options: options}
	h.network.Timing = timing.Fast()
	h.members, h.compute = safekeepertest.Start(t, h.network, "keeper"), h.network.Mesh("compute")
	var err error
	h.bucket, err = bucket.Open(context.Background(), t.TempDir())
	require.NoError(t, err)
	h.assignment = api.ShardAssignment{Shard: shard, Generation: 1, Retention: retention}
	h.clock.Store(int64(time.Hour))
	for i := range h.servers {
		h.servers[i] = &server{name: id.Node(fmt.Sprint("p", i)), dir: t.TempDir()}
		h.servers[i].mesh = h.network.Mesh(h.servers[i].name)
		h.start(h.servers[i])
		t.Cleanup(func() { h.servers[i].Close() })
	}
	h.fork(nil, 0)
	return h
}

func (h *harness) now() timing.Stamp { return timing.Stamp(h.clock.Load()) }

func (h *harness) start(s *server) {
	options := pageserver.Options{
		Dir: s.dir, WriteFile: os.WriteFile, Bucket: h.bucket, DiskBytes: 1 << 30, MemoryBytes: 256 << 20, UploadEvery: time.Millisecond,
		Clock: func() (timing.Stamp, bool) { return h.now(), true }, OnChange: func() {}, Timing: timing.Fast(), Logger: slog.New(slog.DiscardHandler),
	}
	h.options(&options)
	var err error
	s.Pageserver, err = pageserver.Start(s.mesh, options)
	require.NoError(h.t, err)
}

func (h *harness) assign() {
	for i, s := range h.servers {
		assigned := h.assignment
		if assigned.Mode, assigned.Branches = api.Secondary, slices.Clone(assigned.Branches); i == h.attached {
			assigned.Mode = api.Attached
		}
		s.Assign(api.PageserverAssignment{Shards: []api.ShardAssignment{assigned}})
	}
	for _, b := range h.branches {
		b.pages.SetRoutes([]api.ShardRoute{{Shard: shard, Nodes: []id.Node{h.servers[h.attached].name}}})
	}
}

// validate does what the controller does with a report, and returns whether all is uploaded.
func (h *harness) validate() bool {
	upload := h.servers[h.attached].Report().Shards[0].Upload
	if upload.Index.Generation != h.assignment.Generation || len(upload.Branches) < len(h.branches) {
		return false
	}
	complete := true
	h.assignment.Validated = upload.Index
	for i, uploaded := range upload.Branches {
		require.False(h.t, uploaded.Lost)
		h.assignment.Branches[i].Uploaded, complete = uploaded.Position, complete && uploaded.Position >= h.branches[i].log.Status().Commit
		h.branches[i].log.Trim(uploaded.Position)
	}
	h.assign()
	return complete
}

func (h *harness) await(condition func() bool) {
	for giveUpAt := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		require.False(h.t, time.Now().After(giveUpAt), "%+v", h.servers[h.attached].Report())
	}
}

func (h *harness) fork(parent *branch, entries int) {
	b := &branch{id: id.Branch(len(h.branches) + 1)}
	source := api.BranchSource{Branch: b.id, Safekeepers: id.NodesOf(h.members)}
	if parent != nil {
		b.entries = slices.Clone(parent.entries[:entries])
		source.Parent, source.Origin = parent.id, b.entries[entries-1].end
	}
	b.log = redolog.Open(h.compute, redolog.LogConfig{Clock: h.now,
		Log: b.id.Log(), Term: 1, Origin: source.Origin, Founders: h.members, Timing: timing.Fast()})
	b.pages = pageclient.New(h.compute, pageclient.Config{Branch: b.id, Timing: timing.Fast(), Logger: slog.New(slog.DiscardHandler)})
	h.t.Cleanup(func() { b.log.Close(); b.pages.Close() })
	_, err := b.log.Ready(context.Background())
	require.NoError(h.t, err)
	h.branches, h.assignment.Branches = append(h.branches, b), append(h.assignment.Branches, source)
	h.assign()
	h.await(h.validate)
}

const files, blocks = 3, 6

func (h *harness) randomRecord() change.Record {
	record := change.Record{Page: id.Page{File: id.File(h.random.IntN(files)), Block: id.Block(h.random.IntN(blocks))}}
	noise := make([]byte, change.PageSize)
	_, _ = rand.NewChaCha8([32]byte{byte(h.random.Uint32()), byte(h.random.Uint32())}).Read(noise[:1<<h.random.IntN(14)])
	switch kind := h.random.IntN(12); kind {
	case 0:
		record.Kind, record.End = change.Drop, []id.Block{record.Page.Block + 2, change.EndOfFile}[h.random.IntN(2)]
	case 1, 2, 3:
		copy(noise[change.PageSize-8:], "not zero")
		record, _ = new(change.Encoder).Encode(record.Page, nil, noise, kind > 1)
	default:
		record.Kind, record.Data = change.Patch, change.AppendRun(nil, h.random.IntN(change.PageSize/2), noise[:h.random.IntN(change.PageSize/2)])
	}
	return record
}

func (h *harness) write(b *branch, payload []byte) {
	h.clock.Add(int64(h.random.IntN(1000)) * int64(time.Millisecond))
	end, err := b.log.Append(payload)
	require.NoError(h.t, errors.Join(err, b.log.Publish(end)))
	b.entries = append(b.entries, entry{end, h.now(), payload})
}

// retained returns the first of a branch's own entries that must still be readable.
func (h *harness) retained(b *branch) int {
	origin := h.assignment.Branches[b.id-1].Origin
	first := slices.IndexFunc(b.entries, func(e entry) bool { return e.end > origin && e.time > h.now().Add(-retention) })
	if first < 0 {
		return max(len(b.entries)-1, 0)
	}
	return first
}

// check compares every page at every retained position.
func (h *harness) check(b *branch) {
	var pages []pageclient.Page
	for i := range files * blocks {
		pages = append(pages, pageclient.Page{Key: id.Page{File: id.File(i / blocks), Block: id.Block(i % blocks)}, Into: make([]byte, change.PageSize)})
	}
	model, first := make([][change.PageSize]byte, len(pages)), h.retained(b)
	for n, e := range b.entries {
		for record, err := range change.Records(e.payload) {
			require.NoError(h.t, err)
			for i, page := range pages {
				if record.Page == page.Key || record.Kind == change.Drop && record.Page.File == page.Key.File && record.Page.Block <= page.Key.Block && page.Key.Block < record.End {
					require.NoError(h.t, record.Apply(model[i][:]))
				}
			}
		}
		if n < first {
			continue
		}
		at := e.end
		if n == len(b.entries)-1 {
			at = b.log.Status().Commit // A new branch's start-working record follows its last change.
		}
		pages[0].Written = at
		require.NoError(h.t, b.pages.Read(context.Background(), at, pages...))
		for i, page := range pages {
			require.True(h.t, bytes.Equal(model[i][:], page.Into), "page %v of branch %d at %d", page.Key, b.id, e.end)
		}
		if n+1 < len(b.entries) && b.entries[n+1].time > e.time && n > first {
			position, err := h.servers[h.attached].PositionAt(context.Background(), shard, b.id, e.time, b.entries[len(b.entries)-1].end)
			require.NoError(h.t, err)
			require.Equal(h.t, e.end, position)
		}
	}
}

func (h *harness) step() {
	b := h.branches[h.random.IntN(len(h.branches))]
	switch kind := h.random.IntN(100); {
	case kind < 2:
		h.servers[h.attached].Close()
		h.start(h.servers[h.attached])
		h.assignment.Generation++
		h.assign()
	case kind < 4:
		h.attached, h.assignment.Generation = 1-h.attached, h.assignment.Generation+1
		h.assign()
	case kind < 6 && len(h.branches) < 4 && len(b.entries) > 0 && b.entries[len(b.entries)-1].end > h.assignment.Branches[b.id-1].Origin:
		h.fork(b, 1+h.retained(b)+h.random.IntN(len(b.entries)-h.retained(b)))
	case kind < 9:
		h.check(b)
	case kind < 30:
		h.await(h.validate)
	default:
		var payload []byte
		for range 1 + h.random.IntN(5) {
			payload = h.randomRecord().AppendTo(payload)
		}
		h.write(b, payload)
	}
}

func (h *harness) bucketBytes() (total int64) {
	for object, err := range h.bucket.List(context.Background(), "") {
		require.NoError(h.t, err)
		total += object.Size
	}
	return total
}

func TestEveryRetainedPageMatchesANaiveModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h := newHarness(t, seed, func(o *pageserver.Options) { o.DiskBytes = 200 << 10 })
			for range 500 {
				h.step()
			}
			h.await(h.validate)
			peak := h.bucketBytes()
			h.clock.Add(int64(2 * retention))
			h.await(func() bool { h.write(h.branches[0], nil); return h.validate() || h.bucketBytes() < peak })
			for _, b := range h.branches {
				h.check(b)
			}
			require.Positive(t, h.servers[h.attached].Report().Shards[0].DownloadedBytes, "nothing was evicted")
			err := h.branches[0].pages.Read(t.Context(), 1, pageclient.Page{Into: make([]byte, change.PageSize)})
			require.ErrorIs(t, err, pageclient.ErrCollected)
		})
	}
}

func TestANewAttachmentUploadsWhatItReplayed(t *testing.T) {
	h := newHarness(t, 1, func(o *pageserver.Options) { o.UploadEvery = time.Hour })
	h.write(h.branches[0], h.randomRecord().AppendTo(nil))
	h.check(h.branches[0])
	require.False(t, h.validate())
	h.attached, h.assignment.Generation = 1, 2
	h.assign()
	h.await(h.validate)
}

func TestAChildFindsTimesInItsParentsHistory(t *testing.T) {
	h := newHarness(t, 1, func(*pageserver.Options) {})
	parent := h.branches[0]
	for range 3 {
		h.clock.Add(int64(time.Second))
		h.write(parent, nil)
	}
	h.fork(parent, 3)
	// Its log has only the start-working record, which must not pass for the oldest of all.
	child, first := h.branches[1], parent.entries[0]
	for range 20 {
		h.validate()
		time.Sleep(time.Millisecond)
		position, err := h.servers[h.attached].PositionAt(t.Context(), shard, child.id, first.time, child.log.Status().Commit)
		require.NoError(t, err)
		require.Equal(t, first.end, position)
	}
}
