package redolog

import (
	"slices"

	"holdfast/internal/id"
	"holdfast/internal/timing"
)

// Reconfigure makes the writer move the log to members: new ones catch up without a vote, then a
// joint configuration commits, then the final one. Status shows when it is done.
func (w *Writer) Reconfigure(members []id.Member) { w.wanted = members }

func (w *Writer) changeMembers(now timing.Instant) timing.Instant {
	if !w.settled() {
		return timing.Never // One change at a time keeps consecutive majorities overlapping.
	}
	config := w.history.Last().Config
	if !config.Joint() && (len(w.wanted) == 0 || id.SameMembers(w.wanted, config.Members)) {
		if len(w.peers) > len(config.Members) {
			w.keepPeers()
		}
		return timing.Never
	}
	w.keepPeers()
	if now < w.admitAt {
		return w.admitAt // The new members would not know of the lease that is being waited out.
	}
	if config.Joint() {
		w.openEpoch(MembersChange, Config{Members: config.Incoming})
	} else if w.readyFor(now, config.Members) {
		w.openEpoch(MembersChange, Config{Members: config.Members, Incoming: w.wanted})
	}
	return timing.Never
}

// readyFor reports whether commits would go on without a pause under the wanted members.
func (w *Writer) readyFor(now timing.Instant, current []id.Member) bool {
	keepsUp := func(p *peer) bool {
		return p.streaming && !p.full && !p.repairing && p.acked >= w.tail.start && now.Sub(p.heardAt) <= w.config.Timing.Retry()
	}
	laggingNewcomer := func(member id.Member) bool { return !slices.Contains(current, member) && !w.holds(member, keepsUp) }
	return !slices.ContainsFunc(w.wanted, laggingNewcomer) && w.accepts(Config{Members: w.wanted}, keepsUp)
}

// needs reports whether a disk is a member or about to become one.
func (w *Writer) needs(member id.Member) bool {
	config := w.history.Last().Config
	return slices.Contains(config.Members, member) || slices.Contains(config.Incoming, member) || slices.Contains(w.wanted, member)
}

// keepPeers makes the peers those of the configuration and the wanted members.
func (w *Writer) keepPeers() {
	nodes := append(w.history.Last().Config.Nodes(), id.NodesOf(w.wanted)...)
	w.meet(nodes)
	w.peers = slices.DeleteFunc(w.peers, func(p *peer) bool { return !slices.Contains(nodes, p.node) })
}
