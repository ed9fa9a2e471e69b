package compute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

// primary is one term of one branch on this node.
type primary struct {
	*Compute
	term   id.Term
	logger *slog.Logger
	// ctx ends, with the cause, when the term does. gone is closed once nothing is left of it.
	ctx  context.Context
	end  context.CancelCauseFunc
	gone chan struct{}
	dir  string

	assignment atomic.Pointer[api.PrimaryAssignment]
	// reassigned wakes the goroutine that tends PostgreSQL.
	reassigned chan struct{}
	mount      *mountProcess
	gate       gate

	// The compute's lock guards these.
	report api.PrimaryReport
	status mountStatus
}

var errResigned = errors.New("it resigned")

// startPrimary is called under the lock.
func (c *Compute) startPrimary(assigned api.PrimaryAssignment) *primary {
	p := &primary{
		Compute: c, term: assigned.Term, logger: c.options.Logger.With("branch", assigned.Name, "term", assigned.Term),
		gone: make(chan struct{}), reassigned: make(chan struct{}, 1), dir: filepath.Join(c.runRoot, fmt.Sprintf("%d-%d", assigned.Branch, assigned.Term)),
		report: api.PrimaryReport{Branch: assigned.Branch, Term: assigned.Term, Phase: api.TakingOver},
	}
	p.ctx, p.end = context.WithCancelCause(context.Background())
	p.assignment.Store(&assigned)
	p.mount = newMountProcess(p)
	var previous chan struct{}
	if last := c.lastOnPort[assigned.Port]; last != nil {
		previous = last.gone
	}
	if assigned.Duty != api.Fence {
		c.lastOnPort[assigned.Port] = p
	}
	c.group.Go(func() { p.live(previous) })
	return p
}

func (p *primary) reassign(assigned api.PrimaryAssignment) {
	if reflect.DeepEqual(p.assignment.Load(), &assigned) {
		return
	}
	p.assignment.Store(&assigned)
	p.mount.refresh()
	raise(p.reassigned)
	// One that has yet to serve has nothing to hand over.
	if assigned.Resign && p.report.Phase == api.TakingOver {
		p.end(errResigned)
	}
}

func raise(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (p *primary) live(previous chan struct{}) {
	defer close(p.gone)
	server, err := p.run(previous)
	if errors.Is(err, postgres.ErrRefused) {
		// It also gives up when its mount dies under it, which the next exchange would reveal.
		if _, lost := p.mount.head(p.ctx); lost != nil {
			err = lost
		}
	}
	p.end(err)
	cause := context.Cause(p.ctx)
	p.logger.Info("the primary has ended", "cause", cause)
	p.setPhase(func(r *api.PrimaryReport) {
		*r = api.PrimaryReport{Branch: r.Branch, Term: r.Term, Phase: api.Ended, Commit: r.Commit, Cause: cause.Error(), StartFailed: errors.Is(cause, postgres.ErrRefused)}
	})
	if p.mount.wait(); server != nil {
		server.Wait()
	}
	if err := clearRunDir(p.dir); err != nil {
		p.logger.Warn("cannot clear the mount away", "error", err)
	}
	if previous != nil {
		<-previous
	}
	p.change(func() { maps.DeleteFunc(p.lastOnPort, func(_ uint16, last *primary) bool { return last == p }) })
}

func (p *primary) setPhase(set func(*api.PrimaryReport)) {
	p.change(func() { set(&p.report) })
	p.options.OnChange()
}

// run takes the term through its phases, and returns why it is over.
func (p *primary) run(previous chan struct{}) (server *postgres.Server, err error) {
	assigned := p.assignment.Load()
	if err := errors.Join(makePassable(p.dir), os.Mkdir(postgres.VolumeDir(p.dir), 0o700)); err != nil {
		return nil, err
	}
	if err := p.mount.start(); err != nil {
		return nil, err
	}
	status, err := p.mount.await(p.ctx, func(status mountStatus) bool { return status.Ready })
	if err != nil {
		return nil, err
	}
	p.setPhase(func(r *api.PrimaryReport) { r.Phase = api.Recovering })
	if previous != nil {
		select {
		case <-previous:
		case <-p.ctx.Done():
		}
	}
	if runsPostgres(assigned) {
		if server, err = p.startPostgres(status.AdmitAt); err != nil {
			return nil, err
		}
	}
	if err := p.awaitLease(p.ctx); err != nil {
		return server, err
	}
	p.setPhase(func(r *api.PrimaryReport) { r.Phase = api.Serving })
	if err := p.tend(server); err != nil {
		return server, err
	}
	return server, p.resign(server)
}

func runsPostgres(assigned *api.PrimaryAssignment) bool {
	return assigned.PostgresVersion != api.NoPostgres && (assigned.Duty == api.Serve || assigned.Duty == api.Follow)
}

func (p *primary) startPostgres(admitAt timing.Instant) (*postgres.Server, error) {
	assigned := p.assignment.Load()
	installation, err := p.installation(assigned.PostgresVersion)
	if err != nil {
		return nil, err
	}
	config := postgres.Config{
		Installation: installation, Account: p.account, RunDir: p.dir, Name: assigned.Name,
		Host: p.options.Host, Port: api.DirectPort(assigned.Port), Certificate: p.options.Server.PEM(),
		SharedBuffers: p.options.SharedBuffersBytes, User: assigned.User, Settings: assigned.Settings, Follow: assigned.Duty == api.Follow,
		AdmitAt: admitAt, Log: func(line []byte) { p.logs.add(assigned.Branch, line) },
	}
	if !config.Follow {
		// A restore renames the branch that it replaces, which from then on is not the original either.
		if err := postgres.Prepare(p.ctx, config, fmt.Sprintf("%d %s", assigned.Branch, assigned.Name), assigned.Password); err != nil {
			return nil, err
		}
	}
	p.change(func() { p.report.Applied = assigned.Settings.Version })
	return postgres.Start(p.ctx, config)
}

// resign ends a term by plan, so that the next needs neither recovery nor to wait for the lease.
func (p *primary) resign(server *postgres.Server) error {
	patience, cancel := context.WithTimeout(p.ctx, 60*p.options.Timing.OfflineAfter)
	defer cancel()
	if server != nil {
		_ = server.Checkpoint(patience) // It only shortens the shutdown.
	}
	p.change(func() { p.gate.closing = true })
	if server != nil {
		p.gate.logins.await(patience, p.options.Timing, server.Sessions)
		server.Shutdown()
		// The sessions have ended, so a shutdown that drags on is worse than a recovery.
		select {
		case <-server.Done():
		case <-time.After(4 * p.options.Timing.OfflineAfter):
			return errResigned
		}
	}
	p.gate.shut()
	return cmp.Or(p.mount.release(patience), errResigned)
}
