package test

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func (c *cluster) get(credentialsPath, path string) (int, string, error) {
	return c.Request(c.t.Context(), "n1", credentialsPath, path)
}

func TestOnlyTheRightCredentialsOpenAPort(t *testing.T) {
	t.Parallel()
	c := start(t)
	const status = "/holdfast.v1.Admin/Status"
	code, _, err := c.get(filepath.Join(c.dir, "admin.pem"), status)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, code)
	for _, credentials := range []string{"", filepath.Join(c.Dir().NodeDir("n2"), "node.pem"), filepath.Join(c.Dir().NodeDir("n2"), "postgres.pem")} {
		for _, path := range []string{status, "/metrics"} {
			_, _, err := c.get(credentials, path)
			require.ErrorAs(t, err, new(*url.Error), credentials)
		}
	}
	monitor := filepath.Join(c.dir, "monitor.pem")
	code, _, _ = c.get(monitor, status)
	require.Equal(t, http.StatusForbidden, code)
	_, metrics, _ := c.get(monitor, "/metrics")
	require.Contains(t, metrics, `holdfast_branch_serving{branch="main",tenant="app"} 1`)
	rules, err := os.ReadFile("../deploy/alerts.yml")
	c.must(err)
	for _, name := range regexp.MustCompile(`holdfast_\w+`).FindAllString(string(rules), -1) {
		require.Contains(t, metrics, "\n"+name, "an alert rule uses a metric that does not exist")
	}
	_, err = pgx.Connect(t.Context(), as(c.URL, "postgres", "wrong"))
	require.ErrorContains(t, err, "password authentication failed")
}

func TestSecretsStaySecret(t *testing.T) {
	t.Parallel()
	c := start(t)
	config, err := pgx.ParseConfig(c.URL)
	c.must(err)
	c.failOver()
	public := c.run("status", "--json") + c.run("events", "--json") + c.run("logs", "app") + c.run("tenant", "set", "app", "--json") + c.LogTails()
	arguments, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range arguments {
		text, _ := os.ReadFile(path)
		require.NotContains(t, string(text), config.Password)
	}
	require.NotContains(t, public, config.Password)
	if os.Geteuid() == 0 {
		_, err = c.connect(c.URL).Exec(t.Context(), `SELECT pg_read_file($1)`, filepath.Join(c.Dir().NodeDir("n1"), "node.pem"))
		require.ErrorContains(t, err, "Permission denied")
	}
}

func TestCertificatesVerifyAcrossFailoversAndRenewWithoutAnOutage(t *testing.T) {
	t.Parallel()
	c := start(t)
	url := c.run("url", "app", "--verify-full")
	serial := func() string {
		_, err := c.tools.Run(t.Context(), "psql", url, "-Xc", "SELECT 1")
		c.must(err)
		secured, _ := c.connect(url).PgConn().Conn().(*tls.Conn)
		defer secured.Close()
		return secured.ConnectionState().PeerCertificates[0].SerialNumber.String()
	}
	first := serial()
	c.failOver()
	before, second, session := c.healthy(), serial(), c.connect(url)
	require.NotEqual(t, first, second)
	c.run("node", "renew")
	c.eventually("PostgreSQL's new certificate", func() bool { return serial() != second })
	c.must(session.Ping(t.Context()))
	require.Equal(t, before.Term, c.healthy().Term)
	require.NotContains(t, c.run("doctor"), "FAIL")
}

func TestABadConfigurationIsRefusedWithItsLine(t *testing.T) {
	s := shell{t, t.TempDir()}
	for text, complaint := range map[string]string{
		"address = 'a:1'\nbucket = 'b'\nzoen = 'x'":               `:3: unknown key "zoen"`,
		"\ufeffaddress = 'a:1'\r\nbucket = 'b'\r\nlease = 'soon'": `:3: "soon" is not a length of time`,
		"bucket = 'b'\naddress = 'nowhere'":                       `:2: address: "nowhere" is not a host and a port`,
		"address = 'a:1'\nbucket = 'b'\nlease = '50ms'":           "lease 50ms is too short",
	} {
		require.Contains(t, s.refuse("node", "run", "--config", script(t, text)), complaint)
	}
	sound := script(t, "address = 'a:1'\nbucket = 'b'")
	require.Contains(t, s.refuse("node", "run", "--config", sound, "--shared-buffers", "big"), `--shared-buffers: shared_buffers: "big" is not a size`)
	t.Setenv("HOLDFAST_ROLES", "Compute")
	require.Contains(t, s.refuse("node", "run", "--config", sound), "compute needs endpoint")
}
