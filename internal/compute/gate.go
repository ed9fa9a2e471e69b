package compute

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/nowait"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

// gate is the lease as the relays see it.
type gate struct {
	admitAt, until atomic.Int64
	isShut         atomic.Bool
	// closing is guarded by the compute's lock.
	closing bool
	logins  logins
}

func (g *gate) holds(now timing.Instant) bool {
	return g.admitAt.Load() <= int64(now) && int64(now) < g.until.Load() && !g.isShut.Load()
}

func (g *gate) shut() { g.isShut.Store(true) }

// awaitLease returns once no other primary can have served, now or earlier, since this one took over.
func (p *primary) awaitLease(ctx context.Context) error {
	for now := timing.Now(); !p.gate.holds(now); now = timing.Now() {
		wait := p.options.Timing.Heartbeat / 10
		if early := timing.Instant(p.gate.admitAt.Load()).Sub(now); early > 0 {
			wait = min(wait, early)
		}
		select {
		case <-p.ctx.Done():
			return context.Cause(p.ctx)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
	return nil
}

// Open implements endpoint.Gate. It waits until the branch serves that port here.
func (c *Compute) Open(ctx context.Context, branch id.Branch, port uint16, client netip.Addr) (_ net.Conn, err error) {
	var admitted *login
	p, err := c.await(ctx, branch, func(p *primary) bool {
		assigned := p.assignment.Load()
		open := p.report.Phase == api.Serving && !p.gate.closing && assigned.Duty == api.Serve && assigned.Port == port
		if open {
			admitted = p.gate.logins.begin(timing.Now().Add(c.options.Timing.Login()))
		}
		return open
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.gate.logins.end(admitted)
		}
	}()
	// A primary that wakes from a pause may have been replaced. Its clients are held, not let in and cut off.
	if err := p.awaitLease(ctx); err != nil {
		return nil, err
	}
	assigned := p.assignment.Load()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: postgres.StandIn(assigned.Settings.Access, client).AsSlice()}, Control: portOnConnect}
	conn, err := dialer.DialContext(ctx, "tcp4", relayAddress(c.options.Host, assigned))
	if err == nil {
		conn, err = nowait.Wrap(conn)
	}
	if err != nil {
		return nil, err
	}
	p.gate.logins.connected(admitted, conn.LocalAddr().String())
	return &gatedConn{Conn: conn, primary: p, login: admitted, unwatch: context.AfterFunc(p.ctx, func() { _ = conn.Close() })}, nil
}

func relayAddress(host string, assigned *api.PrimaryAssignment) string {
	return net.JoinHostPort(postgres.RelayHost(host), strconv.Itoa(int(api.DirectPort(assigned.Port))))
}

// portOnConnect leaves the choice of a local port to connect, which may reuse one in TIME_WAIT.
func portOnConnect(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
}

// gatedConn checks the lease after reading PostgreSQL's bytes and before passing them on, so a
// paused or cut-off primary answers no stale read.
type gatedConn struct {
	net.Conn
	primary *primary
	login   *login
	unwatch func() bool
}

func (g *gatedConn) Read(into []byte) (int, error) {
	n, err := g.Conn.Read(into)
	if n > 0 {
		if err := g.primary.awaitLease(context.Background()); err != nil {
			return 0, err
		}
	}
	return n, err
}

func (g *gatedConn) Close() error {
	g.unwatch()
	g.primary.gate.logins.end(g.login)
	return g.Conn.Close()
}

// Head returns a committed position that no acknowledged commit of the branch lies beyond.
func (c *Compute) Head(ctx context.Context, branch id.Branch) (point api.Point, err error) {
	p, err := c.await(ctx, branch, func(p *primary) bool {
		if p.report.StartFailed {
			// It took the log over and then served nothing, so this holds for as long as its term.
			point = api.Point{Branch: branch, Position: p.report.Commit, Term: p.term}
		}
		return p.report.StartFailed || p.report.Phase == api.Recovering || p.report.Phase == api.Serving
	})
	if err != nil || point.Term != 0 {
		return point, err
	}
	position, err := p.mount.head(ctx)
	if err = cmp.Or(err, p.awaitLease(ctx)); err != nil {
		return point, api.Refuse(api.Unavailable, "the primary does not answer: %v", err)
	}
	return api.Point{Branch: branch, Position: position}, nil
}
