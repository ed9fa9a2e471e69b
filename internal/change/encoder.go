package change

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"holdfast/internal/codec"
	"holdfast/internal/id"
)

// worthPacking is the size of record above which compressing the whole page may do better.
const worthPacking = 1024

// Encoder finds a small record for a page that is written whole. Its zero value is ready.
type Encoder struct{ patch, packed []byte }

// Encode returns a record that turns before, which is nil if unknown, into after; or false if they
// are equal. With pack it also tries compression, which costs some microseconds. The record is
// valid until the next call.
func (e *Encoder) Encode(page id.Page, before, after []byte, pack bool) (Record, bool) {
	best := Record{Kind: Whole, Page: page, Data: TrimZeros(after)}
	// Against zeros a patch is no smaller than the page.
	if before != nil && len(TrimZeros(before)) > 0 {
		if e.patch = diff(e.patch[:0], before, after); len(e.patch) < len(best.Data) {
			best.Kind, best.Data = Patch, e.patch
		}
	}
	if before != nil && len(best.Data) == 0 && bytes.Equal(before, after) {
		return Record{}, false
	}
	if pack && len(best.Data) > worthPacking {
		e.packed = s2.Encode(slices.Grow(e.packed[:0], s2.MaxEncodedLen(PageSize)), after) //nolint:staticcheck // S2 is part of the stored format.
		if len(e.packed) < len(best.Data)*7/8 {
			best.Kind, best.Data = Packed, e.packed
		}
	}
	return best, true
}

// TrimZeros returns a page without most of the zeros at its end.
func TrimZeros(page []byte) []byte {
	var zeros [512]byte
	for _, step := range [...]int{512, 32} {
		for bytes.HasSuffix(page, zeros[:step]) {
			page = page[:len(page)-step]
		}
	}
	return page
}

func unpack(page, packed []byte) error {
	if length, err := s2.DecodedLen(packed); err != nil || length != PageSize {
		return fmt.Errorf("%w: packed page has the wrong length", codec.ErrDamaged)
	}
	if _, err := s2.Decode(page, packed); err != nil {
		return fmt.Errorf("%w: packed page: %w", codec.ErrDamaged, err)
	}
	return nil
}
