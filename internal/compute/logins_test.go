package compute

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/timing"
)

func TestALoginIsPendingUntilItIsASessionOrOutOfTime(t *testing.T) {
	var l logins
	l.begin(timing.Now())
	require.False(t, l.pending(nil))

	one := l.begin(timing.Now().Add(time.Hour))
	require.True(t, l.pending([]string{"127.0.0.9:5"}), "it has yet to connect")
	l.connected(one, "127.0.0.9:5")
	require.True(t, l.pending([]string{"127.0.0.9:4"}))
	require.False(t, l.pending([]string{"127.0.0.9:4", "127.0.0.9:5"}))

	l.end(one)
	require.False(t, l.pending(nil))
}
