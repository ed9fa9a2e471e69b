package safekeeper

import (
	"math"

	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/safekeeper/journal"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// replica is one log on this disk: its stored state, and what is known only since the last start.
type replica struct {
	*journal.Log
	session id.Incarnation
	touched bool
	// settlesAt is the flush that makes the last change of History durable. No frame may be staged
	// before it is done, or a crash could leave new entries under the old history.
	settlesAt uint64
	// rewrites counts the times that entries were dropped from the end.
	rewrites int
	// repairTo is how far a Repairing log must reach, or zero until a writer has said.
	repairTo id.Position

	tenure
	// earlierLeases is when the leases of all terms before the promised one are over.
	earlierLeases timing.Instant

	catchUp, repair copying
	fetches         []*heldFetch
}

// tenure is what a replica knows of the writer of its promised term.
type tenure struct {
	writer              wire.Addr
	heardAt, appendedAt timing.Instant
	leaseUntil          timing.Instant
	released            bool
	// behind says that the writer no longer has the entries that follow End.
	behind bool
	// lastFlush is the flush with the writer's newest change.
	lastFlush uint64

	// These make up the next Ack. refused is the size of the last append that found no room.
	ackDue, gap bool
	sent        timing.Instant
	refused     int
}

func (s *Server) newReplica(log *journal.Log, now timing.Instant) *replica {
	// A lease granted just before a restart, or by the member that this one replaces, is unknown here.
	lease := s.config.Timing.Lease
	return &replica{Log: log, session: s.newSession(), heardAt: now, earlierLeases: now.Add(lease)}
}

func (s *Server) newSession() id.Incarnation { return id.Incarnation(s.config.Random.Uint64()) }

func (r *replica) boundTo(term id.Term, writer id.Incarnation) bool {
	return term != 0 && r.Promised == term && r.Writer == writer
}

// joined reports whether the history is that of the promised term's writer.
func (r *replica) joined() bool { return r.Promised != 0 && r.History.Last().ID.Term == r.Promised }

func (s *Server) refuse(to wire.Addr, r *replica) {
	s.reply(to, &redolog.Refusal{Log: r.State.Log, Promised: r.Promised, Writer: r.Writer})
}

func (s *Server) prepare(now timing.Instant, from wire.Addr, r *replica, m *redolog.Prepare) {
	if s.deleted(m.Log) {
		s.reply(from, &redolog.Refusal{Log: m.Log, Promised: math.MaxUint64})
		return
	}
	if m.Term > r.Promised {
		if r.Promised == 0 {
			s.journal.Add(r.Log)
		}
		r.Promised, r.Writer = m.Term, m.Writer
		r.earlierLeases = max(r.earlierLeases, r.leaseUntil)
		r.tenure = tenure{lastFlush: s.nextFlush()}
		s.journal.Checkpoint()
	}
	if !r.boundTo(m.Term, m.Writer) {
		s.refuse(from, r)
		return
	}
	s.promise(now, from, r)
}

func (s *Server) promise(now timing.Instant, to wire.Addr, r *replica) {
	r.heardAt = now
	s.reply(to, &redolog.Promise{
		Log: r.State.Log, Term: r.Promised, Writer: r.Writer, Disk: s.disk, Session: r.session,
		History: r.History.Before(r.End), Floor: r.Floor, Commit: r.Commit, End: r.End, Time: r.Time,
		LeaseLeft: max(r.earlierLeases.Sub(now), 0), Repairing: r.Repairing,
	})
}

func (s *Server) join(now timing.Instant, from wire.Addr, r *replica, m *redolog.Join) {
	if !r.boundTo(m.Term, m.Writer) {
		s.refuse(from, r)
		return
	}
	if m.Session != r.session {
		s.promise(now, from, r)
		return
	}
	if !r.joined() || m.History.Last().ID.Start > r.History.Last().ID.Start || m.Floor > r.End {
		shared := r.History.Shared(r.End, m.History)
		if max(shared, m.Floor) < r.Commit {
			s.config.Logger.Error("refused a writer whose log lacks committed entries", "log", m.Log, "term", m.Term, "commit", r.Commit)
			return
		}
		if shared < r.End {
			s.config.Logger.Info("dropped entries that the new writer does not have", "log", m.Log, "term", m.Term, "from", shared, "to", r.End)
			r.rewrites++
		}
		r.Truncate(shared)
		r.History = m.History
		r.Trim(m.Floor)
		s.journal.Checkpoint()
		r.settlesAt, r.lastFlush, r.refused = s.nextFlush(), s.nextFlush(), 0
	}
	r.writer, r.heardAt, r.ackDue, r.repairTo = from, now, true, m.End
}

func (s *Server) append(now timing.Instant, from wire.Addr, r *replica, m *redolog.Append) {
	if m.Epoch.Term != r.Promised || r.Promised == 0 {
		s.refuse(from, r)
		return
	}
	if !r.joined() || m.Epoch.Start > r.History.Last().ID.Start || m.Floor > r.End || r.Repairing && r.repairTo == 0 {
		s.promise(now, from, r)
		return
	}
	r.writer, r.heardAt, r.appendedAt, r.ackDue = from, now, now, true
	if m.Sent >= r.sent {
		r.sent, r.behind = m.Sent, m.Held > r.End
	}
	if !r.released {
		r.leaseUntil = now.Add(s.config.Timing.Lease)
	}
	if m.Floor > r.Floor {
		r.Trim(m.Floor)
		s.untidy = true
	}
	// Before extend, whose frame stores the commit position, and again for the entries that it adds.
	r.Commit = max(r.Commit, min(m.Commit, r.End))
	if m.From > r.End || !s.extend(r, m.From, m.Entries) {
		r.gap = true
	}
	r.Commit = max(r.Commit, min(m.Commit, r.End))
}

// extend stages what is new among entries, which are the joined writer's from a position no later
// than End. It reports whether the log now holds them all.
func (s *Server) extend(r *replica, from id.Position, entries []byte) bool {
	entries = entries[min(r.End-from, id.Position(len(entries))):]
	if len(entries) == 0 {
		return true
	}
	last, err := redolog.Walk(entries, r.End, nil)
	if err != nil {
		s.config.Logger.Error("refused entries", "log", r.State.Log, "error", err)
		return false
	}
	// The reserve is for the catalog, and for a takeover up to its start-working record.
	vital := r.State.Log == id.CatalogLog || last.Kind != redolog.Data
	if !s.journal.HasRoom(len(entries), vital) {
		r.refused = len(entries)
		return false
	}
	if !s.settled(r) {
		return false
	}
	start := r.End
	r.End, r.Time, r.lastFlush, r.refused = last.End, max(r.Time, last.Time), s.nextFlush(), 0
	s.journal.Put(r.Log, start, entries)
	s.untidy = true
	return true
}

func (s *Server) settled(r *replica) bool { return s.flushed >= r.settlesAt }

// acknowledge sends one Ack for all the appends since the last.
func (s *Server) acknowledge(now timing.Instant, r *replica) {
	if !r.ackDue {
		return
	}
	if r.Repairing && r.repairTo != 0 && r.End >= r.repairTo {
		s.config.Logger.Info("replica is complete again", "log", r.State.Log)
		r.Repairing = false
		s.journal.Checkpoint()
	}
	if r.refused > 0 && s.journal.HasRoom(r.refused, r.State.Log == id.CatalogLog) {
		r.refused = 0
	}
	ack := &redolog.Ack{
		Log: r.State.Log, Epoch: r.History.Last().ID, Disk: s.disk, End: r.End, Sent: r.sent,
		Gap: r.gap, Full: r.refused > 0, Repairing: r.Repairing,
	}
	if r.leaseUntil > now {
		ack.Lease = s.config.Timing.Lease
	}
	r.ackDue, r.gap = false, false
	s.reply(r.writer, ack)
}

func (r *replica) release(m *redolog.Release) {
	if r.boundTo(m.Term, m.Writer) {
		r.released, r.leaseUntil = true, 0
	}
}
