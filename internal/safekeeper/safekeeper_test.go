package safekeeper_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/safekeeper/safekeepertest"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
	"holdfast/internal/wire/wiretest"
)

// cluster is three real safekeepers and a client.
type cluster struct {
	t       testing.TB
	mesh    *wire.Mesh
	members []id.Member
	reader  *redolog.Reader
}

func startCluster(t testing.TB) *cluster {
	network := wiretest.NewNetwork(t)
	c := &cluster{t: t, members: safekeepertest.Start(t, network, "a", "b", "c"), mesh: network.Mesh("client")}
	c.reader = redolog.NewReader(c.mesh, "reader", network.Timing)
	t.Cleanup(c.reader.Close)
	return c
}

func (c *cluster) takeOver(term id.Term) *redolog.Log {
	log := redolog.Open(c.mesh, redolog.LogConfig{
		Log: 1, Term: term, Incarnation: id.Incarnation(term), Founders: c.members, Timing: timing.Relaxed(),
		Clock: func() timing.Stamp { return timing.Stamp(timing.Now()) },
	})
	c.t.Cleanup(log.Close)
	_, err := log.Ready(c.t.Context())
	require.NoError(c.t, err)
	return log
}

func (c *cluster) read(shard id.Shard, to id.Position) (payloads [][]byte) {
	for from := id.Position(0); from < to; {
		batch, err := c.reader.Read(c.t.Context(), redolog.Request{Log: 1, From: from, Shard: shard, Sources: id.NodesOf(c.members)})
		require.NoError(c.t, err)
		for _, entry := range batch.Entries {
			payloads = append(payloads, entry.Payload)
		}
		from = batch.Next
	}
	return payloads
}

func TestATakeoverKeepsFlushedEntriesAndFencesTheOldWriter(t *testing.T) {
	takeOverAfterWriting(t, 1, 100, 1<<20, 8192, 7)
}

// More than the window and the reserved segments, with one entry larger than a segment.
func TestATakeoverKeepsHugeEntries(t *testing.T) {
	takeOverAfterWriting(t, 1, 100, 20<<20, 8192, 30<<20, 30<<20, 7)
}

func takeOverAfterWriting(t *testing.T, sizes ...int) {
	t.Helper()
	c := startCluster(t)
	first := c.takeOver(1)
	var written [][]byte
	var end id.Position
	var err error
	for i, size := range sizes {
		written = append(written, bytes.Repeat([]byte{byte(i)}, size))
		end, err = first.Append(written[i])
		require.NoError(t, err)
	}
	require.NoError(t, first.Flush(end))

	second := c.takeOver(2)
	require.Greater(t, second.Status().AdmitAt, first.Status().LeaseUntil)
	if end, err = first.Append([]byte("too late")); err == nil {
		err = first.Flush(end)
	}
	require.ErrorIs(t, err, redolog.ErrFenced)

	read := c.read(id.Shard{}, second.Status().Start)
	require.Len(t, read, len(written))
	for i := range written {
		require.True(t, bytes.Equal(written[i], read[i]), "entry %d", i)
	}
}

func TestAShardReceivesOnlyItsRecords(t *testing.T) {
	c := startCluster(t)
	log := c.takeOver(1)
	even := change.Record{Kind: change.Whole, Page: id.Page{File: 2}, Data: []byte("even")}
	odd := change.Record{Kind: change.Whole, Page: id.Page{File: 3}, Data: []byte("odd")}
	drop := change.Record{Kind: change.Drop, Page: id.Page{File: 2}, End: change.EndOfFile}
	var end id.Position
	for _, payload := range [][]byte{odd.AppendTo(even.AppendTo(nil)), even.AppendTo(nil), drop.AppendTo(nil)} {
		var err error
		end, err = log.Append(payload)
		require.NoError(t, err)
	}
	require.NoError(t, log.Publish(end))
	require.Equal(t, [][]byte{odd.AppendTo(nil), drop.AppendTo(nil)}, c.read(id.Shard{Tenant: 1, Index: 1, Count: 2}, end))
}

func BenchmarkCommit(b *testing.B) {
	for _, size := range []int{300, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			log, payload := startCluster(b).takeOver(1), make([]byte, size)
			b.SetBytes(int64(size))
			for b.Loop() {
				end, err := log.Append(payload)
				require.NoError(b, err)
				require.NoError(b, log.Flush(end))
				log.Trim(end)
			}
		})
	}
}
