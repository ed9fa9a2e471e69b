package postgres

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"holdfast/internal/pki"
)

func TestRecoveryPassesACancelledCreateDatabase(t *testing.T) {
	for _, owner := range []string{"original", "copy"} {
		t.Run(owner, func(t *testing.T) {
			t.Parallel()
			c := servable(t)
			crashAfterCancelledCreate(t, c)
			require.NoError(t, Prepare(t.Context(), c, owner, "secret"))
			s, _ := started(t, c)
			databases, err := s.ask(t.Context(), DatabasesQuery)
			require.NoError(t, err)
			require.Equal(t, []string{"template1", "postgres"}, databases)
			dirs, err := os.ReadDir(filepath.Join(c.DataDir(), "base"))
			require.NoError(t, err)
			require.Len(t, dirs, 3)
		})
	}
}

// crashAfterCancelledCreate holds a CREATE DATABASE at its read of template0's relation map, which is
// a pipe meanwhile, and takes the last checkpoint then.
func crashAfterCancelledCreate(t *testing.T, c Config) {
	s, kill := started(t, c)
	run := func(query string) error { _, err := s.ask(t.Context(), query); return err }
	path := filepath.Join(c.DataDir(), "base/4/pg_filenode.map")
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.Rename(path, path+".kept"))
	require.NoError(t, unix.Mkfifo(path, 0o644))

	var creating errgroup.Group
	creating.Go(func() error { return run("CREATE DATABASE doomed TEMPLATE template0") })
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	require.NoError(t, os.Rename(path+".kept", path))
	require.NoError(t, s.Checkpoint(t.Context()))
	require.NoError(t, run("SELECT pg_cancel_backend(pid)::text FROM pg_stat_activity WHERE query LIKE 'CREATE DATABASE%'"))
	_, err = pipe.Write(content)
	require.NoError(t, err)
	require.NoError(t, pipe.Close())
	require.ErrorContains(t, creating.Wait(), "canceling statement")
	require.NoError(t, run("CREATE ROLE flushing"))
	kill()
}

func servable(t *testing.T) Config {
	c := prepared(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(c.Host)})
	require.NoError(t, err)
	c.Port, c.Log = listener.Addr().(*net.TCPAddr).AddrPort().Port(), func([]byte) {}
	require.NoError(t, listener.Close())
	authority, err := pki.NewAuthority()
	require.NoError(t, err)
	credentials, err := authority.Issue(pki.Identity{Role: pki.NodeRole, Name: "n1"}, c.Host)
	require.NoError(t, err)
	c.Certificate = credentials.PEM()
	return c
}

func started(t *testing.T, c Config) (s *Server, kill func()) {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	s, err := Start(ctx, c)
	require.NoError(t, err)
	kill = sync.OnceFunc(func() { cancel(); s.Wait() })
	t.Cleanup(kill)
	return s, kill
}
