//go:build all

package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/bucket/buckettest"
	"holdfast/internal/compute"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/netns"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
)

// forward lets the namespaces reach a server that listens on loopback.
func forward(t *testing.T, host, to string) string {
	listener, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			if inner, err := net.Dial("tcp", to); err == nil {
				go func() { _, _ = io.Copy(inner, outer); _ = inner.Close() }()
				go func() { _, _ = io.Copy(outer, inner); _ = outer.Close() }()
			}
		}
	}()
	return listener.Addr().String()
}

// TestTheDeploymentPage runs the page's own commands. Its hosts are network namespaces, for which
// testdata/hosts has ssh, scp, apt-get and systemctl.
func TestTheDeploymentPage(t *testing.T) {
	need.Root(t)
	need.FUSE(t)
	tools, work, minio := rig.Tools(need.Postgres(t)), need.OpenDir(t), buckettest.StartMinIO(t)
	s := shell{t, filepath.Join(work, "prod")}
	packaged, err := exec.Command("make", "-C", "..", "package").CombinedOutput()
	require.NoError(t, err, "%s", packaged)
	s.must(exec.Command("cp", "../bin/holdfast.deb", work).Run(), exec.Command("dpkg-deb", "--extract", "../bin/holdfast.deb", filepath.Join(work, "admin")).Run())
	network, err := netns.New(4)
	s.must(err)
	t.Cleanup(func() { s.must(network.Close()) })
	minio.Address = forward(t, network.Address(254), minio.Address)
	shims, _ := filepath.Abs("testdata/hosts")
	environment := append(os.Environ(), "HOSTS="+work, "HOLDFAST_CLUSTER="+s.dir, "BUCKET="+minio.URL("prod"), "PATH="+shims+":"+work+"/admin/usr/bin:"+string(tools)+":"+os.Getenv("PATH"))
	for host := 1; host <= 4; host++ {
		root := filepath.Join(work, network.Address(host))
		s.must(os.MkdirAll(filepath.Join(root, "root"), 0o755), os.WriteFile(filepath.Join(root, "namespace"), []byte(network.Launcher(host)[3]), 0o644))
		environment = append(environment, fmt.Sprintf("DB%d=%s", host, network.Address(host)))
		t.Cleanup(func() {
			text, _ := os.ReadFile(filepath.Join(root, "pid"))
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				s.must(devcluster.KillTrees(pid))
			}
			if journal, _ := os.ReadFile(filepath.Join(root, "journal")); t.Failed() {
				t.Logf("%s", journal)
			}
			s.must(compute.CleanUp(filepath.Join(root, "var/lib/holdfast/compute")))
		})
	}

	page, err := os.ReadFile("../docs/deployment.md")
	s.must(err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.Len(t, blocks, 6, "the settings, the function, the cluster, the tenant, a restart and a replacement")
	follow := func(block int) string {
		command := exec.Command("bash", "-euc", blocks[1][1]+blocks[block][1])
		command.Dir, command.Env = work, environment
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s\n%s", blocks[block][1], output)
		return string(output)
	}
	follow(2)
	require.Contains(t, follow(3), "PostgreSQL 1")
	url := s.run("url", "app", "--verify-full")
	traffic, refusals := startTraffic(t, url, tools), countRefusals(t, tools, url)
	follow(4)
	follow(5)
	require.Empty(t, refusals())
	traffic.verify()
	var status api.Status
	s.must(json.Unmarshal([]byte(s.run("status", "--json")), &status))
	require.ElementsMatch(t, []id.Node{"db2", "db3", "db4"}, mainOf(status).Safekeepers)
	require.ElementsMatch(t, []id.Node{"db2", "db3", "db4"}, status.Voters)
}

func TestGoInstallRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	install := exec.Command("go", "install", "../cmd/holdfast")
	install.Env = append(os.Environ(), "GOBIN="+dir)
	require.NoError(t, install.Run())
	run := exec.Command(filepath.Join(dir, "holdfast"), "drill", "--storage-only", "--duration=1s")
	run.Dir = dir
	output, err := run.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
