package election

import (
	"cmp"
	"slices"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// slewDivisor limits the pull of the system clocks to 500 parts per million, as Linux limits NTP's.
const slewDivisor = 2000

// grade says how good a node's cluster time is, from worst to best.
type grade uint8

const (
	unset grade = iota
	// A guess was seeded while no majority of system clocks agreed, so that an election could go
	// ahead. It gives way as soon as one does.
	loneGuess
	sharedGuess
	// A lone time is one that no majority is known to keep, and a shared one is.
	lone
	shared
)

func (g grade) isGuess() bool  { return g == loneGuess || g == sharedGuess }
func (g grade) isShared() bool { return g == sharedGuess || g == shared }

func gradeOf(isGuess, isShared bool) grade {
	switch {
	case isGuess && isShared:
		return sharedGuess
	case isGuess:
		return loneGuess
	case isShared:
		return shared
	}
	return lone
}

// sample is one voter's clocks, as offsets from this node's monotonic clock.
type sample struct {
	node            id.Node
	cluster, system timing.Offset
	grade           grade
	trusted         bool
	// fresh says that it answers the last probe. An older sample counts only for its system clock,
	// so that one lost message does not end an alert.
	fresh bool
}

// adjust moves the offset by what the last probe found.
func (c *clock) adjust(now timing.Instant) {
	var samples []sample
	for _, p := range c.peers {
		if c.measured(p, now) {
			s := p.sample()
			s.fresh = p.last.Probe == c.probed
			samples = append(samples, s)
		}
	}
	own := sample{node: c.self.Node, cluster: c.status.Offset, system: c.systemOffset(now), grade: c.grade, fresh: true}
	if c.isVoter() {
		samples = append(samples, own)
		c.agree(now, samples)
	} else {
		c.follow(now, samples)
		samples = []sample{own}
	}
	c.adjusted = now
	c.status.Alerts = nil
	for _, s := range samples {
		if ahead := time.Duration(s.system - c.status.Offset); c.status.Set && ahead.Abs() > c.timing.ClockTolerance() {
			c.status.Alerts = append(c.status.Alerts, ClockAlert{Node: s.node, Ahead: ahead})
		}
	}
	slices.SortFunc(c.status.Alerts, func(a, b ClockAlert) int { return cmp.Compare(a.Node, b.Node) })
}

// follow is a non-voter's adjustment: it takes the time of the best voter that answered.
func (c *clock) follow(now timing.Instant, samples []sample) {
	c.source, c.status.Trusted = "", false
	best, found := c.best(samples)
	if !found {
		return
	}
	switch {
	case c.status.Set && c.near(best.cluster):
		c.approach(best.cluster)
	case !c.status.Set || (best.grade.isShared() && c.mayJump(now)):
		c.set(best.cluster, best.grade)
	default:
		return
	}
	c.status.Trusted = best.trusted
	if best.grade.isShared() {
		c.source = best.node
	}
}

// agree is a voter's adjustment. The samples include its own.
func (c *clock) agree(now timing.Instant, samples []sample) {
	systemTime, confirmed := c.systemTime(samples)
	best, found := c.best(samples)
	switch {
	case !c.status.Set && found:
		// A running clock always wins over system clocks, however many of those agree.
		c.set(best.cluster, best.grade)
	case !c.status.Set:
		// A voter that has not answered yet may still have the time, or the deciding system clock.
		if len(samples) == len(c.voters) || (c.isMajority(len(samples)) && c.waited(now, c.timing.ClockPeriod())) {
			c.set(systemTime, gradeOf(!confirmed, false))
		}
	case !c.near(best.cluster) && (!c.grade.isShared() || best.grade > c.grade):
		if c.mayJump(now) {
			c.set(best.cluster, best.grade)
		}
	case c.grade.isGuess() && confirmed:
		c.set(systemTime, lone)
	default:
		c.converge(samples)
		if confirmed {
			c.slew(now, systemTime)
		}
	}
	if c.status.Set {
		c.regrade(samples)
	}
}

// mayJump outwaits a voter whose monotonic clock stood still in a paused machine: that one claims
// to keep the majority's time until its own next probe.
func (c *clock) mayJump(now timing.Instant) bool {
	return c.waited(now, 2*c.timing.ClockPeriod())
}

// waited reports whether every adjustment for this long has asked the same.
func (c *clock) waited(now timing.Instant, span time.Duration) bool {
	if c.waitedAt != c.adjusted {
		c.waitingSince = now
	}
	c.waitedAt = now
	return now.Sub(c.waitingSince) >= span
}

// set takes another time. A new era starts unless it is near the old one.
func (c *clock) set(offset timing.Offset, g grade) {
	if !c.status.Set || !c.near(offset) {
		c.era++
	}
	c.status.Set, c.status.Offset, c.grade, c.waitedAt = true, offset, g, timing.Never
}

// near reports whether another clock keeps the same time as this one, only less exactly. A move
// that small is within the skew that the election tolerates.
func (c *clock) near(offset timing.Offset) bool {
	return time.Duration(offset-c.status.Offset).Abs() <= c.timing.Telect2()
}

func (c *clock) keepsTime(s sample) bool { return s.fresh && s.grade != unset && c.near(s.cluster) }

// negligible differences are left alone. Chasing the noise of round trips would make the clocks
// wander together.
func (c *clock) negligible(difference timing.Offset) bool {
	return time.Duration(difference).Abs() <= c.timing.Tdiff/8
}

// converge moves to the median of the clocks that keep this time, so one that has strayed comes
// back without disturbing the rest.
func (c *clock) converge(samples []sample) {
	var offsets []timing.Offset
	for _, s := range samples {
		if c.keepsTime(s) {
			offsets = append(offsets, s.cluster)
		}
	}
	slices.Sort(offsets)
	low, high := offsets[(len(offsets)-1)/2], offsets[len(offsets)/2]
	c.approach(low + (high-low)/2)
}

// approach moves toward a near time. The last Tdiff may be the noise of round trips, so it goes only
// half of that way.
func (c *clock) approach(offset timing.Offset) {
	if behind := offset - c.status.Offset; !c.negligible(behind) {
		c.status.Offset += behind - clamp(behind, c.timing.Tdiff)/2
	}
}

func clamp(difference timing.Offset, limit time.Duration) timing.Offset {
	return max(timing.Offset(-limit), min(difference, timing.Offset(limit)))
}

// slew leans toward the system clocks, which keeps the cluster clock on UTC over the years.
func (c *clock) slew(now timing.Instant, systemTime timing.Offset) {
	if behind := systemTime - c.status.Offset; !c.negligible(behind) {
		c.status.Offset += clamp(behind, min(now.Sub(c.adjusted), 2*c.timing.ClockPeriod())/slewDivisor)
	}
}

// regrade counts who keeps the same time as this clock.
func (c *clock) regrade(samples []sample) {
	keepers, isGuess := 1, c.grade.isGuess()
	for _, s := range samples {
		if s.node != c.self.Node && c.keepsTime(s) {
			keepers++
			isGuess = isGuess && s.grade.isGuess()
		}
	}
	c.grade = gradeOf(isGuess, c.isMajority(keepers))
	c.status.Trusted = c.grade == shared && c.isMajority(c.witnesses(samples, c.status.Offset))
}

// best returns the fresh sample with the best cluster time: by grade, then by the system clocks
// that bear it out, then the latest, so that time does not run backward.
func (c *clock) best(samples []sample) (best sample, found bool) {
	for _, s := range samples {
		if !s.fresh || s.grade == unset {
			continue
		}
		if !found || cmp.Or(
			cmp.Compare(s.grade, best.grade),
			cmp.Compare(c.witnesses(samples, s.cluster), c.witnesses(samples, best.cluster)),
			cmp.Compare(s.cluster, best.cluster),
		) > 0 {
			best, found = s, true
		}
	}
	return best, found
}

// systemTime returns the median of the system clocks, and whether a majority of the voters' agree
// with it. Of two in the middle it takes the earlier, which collects less history.
func (c *clock) systemTime(samples []sample) (median timing.Offset, confirmed bool) {
	offsets := make([]timing.Offset, len(samples))
	for i, s := range samples {
		offsets[i] = s.system
	}
	slices.Sort(offsets)
	median = offsets[(len(offsets)-1)/2]
	return median, c.isMajority(c.witnesses(samples, median))
}

// witnesses counts the system clocks that agree with a time.
func (c *clock) witnesses(samples []sample, offset timing.Offset) int {
	count := 0
	for _, s := range samples {
		if time.Duration(s.system-offset).Abs() <= c.timing.ClockTolerance() {
			count++
		}
	}
	return count
}
