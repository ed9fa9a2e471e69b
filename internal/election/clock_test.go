package election

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// settle is long enough for clocks to be seeded, to jump and to be graded.
func (w *world) settle() { w.run(8 * w.timing.ClockPeriod()) }

// spread returns the largest difference between two running nodes' cluster clocks.
func (w *world) spread() time.Duration {
	least, most := forever, -forever
	for _, n := range w.nodes {
		if n.up() {
			least, most = min(least, n.clockError()), max(most, n.clockError())
		}
	}
	return most - least
}

// cluster returns a running cluster of voters and one node that only follows the clock.
func cluster(seed uint64, systemErrors ...time.Duration) *world {
	w := newWorld(timing.Fast(), seed, len(systemErrors))
	for i, systemError := range systemErrors {
		w.nodes[i].systemError = systemError
	}
	w.addNode()
	w.found()
	w.settle()
	return w
}

// eachSeed runs a test on many interleavings.
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	for seed := range uint64(40) {
		test(t, seed)
	}
}

// requireClocks checks every running node's clock against true time plus ahead. Noise may have
// moved them together a little, but never by a visible part of a wrong clock's error.
func requireClocks(t *testing.T, w *world, seed uint64, ahead time.Duration, trusted bool) {
	t.Helper()
	for _, n := range w.nodes {
		if n.up() {
			require.True(t, n.election.Clock().Set, "seed %d, %s", seed, n.Node)
			require.InDelta(t, ahead, n.clockError(), float64(w.timing.Telect2()), "seed %d, %s", seed, n.Node)
			require.Equal(t, trusted, n.election.Clock().Trusted, "seed %d, %s", seed, n.Node)
		}
	}
	require.LessOrEqual(t, w.spread(), 2*w.timing.Tdiff, "seed %d", seed)
}

func alerted(n *node) []id.Node {
	var nodes []id.Node
	for _, alert := range n.election.Clock().Alerts {
		nodes = append(nodes, alert.Node)
	}
	return nodes
}

func TestClocksStayTogether(t *testing.T) {
	fast := timing.Fast()
	for _, c := range []struct {
		name string
		// Two monotonic clocks differ in rate by up to drift. Delays lie between least and most.
		drift       float64
		least, most time.Duration
		limit       time.Duration
	}{
		{"one data centre", 0.0005, 100 * time.Microsecond, time.Millisecond, fast.Tdiff / 2},
		{"the most drift", 0.01, 100 * time.Microsecond, time.Millisecond, fast.Tdiff},
		{"a long steady delay", 0.0005, fast.Tst * 9 / 10, fast.Tst, fast.Tdiff},
		// Each clock may be Tdiff from the agreed time, so two may be twice that apart.
		{"the most drift and jitter", 0.01, 0, fast.Tst, 2 * fast.Tdiff},
	} {
		t.Run(c.name, func(t *testing.T) {
			var widest time.Duration
			for seed := range uint64(12) {
				w := newWorld(fast, seed, 3+2*int(seed%3))
				w.route = func(_, _ *node, _ wire.Message) []time.Duration {
					return []time.Duration{c.least + w.upTo(c.most-c.least)}
				}
				for _, n := range w.nodes {
					n.drift, n.systemError = c.drift*(float64(w.random.IntN(2))-0.5), w.upTo(300*time.Millisecond)
				}
				w.found()
				require.True(t, w.await(fast.Leaderless(), w.led), "seed %d", seed)
				w.settle()
				leader := w.leaders()[0]
				tenure := leader.status().Tenure
				w.observe = func() { widest = max(widest, w.spread()) }
				w.run(time.Minute)
				require.Equal(t, tenure, leader.status().Tenure, "seed %d", seed)
			}
			t.Logf("widest spread: %v", widest)
			require.LessOrEqual(t, widest, c.limit)
		})
	}
}

func TestSlewKeepsUTC(t *testing.T) {
	for _, voters := range []int{1, 3} {
		w := newWorld(timing.Classic(), 1, voters)
		for _, n := range w.nodes {
			n.drift = 0.0002 // 4.3 s in six hours
		}
		w.found()
		w.run(6 * time.Hour)
		for _, n := range w.nodes {
			require.Less(t, n.clockError().Abs(), w.timing.ClockTolerance()/2, "%d voters", voters)
			require.Empty(t, alerted(n))
		}
	}
}

func TestSteppedSystemClock(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(step.String(), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := cluster(seed, 0, 0, 0)
				leader, stepped := w.leaders()[0], w.nodes[seed%3]
				tenure := leader.status().Tenure
				stepped.systemError = step
				w.settle()
				requireClocks(t, w, seed, 0, true)
				require.Equal(t, tenure, leader.status().Tenure)
				for _, n := range w.nodes[:3] {
					require.Equal(t, []id.Node{stepped.Node}, alerted(n))
					require.InDelta(t, step, n.election.Clock().Alerts[0].Ahead, float64(time.Second))
				}

				leader.crash()
				require.True(t, w.await(w.timing.Leaderless(), w.led), "seed %d", seed)
				w.settle()
				// Trust now needs both of the remaining system clocks.
				requireClocks(t, w, seed, 0, stepped == leader)

				stepped.systemError = 0
				w.settle()
				requireClocks(t, w, seed, 0, true)
				require.Empty(t, alerted(w.leaders()[0]))
			})
		})
	}
}

func TestEverySystemClockSteps(t *testing.T) {
	for _, systemErrors := range [][]time.Duration{{0}, {0, 0, 0}} {
		w := cluster(1, systemErrors...)
		requireClocks(t, w, 1, 0, true)
		for _, n := range w.nodes {
			n.systemError = 365 * 24 * time.Hour
		}
		w.settle()
		requireClocks(t, w, 1, 0, false)
		require.True(t, w.led())
		for _, n := range w.nodes {
			require.Contains(t, alerted(n), n.Node)
		}
	}
}

func TestRestartTakesTheRunningClock(t *testing.T) {
	for _, restarts := range []int{1, 2} {
		t.Run(fmt.Sprint(restarts, " of 3"), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := cluster(seed, 0, 0, 0)
				for _, n := range w.nodes[:restarts] {
					n.systemError = time.Hour
					n.boot(false)
				}
				w.settle()
				requireClocks(t, w, seed, 0, restarts == 1)
				require.True(t, w.led())
			})
		})
	}
}

func TestOneWrongClockDoesNotSeed(t *testing.T) {
	for _, wrong := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(wrong.String(), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := newWorld(timing.Fast(), seed, 3)
				w.addNode()
				w.nodes[0].systemError = wrong
				w.observe = func() {
					for _, n := range w.nodes {
						if n.up() && n.election.Clock().Trusted {
							require.Less(t, n.clockError().Abs(), time.Second, "seed %d: %s trusts a wrong time", seed, n.Node)
						}
					}
				}
				for _, i := range w.random.Perm(len(w.nodes)) {
					w.nodes[i].boot(false)
					w.run(w.upTo(2 * w.timing.Tcycle()))
				}
				w.settle()
				requireClocks(t, w, seed, 0, true)
				require.True(t, w.await(w.timing.LeaderlessAfterRestart(), w.led), "seed %d", seed)
			})
		})
	}
}

func TestTwoClocksThatDisagreeStillElect(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(timing.Fast(), seed, 3)
		w.nodes[0].systemError = -time.Hour
		w.nodes[0].boot(false)
		w.settle()
		require.False(t, w.nodes[0].election.Clock().Set, "a minority set the clock")

		w.nodes[1].boot(false)
		require.True(t, w.await(w.timing.LeaderlessAfterRestart(), w.led), "seed %d", seed)
		requireClocks(t, w, seed, -time.Hour, false)

		// The third system clock shows the guess to be wrong, and leases in the old time are void.
		w.observe = func() { require.LessOrEqual(t, len(w.leaders()), 1, "seed %d", seed) }
		w.nodes[2].boot(false)
		w.settle()
		requireClocks(t, w, seed, 0, true)
		require.True(t, w.await(w.timing.LeaderlessAfterRestart(), w.led), "seed %d", seed)
	})
}

func TestStrayClockReturnsToTheMajority(t *testing.T) {
	// The first is within reach of small steps, and the others need a jump.
	for _, stray := range []time.Duration{100 * time.Millisecond, time.Hour, -3 * time.Second} {
		t.Run(stray.String(), func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := cluster(seed, 0, 0, 0)
				leader, strayed := w.leaders()[0], w.nodes[2]
				tenure := leader.status().Tenure
				strayed.cutOff = true
				w.settle()
				require.False(t, strayed.election.Clock().Trusted)

				if stray < 0 {
					w.standStill(strayed, -stray)
				} else {
					strayed.base = strayed.base.Add(stray)
					strayed.tick()
				}
				strayed.cutOff = false
				w.settle()
				requireClocks(t, w, seed, 0, true)
				require.Equal(t, tenure, leader.status().Tenure, "seed %d", seed)
			})
		})
	}
}

// standStill pauses a machine, monotonic clock and all.
func (w *world) standStill(n *node, span time.Duration) {
	machine := n.machine
	n.crash()
	w.run(span)
	n.machine, n.base = machine, n.base.Add(-span)
	n.tick()
}

func TestPausedVoterDoesNotTurnBackTheOther(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := cluster(seed, 0, 0, 0)
		w.run(w.upTo(w.timing.ClockPeriod()))
		w.nodes[2].crash()
		w.standStill(w.nodes[0], 10*time.Second)
		w.observe = func() {
			for _, n := range []*node{w.nodes[1], w.nodes[3]} {
				require.Less(t, n.clockError().Abs(), time.Second, "seed %d, %s", seed, n.Node)
			}
		}
		w.settle()
		requireClocks(t, w, seed, 0, true)
	})
}

func TestClocksAgreeAroundABrokenLink(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(timing.Fast(), seed, 3)
		w.route = func(from, to *node, _ wire.Message) []time.Duration {
			if from != w.nodes[1] && to != w.nodes[1] {
				return nil
			}
			return []time.Duration{w.upTo(time.Millisecond)}
		}
		w.nodes[0].drift, w.nodes[2].drift = 0.001, -0.001
		w.found()
		w.run(30 * time.Second)
		requireClocks(t, w, seed, 0, true)
		require.Len(t, w.leaders(), 1)
	})
}

func TestFollowerOutlivesItsSource(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(timing.Fast(), seed, 3)
		follower := w.addNode()
		follower.drift, follower.systemError = 0.005, time.Hour
		w.found()
		w.settle()
		w.node(follower.election.clock.source).crash()
		w.run(20 * time.Second)
		requireClocks(t, w, seed, 0, true)
		require.Equal(t, []id.Node{follower.Node}, alerted(follower))
	})
}

func TestIdleTraffic(t *testing.T) {
	w := cluster(1, 0, 0, 0)
	counts := map[string]int{}
	w.route = func(_, _ *node, message wire.Message) []time.Duration {
		counts[message.Kind()]++
		return []time.Duration{time.Millisecond} // On a slow network clocks are compared more often.
	}
	const periods = 100
	w.run(2 * w.timing.ClockPeriod())
	clear(counts)
	w.run(periods * w.timing.ClockPeriod())
	// In each period every voter probes the other two, the follower probes one, and there are two
	// rounds between the leader and two voters.
	require.InDeltaMapValues(t, map[string]int{
		"clock.probe": 7 * periods, "clock.reading": 7 * periods,
		"election.nominate": 4 * periods, "election.vote": 4 * periods, "election.elected": 4 * periods,
	}, counts, 7)
}

func TestAlertText(t *testing.T) {
	require.Equal(t, "the system clock of n2 is 1h0m0s behind the cluster clock; check its time service",
		ClockAlert{Node: "n2", Ahead: -time.Hour + 3*time.Millisecond}.String())
}

func TestOneLopsidedRoundTripSetsNoClock(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(timing.Fast(), seed, 3)
		w.addNode()
		dialled := map[[2]*node]bool{}
		w.route = func(from, to *node, message wire.Message) []time.Duration {
			if _, isProbe := message.(*probe); isProbe && !dialled[[2]*node{from, to}] {
				dialled[[2]*node{from, to}] = true
				return []time.Duration{3 * w.timing.Tst}
			}
			return []time.Duration{w.upTo(time.Millisecond)}
		}
		w.observe = func() {
			for _, n := range w.nodes {
				if n.up() && n.election.Clock().Set {
					require.LessOrEqual(t, n.clockError().Abs(), w.timing.Tdiff, "seed %d, %s", seed, n.Node)
				}
			}
		}
		w.found()
		w.settle()
		requireClocks(t, w, seed, 0, true)
	})
}
