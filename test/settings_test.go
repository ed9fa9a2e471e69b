package test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/timing"
)

func TestSettings(t *testing.T) {
	t.Parallel()
	c := start(t)
	require.Regexp(t, `work_mem +64MB`, c.run("tenant", "set", "app", "Work_Mem = 64MB", "retention=14 days", `search_path='"my schema", public'`))
	require.Equal(t, `64MB "my schema", public`, c.sql(`SELECT current_setting('work_mem') || ' ' || current_setting('search_path')`))
	require.Contains(t, c.run("tenant", "set", "app", "max_connections=50"), "needs a restart for max_connections")
	for setting, complaint := range map[string]string{
		"work_mem=lots": "invalid value", "work_memory=1MB": "unrecognized", "fsync=off": "set by Holdfast", "shared_preload_libraries=absent": "no library",
		"include=/etc/passwd": "not the name", "access=all all all trust": "its method", "safekeepers=5": "only 3", "retention=soon": "length of time", "plain": "KEY=VALUE",
	} {
		require.Contains(t, c.refuse("tenant", "set", "app", setting), complaint)
	}
	c.sql(`ALTER SYSTEM SET lock_timeout = '3s'`, `ALTER SYSTEM SET fsync = off`, `ALTER SYSTEM SET full_page_writes = off`, `ALTER SYSTEM SET wal_sync_method = fsync`)
	c.failOver()
	require.Equal(t, "3s on on open_datasync 50", c.sql(`SELECT string_agg(current_setting(name), ' ') FROM unnest('{lock_timeout,fsync,full_page_writes,wal_sync_method,max_connections}'::text[]) name`))
	require.Contains(t, c.run("logs", "app"), "database system is ready")
	_, err := c.connect(c.URL).Exec(t.Context(), `CREATE TABLESPACE outside LOCATION '/tmp'`)
	require.Error(t, err)
}

func TestASettingThatPreventsTheStartCanBeUndone(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.sql(`CREATE TABLE kept AS SELECT 1 AS n`, `ALTER SYSTEM SET shared_preload_libraries = 'absent'`)
	before := c.healthy()
	c.must(c.Kill(before.Primary))
	c.await(func(status api.Status) bool {
		return mainOf(status).Term == before.Term+2 && mainOf(status).State == "down"
	})
	time.Sleep(6 * timing.Fast().OfflineAfter)
	require.Equal(t, before.Term+2, mainOf(c.status()).Term, "it should have tried each other node once")
	require.Contains(t, c.refuse("status"), `could not access file "absent"`)
	c.run("tenant", "set", "app", "shared_preload_libraries=")
	require.Equal(t, "1", c.sql(`SELECT n FROM kept`))
}

func TestAccessRulesSeeTheClientsAddress(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.sql(`CREATE ROLE web LOGIN PASSWORD 'web'`)
	c.run("tenant", "set", "app", "access=all postgres all; all web 127.0.9.7 reject; hostssl postgres web 127.0.9.0/24")
	from := func(url, address string) error {
		config, err := pgx.ParseConfig(url)
		c.must(err)
		config.DialFunc = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).DialContext
		conn, err := pgx.ConnectConfig(t.Context(), config)
		if err == nil {
			err = conn.Close(t.Context())
		}
		return err
	}
	for _, name := range c.Names() {
		url := as(c.Through(name), "web", "web")
		require.NoError(t, from(url, "127.0.9.1"))
		require.ErrorContains(t, from(url, "127.0.9.7"), "rejects")
		require.ErrorContains(t, from(url, "127.0.0.1"), "rejects")
		require.ErrorContains(t, from(as(url, "web", "wrong"), "127.0.9.1"), "password authentication failed")
	}
	direct := as(c.run("url", "app", "--direct"), "web", "web")
	require.NoError(t, from(direct, "127.0.9.1"))
	require.ErrorContains(t, from(direct, "127.0.0.1"), "pg_hba.conf")
}

func TestPostgreSQLsToolsWorkThroughTheEndpoint(t *testing.T) {
	t.Parallel()
	c := start(t)
	ctx := t.Context()
	// Through a node that is not the primary's, so that every byte crosses both relays.
	url := c.Through(c.Others(c.healthy().Primary)[0])
	conn, listener := c.connect(url), c.connect(url)

	_, err := conn.Exec(ctx, `CREATE TABLE copied (n int)`)
	c.must(err)
	copied, err := conn.PgConn().CopyFrom(ctx, strings.NewReader(strings.Repeat("7\n", 300_000)), `COPY copied FROM STDIN`)
	c.must(err)
	require.EqualValues(t, 300_000, copied.RowsAffected())

	_, err = listener.Exec(ctx, `LISTEN news`)
	c.must(err)
	c.sql(`NOTIFY news, 'hello'`)
	notification, err := listener.WaitForNotification(ctx)
	c.must(err)
	require.Equal(t, "hello", notification.Payload)

	sleeper := c.background(c.tools.Command(ctx, "psql", url, "-Xc", `SELECT pg_sleep(600)`))
	c.eventually("the query", func() bool { return c.sql(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`) == "1" })
	sleeper.finish(os.Interrupt)
	sleeper.expect("canceling statement due to user request")

	// Some drivers hang up as soon as they have sent the request.
	request, err := (&pgproto3.CancelRequest{ProcessID: conn.PgConn().PID(), SecretKey: conn.PgConn().SecretKey()}).Encode(nil)
	c.must(err)
	sleeping := conn.PgConn().Exec(ctx, `SELECT pg_sleep(60)`)
	c.eventually("the query", func() bool { return c.sql(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`) == "1" })
	canceller, err := net.Dial("tcp", conn.PgConn().Conn().RemoteAddr().String())
	c.must(err)
	_, err = canceller.Write(request)
	c.must(err, canceller.Close())
	require.ErrorContains(t, sleeping.Close(), "canceling statement")

	dump, err := c.tools.Run(ctx, "pg_dump", url)
	c.must(err)
	require.Equal(t, 300_000, strings.Count(dump, "\n7"))
	_, err = c.tools.Run(ctx, "pg_basebackup", url, "--checkpoint=fast", "--pgdata", filepath.Join(t.TempDir(), "backup"), "--dbname")
	c.must(err)
	require.Equal(t, "300000", c.sql(`SET work_mem = '64kB'`, `SELECT count(*) FROM (SELECT * FROM copied ORDER BY random() OFFSET 0) spilled`))
}
