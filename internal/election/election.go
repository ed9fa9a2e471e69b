// Package election chooses the controller among the voters, and keeps the cluster clock that the
// choice depends on. It writes nothing to disk.
//
// A round starts at an agreed time T1 and has three phases of equal length: candidates stand at T1,
// everyone votes at T2, and a candidate with a majority leads from T3 until T1+Tlease.
//
// Invariants:
//  1. A voter votes at most once in a round, and in rounds that only rise.
//  2. After a vote in the round at T, a voter votes for nobody else in a round before
//     T+Tlease+Telect2, unless its candidate hands over or another has won a round since T.
//  3. A voter that may have forgotten a vote abstains for that long by its monotonic clock.
//  4. A leader steps down before it names a successor, and never renews a lease that has ended.
//
// Two majorities share a voter, so two nodes lead at once only if their clocks differ by more than
// timing.Settings.ToleratedSkew, or while they disagree about who the voters are. That costs time
// and nothing else, because the catalog's log accepts one writer (rule 10).
package election

import (
	"slices"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Config describes one node's part in the election.
type Config struct {
	// Self is this node and its safekeeper's disk, if it has one.
	Self   id.Member
	Timing timing.Settings
	// SystemClock reads the machine's calendar time, which may be wrong and may step.
	SystemClock func() timing.Stamp
}

// Status is what one node knows of the election.
type Status struct {
	// Leader is empty if no lease is known to be running. Only voters are told.
	Leader id.Node
	// Leading says that this node is the leader.
	Leading bool
	// Tenure is the round that began this node's unbroken lead, while it lasts.
	Tenure timing.Stamp
	// Voter says that this node's disk is among the voters.
	Voter bool
	// Abstaining says that it is waiting out a vote that it may have forgotten.
	Abstaining bool
	// InTouch says that it is a voter with a recent round trip to a majority.
	InTouch bool
}

// Election is one node's side of the protocol, and a wire.Machine. Every node runs one; a node
// that is not a voter only follows the clock. Tick is due after any method that changes it.
type Election struct {
	group   *group
	clock   *clock
	elector *elector
}

// New returns an election that knows no voters yet.
func New(sender wire.Sender, config Config, now timing.Instant) *Election {
	group := &group{sender: sender, self: config.Self}
	clock := newClock(group, config.Timing, config.SystemClock, now)
	elector := newElector(group, config.Timing, clock)
	elector.abstain(now)
	return &Election{group: group, clock: clock, elector: elector}
}

// Step handles one message.
func (e *Election) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	e.clock.Step(now, from, message)
	e.elector.Step(now, from, message)
}

// Tick does what is due and returns when it next needs to run.
func (e *Election) Tick(now timing.Instant) timing.Instant {
	next := e.clock.Tick(now)
	return min(next, e.elector.Tick(now))
}

// SetVoters replaces the voters. A leader that is not among them stops leading, so it should hand
// over first.
func (e *Election) SetVoters(voters []id.Member) {
	if slices.Equal(voters, e.group.voters) {
		return
	}
	e.group.voters = slices.Clone(voters)
	e.clock.votersChanged()
	e.elector.votersChanged()
}

// SetWeight sets this node's weight. The heaviest candidate wins an election, and the first by name
// among equals. Weight never unseats a leader.
func (e *Election) SetWeight(weight int) { e.elector.priority.Weight = weight }

// SetWilling says whether this node wants to lead, as it does at first. An unwilling node still
// votes. It leads only for want of a willing voter, and hands over as soon as one answers: a
// cluster whose nodes are all draining or full still needs a controller to get out of that state.
func (e *Election) SetWilling(willing bool) { e.elector.priority.Unwilling = !willing }

// HandOver makes the leader step down at the start of the next round, in which the voters elect
// the successor. It refuses a successor that could not take over.
func (e *Election) HandOver(now timing.Instant, successor id.Node) error {
	return e.elector.handOver(now, successor)
}

// Resign ends this node's lead at once, and keeps it from standing in the next election.
func (e *Election) Resign(now timing.Instant) { e.elector.resign(now) }

// Leading reports whether this node holds the lease.
func (e *Election) Leading(now timing.Instant) bool { return e.elector.leading(now) }

// Status returns what this node knows of the election.
func (e *Election) Status(now timing.Instant) Status { return e.elector.status(now) }

// Clock returns the state of the cluster clock.
func (e *Election) Clock() ClockStatus { return e.clock.status }

// group is the voters, as one node knows and reaches them.
type group struct {
	sender wire.Sender
	self   id.Member
	voters []id.Member
}

// has compares disks too, so a wiped node under an old name is a stranger (rule 5).
func (g *group) has(member id.Member) bool { return slices.Contains(g.voters, member) }

func (g *group) isVoter() bool { return g.has(g.self) }

func (g *group) isMajority(count int) bool { return count > len(g.voters)/2 }

func (g *group) send(to id.Node, message wire.Message) {
	g.sender.Send(wire.Addr{Node: to, Service: wire.Agent}, message)
}

// broadcast sends to every other voter.
func (g *group) broadcast(message wire.Message) {
	for _, voter := range g.voters {
		if voter.Node != g.self.Node {
			g.send(voter.Node, message)
		}
	}
}
