// Package endpoint accepts a branch's clients on every node, and relays their bytes to the
// primary. TLS and passwords end in PostgreSQL. While a branch has no primary that serves, new
// connections are held, not refused; those of a term that is over are closed.
package endpoint

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/pki"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Gate is the way to the primaries on this node.
type Gate interface {
	// Open waits until a branch serves a port here, and connects to it on a client's behalf. A
	// restore gives the port to another branch, so an endpoint with an old route gets nothing.
	Open(ctx context.Context, branch id.Branch, port uint16, client netip.Addr) (net.Conn, error)
}

// Options are what Start needs.
type Options struct {
	Host string
	// Gate is nil on a node without a compute.
	Gate Gate
	// Clients is kept at the number of open connections.
	Clients *atomic.Int64
	Timing  timing.Settings
	Logger  *slog.Logger
}

// MaxConnections bounds the clients of one endpoint. More are closed at once.
const MaxConnections = 10_000

// Endpoint implements api.Endpoint.
type Endpoint struct {
	options Options
	mesh    *wire.Mesh
	ctx     context.Context
	cancel  context.CancelFunc
	group   sync.WaitGroup
	// held counts the clients that wait for a primary.
	held      atomic.Int64
	relayedAt atomic.Int64

	mu       sync.Mutex
	ports    map[uint16]*port
	draining bool
}

// port is where one branch's clients arrive.
type port struct {
	route api.Route
	// term ends when the route changes.
	term    context.Context
	endTerm context.CancelFunc
	// listening ends when the port is to be closed.
	stopListening context.CancelFunc
	problem       string
}

// Start opens no port until it is given routes.
func Start(mesh *wire.Mesh, options Options) *Endpoint {
	e := &Endpoint{options: options, mesh: mesh, ports: map[uint16]*port{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if options.Gate != nil {
		listener := mesh.Streams(relayProtocol, pki.NodeRole)
		e.group.Go(func() { e.accept(e.ctx, listener, e.serveRelay) })
	}
	return e
}

// Assign implements api.Endpoint.
func (e *Endpoint) Assign(routes []api.Route) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.ports
	e.ports = make(map[uint16]*port, len(routes))
	for _, route := range routes {
		p := before[route.Port]
		if p == nil {
			p = e.open(route.Port)
		}
		if p.route != route {
			p.endTerm()
			p.route = route
			p.term, p.endTerm = context.WithCancel(e.ctx)
		}
		e.ports[route.Port] = p
		delete(before, route.Port)
	}
	for _, p := range before {
		p.stopListening()
		p.endTerm()
	}
}

// open is called under the lock. It keeps trying, since the port's last user may be slow to go.
func (e *Endpoint) open(number uint16) *port {
	ctx, cancel := context.WithCancel(e.ctx)
	p := &port{stopListening: cancel, endTerm: func() {}}
	if e.draining {
		return p
	}
	e.group.Go(func() {
		for ctx.Err() == nil {
			listener, err := net.Listen("tcp", net.JoinHostPort(e.options.Host, strconv.Itoa(int(number))))
			e.mu.Lock()
			if p.problem = ""; err != nil {
				p.problem = err.Error()
			}
			e.mu.Unlock()
			if err == nil {
				e.accept(ctx, listener, func(client net.Conn) { e.serveClient(client, number) })
			}
			timing.Sleep(ctx, e.options.Timing.OfflineAfter)
		}
	})
	return p
}

func (e *Endpoint) accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			e.options.Logger.Warn("cannot accept a client", "error", err)
			timing.Sleep(ctx, e.options.Timing.OfflineAfter)
			continue
		}
		e.group.Go(func() {
			defer conn.Close()
			defer e.options.Clients.Add(-1)
			if e.options.Clients.Add(1) <= MaxConnections {
				serve(conn)
			}
		})
	}
}

// Problems lists the ports that cannot be opened.
func (e *Endpoint) Problems() (problems []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.ports {
		if p.problem != "" {
			problems = append(problems, p.problem)
		}
	}
	return problems
}

// Drain sends new clients on to the URL's next host, and lets those that are logging in finish.
func (e *Endpoint) Drain(ctx context.Context) {
	e.mu.Lock()
	e.draining = true
	for _, p := range e.ports {
		p.stopListening()
	}
	e.mu.Unlock()
	settings := e.options.Timing
	for timing.Sleep(ctx, settings.Heartbeat/4) && (e.held.Load() > 0 || timing.Now().Sub(timing.Instant(e.relayedAt.Load())) < settings.Login()) {
	}
}

// Close ends every connection.
func (e *Endpoint) Close() {
	e.cancel()
	e.group.Wait()
}
