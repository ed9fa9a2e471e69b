package sim

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	seedCount = flag.Uint64("seeds", 4000, "how many seeds to run; with 1, its story is printed")
	until     = flag.String("until", "", "stop at the first violation that matches this pattern")
)

// rarePaths must each be reached, or the seeds prove less than they seem to.
var rarePaths = []string{
	"a power cut lost unsynced writes", "a primary was fenced", "a replaced attachment stored an index",
	"a takeover found a joint configuration", "a takeover passed an undecided entry on", "a write to the bucket came late or again",
	"an attachment started from an index that was never validated", "caught up from a peer", "dropped a torn write at the end of the journal",
	"dropped entries that the new writer does not have", "repaired damaged entries from a peer", "the catalog was trimmed",
	"the disk failed; this safekeeper is out until it works again", "the disk is full; this safekeeper takes no more entries of branches",
	"controller: the voters are now", "controller: is restored", "controller: with an empty disk", "controller: migrated",
	"runs with 1 safekeepers", "runs with 5 safekeepers", "runs with 7 safekeepers",
}

func TestSeeds(t *testing.T) {
	count := *seedCount
	if count == 1 {
		require.Empty(t, Run(*firstSeed, os.Stdout).Violation)
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var next, failures atomic.Uint64
	var workers sync.WaitGroup
	var mu sync.Mutex
	total := Counters{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < count && failures.Load() < maxFailures; i = next.Add(1) - 1 {
				result := Run(*firstSeed+i, nil)
				if result.Violation != "" {
					if failures.Add(1); *until != "" && regexp.MustCompile(*until).MatchString(result.Violation) {
						failures.Store(maxFailures)
					}
					t.Errorf("%s\n\tgo test ./internal/sim -run Seeds -seeds 1 -seed %d", result.Violation, *firstSeed+i)
				}
				mu.Lock()
				for path, times := range result.Counters {
					total[path] += times
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	for _, path := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d  %s", total[path], path)
	}
	for _, path := range rarePaths {
		if total[path] == 0 && count >= 1000 && !t.Failed() {
			t.Errorf("no seed reached: %s", path)
		}
	}
}

const maxFailures = 30

func TestACommitThatOnlyAJoinAnnounces(t *testing.T) { require.Empty(t, Run(69259, nil).Violation) }

func TestTheSameSeedGivesTheSameRun(t *testing.T) {
	for seed := range uint64(20) {
		require.Equal(t, Run(seed, nil), Run(seed, nil))
	}
	require.NotEqual(t, Run(1, nil).Digest, Run(2, nil).Digest)
}
