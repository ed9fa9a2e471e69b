package heartbeat

import (
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Liveness is what a Monitor concludes from a node's replies.
type Liveness uint8

const (
	// Unknown has not answered this controller, and has had no time to.
	Unknown Liveness = iota
	// Answering has answered the latest beats, so its report is fresh.
	Answering
	// Late has missed beats. It keeps its work, and its report proves nothing.
	Late
	// Offline has been silent for OfflineAfter.
	Offline
)

// Node is what the controller has observed of one node.
type Node struct {
	Liveness Liveness
	// Heard is when it last answered. Since is when it began to answer without being Late, or
	// when it went Offline.
	Heard, Since timing.Instant
	// Relayed says that it answers only through another node.
	Relayed bool

	// The latest report. It has no incarnation before the first answer.
	Summary
	Locations map[id.Shard]Location
	Primaries map[id.Branch]Primary
	Replicas  map[id.Log]Replica
}

// peer is a Node and the state of its heartbeats.
type peer struct {
	Node
	name    id.Node
	version uint64
	// sent is the sequence of the latest beat, and answered and direct those of the latest that
	// were answered at all and without a relay.
	sent, answered, direct uint64
	sentAt                 timing.Instant
	// relay is the node that carried the last relayed reply.
	relay id.Node
	// lateAt and offlineAt are when its liveness falls, unless it answers.
	lateAt, offlineAt timing.Instant
}

// Monitor sends the beats of one controller's reign.
type Monitor struct {
	sender wire.Sender
	self   id.Node
	term   id.Term
	timing timing.Settings

	peers  []*peer
	byName map[id.Node]*peer
	// sequence counts beats, and turn the relays that have been tried.
	sequence, turn uint64
	round, due     timing.Instant
	changed        bool
}

// NewMonitor returns a monitor that watches no node yet.
func NewMonitor(sender wire.Sender, self id.Node, term id.Term, settings timing.Settings, now timing.Instant) *Monitor {
	return &Monitor{sender: sender, self: self, term: term, timing: settings, byName: map[id.Node]*peer{}, round: now, due: now}
}

// Watch sets the nodes to send beats to. A new one has a whole OfflineAfter to answer.
func (m *Monitor) Watch(now timing.Instant, names []id.Node) {
	peers, byName := make([]*peer, len(names)), make(map[id.Node]*peer, len(names))
	for i, name := range names {
		p := m.byName[name]
		if p == nil {
			p = &peer{name: name, lateAt: now.Add(m.timing.Retry()), offlineAt: now.Add(m.timing.OfflineAfter)}
			p.Heard, p.Since = now, now
			m.due = min(m.due, now)
		}
		peers[i], byName[name] = p, p
	}
	m.peers, m.byName = peers, byName
}

// Suspect says that a node should have been speaking, but has been silent since heard. Its silence
// counts from then, though it still gets the time for one round trip through a relay.
func (m *Monitor) Suspect(now timing.Instant, name id.Node, heard timing.Instant) {
	p := m.byName[name]
	if p == nil || p.Liveness != Unknown || now.Sub(heard) < m.lateAfter() {
		return
	}
	p.Liveness, p.Heard = Late, heard
	p.offlineAt = max(heard.Add(m.timing.OfflineAfter), now.Add(2*m.timing.Retry()))
}

// lateAfter lets one beat go unanswered, and its repeat come back through a relay.
func (m *Monitor) lateAfter() time.Duration { return m.timing.Heartbeat + 3*m.timing.Retry() }

// Node returns what is known of a node, or nil if it is not watched.
func (m *Monitor) Node(name id.Node) *Node {
	if p := m.byName[name]; p != nil {
		return &p.Node
	}
	return nil
}

// Changed reports whether any report or liveness has changed since it was last called.
func (m *Monitor) Changed() bool {
	changed := m.changed
	m.changed = false
	return changed
}

// Excuse says that the controller may have been unable to hear anyone until now, so that silence
// so far proves nothing.
func (m *Monitor) Excuse(now timing.Instant) {
	for _, p := range m.peers {
		p.offlineAt = max(p.offlineAt, now.Add(m.timing.OfflineAfter))
	}
}

// Receive takes a reply that came from the node via.
func (m *Monitor) Receive(now timing.Instant, via id.Node, reply *Reply) {
	p := m.byName[reply.From]
	if p == nil || reply.Term != m.term || reply.Sequence > p.sent {
		return
	}
	fresh := reply.Sequence > p.answered
	if reply.Incarnation != p.Identity.Incarnation {
		// Incarnations have no order, but a dead one cannot answer a newer beat.
		if !fresh || reply.Since != 0 || reply.Summary == nil {
			return
		}
		p.version, p.Since = 0, now
	}
	if reply.Since <= p.version && reply.Version > p.version {
		p.apply(reply)
		m.changed = true
	}
	if via == p.name {
		p.direct = max(p.direct, reply.Sequence)
	} else {
		p.relay = via
	}
	// A report that follows the latest beat is a sign of life too.
	if fresh || reply.Sequence == p.sent && p.Liveness == Answering {
		if p.Liveness != Answering {
			p.Liveness, p.Since, m.changed = Answering, now, true
		}
		p.answered, p.Heard = reply.Sequence, now
		p.lateAt, p.offlineAt = now.Add(m.lateAfter()), now.Add(m.timing.OfflineAfter)
	}
	p.Relayed = p.direct < p.answered
}

func (p *peer) apply(reply *Reply) {
	if reply.Since == 0 {
		p.Locations = make(map[id.Shard]Location, len(reply.Locations))
		p.Primaries = make(map[id.Branch]Primary, len(reply.Primaries))
		p.Replicas = make(map[id.Log]Replica, len(reply.Replicas))
	}
	if reply.Summary != nil {
		p.Summary = *reply.Summary
	}
	merge(p.Locations, reply.Locations)
	merge(p.Primaries, reply.Primaries)
	merge(p.Replicas, reply.Replicas)
	p.version = reply.Version
}

// Tick sends the beats that are due and notes who has fallen silent.
func (m *Monitor) Tick(now timing.Instant) timing.Instant {
	if now < m.due {
		return m.due
	}
	// This process did not run for a while, so it sent no beats and read no replies.
	if pause := now.Sub(m.due); pause > m.timing.Tst {
		for _, p := range m.peers {
			p.lateAt = min(p.lateAt.Add(pause), now.Add(m.lateAfter()))
			p.offlineAt = min(p.offlineAt.Add(pause), now.Add(m.timing.OfflineAfter))
		}
	}
	newRound := now >= m.round
	if newRound {
		m.round = now.Add(m.timing.Heartbeat)
	}
	m.due = m.round
	for _, p := range m.peers {
		m.judge(now, p)
		if newRound || p.sent == 0 || now >= m.repeatAt(p) {
			m.beat(now, p)
		}
		m.due = min(m.due, m.repeatAt(p), p.nextFall())
	}
	return m.due
}

// repeatAt is when an unanswered beat is sent again.
func (m *Monitor) repeatAt(p *peer) timing.Instant {
	if p.answered == p.sent || p.Liveness == Offline {
		return timing.Never
	}
	return p.sentAt.Add(m.timing.Retry())
}

func (p *peer) nextFall() timing.Instant {
	switch p.Liveness {
	case Offline:
		return timing.Never
	case Late:
		return p.offlineAt
	default:
		return min(p.lateAt, p.offlineAt)
	}
}

func (m *Monitor) judge(now timing.Instant, p *peer) {
	if now < p.nextFall() {
		return
	}
	p.Liveness, m.changed = Late, true
	if now >= p.offlineAt {
		p.Liveness, p.Since = Offline, now
	}
}

func (m *Monitor) beat(now timing.Instant, p *peer) {
	m.sequence++
	beat := &Beat{
		From: m.self, To: p.name, Term: m.term, Sequence: m.sequence,
		Incarnation: p.Identity.Incarnation, Version: p.version,
	}
	Send(m.sender, p.name, beat)
	if p.name != m.self && (p.direct < p.sent || p.Liveness == Late) {
		for _, relay := range m.relaysTo(p) {
			Send(m.sender, relay, beat)
		}
	}
	p.sent, p.sentAt = m.sequence, now
}

// relaysTo returns the relay that last worked, or else the next two in turn.
func (m *Monitor) relaysTo(p *peer) []id.Node {
	if p.relay != "" && p.answered == p.sent {
		return []id.Node{p.relay}
	}
	var relays []id.Node
	for range m.peers {
		m.turn++
		relay := m.peers[m.turn%uint64(len(m.peers))]
		if relay != p && relay.name != m.self && relay.Liveness <= Answering && !relay.Relayed {
			if relays = append(relays, relay.name); len(relays) == 2 {
				break
			}
		}
	}
	return relays
}
