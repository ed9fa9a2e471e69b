package election

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

const forever = time.Duration(math.MaxInt64)

// world runs nodes on a virtual clock. Its time is the true time since start.
type world struct {
	timing timing.Settings
	random *rand.Rand
	// start is a multiple of Tcycle, so that rounds fall on round numbers.
	start timing.Stamp
	now   time.Duration
	nodes []*node

	voters []id.Member
	// givenClocks replaces the cluster clock with true time plus each node's skew.
	givenClocks bool
	// route returns the delay of each copy of a message that arrives.
	route func(from, to *node, message wire.Message) []time.Duration
	// observe runs after every event.
	observe func()

	inFlight parcels
	sent     int
}

// newWorld returns voters n1, n2 and so on, none of them started, on a network with random delays
// below Tst.
func newWorld(settings timing.Settings, seed uint64, voters int) *world {
	w := &world{
		timing: settings, random: rand.New(rand.NewPCG(seed, 0)), observe: func() {},
		start: floor(timing.StampOf(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)), settings.Tcycle()),
	}
	w.route = func(_, _ *node, _ wire.Message) []time.Duration { return []time.Duration{w.upTo(settings.Tst)} }
	for range voters {
		w.voters = append(w.voters, w.addNode().Member)
	}
	return w
}

func (w *world) addNode() *node {
	number := len(w.nodes) + 1
	n := &node{Node: id.Node(fmt.Sprint("n", number)), Disk: id.Disk(number), world: w, wake: forever}
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) node(name id.Node) *node {
	for _, n := range w.nodes {
		if n.Node == name {
			return n
		}
	}
	panic("no node " + name)
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) anyNode() *node { return w.nodes[w.random.IntN(len(w.nodes))] }

// found starts every node on a new disk.
func (w *world) found() {
	for _, n := range w.nodes {
		n.boot(true)
	}
}

func (w *world) leaders() []*node {
	var leaders []*node
	for _, n := range w.nodes {
		if n.up() && n.elector.leading(n.monotonic()) {
			leaders = append(leaders, n)
		}
	}
	return leaders
}

// led reports whether there is a leader that every running voter knows.
func (w *world) led() bool {
	leaders := w.leaders()
	if len(leaders) != 1 {
		return false
	}
	for _, n := range w.nodes {
		if n.up() && n.status().Voter && n.status().Leader != leaders[0].Node {
			return false
		}
	}
	return true
}

func (w *world) run(span time.Duration) { w.await(span, func() bool { return false }) }

// await runs until the condition holds, and reports whether that was within the limit.
func (w *world) await(limit time.Duration, condition func() bool) bool {
	end := w.now + limit
	for !condition() {
		first := w.nodes[0]
		for _, n := range w.nodes {
			if n.wake < first.wake {
				first = n
			}
		}
		switch {
		case len(w.inFlight) > 0 && w.inFlight[0].at <= min(first.wake, end):
			w.deliver(heap.Pop(&w.inFlight).(parcel))
		case first.wake <= end:
			w.now = first.wake
			first.tick()
		default:
			w.now = end
			return false
		}
	}
	return true
}

func (w *world) deliver(p parcel) {
	w.now = p.at
	if p.to.up() && !p.to.cutOff && !p.from.cutOff {
		p.to.machine.Step(p.to.monotonic(), wire.Addr{Node: p.from.Node, Service: wire.Agent}, p.message)
		p.to.tick()
	}
}

// node is one machine.
type node struct {
	id.Member
	world *world

	// Its monotonic clock reads base at time zero, and gains drift (a fraction) from then on.
	base  timing.Instant
	drift float64
	// systemError is how far its system clock is ahead, and skew its given cluster clock.
	systemError, skew time.Duration
	weight            int
	cutOff            bool

	// machine is the election, or the bare elector if clocks are given. It is nil while down.
	machine  wire.Machine
	election *Election
	elector  *elector
	wake     time.Duration
}

func (n *node) up() bool { return n.machine != nil }

func (n *node) monotonic() timing.Instant {
	return n.base.Add(n.world.now + time.Duration(float64(n.world.now)*n.drift))
}

func (n *node) status() Status { return n.elector.status(n.monotonic()) }

// clockError returns how far the node's cluster clock is ahead of true time.
func (n *node) clockError() time.Duration {
	return n.election.Clock().Offset.Stamp(n.monotonic()).Sub(n.world.start.Add(n.world.now))
}

// boot starts the machine afresh, with another origin for its monotonic clock. An eager one does
// not abstain, which is safe only if it has never voted.
func (n *node) boot(eager bool) {
	w := n.world
	n.base = timing.Instant(w.upTo(1000 * time.Hour))
	n.election = New(n, Config{
		Self: n.Member, Timing: w.timing,
		SystemClock: func() timing.Stamp { return w.start.Add(w.now + n.systemError) },
	}, n.monotonic())
	if e := n.election; eager {
		e.elector = newElector(e.group, w.timing, e.clock)
	}
	n.election.SetVoters(w.voters)
	n.election.SetWeight(n.weight)
	n.machine, n.elector = n.election, n.election.elector
	if w.givenClocks {
		n.machine, n.elector.clock = n.elector, givenClock{n}
	}
	n.tick()
}

func (n *node) crash() {
	n.machine, n.wake = nil, forever
	n.world.observe()
}

func (n *node) tick() {
	if !n.up() {
		return
	}
	now := n.monotonic()
	next := n.machine.Tick(now)
	if next <= now {
		panic(fmt.Sprintf("%s asks to run again %v ago", n.Node, now.Sub(next)))
	}
	n.wake = forever
	if next != timing.Never {
		n.wake = n.world.now + time.Duration(math.Ceil(float64(next.Sub(now))/(1+n.drift)))
	}
	n.world.observe()
}

func (n *node) Send(to wire.Addr, message wire.Message) {
	w := n.world
	receiver := w.node(to.Node)
	for _, delay := range w.route(n, receiver, message) {
		w.sent++
		heap.Push(&w.inFlight, parcel{w.now + delay, w.sent, n, receiver, message})
	}
}

// givenClock hands the elector a skew that the real cluster clock would correct.
type givenClock struct{ *node }

func (c givenClock) read() (timing.Offset, int) {
	return timing.Offset(int64(c.world.start.Add(c.skew)) - int64(c.base)), 1
}

func (c givenClock) inTouch(timing.Instant) bool { return !c.cutOff }

type parcel struct {
	at       time.Duration
	serial   int
	from, to *node
	message  wire.Message
}

// parcels is a heap, by arrival and then by order of sending.
type parcels []parcel

func (p parcels) Len() int      { return len(p) }
func (p parcels) Swap(i, j int) { p[i], p[j] = p[j], p[i] }
func (p parcels) Less(i, j int) bool {
	return p[i].at < p[j].at || (p[i].at == p[j].at && p[i].serial < p[j].serial)
}
func (p *parcels) Push(x any) { *p = append(*p, x.(parcel)) }
func (p *parcels) Pop() any {
	last := (*p)[len(*p)-1]
	*p = (*p)[:len(*p)-1]
	return last
}
