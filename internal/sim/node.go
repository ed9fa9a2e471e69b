package sim

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/controller/agent"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/disk/disktest"
	"holdfast/internal/id"
	"holdfast/internal/safekeeper"
	"holdfast/internal/simnet"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// segmentSize is tiny, so that every run turns the journal's ring over.
const segmentSize = 2 << 10

// node is a machine, and the run of Holdfast on it if there is one.
type node struct {
	*Cluster
	host   *simnet.Host
	disk   *disktest.Dir
	weight int
	// damaged says that bytes on its disk were flipped.
	damaged bool

	keeper  *safekeeper.Server
	agent   *agent.Agent
	process *simnet.Process
	compute *compute
	pages   *pageserver
}

func (n *node) running() bool { return n.process != nil && n.process.Alive() }

func (n *node) random() *rand.Rand { return rand.New(rand.NewPCG(n.Random.Uint64(), 0)) }

func (n *node) openDisk() bool {
	var err error
	n.keeper, err = safekeeper.NewServer(safekeeper.Config{Dir: n.disk, Timing: n.timing, Random: n.random(), Logger: slog.New(logCounter{n}), SegmentSize: segmentSize})
	return err == nil
}

// start starts a node that is not running, unless its disk refuses.
func (n *node) start() {
	if !n.running() && n.openDisk() {
		n.note("start %s", n.host.Node)
		n.spawn()
	}
}

func (n *node) spawn() {
	_, keeperProcess := simnet.Spawn(n.host, wire.Safekeeper, n.keeper.Attach)
	n.compute, n.pages = &compute{node: n}, newPageserver(n)
	config := agent.Config{
		Self: n.host.Node, Founders: n.founders, BasePort: 7401, Timing: n.timing, Grace: n.grace, SnapshotBytes: 4 << 10,
		Random: n.random(), Logger: slog.New(logCounter{n}),
		Identity: catalog.Identity{
			Incarnation: id.Incarnation(n.unique()), Weight: n.weight,
			Roles: []api.Role{api.ControllerRole, api.SafekeeperRole, api.PageserverRole, api.ComputeRole},
		},
		SystemClock: func() timing.Stamp { return timing.StampOf(n.host.SystemTime()) },
		Safekeeper:  keeperRole{n.keeper, keeperProcess}, Pageserver: n.pages, Compute: n.compute,
		OnCatalog: func(*catalog.State, id.Position) {}, Alerts: func() []string { return nil },
		OnClock: func(offset timing.Offset, trusted bool) { n.oracle.onClock(n, offset, trusted) },
	}
	for _, other := range n.nodes {
		config.Contacts = append(config.Contacts, other.host.Node)
	}
	n.agent, n.process = simnet.Spawn(n.host, wire.Agent, func(env wire.Env, now timing.Instant) *agent.Agent { return agent.New(env, config, now) })
}

func (n *node) poke() {
	n.agent.Poke()
	n.process.Wake()
}

// crash kills the node. With a power cut, what it had not flushed may be lost or torn.
func (n *node) crash(powerCut bool) {
	n.note("crash %s (power cut: %v)", n.host.Node, powerCut)
	if n.host.Kill(); powerCut && n.disk.PowerCut(n.Random) {
		n.count("a power cut lost unsynced writes")
	}
}

type keeperRole struct {
	server  *safekeeper.Server
	process *simnet.Process
}

func (k keeperRole) Assign(assignment api.SafekeeperAssignment) { k.server.Assign(assignment) }
func (k keeperRole) Report() api.SafekeeperReport               { return k.server.Report(k.process.Host.Now()) }

// logCounter counts what the shipped code logs, which is where it takes a rare path.
type logCounter struct{ *node }

func (logCounter) Enabled(context.Context, slog.Level) bool { return true }
func (l logCounter) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l logCounter) WithGroup(string) slog.Handler          { return l }

// notable are the parts of the controller's messages that are counted; the rest of those is names.
var notable = []string{
	"is the controller", "is offline:", "with an empty disk", "lost it", "cannot reach a majority", "did not help", "stall", "migrated",
	"the safekeepers of", "the voters are now", "is restored", "exists, as of", "is drained", "is removed", ": switchover",
}

func (l logCounter) Handle(_ context.Context, record slog.Record) error {
	if l.trace != nil {
		text := record.Message
		record.Attrs(func(attribute slog.Attr) bool { text += " " + attribute.String(); return true })
		l.note("%s: %s", l.host.Node, text)
	}
	if strings.HasPrefix(record.Message, "refused a writer") {
		l.fail("rule 3: %s was asked to drop committed entries", l.host.Node)
	}
	if !strings.ContainsAny(record.Message, "0123456789/") {
		l.count(record.Message)
	} else if at := slices.IndexFunc(notable, func(part string) bool { return strings.Contains(record.Message, part) }); at >= 0 {
		l.count("controller: " + strings.Trim(notable[at], ": "))
	}
	return nil
}
