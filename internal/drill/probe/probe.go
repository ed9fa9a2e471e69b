// Package probe measures outages and lost commits as a PostgreSQL's clients feel them.
//
// An outage is the longest time with no acknowledged commit, seen by a few clients that start at
// different hosts of the URL, give up on an attempt after 150 ms to 2 s, and reconnect at once.
// The probe knows nothing of Holdfast, so that other systems are measured the same way.
package probe

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/timing"
)

// patience has each client's limit for one attempt. The hasty ones notice a recovery first; the
// patient ones get through when the server is merely slow.
var patience = []time.Duration{150 * time.Millisecond, 400 * time.Millisecond, time.Second, 2 * time.Second}

// pause separates a client's attempts. It keeps the probe's own load small, and bounds its precision.
const pause = 10 * time.Millisecond

// Target is a system that takes commits at several hosts.
type Target interface {
	// Connect starts at the nth host.
	Connect(ctx context.Context, host int) (Session, error)
	// Present returns rows that exist, among them all of the ledger's that do.
	Present(context.Context, Ledger) ([]int64, error)
}

// Session is one connection.
type Session interface {
	Commit(ctx context.Context, row int64) error
	io.Closer
}

// Probe is a running set of clients.
type Probe struct {
	target  Target
	lastRow atomic.Int64
	stop    context.CancelFunc
	clients sync.WaitGroup

	mu        sync.Mutex
	ledger    Ledger
	lastError error
}

// Start starts the clients, which run until Stop.
func Start(target Target) *Probe {
	running, stop := context.WithCancel(context.Background())
	p := &Probe{target: target, stop: stop}
	for i, limit := range patience {
		p.clients.Go(func() { Repeat(running, i, limit, target.Connect, p.attempt, p.noteFailure) })
	}
	return p
}

// Stop ends the clients. The ledger stays.
func (p *Probe) Stop() {
	p.stop()
	p.clients.Wait()
}

// Ledger returns the commits acknowledged so far.
func (p *Probe) Ledger() Ledger {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.ledger)
}

// AwaitCommit waits for a commit that begins after the call.
func (p *Probe) AwaitCommit(ctx context.Context) error {
	for since := time.Now(); len(p.Ledger().BegunAfter(since)) == 0; {
		if !timing.Sleep(ctx, pause) {
			p.mu.Lock()
			defer p.mu.Unlock()
			return fmt.Errorf("no commit for %v; the last failure: %w", time.Since(since).Round(time.Millisecond), cmp.Or(p.lastError, ctx.Err()))
		}
	}
	return nil
}

// Lost returns the acknowledged commits that the database does not have.
func (p *Probe) Lost(ctx context.Context) (Ledger, error) { return p.LostSince(ctx, time.Time{}) }

// LostSince is Lost for the commits acknowledged from t on.
func (p *Probe) LostSince(ctx context.Context, t time.Time) (Ledger, error) {
	acknowledged := p.Ledger().Since(t)
	rows, err := p.target.Present(ctx, acknowledged)
	if err != nil {
		return nil, fmt.Errorf("read the probe's rows: %w", err)
	}
	return acknowledged.Without(rows), nil
}

func (p *Probe) attempt(ctx context.Context, session Session) error {
	row, begun := p.lastRow.Add(1), time.Now()
	if err := session.Commit(ctx, row); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ledger = append(p.ledger, Commit{Row: row, Begun: begun, Acknowledged: time.Now()})
	return nil
}

func (p *Probe) noteFailure(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastError = err
}

// Repeat is a client that makes attempts until ctx ends, each within limit, connecting included.
// After a failure it connects again at once, starting at the next host.
func Repeat[S io.Closer](
	ctx context.Context, host int, limit time.Duration,
	connect func(context.Context, int) (S, error), attempt func(context.Context, S) error, failed func(error),
) {
	var session S
	for connected := false; timing.Sleep(ctx, pause) || connected; {
		limited, cancel := context.WithTimeout(ctx, limit)
		err := ctx.Err()
		if !connected {
			session, err = connect(limited, host)
			connected = err == nil
		}
		if err == nil {
			err = attempt(limited, session)
		}
		if cancel(); err != nil {
			if failed(err); connected {
				_ = session.Close()
			}
			connected, host = false, host+1
		}
	}
}
