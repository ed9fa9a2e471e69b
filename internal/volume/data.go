package volume

import (
	"errors"
	"iter"
	"os"
	"syscall"
	"time"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/pageclient"
)

// maxFileSize is the size that no file may pass: 16 TiB.
const maxFileSize = 1 << 44

var zeroPage [change.PageSize]byte

func blocksIn(bytes int64) int64 { return (bytes + change.PageSize - 1) / change.PageSize }

// span is the part of a read or write that falls in one page.
type span struct {
	block id.Block
	at    int
	data  []byte
}

func spans(data []byte, offset int64) iter.Seq[span] {
	return func(yield func(span) bool) {
		for len(data) > 0 {
			at := int(offset % change.PageSize)
			n := min(len(data), change.PageSize-at)
			if !yield(span{id.Block(offset / change.PageSize), at, data[:n]}) {
				return
			}
			data, offset = data[n:], offset+int64(n)
		}
	}
}

func (v *Volume) writtenCell(f *file, block id.Block) *id.Position {
	return &v.written[(uint64(f.Number)*40503+uint64(block))%uint64(len(v.written))]
}

// lastChange is at or after the page's last change.
func (v *Volume) lastChange(f *file, block id.Block) id.Position {
	return max(*v.writtenCell(f, block), f.truncatedAt, v.options.Position)
}

// ReadAt fills into from offset on, and returns less only at the end of the file.
func (v *Volume) ReadAt(number id.File, into []byte, offset int64) (int, error) {
	var misses []span
	var pages []pageclient.Page
	var local *os.File
	var at, newest id.Position
	err := v.with(number, func(f *file) error {
		into, local, at = into[:min(int64(len(into)), max(f.Size-offset, 0))], f.local, v.end
		if f.isScratch() {
			return f.lost
		}
		for s := range spans(into, offset) {
			if page := v.cache.get(f, s.block); page != nil {
				copy(s.data, page[s.at:])
				continue
			}
			page := pageclient.Page{Key: id.Page{File: number, Block: s.block}, Written: v.lastChange(f, s.block), Into: s.data}
			if len(s.data) < change.PageSize {
				page.Into = make([]byte, change.PageSize)
			}
			misses, pages, newest = append(misses, s), append(pages, page), max(newest, page.Written)
		}
		return nil
	})
	switch {
	case err != nil:
		return 0, err
	case local != nil:
		return readScratch(local, into, offset)
	case len(pages) == 0:
		return len(into), nil
	}
	if err := v.fetch(number, at, newest, pages); errors.Is(err, pageclient.ErrCollected) {
		if err := v.passHorizon(number); err != nil {
			return 0, err
		}
		return v.ReadAt(number, into, offset)
	} else if err != nil {
		return 0, err
	}
	for i, s := range misses {
		if len(s.data) < change.PageSize {
			copy(s.data, pages[i].Into[s.at:])
		}
	}
	return len(into), nil
}

// passHorizon commits an entry that changes nothing, so that the volume's end is retained again. The
// log has entries of its own, such as a change of members, by which collection can pass an idle volume.
func (v *Volume) passHorizon(number id.File) error {
	if err := v.with(number, func(f *file) error { v.store(f); return nil }); err != nil {
		return err
	}
	return v.Sync()
}

// scanPages is the size above which a read is taken for part of a scan. Caching that would push out
// the pages that are being changed, and the kernel keeps a copy anyway.
const scanPages = 8

// fetch reads pages as of at, and caches those that have not changed since.
func (v *Volume) fetch(number id.File, at, newest id.Position, pages []pageclient.Page) error {
	if newest > v.options.Pages.Ingested() {
		if err := v.options.Log.Publish(newest); err != nil {
			return err
		}
	}
	if err := v.options.Pages.Read(v.ctx, at, pages...); err != nil || len(pages) > scanPages {
		return err
	}
	return v.with(number, func(f *file) error {
		for _, page := range pages {
			if _, cached := f.cached[page.Key.Block]; !cached && v.lastChange(f, page.Key.Block) <= at {
				copy(v.cache.add(f, page.Key.Block), page.Into)
			}
		}
		return nil
	})
}

// hurriedWrite is the size up to which a durable write is taken for a commit, whose latency
// matters more than its bytes.
const hurriedWrite = 64 << 10

// WriteAt stores data at offset. If durable, it returns only once the log up to it is committed.
func (v *Volume) WriteAt(number id.File, data []byte, offset int64, durable bool) error {
	if offset+int64(len(data)) > maxFileSize {
		return syscall.EFBIG
	}
	if number > firstScratch {
		return v.writeScratch(number, data, offset)
	}
	if err := v.pace.admit(len(data)); err != nil {
		return err
	}
	var end id.Position
	err := v.with(number, func(f *file) error {
		for s := range spans(data, offset) {
			v.writeSpan(f, s, !durable || len(data) > hurriedWrite)
		}
		if size := offset + int64(len(data)); size > f.Size {
			f.Size, f.Modified = size, time.Now().Unix()
			v.store(f)
		}
		err := v.commit()
		for s := range spans(data, offset) {
			*v.writtenCell(f, s.block) = v.end
		}
		end = v.end
		return err
	})
	if err != nil || !durable {
		return err
	}
	return v.options.Log.Flush(end)
}

func (v *Volume) writeSpan(f *file, s span, pack bool) {
	key, page := id.Page{File: f.Number, Block: s.block}, v.cache.get(f, s.block)
	before := page
	if page == nil && int64(s.block) >= blocksIn(f.Size) {
		before = zeroPage[:]
	}
	if len(s.data) < change.PageSize {
		v.record(change.Record{Kind: change.Patch, Page: key, Data: change.AppendRun(nil, s.at, s.data)})
		if before == nil {
			return
		}
	} else if record, changed := v.encoder.Encode(key, before, s.data, pack); changed {
		v.record(record)
	}
	if page == nil {
		page = v.cache.add(f, s.block)
		clear(page[:s.at])
		clear(page[s.at+len(s.data):])
	}
	copy(page[s.at:], s.data)
}

// Truncate sets a file's size.
func (v *Volume) Truncate(number id.File, size int64) error {
	if size > maxFileSize {
		return syscall.EFBIG
	}
	return v.with(number, func(f *file) error {
		if f.IsDir() {
			return syscall.EISDIR
		}
		if f.isScratch() {
			return v.truncateScratch(f, size)
		}
		shrinks := size < f.Size
		if at := int(size % change.PageSize); shrinks && at > 0 {
			v.writeSpan(f, span{id.Block(size / change.PageSize), at, zeroPage[at:]}, false)
		}
		if blocksIn(size) < blocksIn(f.Size) {
			v.dropFrom(f, id.Block(blocksIn(size)))
		}
		f.Size, f.Modified = size, time.Now().Unix()
		v.store(f)
		err := v.commit()
		if shrinks {
			f.truncatedAt = v.end
		}
		return err
	})
}

func (v *Volume) dropFrom(f *file, first id.Block) {
	v.record(change.Record{Kind: change.Drop, Page: id.Page{File: f.Number, Block: first}, End: change.EndOfFile})
	v.cache.dropFrom(f, first)
}
