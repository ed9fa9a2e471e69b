package nowait

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

const (
	monitorSlack = time.Millisecond
	// leastProcessors makes up for a calm monitor, which leaves a processor with a blocked call for
	// longer. A heartbeat must still find one that is free.
	leastProcessors = 8
)

// PrepareToBlock is for a process whose hot path must block, as a safekeeper's flush does. While any
// system call is under way, the runtime's monitor thread wakes every 20 µs to look at it. Timer
// slack stretches that to a millisecond, which halves such a process's context switches.
//
// Only root may set the slack, and nothing but speed depends on it.
func PrepareToBlock() {
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), leastProcessors))
	threads, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer threads.Close()
	// Threads are listed in the order of their creation, and the runtime starts its monitor first.
	if first, _ := threads.Readdirnames(2); len(first) == 2 {
		_ = os.WriteFile("/proc/"+first[1]+"/timerslack_ns", fmt.Append(nil, monitorSlack.Nanoseconds()), 0)
	}
}
