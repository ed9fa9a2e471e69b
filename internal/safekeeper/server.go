// Package safekeeper keeps replicas of redo logs on one disk. It promises terms, accepts a writer's
// entries, grants its lease, serves committed entries to readers, and repairs itself from its peers.
//
// Invariants:
//
//  1. Nothing is said to a writer before the state that it describes is durable: see reply.
//  2. A replica's entries are a prefix of the log that its History describes.
//  3. A replica that may have lost acknowledged entries says so, until it has them again.
//  4. A promise is never forgotten while the log exists.
package safekeeper

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/disk"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/safekeeper/journal"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Config is what a Server needs.
type Config struct {
	Dir    disk.Dir
	Timing timing.Settings
	Random *rand.Rand
	Logger *slog.Logger
	// SegmentSize is for a new journal. Zero means journal.DefaultSegmentSize.
	SegmentSize int64
	// Relaying, if set, reports whether clients wait on this process too.
	Relaying func() bool
}

// Server is a safekeeper, as a wire.Machine.
type Server struct {
	env    wire.Env
	config Config
	disk   id.Disk
	// failure is why the journal is closed, and nil while it is open.
	failure  error
	reopenAt timing.Instant

	assignment api.SafekeeperAssignment
	tickedAt   timing.Instant
	*opened
}

// opened is all that belongs to one opening of the journal.
type opened struct {
	journal  *journal.Journal
	follower *redolog.Follower
	replicas []*replica // by log
	// touched are the replicas that the next tick attends to.
	touched []*replica
	flusher
	readers
	upkeep
}

// NewServer opens the disk, which blocks.
func NewServer(config Config) (*Server, error) {
	config.SegmentSize = cmp.Or(config.SegmentSize, journal.DefaultSegmentSize)
	s := &Server{config: config}
	j, err := journal.Open(config.Dir, s.journalOptions())
	if err != nil {
		return nil, err
	}
	s.opened, s.disk = &opened{journal: j}, j.Disk()
	return s, nil
}

func (s *Server) journalOptions() journal.Options {
	return journal.Options{NewDisk: id.Disk(s.config.Random.Uint64() | 1), SegmentSize: s.config.SegmentSize, Logger: s.config.Logger}
}

// Attach gives the server its environment, before its first step.
func (s *Server) Attach(env wire.Env, now timing.Instant) *Server {
	s.env, s.tickedAt = env, now
	s.adopt(s.journal, now)
	return s
}

func (s *Server) adopt(j *journal.Journal, now timing.Instant) {
	s.failure, s.disk = nil, j.Disk()
	s.opened = &opened{journal: j, follower: redolog.NewFollower(s.env, s.config.Timing)}
	s.byAddr, s.expireAt = map[wire.Addr]*reader{}, timing.Never
	for _, log := range j.Logs() {
		s.replicas = append(s.replicas, s.newReplica(log, now))
	}
}

// Disk returns the identity under which this safekeeper is a member of logs.
func (s *Server) Disk() id.Disk { return s.disk }

func (s *Server) findReplica(log id.Log) (int, bool) {
	return slices.BinarySearchFunc(s.replicas, log, func(r *replica, log id.Log) int { return cmp.Compare(r.State.Log, log) })
}

// replica returns a log's replica for a step to act on. One that has promised nothing is a blank
// that exists only in memory.
func (s *Server) replica(now timing.Instant, log id.Log) *replica {
	i, found := s.findReplica(log)
	if !found {
		s.replicas = slices.Insert(s.replicas, i, s.newReplica(&journal.Log{Log: log}, now))
	}
	s.touch(s.replicas[i])
	return s.replicas[i]
}

func (s *Server) touch(r *replica) {
	if !r.touched {
		r.touched = true
		s.touched = append(s.touched, r)
	}
}

// Step implements wire.Machine.
func (s *Server) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	if s.failure != nil {
		return
	}
	switch m := message.(type) {
	case *redolog.Append:
		s.append(now, from, s.replica(now, m.Log), m)
	case *redolog.Prepare:
		s.prepare(now, from, s.replica(now, m.Log), m)
	case *redolog.Join:
		s.join(now, from, s.replica(now, m.Log), m)
	case *redolog.Release:
		s.replica(now, m.Log).release(m)
	case *redolog.Fetch:
		s.hold(now, from, s.replica(now, m.Query.Log), m)
	case *redolog.Probe:
		s.probe(now, from, m)
	case *redolog.Fetched:
		s.follower.Step(now, from, m)
	}
}

// Tick implements wire.Machine.
func (s *Server) Tick(now timing.Instant) timing.Instant {
	if s.failure != nil {
		return s.reopen(now)
	}
	s.excusePause(now)
	s.keepUp(now)
	for _, r := range s.touched {
		r.touched = false
		s.acknowledge(now, r)
		s.copyFromPeers(r)
		s.answerFetches(now, r)
	}
	s.touched = s.touched[:0]
	s.flush(now)
	return min(s.follower.Tick(now), s.upkeepAt, s.expireAt)
}

// offload is Env.Offload for work whose result is void once the journal has been closed.
func (s *Server) offload(work func(), done func(timing.Instant)) {
	opening := s.opened
	s.env.Offload(work, func(now timing.Instant) {
		if s.opened == opening && s.failure == nil {
			done(now)
		}
	})
}

// Close stores what is in memory and closes the disk. No step or offloaded work may be running.
func (s *Server) Close() error {
	if s.failure != nil {
		return nil
	}
	defer s.journal.Close()
	s.failure, s.reopenAt = errors.New("the safekeeper has stopped"), timing.Never
	s.journal.Checkpoint()
	flush := s.journal.BeginFlush()
	flush.Run()
	return s.journal.EndFlush(flush)
}
