package layer

import (
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

const (
	// maxRuns is the number of runs at which merging can no longer wait. It bounds the places in
	// which a read looks for a page.
	maxRuns = 32
	// An ordinary merge takes at least minWidth runs, and makes one that is growth times the
	// largest of them, so a byte is rewritten a logarithmic number of times.
	minWidth = 8
	growth   = 6
	// smallRun is the size below which runs count as equal.
	smallRun = 64 << 10
)

// Crowded picks neighbouring runs that are worth merging. If there are none, from equals to.
func Crowded(runs []Run) (from, to int) {
	if len(runs) < minWidth {
		return 0, 0
	}
	sizes := make([]int64, len(runs))
	for i, run := range runs {
		sizes[i] = max(run.Size(), smallRun)
	}
	var best float64
	for first := range runs {
		var total, largest int64
		for last := first; last < min(len(runs), first+maxRuns); last++ {
			total, largest = total+sizes[last], max(largest, sizes[last])
			if gain := float64(total) / float64(largest); last+1-first >= minWidth && gain > best {
				from, to, best = first, last+1, gain
			}
		}
	}
	if best < growth && len(runs) < maxRuns {
		return 0, 0
	}
	return from, to
}

// Horizon returns the end of the last run that was complete by cutoff and is not past limit, or zero.
func Horizon(runs []Run, cutoff timing.Stamp, limit id.Position) id.Position {
	var horizon id.Position
	for _, run := range runs {
		if run.Time <= cutoff && run.End <= limit {
			horizon = run.End
		}
	}
	return horizon
}

// Expiry describes the runs that end at or before the horizon.
type Expiry struct {
	// Count is how many they are, or zero if merging them would free nothing.
	Count int
	// Settled is their bytes that an earlier collection kept, and Fresh the rest.
	Settled, Fresh int64
}

// Expired says what collecting a branch's runs would involve.
func Expired(runs []Run, retained Retained) Expiry {
	var expiry Expiry
	for i, run := range runs {
		if run.End > retained.Horizon {
			break
		}
		if run.Collected {
			expiry.Settled += run.Size()
		} else {
			expiry.Fresh += run.Size()
		}
		if !run.Collected || run.Pins > retained.pinsBefore(run.End) {
			expiry.Count = i + 1
		}
	}
	return expiry
}
