// Package controller is one reign of the elected controller. It takes a term on the catalog's log,
// learns what each node holds by asking, and from then on acts only by appending records. Nodes act
// on those once they are committed, so a controller without a majority moves nothing.
package controller

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/controller/heartbeat"
	"holdfast/internal/controller/reconciler"
	"holdfast/internal/controller/request"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Config is what every reign on one node needs.
type Config struct {
	Self     id.Node
	Founders []id.Member
	// Contacts are the nodes that this one's configuration names. They join when they first answer.
	Contacts []id.Node
	// BasePort is the first branch's port.
	BasePort uint16
	// Seed, if set, is what an empty catalog starts as: a recovered cluster's.
	Seed   *catalog.State
	Timing timing.Settings
	// Grace is how long a node may stay away before its copies are made elsewhere.
	Grace time.Duration
	// SnapshotBytes is the least growth of the log for which a snapshot is taken.
	SnapshotBytes int
	Random        *rand.Rand
	Logger        *slog.Logger
}

// Mirror is the node's copy of the committed catalog.
type Mirror interface {
	State() *catalog.State
	Position() id.Position
	Voters() []id.Member
	// Hurry says that there are new records to be had from a node.
	Hurry(from id.Node)
}

// maxQueued bounds the requests that wait for a pass. Their senders repeat them.
const maxQueued = 256

// Controller is driven by its node's agent for as long as that node leads.
type Controller struct {
	config Config
	sender wire.Sender
	mirror Mirror

	term    id.Term
	writer  *redolog.Writer
	monitor *heartbeat.Monitor
	// state is nil until the mirror has all earlier reigns' records. It includes uncommitted ones.
	state      *catalog.State
	reconciler *reconciler.Reconciler
	requests   []api.Request
	stamp      timing.Stamp
	hurried    bool
	// committedAt is when nothing was last left to commit.
	committedAt, passAt, retakeAt timing.Instant
	// snapshot is the stretch of log that the newest snapshot takes.
	snapshot [2]id.Position
	leader   id.Node
}

// New begins a reign. The previous one was last heard at heardAt.
func New(sender wire.Sender, config Config, mirror Mirror, previous catalog.Reign, heardAt, now timing.Instant) *Controller {
	c := &Controller{config: config, sender: sender, mirror: mirror, committedAt: now}
	c.takeTerm(now, max(previous.Term, mirror.State().Reign.Term)+1)
	c.monitor.Suspect(now, previous.Controller, heardAt)
	return c
}

func (c *Controller) takeTerm(now timing.Instant, term id.Term) {
	c.term, c.state, c.hurried, c.snapshot, c.retakeAt = term, nil, false, [2]id.Position{}, now.Add(c.config.Timing.Retry())
	c.writer = redolog.NewWriter(c.sender, redolog.WriterConfig{
		Log: id.CatalogLog, Term: term, Incarnation: id.Incarnation(c.config.Random.Uint64()),
		Founders: c.config.Founders, Contacts: id.NodesOf(c.mirror.Voters()), Timing: c.config.Timing,
	}, now)
	c.monitor = heartbeat.NewMonitor(c.sender, c.config.Self, term, c.config.Timing, now)
	c.watch(now, c.mirror.State())
}

func (c *Controller) watch(now timing.Instant, state *catalog.State) {
	names := slices.DeleteFunc(slices.Clone(c.config.Contacts), func(name id.Node) bool { return slices.Contains(state.Removed, name) })
	for i := range state.Nodes {
		names = append(names, state.Nodes[i].Name)
	}
	slices.Sort(names)
	c.monitor.Watch(now, slices.Compact(names))
}

// Step handles a message of the log or the heartbeats.
func (c *Controller) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	if reply, ok := message.(*heartbeat.Reply); ok {
		c.monitor.Receive(now, from.Node, reply)
	} else {
		c.writer.Step(now, from, message)
	}
}

// Request queues a request. Its outcome will be in the catalog.
func (c *Controller) Request(request api.Request) {
	if len(c.requests) < maxQueued {
		c.requests = append(c.requests, request)
	}
}

// Stuck reports whether the controller cannot commit, and should make way for another.
func (c *Controller) Stuck(now timing.Instant) bool {
	return now.Sub(c.committedAt) > 4*c.config.Timing.OfflineAfter
}

// Successor returns, once, a voter that should lead instead.
func (c *Controller) Successor() (leader id.Node) {
	leader, c.leader = c.leader, ""
	return leader
}

// Tick does what is due and returns when it next needs to run.
func (c *Controller) Tick(now timing.Instant, stamp timing.Stamp) timing.Instant {
	c.stamp = stamp
	status := c.writer.Status(now)
	if status.Phase == redolog.Fenced {
		if now < c.retakeAt {
			return c.retakeAt
		}
		c.takeTerm(now, max(c.term, status.FencedBy)+1)
	}
	// Silence proves nothing to a controller that may be the one cut off.
	inTouch := status.WithoutMajority <= 2*c.config.Timing.Heartbeat+c.config.Timing.Retry()
	if !inTouch {
		c.monitor.Excuse(now)
	}
	next := c.monitor.Tick(now)
	if status.Phase == redolog.Writing && status.Commit == status.End && inTouch && c.begin(now, status) {
		c.committedAt = now
		if c.monitor.Changed() || len(c.requests) > 0 || now >= c.passAt {
			c.pass(now, status)
		}
	}
	return min(next, c.writer.Tick(now))
}

// begin reports whether the reign has its own copy of the catalog, which it takes as soon as it can.
func (c *Controller) begin(now timing.Instant, status redolog.WriterStatus) bool {
	if c.state != nil {
		return true
	}
	if c.mirror.Position() < status.Start {
		if !c.hurried {
			c.hurried = true
			c.mirror.Hurry(c.config.Self)
		}
		return false
	}
	c.state, c.passAt = c.mirror.State().Clone(), now
	c.reconciler = reconciler.New(reconciler.Config{Timing: c.config.Timing, Grace: c.config.Grace, Observe: c.monitor.Node, Commit: c.append}, now)
	record := &catalog.Record{Reign: catalog.Reign{Controller: c.config.Self, Term: c.term}}
	if c.state.Reign.Term == 0 {
		record.Snapshot = c.config.Seed
	}
	record.Note(api.ControllerElected, string(c.config.Self), fmt.Sprintf("%s is the controller (term %d)", c.config.Self, c.term))
	c.append(record)
	c.watch(now, c.state)
	return true
}

func (c *Controller) pass(now timing.Instant, status redolog.WriterStatus) {
	c.passAt = now.Add(c.config.Timing.Heartbeat)
	if len(status.Members) > 0 && !id.SameMembers(status.Members, c.state.Voters) {
		record := &catalog.Record{Voters: status.Members}
		if len(c.state.Voters) > 0 {
			record.Note(api.MembersChanged, "catalog", "the voters are now "+catalog.JoinNodes(id.NodesOf(status.Members)))
		}
		c.append(record)
	}
	nodes := len(c.state.Nodes)
	if c.handleRequests(now); len(c.state.Nodes) != nodes {
		c.watch(now, c.state)
	}
	nodes = len(c.state.Nodes)
	wishes := c.reconciler.Pass(now, c.stamp, c.state, c.config.Contacts)
	if c.leader = wishes.Leader; len(c.state.Nodes) != nodes {
		c.watch(now, c.state)
	}
	c.writer.Reconfigure(wishes.Voters)
	c.keepShort(status)
}

func (c *Controller) handleRequests(now timing.Instant) {
	for _, asked := range c.requests {
		if _, done := c.state.Outcome(asked.ID); !done {
			c.append(request.Handle(c.state, c.config.BasePort, asked))
		}
		if asked.AdvanceImport != nil {
			if tenant, err := c.state.FindTenant(asked.AdvanceImport.Name); err == nil {
				c.reconciler.HeardImport(now, tenant.ID)
			}
		}
	}
	c.requests = nil
}

func (c *Controller) append(record *catalog.Record) {
	for i := range record.Events {
		record.Events[i].Time = c.stamp.Time().UTC()
		c.config.Logger.Info(record.Events[i].Message)
	}
	c.writer.Append(c.stamp, record.Encode())
	c.writer.Publish()
	c.state.Apply(record)
}

// keepShort trims the log to its newest committed snapshot, and takes another once the log is a
// few times the size of one (rule 6).
func (c *Controller) keepShort(status redolog.WriterStatus) {
	from, to := c.snapshot[0], c.snapshot[1]
	if to <= status.Commit {
		c.writer.Trim(from)
	}
	if end := c.writer.End(); end-max(from, status.Floor) > max(id.Position(c.config.SnapshotBytes), 3*(to-from)) {
		c.append(&catalog.Record{Snapshot: c.state.Clone()})
		c.snapshot = [2]id.Position{end, c.writer.End()}
		c.config.Logger.Debug("took a snapshot of the catalog")
	}
}
