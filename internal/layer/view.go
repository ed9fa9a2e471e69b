package layer

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"

	"holdfast/internal/change"
	"holdfast/internal/id"
)

// View is a branch's history at one moment, oldest first: its parent's up to Origin, its runs,
// then its memtables.
type View struct {
	Parent    *View
	Origin    id.Position
	Runs      []Run
	Memtables []*Memtable
}

// FileLimit returns a number above that of every file of which the view has a page. A nil view has none.
func (v *View) FileLimit() id.File {
	if v == nil {
		return 0
	}
	limit := v.Parent.FileLimit()
	for _, run := range v.Runs {
		for _, layer := range run.Layers {
			if layer.Last != lastKey {
				limit = max(limit, layer.Last.File+1)
			}
		}
	}
	for _, table := range v.Memtables {
		table.mu.RLock()
		limit = max(limit, table.lastFile+1)
		table.mu.RUnlock()
	}
	return limit
}

// A read of several pages takes about this many stored bytes for each at once, up to a limit.
const (
	aheadPerPage = change.PageSize / 2
	maxAhead     = 128 << 10
)

// reader finds the records that rebuild pages. It gathers a page's patches, newest first, until it
// finds what they apply to.
type reader struct {
	store Store
	// blocks are picked by run, so that neighbouring pages find their blocks already open.
	blocks [8]blockReader
	// lookups has one for each run that the read has reached, newest first.
	lookups []runLookups

	records []byte
	page    id.Page
	// based says that records ends with the one to which the page's patches apply.
	based   bool
	patches []byte
	// starts has the offset of each patch.
	starts []int
	image  [change.PageSize]byte
}

// runLookups spares the pages of one read looking the same things up in a run.
type runLookups struct {
	blocks    *blockReader
	drops     drops
	layer     *Info
	directory *directory
}

var readerPool = sync.Pool{New: func() any { return &reader{} }}

// Read fills into with a page as it is at position at.
func (s Store) Read(ctx context.Context, view *View, at id.Position, page id.Page, into []byte, access Access) error {
	pages := []id.Page{page}
	records, err := s.AppendRecords(ctx, nil, view, at, pages, access)
	if err != nil {
		return err
	}
	return change.Rebuild(records, pages, [][]byte{into})
}

// AppendRecords appends the records from which change.Rebuild makes pages as they are at position
// at. They are mostly as stored, so compressed, and for no page much larger than the page.
func (s Store) AppendRecords(ctx context.Context, records []byte, view *View, at id.Position, pages []id.Page, access Access) ([]byte, error) {
	r, _ := readerPool.Get().(*reader)
	defer readerPool.Put(r)
	defer func() { r.records, r.lookups = nil, slices.Delete(r.lookups, 0, len(r.lookups)) }()
	r.store, r.records = s, records
	for i, page := range pages {
		for j := range r.blocks {
			r.blocks[j].access, r.blocks[j].ahead = access, min(int64(len(pages)-1-i)*aheadPerPage, maxAhead)
		}
		if err := r.appendPage(ctx, view, at, page); err != nil {
			return nil, fmt.Errorf("page %v at %d: %w", page, at, err)
		}
	}
	return r.records, nil
}

func (r *reader) appendPage(ctx context.Context, view *View, at id.Position, page id.Page) error {
	first := len(r.records)
	r.page, r.based, r.patches, r.starts = page, false, r.patches[:0], r.starts[:0]
	for depth := 0; view != nil && !r.based; view, at = view.Parent, min(at, view.Origin) {
		for i := len(view.Memtables) - 1; i >= 0 && !r.based; i-- {
			view.Memtables[i].search(r, page, at)
		}
		for i := len(view.Runs) - 1; i >= 0 && !r.based; i, depth = i-1, depth+1 {
			if depth == len(r.lookups) {
				r.lookups = append(r.lookups, runLookups{blocks: &r.blocks[depth%len(r.blocks)]})
			}
			if err := r.searchRun(ctx, &r.lookups[depth], &view.Runs[i], keyOf(page, at)); err != nil {
				return err
			}
		}
	}
	r.takeZeros()
	end := len(r.patches)
	for _, start := range slices.Backward(r.starts) {
		r.append(change.Patch, r.patches[start:end])
		end = start
	}
	if len(r.starts) == 0 || len(r.records)-first <= change.PageSize {
		return nil
	}
	err := change.Rebuild(r.records[first:], []id.Page{page}, [][]byte{r.image[:]})
	r.records = r.records[:first]
	r.append(change.Whole, r.image[:])
	return err
}

func (r *reader) append(kind change.Kind, data []byte) {
	r.records = change.Record{Kind: kind, Page: r.page, Data: data}.AppendTo(r.records)
}

func (r *reader) take(v version) {
	if v.kind == change.Patch {
		r.starts, r.patches = append(r.starts, len(r.patches)), append(r.patches, v.data...)
		return
	}
	r.based = true
	r.append(v.kind, v.data)
}

func (r *reader) takeZeros() {
	if !r.based {
		r.take(version{kind: change.Whole})
	}
}

// searchRun takes a page's versions up to key, back to the run's last drop of it.
func (r *reader) searchRun(ctx context.Context, c *runLookups, run *Run, key Key) (err error) {
	if key.Position <= run.Start {
		return nil
	}
	if run.HasDrops && c.drops == nil {
		if c.drops, err = r.store.drops(ctx, run, c.blocks.access); err != nil {
			return err
		}
	}
	oldest := keyOf(key.page(), c.drops.latest(key.page(), 0, key.Position))
	i := sort.Search(len(run.Layers), func(i int) bool { return run.Layers[i].First.after(key) })
	for i--; i >= 0 && !r.based && !oldest.after(run.Layers[i].Last); i-- {
		if err := r.searchLayer(ctx, c, &run.Layers[i], oldest, key); err != nil {
			return err
		}
	}
	if oldest.Position > 0 {
		r.takeZeros()
	}
	return nil
}

// searchLayer takes a page's versions from newest back to oldest.
func (r *reader) searchLayer(ctx context.Context, c *runLookups, layer *Info, oldest, newest Key) (err error) {
	if c.layer != layer {
		if c.directory, err = r.store.directory(ctx, layer, c.blocks.access); err != nil {
			return err
		}
		c.layer = layer
	}
	d := c.directory
	if !d.has(newest.page()) {
		return nil
	}
	i := sort.Search(len(d.blocks), func(i int) bool { return d.blocks[i].First.after(newest) })
	for i--; i >= 0 && !r.based && !oldest.after(d.blocks[i].Last); i-- {
		versions, err := c.blocks.load(ctx, r.store, layer, d, &d.blocks[i])
		if err != nil {
			return err
		}
		key := func(j int) Key { return keyOf(versions[j].page, versions[j].position) }
		j := sort.Search(len(versions), func(j int) bool { return key(j).after(newest) })
		for j--; j >= 0 && !r.based && !oldest.after(key(j)); j-- {
			r.take(versions[j])
		}
	}
	return nil
}
