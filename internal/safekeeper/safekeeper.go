package safekeeper

import (
	"fmt"
	"log/slog"
	"math/rand/v2"

	"holdfast/internal/api"
	"holdfast/internal/disk"
	"holdfast/internal/id"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Options are what Start needs.
type Options struct {
	Dir    disk.Dir
	Timing timing.Settings
	Logger *slog.Logger
	// Relaying, if set, reports whether clients wait on this process too.
	Relaying func() bool
}

// Safekeeper is a Server on the real disk and network. It implements api.Safekeeper.
type Safekeeper struct {
	runner *wire.Runner[*Server]
	logger *slog.Logger
}

// Start recovers the directory and serves it.
func Start(mesh *wire.Mesh, options Options) (*Safekeeper, error) {
	server, err := NewServer(Config{
		Dir: options.Dir, Timing: options.Timing, Logger: options.Logger, Relaying: options.Relaying,
		Random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	})
	if err != nil {
		return nil, fmt.Errorf("start the safekeeper: %w", err)
	}
	attach := func(env wire.Env) *Server { return server.Attach(env, timing.Now()) }
	return &Safekeeper{runner: wire.Run(mesh, wire.Safekeeper, redolog.Messages, attach), logger: options.Logger}, nil
}

// Disk returns the identity under which this safekeeper is a member of logs.
func (k *Safekeeper) Disk() id.Disk { return k.Report().Disk }

// Assign implements api.Safekeeper.
func (k *Safekeeper) Assign(assignment api.SafekeeperAssignment) {
	k.runner.Do(func(s *Server, _ timing.Instant) { s.Assign(assignment) })
}

// Report implements api.Safekeeper.
func (k *Safekeeper) Report() (report api.SafekeeperReport) {
	k.runner.Do(func(s *Server, now timing.Instant) { report = s.Report(now) })
	return report
}

// Close stops serving and closes the disk.
func (k *Safekeeper) Close() {
	k.runner.Close()
	k.runner.Do(func(s *Server, _ timing.Instant) {
		if err := s.Close(); err != nil {
			k.logger.Warn("the safekeeper did not stop cleanly", "error", err)
		}
	})
}
