package election

import (
	"fmt"
	"slices"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// vagueTrips is how many slow round trips stand in for a quick one.
const vagueTrips = 3

// ClockStatus is the state of one node's cluster clock.
type ClockStatus struct {
	// Set says that the clock has a time. Until then the other fields are zero.
	Set bool
	// Offset holds for every process on this machine. It moves in small steps, backward too.
	Offset timing.Offset
	// Trusted says that retention may collect history by this clock: a majority of the voters
	// keep the same time, and a majority of their system clocks bear it out.
	Trusted bool
	// Alerts name the system clocks that are wrong: this node's, and on a voter the other voters'.
	Alerts []ClockAlert
}

// ClockAlert says that a node's system clock disagrees with the cluster clock.
type ClockAlert struct {
	Node id.Node
	// Ahead is negative if the system clock is behind.
	Ahead time.Duration
}

func (a ClockAlert) String() string {
	direction := "ahead of"
	if a.Ahead < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("the system clock of %s is %v %s the cluster clock; check its time service",
		a.Node, a.Ahead.Abs().Round(time.Second), direction)
}

// peer is what round trips have shown of one other voter.
type peer struct {
	id.Member
	// heard is when last arrived. last is nil until the voter has answered.
	heard timing.Instant
	last  *reading
	// At that moment its monotonic clock was ahead of this node's by between least and most.
	least, most time.Duration
	// trips counts the round trips since it was last out of touch.
	trips int
	// awaited says that the current probe has had no answer.
	awaited bool
}

// record narrows the bounds with one more round trip. The voter read its clock between the probe's
// departure and now, and the earlier bounds still hold once widened by drift. So a slow message does
// no harm, and one quick message in each direction makes a good estimate.
func (p *peer) record(now timing.Instant, r *reading) {
	least, most := r.Now.Sub(now), r.Now.Sub(r.Probe)
	if p.last != nil {
		drift := timing.Drift(now.Sub(p.heard))
		// Bounds that contradict each other mean that its machine has restarted.
		if l, m := max(least, p.least-drift), min(most, p.most+drift); l <= m {
			least, most = l, m
		}
	}
	p.heard, p.last, p.least, p.most, p.awaited = now, r, least, most, false
	p.trips++
}

// sample restates the voter's clocks as offsets from this node's monotonic clock.
func (p *peer) sample() sample {
	ahead := timing.Offset(p.least + (p.most-p.least)/2)
	return sample{
		node: p.Node, cluster: ahead + p.last.Cluster, system: ahead + p.last.System,
		grade: p.last.Grade, trusted: p.last.Trusted,
	}
}

// clock keeps the cluster clock (rule 10). Once a period it probes the voters, and when they have
// answered, or have had their time, it adjusts its offset. This file is the exchange of messages;
// agreement.go is the adjustment.
type clock struct {
	*group
	timing timing.Settings
	system func() timing.Stamp
	peers  []*peer

	// probed is when the last probe left, and probing says that its answers are still awaited.
	probed    timing.Instant
	probing   bool
	nextProbe timing.Instant
	// source is the one voter that a non-voter asks, for as long as it answers well.
	source id.Node

	status ClockStatus
	grade  grade
	era    int
	// adjusted is the time of the last adjustment.
	adjusted timing.Instant
	// From waitingSince to waitedAt, every adjustment had reason to seed the clock or to jump.
	waitingSince, waitedAt timing.Instant
}

func newClock(group *group, settings timing.Settings, system func() timing.Stamp, now timing.Instant) *clock {
	return &clock{group: group, timing: settings, system: system, probed: now, nextProbe: now, adjusted: now, waitedAt: timing.Never}
}

func (c *clock) read() (timing.Offset, int) { return c.status.Offset, c.era }

func (c *clock) votersChanged() {
	var peers []*peer
	for _, voter := range c.voters {
		if known := c.peer(voter); known != nil {
			peers = append(peers, known)
		} else if voter.Node != c.self.Node {
			peers = append(peers, &peer{Member: voter})
		}
	}
	c.peers, c.source, c.nextProbe = peers, "", c.probed
}

func (c *clock) peer(member id.Member) *peer {
	if i := slices.IndexFunc(c.peers, func(p *peer) bool { return p.Member == member }); i >= 0 {
		return c.peers[i]
	}
	return nil
}

// patience is how long a probe waits: the round trip that an election allows.
func (c *clock) patience() time.Duration { return 2 * c.timing.Phase() }

// recent forgives one lost probe. It ends within a cycle, so a voter that can send but not receive
// spoils one election at most.
func (c *clock) recent(p *peer, now timing.Instant) bool {
	return p.last != nil && now.Sub(p.heard) < 2*c.timing.ClockPeriod()+c.patience()
}

func (c *clock) isVague(p *peer) bool { return p.most-p.least > c.timing.Tdiff }

// measured reports whether a voter's clock is known well enough to go by. A first probe may wait for
// a connection while its answer does not, and the error of that would take long to slew away.
func (c *clock) measured(p *peer, now timing.Instant) bool {
	return c.recent(p, now) && (!c.isVague(p) || p.trips >= vagueTrips)
}

func (c *clock) inTouch(now timing.Instant) bool {
	count := 1
	for _, p := range c.peers {
		if c.recent(p, now) {
			count++
		}
	}
	return c.isMajority(count)
}

// Step answers a probe from any node, and records a voter's answer to the current one.
func (c *clock) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	switch m := message.(type) {
	case *probe:
		c.sender.Send(from, &reading{
			Disk: c.self.Disk, Probe: m.Sent, Now: now,
			Cluster: c.status.Offset, System: c.systemOffset(now), Grade: c.grade, Trusted: c.status.Trusted,
		})
	case *reading:
		p := c.peer(id.Member{Node: from.Node, Disk: m.Disk})
		if p != nil && p.awaited && m.Probe == c.probed && now.Sub(c.probed) <= c.patience() {
			if !c.recent(p, now) {
				p.trips = 0
			}
			p.record(now, m)
		}
	}
}

// Tick probes and adjusts when they are due.
func (c *clock) Tick(now timing.Instant) timing.Instant {
	if len(c.voters) == 0 {
		return timing.Never
	}
	if !c.probing && now >= c.nextProbe {
		c.sendProbe(now)
	}
	if c.probing {
		deadline := c.probed.Add(c.patience())
		if now < deadline && slices.ContainsFunc(c.peers, func(p *peer) bool { return p.awaited }) {
			return deadline
		}
		c.probing = false
		c.adjust(now)
		period := c.timing.ClockPeriod()
		// Where delays are long beside Tdiff, it takes more round trips to catch quick ones.
		if slices.ContainsFunc(c.peers, func(p *peer) bool { return c.recent(p, now) && c.isVague(p) }) {
			period = c.timing.Telect2() / 2
		} else if !c.status.Set {
			period = c.timing.Telect2()
		}
		// After a pause the next probe is overdue, and still must not be due in the past.
		c.nextProbe = max(c.probed.Add(period), now+1)
	}
	return c.nextProbe
}

func (c *clock) sendProbe(now timing.Instant) {
	c.probed, c.probing = now, true
	message := &probe{Sent: now}
	for _, p := range c.peers {
		if p.awaited = c.source == "" || c.source == p.Node; p.awaited {
			c.send(p.Node, message)
		}
	}
}

func (c *clock) systemOffset(now timing.Instant) timing.Offset {
	return timing.Offset(int64(c.system()) - int64(now))
}
