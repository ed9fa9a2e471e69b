// Package simnet runs wire.Machines on a virtual clock and network, on one goroutine. Everything
// that happens follows from one seed. It is for tests only.
package simnet

import (
	"math/rand/v2"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/wire"
)

// World is a set of hosts, the network between them, and true time.
type World struct {
	Random  *rand.Rand
	Network Network
	// OnSend, if set, sees every message as it is sent, and drops it by returning false.
	OnSend func(from, to wire.Addr, message wire.Message) bool
	// OnDeliver, if set, sees every message just before its receiver does.
	OnDeliver func(from, to wire.Addr, message wire.Message)
	// AfterStep, if set, is called after each step of a process.
	AfterStep func(*Process)

	now    time.Duration
	queue  queue
	events uint64
	hosts  map[id.Node]*Host
}

// New returns an empty world whose network is quick and loses nothing.
func New(seed uint64) *World {
	return &World{
		Random:  rand.New(rand.NewPCG(seed, 0x686f6c64)),
		Network: Network{MinDelay: 100 * time.Microsecond, MaxDelay: time.Millisecond},
		hosts:   map[id.Node]*Host{},
	}
}

// Now returns the true time since the world began.
func (w *World) Now() time.Duration { return w.now }

// After calls action when d has passed.
func (w *World) After(d time.Duration, action func()) {
	w.schedule(event{at: w.now + d, action: action})
}

func (w *World) schedule(e event) {
	w.events++
	e.order = w.events
	w.queue.push(e)
}

// Run lets d pass.
func (w *World) Run(d time.Duration) { w.RunUntil(d, func() bool { return false }) }

// RunUntil lets time pass until done, which it asks after every event, or for at most limit.
func (w *World) RunUntil(limit time.Duration, done func() bool) bool {
	end := w.now + limit
	for !done() {
		if len(w.queue) == 0 || w.queue[0].at > end {
			w.now = end
			return false
		}
		e := w.queue.pop()
		w.now = max(w.now, e.at)
		if e.process != nil {
			e.process.handle(e)
		} else {
			e.action()
		}
	}
	return true
}

// Between draws a duration from low to high.
func (w *World) Between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.Random.Int64N(int64(high-low)+1))
}

// Chance is true with probability p.
func (w *World) Chance(p float64) bool { return p > 0 && w.Random.Float64() < p }
