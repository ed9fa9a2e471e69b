package endpoint

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/nowait"
	"holdfast/internal/timing"
)

// relayProtocol carries one client to its primary's node. The dialling side sends
//
//	+-------------+-----------+----------------------+
//	| branch (8B) | port (2B) | client address (16B) |
//	+-------------+-----------+----------------------+
//
// and gets one byte once the gate is open. From then on the bytes are the client's.
const (
	relayProtocol  = "holdfast-relay/1"
	relayHeaderLen = 26
	// holdPeriods is for how many offline periods a client is held.
	holdPeriods = 60
	// maxEarly is how much a client may send before it is connected. PostgreSQL's own limit is lower.
	maxEarly   = 16 << 10
	bufferSize = 32 << 10
)

func (e *Endpoint) serveClient(accepted net.Conn, number uint16) {
	client, err := nowait.Wrap(accepted)
	if err != nil {
		return
	}
	address, _ := netip.ParseAddrPort(client.RemoteAddr().String())
	var term context.Context
	e.held.Add(1)
	server, err := e.hold(client, func(ctx context.Context) (net.Conn, error) {
		for ctx.Err() == nil {
			e.mu.Lock()
			p := e.ports[number]
			if p == nil {
				e.mu.Unlock()
				break
			}
			route := p.route
			term = p.term
			e.mu.Unlock()
			if server, err := e.connectDuring(ctx, term, route, address.Addr()); err == nil {
				return server, nil
			}
		}
		return nil, net.ErrClosed
	})
	e.relayedAt.Store(int64(timing.Now()))
	if e.held.Add(-1); err == nil {
		splice(term, client, server)
	}
}

// connectDuring tries to reach one term's primary. After a failure it pauses, unless the term is over.
func (e *Endpoint) connectDuring(ctx, term context.Context, route api.Route, client netip.Addr) (server net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	if route.Primary == e.mesh.Node() && e.options.Gate != nil {
		server, err = e.options.Gate.Open(ctx, route.Branch, route.Port, client)
	} else {
		server, err = e.dialRelay(ctx, route, client)
	}
	if err != nil {
		timing.Sleep(ctx, e.options.Timing.Retry())
	}
	return server, err
}

func (e *Endpoint) dialRelay(ctx context.Context, route api.Route, client netip.Addr) (net.Conn, error) {
	conn, err := e.mesh.DialStream(ctx, route.Primary, relayProtocol)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	address := client.As16()
	header := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint64(nil, uint64(route.Branch)), route.Port)
	if _, err = conn.Write(append(header, address[:]...)); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !stop() || err != nil {
		return nil, errors.Join(err, ctx.Err(), conn.Close())
	}
	return conn, nil
}

func (e *Endpoint) serveRelay(peer net.Conn) {
	defer context.AfterFunc(e.ctx, func() { _ = peer.Close() })()
	var header [relayHeaderLen]byte
	if _, err := io.ReadFull(peer, header[:]); err != nil {
		return
	}
	server, err := e.hold(peer, func(ctx context.Context) (net.Conn, error) {
		branch, port := id.Branch(binary.LittleEndian.Uint64(header[:])), binary.LittleEndian.Uint16(header[8:])
		return e.options.Gate.Open(ctx, branch, port, netip.AddrFrom16([16]byte(header[10:])))
	})
	if err == nil {
		_, _ = peer.Write([]byte{1}) // The relay meets a failure again.
		splice(e.ctx, peer, server)
	}
}

// hold connects a client, and gives up if it hangs up first: after a failover PostgreSQL should
// not have to fork for everyone who has lost patience.
func (e *Endpoint) hold(client net.Conn, connect func(context.Context) (net.Conn, error)) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(e.ctx, holdPeriods*e.options.Timing.OfflineAfter)
	defer cancel()
	var early []byte
	var listening sync.WaitGroup
	listening.Go(func() {
		if early, _ = io.ReadAll(io.LimitReader(client, maxEarly)); !isCancelRequest(early) {
			cancel()
		}
	})
	server, err := connect(ctx)
	_ = client.SetReadDeadline(time.Now())
	listening.Wait()
	_ = client.SetReadDeadline(time.Time{})
	if err == nil && len(early) > 0 {
		_, _ = server.Write(early) // The relay meets a failure again.
	}
	return server, err
}

// isCancelRequest recognizes the one message that a client may send, and hang up on.
func isCancelRequest(first []byte) bool {
	const code = 1234<<16 | 5678
	return len(first) >= 8 && binary.BigEndian.Uint32(first[4:]) == code
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// splice copies both ways until either side, or ctx, ends.
func splice(ctx context.Context, client, server net.Conn) {
	hangUp := func() {
		// A TLS connection's goodbye could otherwise wait for a frozen peer.
		_, _ = client.SetDeadline(time.Now()), server.SetDeadline(time.Now())
		_, _ = client.Close(), server.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()
	relay := func(to, from net.Conn) {
		buffer, _ := buffers.Get().(*[bufferSize]byte)
		defer buffers.Put(buffer)
		_, _ = io.CopyBuffer(to, from, buffer[:])
		hangUp()
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { relay(server, client) })
	relay(client, server)
	upstream.Wait()
}
