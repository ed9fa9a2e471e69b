package simnet

import (
	"slices"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Epoch is what a correct system clock reads when a world begins.
var Epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// Host is a machine with its own clocks and disk speed.
type Host struct {
	Node id.Node
	// Drift is how much faster than true time its monotonic clock runs, as a fraction. Set it
	// before anything reads that clock.
	Drift float64
	// ClockError is how far its system clock is ahead of true time.
	ClockError time.Duration
	// Offloaded work takes up to WorkTime.
	WorkTime time.Duration

	world     *World
	number    int
	bootedAgo time.Duration
	processes []*Process
	links     []link
	paused    bool
	hung      bool
}

// Host returns a node's host, which it makes if need be.
func (w *World) Host(node id.Node) *Host {
	if w.hosts[node] == nil {
		w.hosts[node] = &Host{Node: node, WorkTime: time.Millisecond, world: w, number: len(w.hosts), bootedAgo: w.Between(time.Hour, 1000*time.Hour)}
	}
	return w.hosts[node]
}

// Now reads the host's monotonic clock.
func (h *Host) Now() timing.Instant {
	return timing.Instant(h.bootedAgo + h.world.now + time.Duration(float64(h.world.now)*h.Drift))
}

// SystemTime reads the host's system clock.
func (h *Host) SystemTime() time.Time { return Epoch.Add(h.world.now + h.ClockError) }

func (h *Host) process(service wire.Service) *Process {
	for _, p := range h.processes {
		if p.Addr.Service == service {
			return p
		}
	}
	return nil
}

// Kill ends all the host's processes. Their offloaded work is not done.
func (h *Host) Kill() {
	for _, p := range slices.Clone(h.processes) {
		p.Kill()
	}
	h.paused = false
}

// Pause stops the host's processes, but not its clocks. Messages wait for them.
func (h *Host) Pause() { h.paused = true }

// Resume undoes Pause.
func (h *Host) Resume() {
	h.paused = false
	for _, p := range h.processes {
		h.release(&p.postponed)
	}
}

// HangWork makes offloaded work wait, as on a disk that hangs, or lets it go on.
func (h *Host) HangWork(hung bool) {
	if h.hung = hung; !hung {
		for _, p := range h.processes {
			h.release(&p.hungWork)
		}
	}
}

func (h *Host) release(events *[]event) {
	for _, e := range *events {
		h.world.schedule(e)
	}
	*events = nil
}

// HoldClockBack makes the host's monotonic clock read less from now on, as no sound clock does.
func (h *Host) HoldClockBack(by time.Duration) { h.bootedAgo -= by }
