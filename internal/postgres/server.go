package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"holdfast/internal/api"
	"holdfast/internal/timing"
)

// Config describes one run of one server.
type Config struct {
	Installation Installation
	Account      Account
	// RunDir is a directory that the account can enter, for the settings, key and socket. The
	// volume is mounted in it, at VolumeDir.
	RunDir string
	// Name labels the server's processes.
	Name string
	// Host and Port are where it listens.
	Host string
	Port uint16
	// Certificate is PEM text that holds the key too.
	Certificate   []byte
	SharedBuffers int64
	// User is Holdfast's superuser.
	User     string
	Settings api.Settings
	// Follow keeps it a standby that replays the WAL files as they arrive, and admits nobody.
	Follow bool
	// AdmitAt is the earliest instant at which it may accept a connection.
	AdmitAt timing.Instant
	// Log is given each line of the server's log, which it must not keep. It must not block.
	Log func(line []byte)
}

// ErrRefused marks a server that gave up starting of its own accord.
var ErrRefused = errors.New("PostgreSQL refused to start")

// Server is a running PostgreSQL.
type Server struct {
	config     Config
	postmaster *program
	cause      causeFinder
	group      sync.WaitGroup
}

// Start recovers the data directory and returns when the server takes writes. The end of ctx
// kills it, then or later.
func Start(ctx context.Context, config Config) (s *Server, err error) {
	err = config.mending(func() error {
		s, err = start(ctx, config)
		return err
	})
	return s, err
}

func start(ctx context.Context, config Config) (*Server, error) {
	state, err := readControl(config.DataDir())
	if err != nil {
		return nil, err
	}
	if err := config.writeRunDir(); err != nil {
		return nil, err
	}
	s := &Server{config: config}
	// Since version 16 a standby that is not hot refuses to start with a logical slot.
	slots, _ := os.ReadDir(filepath.Join(config.DataDir(), slotsDir))
	promote := state.promotable() && len(slots) == 0 && !config.Follow
	if promote || config.Follow {
		err = s.createSignal(standbySignal)
	} else {
		// Only a promotion has a last step at which it can be held.
		err = sleepUntil(ctx, config.AdmitAt)
	}
	if err != nil {
		return nil, err
	}
	lock, err := watchLockFile(config.DataDir())
	if err != nil {
		return nil, err
	}
	s.postmaster, err = startProgram(ctx, config.Account, config.commandLine(), func(line []byte) {
		s.cause.observe(line)
		config.Log(line)
	})
	if err != nil {
		lock.close()
		return nil, err
	}
	starting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	s.group.Go(func() {
		if sleepUntil(starting, config.AdmitAt) == nil {
			_ = s.postmaster.input.Close()
		}
	})
	s.group.Go(func() {
		select {
		case <-starting.Done():
		case <-s.postmaster.exited:
		}
		lock.close() // takes the kernel some milliseconds, which no client should wait for
	})
	if err := s.awaitReady(lock, promote); err != nil {
		stopWaiting()
		return nil, s.abandon(ctx, err)
	}
	_ = s.postmaster.input.Close()
	s.cause.started()
	if promote {
		s.group.Go(func() { s.completePromotion(ctx) })
	}
	return s, nil
}

// promotionGrace is how long the returning clients have the machine to themselves.
const promotionGrace = time.Second

// completePromotion hurries the checkpoint that follows a promotion, which PostgreSQL would spread
// over minutes. Until it ends the directory is not promotable, and a failover takes twice as long.
func (s *Server) completePromotion(ctx context.Context) {
	select {
	case <-s.postmaster.exited:
	case <-time.After(promotionGrace):
		_ = s.Checkpoint(ctx) // Failing that, the slow one goes on.
	}
}

func sleepUntil(ctx context.Context, instant timing.Instant) error {
	for timing.Now() < instant {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(instant.Sub(timing.Now())):
		}
	}
	return nil
}

func (s *Server) createSignal(name string) error {
	return os.WriteFile(filepath.Join(s.config.DataDir(), name), nil, 0o600)
}

func (s *Server) awaitReady(lock *lockFileWatch, promote bool) error {
	state, err := lock.await(func(l lockFile) bool { return l.pid == s.postmaster.pid && l.hasSegment })
	if err != nil {
		return err
	}
	releaseSegmentOnExit(state)
	// A postmaster removes any request for promotion before it first writes its status.
	if _, err := lock.await(func(l lockFile) bool { return l.status != "" }); err != nil {
		return err
	}
	if promote {
		// Recovery looks at the request only once it has run out of WAL.
		if err := s.createSignal(promoteSignal); err != nil {
			return err
		}
		s.postmaster.signal(syscall.SIGUSR1)
	}
	_, err = lock.await(func(l lockFile) bool { return l.status == statusReady || s.config.Follow && l.status == statusStandby })
	return err
}

// abandon ends a start that has failed, and returns the best account of why.
func (s *Server) abandon(ctx context.Context, err error) error {
	s.postmaster.kill()
	s.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errors.Is(err, os.ErrClosed):
		return fmt.Errorf("watch PostgreSQL start: %w", err)
	case errors.As(s.postmaster.outcome, new(exitError)) && !s.cause.crashed():
		return fmt.Errorf("%w: %s", ErrRefused, s.cause.String())
	default:
		return s.Err()
	}
}

// Done is closed when the postmaster has ended.
func (s *Server) Done() <-chan struct{} { return s.postmaster.exited }

// Err says, once Done is closed, how the server ended.
func (s *Server) Err() error {
	if s.postmaster.outcome == nil {
		return errors.New("PostgreSQL was shut down")
	}
	if cause := s.cause.String(); cause != "" {
		return fmt.Errorf("PostgreSQL ended (%w): %s", s.postmaster.outcome, cause)
	}
	return fmt.Errorf("PostgreSQL ended (%w)", s.postmaster.outcome)
}

// Wait returns when all of the server's processes are gone. If they may be waiting for a mount
// that does not answer, abort it first.
func (s *Server) Wait() {
	if !s.postmaster.supervisor.Wait().Success() {
		_ = KillStrays(filepath.Dir(s.config.DataDir()))
	}
	s.postmaster.wait()
	s.group.Wait()
}

// Shutdown asks for a fast shutdown: sessions end, and the next start needs no recovery.
func (s *Server) Shutdown() { s.postmaster.signal(syscall.SIGINT) }

// Reload puts other settings, or another certificate, in force.
func (s *Server) Reload(settings api.Settings, certificate []byte) error {
	config := s.config
	config.Settings, config.Certificate = settings, certificate
	if err := errors.Join(config.undoAlterSystem(), config.writeRunDir()); err != nil {
		return err
	}
	s.postmaster.signal(syscall.SIGHUP)
	return nil
}

// Suspended reports whether the postmaster is stopped by a signal. It then starts no session,
// although those that exist go on. Unlike a trial connection, this never mistakes load for a fault.
func (s *Server) Suspended() bool {
	process, err := procfs.NewProc(s.postmaster.pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && stat.State == "T"
}
