package compute

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/timing"
)

func TestAnEndpointWithAnOldRouteGetsNothing(t *testing.T) {
	const branch, oldPort, port = 1, 6000, 6002
	c := &Compute{options: Options{Timing: timing.Classic()}}
	p := &primary{Compute: c, ctx: t.Context(), report: api.PrimaryReport{Phase: api.Serving}}
	p.assignment.Store(&api.PrimaryAssignment{Branch: branch, Duty: api.Serve, Port: port})
	c.primaries = map[id.Branch]*primary{branch: p}
	// The primary has no lease and the client no patience, so neither call goes on to dial.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	_, err := c.Open(ctx, branch, oldPort, netip.Addr{})
	require.ErrorContains(t, err, "not ready")

	_, err = c.Open(ctx, branch, port, netip.Addr{})
	require.ErrorIs(t, err, context.Canceled)
	require.False(t, p.gate.logins.pending(nil), "a client that has given up delays no shutdown")
}
