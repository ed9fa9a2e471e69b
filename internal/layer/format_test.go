package layer

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/change"
	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// oneLayer is a Sink that keeps the last layer.
type oneLayer struct {
	bytes.Buffer
	info Info
}

func (s *oneLayer) Name() Name { return Name{Generation: 1} }

func (s *oneLayer) Keep(_ context.Context, info Info, data []byte) error {
	s.info = info
	_, err := s.Write(data)
	return err
}

func someLayer(t testing.TB) *oneLayer {
	table, sink := NewMemtable(0, 0), &oneLayer{}
	payload := change.Record{Kind: change.Whole, Page: id.Page{File: 2}, Data: bytes.Repeat([]byte("compressible"), 600)}.AppendTo(nil)
	require.NoError(t, table.Add(10, 1, change.Record{Kind: change.Drop, Page: id.Page{File: 3}, End: 9}.AppendTo(payload)))
	_, err := table.Flush(context.Background(), sink, 1<<20)
	require.NoError(t, err)
	return sink
}

func TestALayerIsCompressedAndEveryByteIsGuarded(t *testing.T) {
	layer := someLayer(t)
	require.Less(t, layer.Len(), 500)
	require.NoError(t, Verify(layer.info, layer.Bytes()))
	for at := range layer.Len() {
		damaged := slices.Clone(layer.Bytes())
		damaged[at] ^= 4
		require.ErrorIs(t, Verify(layer.info, damaged), codec.ErrDamaged)
	}
}

func TestMergingBoundsTheRunsOfAnyHistory(t *testing.T) {
	var runs []Run
	var written, rewritten int64
	for range 20_000 {
		runs, written = append(runs, Run{Layers: []Info{{Size: 1 << 20}}}), written+1<<20
		for from, to := Crowded(runs); from < to; from, to = Crowded(runs) {
			var size int64
			for _, run := range runs[from:to] {
				size += run.Size()
			}
			runs, rewritten = slices.Replace(runs, from, to, Run{Layers: []Info{{Size: size}}}), rewritten+size
		}
		require.LessOrEqual(t, len(runs), maxRuns)
	}
	require.Less(t, rewritten, 6*written)
}

// The checksums are made to match, so that the bytes reach the parsers behind them.
func FuzzLayer(f *testing.F) {
	layer := someLayer(f)
	f.Add(layer.Bytes()[:layer.info.DirectoryOffset], layer.Bytes()[layer.info.DirectoryOffset+14:])
	f.Fuzz(func(t *testing.T, block, encoded []byte) {
		if raw, err := (&blockInfo{Raw: 7232}).expand(nil, block); err == nil {
			require.Len(t, raw, 7232)
			block = raw
		}
		_, _ = parseVersions(nil, block)
		_, _ = parseDrops(block)
		var stored storedDirectory
		if codec.Decode(encoded, &stored) == nil {
			sealed := directoryFormat.Seal(stored)
			if d, err := parseDirectory(&Info{DirectorySum: codec.Checksum(sealed), DirectoryOffset: int64(len(block))}, sealed); err == nil {
				d.has(id.Page{File: 2})
			}
		}
	})
}
