//go:build all

package test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
	"holdfast/internal/timing"
)

func startInNamespaces(t *testing.T) *cluster {
	need.Root(t)
	need.Program(t, "ip")
	return start(t, smallCaches, func(o *rig.Options) { o.Namespaces = true })
}

func TestACancelledCommitIsNeverSeenAndThenLost(t *testing.T) {
	t.Parallel()
	c := startInNamespaces(t)
	c.sql(`CREATE TABLE seen (id int)`)
	before := c.healthy()
	writer, reader := c.connect(c.Through(before.Primary)), c.connect(c.Through(before.Primary))
	_, err := writer.Exec(t.Context(), `BEGIN; INSERT INTO seen VALUES (1)`)
	c.must(err, c.Isolate(before.Primary))
	committed := make(chan error, 1)
	go func() { _, err := writer.Exec(t.Context(), `COMMIT`); committed <- err }()
	time.Sleep(100 * time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	var cancelled bool
	var count int
	c.must(reader.QueryRow(ctx, `SELECT pg_cancel_backend($1)`, writer.PgConn().PID()).Scan(&cancelled))
	require.True(t, cancelled)
	c.must(reader.QueryRow(ctx, `SELECT count(*) FROM seen`).Scan(&count))
	require.Zero(t, count, "a row that no majority has is visible")

	require.Equal(t, "0", c.query(c.Through(c.Others(before.Primary)[0]), `SELECT count(*) FROM seen`))
	c.must(c.Network.Heal())
	require.Error(t, <-committed)
	require.Equal(t, "0", c.sql(`SELECT count(*) FROM seen`))
}

func TestACutOffPrimaryAnswersNoStaleRead(t *testing.T) {
	t.Parallel()
	c := startInNamespaces(t)
	c.sql(`CREATE TABLE register AS SELECT 1 AS value`)
	traffic, before := c.traffic(), c.healthy()
	stale := c.connect(c.Through(before.Primary))
	var value int
	c.must(stale.QueryRow(t.Context(), `SELECT value FROM register`).Scan(&value), c.Isolate(before.Primary))
	c.query(c.Through(c.Others(before.Primary)[0]), `UPDATE register SET value = 2`)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	require.Error(t, stale.QueryRow(ctx, `SELECT value FROM register`).Scan(&value))
	c.must(c.Network.Heal())
	require.Equal(t, before.Term+1, c.healthy().Term)
	traffic.verify()
}

func TestOneBrokenLinkMovesNoPrimary(t *testing.T) {
	t.Parallel()
	c := startInNamespaces(t)
	traffic, before := c.traffic(), c.apart()
	for _, link := range [][]id.Node{
		{before.Controller, before.Primary}, {before.Primary, before.Controller, before.Primary}, {before.Attached, before.Controller}, {before.Primary, before.Attached},
	} {
		for i := 1; i < len(link); i++ {
			c.must(c.Cut(link[i-1], link[i]))
		}
		time.Sleep(6 * timing.Fast().OfflineAfter)
		traffic.awaitCommit()
		c.must(c.Network.Heal())
		after := c.healthy()
		require.Equal(t, before.Term, after.Term, "%v", link)
		require.LessOrEqual(t, after.Generation, before.Generation+1, "%v", link)
	}
	require.NotContains(t, c.run("events"), "offline")
	traffic.verify()
}
