package safekeeper

import (
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/safekeeper/journal"
	"holdfast/internal/timing"
)

// upkeep is the state of the work that no message asks for.
type upkeep struct {
	upkeepAt, tidyAt timing.Instant
	// untidy says that entries have come or gone since the journal was last tidied.
	untidy, moving bool
	wasFull        bool
	// quietSince is the number of flushes begun at the last round of upkeep.
	quietSince uint64
}

// Assign tells the safekeeper which logs it may let go.
func (s *Server) Assign(assignment api.SafekeeperAssignment) { s.assignment = assignment }

func (s *Server) deleted(log id.Log) bool {
	_, exists := s.assignment.Logs[log]
	return log != id.CatalogLog && log < s.assignment.NextLog && !exists
}

// keepUp does a round of upkeep each heartbeat. When nothing has happened it writes nothing.
func (s *Server) keepUp(now timing.Instant) {
	if now >= s.expireAt {
		s.expireAt = timing.Never
		for _, r := range s.replicas {
			s.touch(r)
		}
	}
	if now < s.upkeepAt {
		return
	}
	s.upkeepAt = now.Add(s.config.Timing.Heartbeat)
	for addr, rd := range s.byAddr {
		if now.Sub(rd.heardAt) > 4*s.config.Timing.OfflineAfter {
			s.forgetReader(addr)
		}
	}
	s.replicas = slices.DeleteFunc(s.replicas, func(r *replica) bool {
		s.touch(r)
		return s.letGo(now, r)
	})
	s.recordProgress()
	if full := s.journal.Full(); full != s.wasFull {
		if s.wasFull = full; full {
			s.config.Logger.Error("the disk is full; this safekeeper takes no more entries of branches")
		} else {
			s.config.Logger.Info("the disk has space again")
		}
	}
	if now >= s.tidyAt {
		s.tidyAt = now.Add(s.config.Timing.OfflineAfter)
		s.tidy()
		s.journal.RetryReserving()
	}
}

// letGo drops what is no longer needed of a replica, and reports whether that is all of it.
func (s *Server) letGo(now timing.Instant, r *replica) bool {
	assigned, known := s.assignment.Logs[r.State.Log]
	switch {
	case r.Promised == 0:
		return len(r.fetches) == 0
	case s.deleted(r.State.Log):
		s.journal.Remove(r.Log)
		r.Log, r.tenure = &journal.Log{Log: r.State.Log}, tenure{}
	case known && !assigned.Wanted && assigned.Since >= r.History.Last().ID.Start && r.End > r.Floor && s.lost(now, r):
		// The promise stays, and the empty log must not pass for one that never held anything.
		s.config.Logger.Info("no longer a member; dropped the entries", "log", r.State.Log)
		r.Truncate(r.Floor)
		r.Repairing, r.repairTo, r.session, r.settlesAt, r.behind = true, 0, s.newSession(), s.nextFlush(), false
		s.journal.Checkpoint()
	default:
		return false
	}
	r.rewrites++
	s.untidy = true
	return false
}

// recordProgress stores commit positions and seals the last flush, once writes have paused. While
// they go on, each flush does that for the one before.
func (s *Server) recordProgress() {
	quiet := s.quietSince == s.begun && !s.flushing()
	s.quietSince = s.begun
	for _, r := range s.replicas {
		due := r.CommitUnrecorded() && r.lastFlush <= s.flushed || s.journal.Unsealed() && !s.journal.Dirty()
		if quiet && due && r.Promised != 0 {
			s.rewrite(r, r.End, nil)
		}
	}
}

// tidy frees old segments, and moves the stragglers in them to the front of the journal.
func (s *Server) tidy() {
	if s.moving || !s.untidy && !s.wasFull {
		return
	}
	s.untidy = s.flushing() || s.journal.Dirty()
	log, from := s.journal.Tidy()
	if log == nil {
		return
	}
	i, _ := s.findReplica(log.Log)
	r := s.replicas[i]
	s.moving, s.untidy = true, true
	s.read(r, from, s.journal.Durable(log, from, int(min(readSize, s.config.SegmentSize/4))), func(*journal.Read) {}, func(read *journal.Read) {
		s.moving = false
		if read != nil && len(read.Entries) > 0 && s.rewrite(r, from, read.Entries) {
			s.config.Logger.Debug("moved old entries to the front of the journal", "log", r.State.Log, "bytes", len(read.Entries))
			s.tidy()
		}
	})
}
