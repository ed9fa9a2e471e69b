package simnet

import (
	"time"

	"holdfast/internal/id"
	"holdfast/internal/wire"
)

// Network says how messages between two hosts fare. They keep their order, as on one connection,
// unless they straggle.
type Network struct {
	MinDelay, MaxDelay time.Duration
	// The chances that a message is lost, arrives twice, or is up to StraggleFor late.
	Loss, Duplication, Straggling float64
	StraggleFor                   time.Duration
}

// link is the way from one host to another.
type link struct {
	cut     bool
	lastDue time.Duration
}

// Cut loses all that from sends to to, but not the answers.
func (w *World) Cut(from, to id.Node) { w.Host(from).link(w.Host(to)).cut = true }

// Mend undoes Cut.
func (w *World) Mend(from, to id.Node) { w.Host(from).link(w.Host(to)).cut = false }

// Isolate cuts a host off from all others, both ways.
func (w *World) Isolate(node id.Node) {
	for other := range w.hosts {
		if other != node {
			w.Cut(node, other)
			w.Cut(other, node)
		}
	}
}

// Heal mends every link.
func (w *World) Heal() {
	for _, host := range w.hosts {
		for i := range host.links {
			host.links[i].cut = false
		}
	}
}

func (h *Host) link(to *Host) *link {
	if missing := to.number + 1 - len(h.links); missing > 0 {
		h.links = append(h.links, make([]link, missing)...)
	}
	return &h.links[to.number]
}

// Send implements wire.Sender.
func (p *Process) Send(to wire.Addr, message wire.Message) {
	w := p.Host.world
	if w.OnSend != nil && !w.OnSend(p.Addr, to, message) {
		return
	}
	host := w.hosts[to.Node]
	if host == nil || host.process(to.Service) == nil {
		return
	}
	network, l := w.Network, p.Host.link(host)
	if host == p.Host {
		network = Network{MaxDelay: network.MinDelay}
	}
	if l.cut || w.Chance(network.Loss) {
		return
	}
	l.lastDue = max(l.lastDue, w.now+w.Between(network.MinDelay, network.MaxDelay))
	delivery := event{at: l.lastDue, process: host.process(to.Service), from: p, message: message}
	if w.Chance(network.Duplication) {
		w.schedule(delivery)
		delivery.at += w.Between(0, network.StraggleFor)
	} else if w.Chance(network.Straggling) {
		delivery.at += w.Between(0, network.StraggleFor)
	}
	w.schedule(delivery)
}
