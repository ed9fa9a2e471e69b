package compute

import (
	"context"
	"slices"
	"sync"

	"holdfast/internal/timing"
)

// logins are the clients that a gate has let in and that are still connected. A planned shutdown
// waits for those that are logging in, which would take it for a refusal and not try again.
type logins struct {
	mu   sync.Mutex
	open map[*login]struct{}
}

type login struct {
	giveUpAt timing.Instant
	// address is where PostgreSQL sees it come from, once it is connected.
	address string
}

func (l *logins) begin(giveUpAt timing.Instant) *login {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[*login]struct{}{}
	}
	begun := &login{giveUpAt: giveUpAt}
	l.open[begun] = struct{}{}
	return begun
}

func (l *logins) connected(one *login, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	one.address = address
}

func (l *logins) end(one *login) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, one)
}

// pending reports whether a client has time left to log in, and is not among the sorted sessions.
func (l *logins) pending(sessions []string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := timing.Now()
	for one := range l.open {
		if _, done := slices.BinarySearch(sessions, one.address); !done && now < one.giveUpAt {
			return true
		}
	}
	return false
}

// await returns once no login is pending. TLS hides from a relay how far one is, so PostgreSQL is asked.
func (l *logins) await(ctx context.Context, settings timing.Settings, listSessions func(context.Context) ([]string, error)) {
	ctx, cancel := context.WithTimeout(ctx, settings.Login())
	defer cancel()
	for sessions := []string(nil); l.pending(sessions) && timing.Sleep(ctx, settings.Heartbeat/10); slices.Sort(sessions) {
		sessions, _ = listSessions(ctx) // Without an answer, each client gets all of its time.
	}
}
