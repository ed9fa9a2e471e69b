package change_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/change"
	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// scribble overwrites a few stretches of a page, with zeros, repeats or noise.
func scribble(random *rand.Rand, page []byte) {
	for range random.IntN(4) {
		from, kind := random.IntN(len(page)), random.IntN(3)
		for i := range page[from:min(len(page), from+1<<random.IntN(14))] {
			page[from+i] = []byte{0, byte(i % 7), byte(random.Uint32())}[kind]
		}
	}
}

func TestAnEncodedRecordTurnsOnePageIntoTheNext(t *testing.T) {
	random, kinds := rand.New(rand.NewPCG(1, 1)), map[change.Kind]int{}
	var encoder change.Encoder
	page := make([]byte, change.PageSize)
	for range 3000 {
		before, after := page, slices.Clone(page)
		if scribble(random, after); random.IntN(3) == 0 {
			before = nil
		}
		record, changed := encoder.Encode(id.Page{File: 9, Block: 4}, before, after, random.IntN(2) == 0)
		if kinds[record.Kind]++; changed {
			for decoded, err := range change.Records(record.AppendTo(nil)) {
				require.NoError(t, err)
				require.NoError(t, decoded.Apply(page))
			}
		}
		require.True(t, bytes.Equal(after, page))
	}
	require.Len(t, kinds, 4, "whole, patch, packed and unchanged")
}

func TestEachRecordGoesToOneShardAndDropsToAll(t *testing.T) {
	var payload []byte
	for block := range id.Block(10) {
		payload = change.Record{Kind: change.Whole, Page: id.Page{File: 2, Block: block * change.StripeBlocks}}.AppendTo(payload)
	}
	payload = change.Record{Kind: change.Drop, Page: id.Page{File: 2}, End: change.EndOfFile}.AppendTo(payload)
	kinds := map[change.Kind]int{}
	for index := range uint16(3) {
		kept, err := change.Filter(nil, payload, id.Shard{Index: index, Count: 3})
		require.NoError(t, err)
		for record, err := range change.Records(kept) {
			require.NoError(t, err)
			kinds[record.Kind]++
		}
	}
	require.Equal(t, map[change.Kind]int{change.Whole: 10, change.Drop: 3}, kinds)
}

func FuzzRecords(f *testing.F) {
	packed, _ := new(change.Encoder).Encode(id.Page{}, nil, bytes.Repeat([]byte("ab"), change.PageSize/2), true)
	f.Add(packed.AppendTo(change.Record{Kind: change.Patch, Data: change.AppendRun(nil, 5, []byte("x"))}.AppendTo(nil)))
	f.Fuzz(func(t *testing.T, payload []byte) {
		page := make([]byte, change.PageSize)
		for record, err := range change.Records(payload) {
			if err == nil {
				err = record.Apply(page)
			}
			if err != nil {
				require.ErrorIs(t, err, codec.ErrDamaged)
			}
		}
	})
}

func TestRebuildRefusesRecordsThatDoNotMatchThePages(t *testing.T) {
	first, second := id.Page{File: 2}, id.Page{File: 2, Block: 1}
	whole := func(page id.Page) change.Record {
		return change.Record{Kind: change.Whole, Page: page, Data: []byte("abc")}
	}
	patch := change.Record{Kind: change.Patch, Page: first, Data: change.AppendRun(nil, 1, []byte("X"))}
	into := [][]byte{make([]byte, change.PageSize), make([]byte, change.PageSize)}
	rebuild := func(records ...change.Record) error {
		var payload []byte
		for _, record := range records {
			payload = record.AppendTo(payload)
		}
		return change.Rebuild(payload, []id.Page{first, second}, into)
	}
	require.NoError(t, rebuild(whole(first), patch, whole(second)))
	require.Equal(t, "aXc\x00abc\x00", string(into[0][:4])+string(into[1][:4]))
	for name, records := range map[string][]change.Record{
		"one is missing":       {whole(first)},
		"one is extra":         {whole(first), whole(second), whole(second)},
		"they are swapped":     {whole(second), whole(first)},
		"a patch has no base":  {patch, whole(second)},
		"a patch is misplaced": {whole(first), whole(second), patch},
	} {
		require.ErrorIs(t, rebuild(records...), codec.ErrDamaged, name)
	}
}
