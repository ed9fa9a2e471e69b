package test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/node/admin"
)

func as(url, user, password string) string {
	return regexp.MustCompile(`//[^@]*@`).ReplaceAllString(url, "//"+user+":"+password+"@")
}

func TestImportOfADirectoryAndExport(t *testing.T) {
	t.Parallel()
	c := start(t)
	source := startPlain(t, c.tools, false)
	c.query(source.url, fill("items", 8), `CREATE EXTENSION pg_trgm`, `CREATE ROLE web LOGIN PASSWORD 'web'`, `ALTER SYSTEM SET lock_timeout = '7s'`)
	want := c.checksum(source.url, "items")
	require.Contains(t, c.refuse("tenant", "import", "shop", "--from", source.data), "stop its server")
	source.control("pg_ctl", "stop")
	require.Contains(t, c.refuse("tenant", "import", "shop", "--from", t.TempDir()), "nor a data directory")
	link := filepath.Join(source.data, "pg_tblspc", "16999")
	c.must(os.Symlink("/elsewhere", link))
	require.Contains(t, c.refuse("tenant", "import", "shop", "--from", source.data), "tablespace in /elsewhere")
	c.must(os.Remove(link))

	c.run("tenant", "import", "shop", "--from", source.data, "--shards", "2")
	url := c.run("url", "shop")
	require.Equal(t, want, c.checksum(url, "items"))
	require.Equal(t, "9MB 7s web", c.query(as(url, "web", "web"), `SELECT concat_ws(' ', current_setting('work_mem'), current_setting('lock_timeout'), user)`))
	require.Equal(t, "1", c.query(as(url, "postgres", "old-secret"), `SELECT similarity('a', 'a')`))

	c.run("tenant", "set", "shop", "statement_timeout=9min")
	c.query(url, `CREATE TABLE busy AS SELECT 0 AS n`)
	defer c.tools.Load(t.Context(), url, "--file", script(t, `UPDATE busy SET n = n + 1`))()
	exported := newPlain(t, c.tools)
	branch, _ := admin.FindBranch(c.status(), "shop")
	exporting := c.background(c.command("tenant", "export", "shop", exported.data))
	exporting.expect("copying")
	c.must(c.Kill(branch.Primary))
	require.Zero(t, exporting.finish(), exporting.output.String())
	require.Contains(t, c.refuse("tenant", "export", "shop", exported.data), "is in use")
	exported.own(filepath.Dir(exported.data))
	exported.start()
	require.Equal(t, want, c.checksum(exported.url, "items"))
	require.Equal(t, "9min on", c.query(exported.url, `SELECT current_setting('statement_timeout') || ' ' || current_setting('restart_after_crash')`))
}

func TestImportOfARunningServer(t *testing.T) {
	t.Parallel()
	c := start(t)
	source := startPlain(t, c.tools, true)
	c.query(source.url, fill("items", 8), `CREATE TABLE stream (id serial, at timestamptz DEFAULT now())`)
	stop := c.tools.Load(t.Context(), source.url, "--rate=200", "--file", script(t, `INSERT INTO stream DEFAULT VALUES`))
	defer stop()
	nothingLeft := func() bool {
		_, exists := admin.FindTenant(c.status(), "shop")
		return !exists && c.query(source.url, `SELECT count(*) FROM pg_replication_slots`) == "0"
	}
	for _, signal := range []os.Signal{os.Interrupt, killedImport} {
		interrupted := c.background(c.command("tenant", "import", "shop", "--from", source.url))
		interrupted.expect("Following the source")
		require.NotZero(t, interrupted.finish(signal))
		c.eventually("the import to be undone", nothingLeft)
	}
	c.query(source.url, `CREATE FUNCTION gone() RETURNS int LANGUAGE c AS 'plpgsql', 'plpgsql_call_handler'`, `UPDATE pg_proc SET probin = '$libdir/absent' WHERE proname = 'gone'`)
	require.Contains(t, c.refuse("tenant", "import", "shop", "--from", source.url), "libraries absent")
	c.query(source.url, `DROP FUNCTION gone`, `CREATE UNLOGGED TABLE loose AS SELECT 1`)
	require.Contains(t, c.refuse("tenant", "import", "shop", "--from", source.url), "public.loose")
	c.query(source.url, `ALTER TABLE loose SET LOGGED`, `ALTER DATABASE template1 RENAME TO pattern`)

	importing := c.background(c.command("tenant", "import", "shop", "--from", source.url, "--shards", "2"))
	importing.expect("Following the source")
	following, _ := admin.FindBranch(c.status(), "shop")
	require.Equal(t, "importing", following.State)
	c.must(c.Kill(following.Primary))
	c.query(source.url, `UPDATE items SET text = 'late' WHERE id % 5 = 0`, `SELECT pg_switch_wal()`)
	stop()
	c.eventually("the writers to end", func() bool {
		return c.query(source.url, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'`) == "0"
	})
	want := c.checksum(source.url, "items") + c.checksum(source.url, "stream")
	c.run("tenant", "import", "shop", "--cutover")
	require.Zero(t, importing.finish(), importing.output.String())
	url := c.run("url", "shop")
	require.Equal(t, want, c.checksum(url, "items")+c.checksum(url, "stream"))
	c.must(c.tools.Verify(t.Context(), url))
	require.Equal(t, "0", c.query(source.url, `SELECT count(*) FROM pg_replication_slots`))
}
