package redolog

import (
	"fmt"
	"slices"
	"time"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Phase is how far a writer has come.
type Phase uint8

const (
	// Promising collects promises from a majority.
	Promising Phase = iota
	// Completing fetches the undecided tail of the newest log among them.
	Completing
	// Starting replicates that tail and the start-working record.
	Starting
	// Writing takes appends.
	Writing
	// Fenced is final: a replica has promised the term, or a higher one, to another writer.
	Fenced
)

func (p Phase) String() string {
	return [...]string{"promising", "completing", "starting", "writing", "fenced"}[p]
}

// WriterConfig says which log a writer takes over.
type WriterConfig struct {
	Log         id.Log
	Term        id.Term
	Incarnation id.Incarnation
	// Origin and Founders are where and on which disks the log starts, if it is still empty.
	Origin   id.Position
	Founders []id.Member
	// Contacts are more nodes to ask, for when the founders have all been replaced.
	Contacts []id.Node
	Timing   timing.Settings
	// Time is the earliest that its entries bear. Without it a branch's start-working record would
	// seem older than the history that the branch inherits.
	Time timing.Stamp
	// Retain is how many committed bytes are kept for a replica that lags. Zero means 8 MiB.
	Retain int
}

// WriterStatus is what a writer knows.
type WriterStatus struct {
	Phase Phase
	// Start is the end of the start-working record.
	Start, End, Commit, Floor id.Position
	FencedBy                  id.Term
	// Members is the committed configuration, unless it is changing. Its epoch starts at MembersSince.
	Members      []id.Member
	MembersSince id.Position
	// WithoutMajority is the time since a majority last answered.
	WithoutMajority time.Duration
	// The writer may answer reads from AdmitAt, when all earlier leases are over, until LeaseUntil.
	AdmitAt, LeaseUntil timing.Instant
	// HeldBytes is how much of the log is in the writer's memory.
	HeldBytes int
}

// Writer takes a log over under one term and appends to it. It is a wire.Machine.
type Writer struct {
	config WriterConfig
	sender wire.Sender
	phase  Phase
	// peers is sorted by node, so that a simulation replays.
	peers []*peer

	takeover takeover

	history              History
	tail                 tail
	start, commit, floor id.Position
	time                 timing.Stamp
	// sendable is how far the log may be sent, and sendAllAt when the rest becomes so.
	sendable  id.Position
	sendAllAt timing.Instant
	// published is how far readers wait to hear of commits.
	published id.Position
	// wanted are the members that the log should have, or nil.
	wanted []id.Member

	fencedBy                     id.Term
	begunAt, admitAt, leaseUntil timing.Instant
	released                     bool
}

const (
	// Entries that nobody waits for are sent once there are this many bytes, or after this long.
	lazyBytes = 256 << 10
	lazyDelay = 5 * time.Millisecond
)

// NewWriter returns a writer that starts its takeover at its first tick.
func NewWriter(sender wire.Sender, config WriterConfig, now timing.Instant) *Writer {
	if config.Retain == 0 {
		config.Retain = 8 << 20
	}
	w := &Writer{config: config, sender: sender, time: config.Time, begunAt: now, admitAt: timing.Never, sendAllAt: timing.Never}
	w.takeover.follower = NewFollower(sender, config.Timing)
	w.meet(id.NodesOf(config.Founders))
	w.meet(config.Contacts)
	return w
}

// Status returns what the writer knows.
func (w *Writer) Status(now timing.Instant) WriterStatus {
	status := WriterStatus{
		Phase: w.phase, Start: w.start, End: w.tail.end(), Commit: w.commit, Floor: w.floor, FencedBy: w.fencedBy,
		WithoutMajority: now.Sub(w.begunAt), HeldBytes: len(w.tail.bytes),
	}
	status.AdmitAt, status.LeaseUntil = w.lease()
	if len(w.history) > 0 {
		heardAt := agreedAmong(w, w.history.Last().Config, func(p *peer) timing.Instant { return p.heardAt })
		status.WithoutMajority = now.Sub(max(heardAt, w.begunAt))
	}
	if epoch := w.history.Last(); w.settled() && !epoch.Config.Joint() {
		status.Members, status.MembersSince = epoch.Config.Members, epoch.ID.Start
	}
	return status
}

func (w *Writer) lease() (admitAt, until timing.Instant) {
	if w.phase != Writing || w.released {
		return w.admitAt, 0
	}
	return w.admitAt, w.leaseUntil
}

// Append adds an entry and returns its end. The writer must be Writing, and the caller bounds how
// far it runs ahead of Commit. The entry is sent soon, or at the next Send or Publish.
func (w *Writer) Append(stamp timing.Stamp, payload []byte) id.Position {
	if w.phase != Writing || len(payload) > MaxPayload {
		panic(fmt.Sprintf("append of %d bytes to log %d while %v", len(payload), w.config.Log, w.phase))
	}
	w.time = max(w.time, stamp)
	return w.tail.add(Entry{Term: w.config.Term, Time: w.time, Kind: Data, Payload: payload})
}

// Send makes the next tick send all that has been appended.
func (w *Writer) Send() { w.sendable, w.sendAllAt = w.tail.end(), timing.Never }

// Publish is Send, and also tells replicas at once when those entries commit, so that readers get
// them. Otherwise the news travels with the next append or keep-alive.
func (w *Writer) Publish() {
	w.Send()
	w.published = w.sendable
}

// Trim lets replicas drop the log before position, which is the edge of a committed entry.
func (w *Writer) Trim(position id.Position) {
	// Already while starting: full replicas may need the room to take the adopted tail.
	if w.phase == Starting || w.phase == Writing {
		w.raiseFloor(position)
	}
}

func (w *Writer) raiseFloor(position id.Position) {
	if position > w.floor && position <= w.commit {
		w.floor, w.history = position, w.history.Since(position)
	}
}

// Release gives the lease up, so that the next writer need not wait for it. The caller must have
// stopped serving. Appends still commit.
func (w *Writer) Release() {
	w.released = true
	for _, p := range w.peers {
		w.sender.Send(safekeeperOn(p.node), &Release{Log: w.config.Log, Term: w.config.Term, Writer: w.config.Incarnation})
	}
}

// Step implements wire.Machine.
func (w *Writer) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	p := w.peerOn(from.Node)
	if p == nil || w.phase == Fenced {
		return
	}
	switch m := message.(type) {
	case *Ack:
		if m.Log == w.config.Log && m.Epoch.Term == w.config.Term && m.Disk == p.disk && w.phase >= Starting {
			w.acknowledged(now, p, m)
		}
	case *Promise:
		if m.Log == w.config.Log && m.Term == w.config.Term && m.Writer == w.config.Incarnation {
			w.promised(now, p, m)
		}
	case *Refusal:
		if m.Log == w.config.Log {
			w.refused(p, m)
		}
	case *Fetched:
		w.takeover.follower.Step(now, from, m)
	}
}

func (w *Writer) refused(p *peer, refusal *Refusal) {
	switch {
	case refusal.Promised < w.config.Term:
		// The node has another disk, which has to be asked afresh.
		p.forget()
	case refusal.Promised > w.config.Term || refusal.Writer != w.config.Incarnation:
		w.phase, w.fencedBy = Fenced, refusal.Promised
	}
}

// Tick implements wire.Machine.
func (w *Writer) Tick(now timing.Instant) timing.Instant {
	next := timing.Never
	if w.phase < Starting {
		next = w.takeOver(now)
	}
	if w.phase == Fenced {
		return timing.Never
	}
	if w.phase == Writing {
		next = w.changeMembers(now)
	}
	if unsent := w.tail.end() - w.sendable; w.phase >= Starting && unsent > 0 {
		w.sendAllAt = min(w.sendAllAt, now.Add(lazyDelay))
		if unsent >= lazyBytes || now >= w.sendAllAt {
			w.Send()
		}
		next = min(next, w.sendAllAt)
	}
	for _, p := range w.peers {
		next = min(next, w.replicate(now, p))
	}
	return next
}

// openEpoch appends the entry that starts an epoch, which every replica must then join.
func (w *Writer) openEpoch(kind EntryKind, config Config) {
	epoch := Epoch{ID: EpochID{Term: w.config.Term, Start: w.tail.end()}, Config: config}
	w.history = append(slices.Clip(w.history), epoch)
	w.tail.add(Entry{Term: w.config.Term, Time: w.time, Kind: kind})
	w.Publish()
	for _, p := range w.peers {
		p.rejoin()
	}
}

// settled reports whether the newest epoch's first entry is committed.
func (w *Writer) settled() bool { return w.phase == Writing && w.commit > w.history.Last().ID.Start }

// End returns the position after the last entry.
func (w *Writer) End() id.Position { return w.tail.end() }
