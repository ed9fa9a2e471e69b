// Package timing holds the two kinds of time that Holdfast uses, and derives every time-out from
// a few settings.
package timing

import (
	"context"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Instant is a reading of one machine's monotonic clock, in nanoseconds. All processes of a
// machine share it; readings from different machines do not compare.
type Instant int64

// Never is later than every reading.
const Never Instant = math.MaxInt64

// Now reads the monotonic clock that keeps running while the machine is suspended, as a lease must.
func Now() Instant {
	var reading unix.Timespec
	// Not unix.ClockGettime, which wakes the runtime's monitor thread: see package nowait.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&reading)), 0); errno != 0 {
		panic("read CLOCK_BOOTTIME: " + errno.Error())
	}
	return Instant(reading.Nano())
}

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Stamp is a reading of the cluster clock, in nanoseconds since 1970. Stamps compare across nodes.
type Stamp int64

// StampOf converts a calendar time.
func StampOf(t time.Time) Stamp { return Stamp(t.UnixNano()) }

// Time converts s to a calendar time.
func (s Stamp) Time() time.Time { return time.Unix(0, int64(s)) }

// Add returns the stamp d after s.
func (s Stamp) Add(d time.Duration) Stamp { return s + Stamp(d) }

// Sub returns the time from earlier to s.
func (s Stamp) Sub(earlier Stamp) time.Duration { return time.Duration(s - earlier) }

// Offset is what one machine adds to its monotonic clock to read the cluster clock.
type Offset int64

// Stamp reads the cluster clock at now.
func (o Offset) Stamp(now Instant) Stamp { return Stamp(int64(now) + int64(o)) }

// Instant returns when the cluster clock reads s.
func (o Offset) Instant(s Stamp) Instant { return Instant(int64(s) - int64(o)) }

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
