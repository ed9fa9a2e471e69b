package test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/change"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill"
	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/timing"
)

var storeAs = flag.String("store-release", "", "add a cluster made by this code to "+releasesDir+", under this version")

// storeRelease makes a cluster that has every stored format, cuts its power, and archives it.
func storeRelease(t *testing.T, archive string) {
	require.NoFileExists(t, archive)
	const year = 365 * 24 * time.Hour
	// The cluster lives in the past, so that its history is old on any machine that opens it.
	faults, faultFile := faulty.Faults{ClockAhead: -5 * year}, filepath.Join(t.TempDir(), "faults")
	s, bin, nodes := shell{t, need.OpenDir(t)}, need.Postgres(t), devcluster.Identical(3)
	s.must(faulty.Set(faultFile, faults))
	for i := range nodes {
		nodes[i].Host = fmt.Sprint(storedNetwork, i+1)
	}
	s.takeStoredAddresses()
	c := s.open(bin, devcluster.Options{
		Nodes: nodes, Port: storedPort, Env: []string{faulty.Variable + "=" + faultFile},
		Configure: func(name id.Node, config *node.Config) {
			config.PostgresBin, config.Zone, config.SharedBuffers = bin, "zone-"+string(name), 16<<20
			config.UploadEvery = node.Duration(time.Second)
		},
	})
	c.run("tenant", "create", "app", "--shards", "2", "--retention", "1s")
	// Nodes store the addresses that their configurations lack.
	c.run("node", "add", "n4="+storedNetwork+"4", "--roles", "endpoint")
	c.must(c.Start("n4"))
	c.URL = c.run("url", "app")
	c.sql(fill("items", 1), `DELETE FROM items WHERE id > 3000`, `VACUUM items`)
	// This one spans two stripes and fills a segment of the journals. Its pages are all alike, so only
	// the archive's compression shrinks them.
	c.sql(`CREATE TABLE wide (id int, noise bytea); ALTER TABLE wide ALTER noise SET STORAGE PLAIN`, fmt.Sprintf(`INSERT INTO wide
		SELECT generate_series(1, %d), decode(string_agg(md5(g::text), ''), 'hex') FROM generate_series(1, 440) g`, change.StripeBlocks+50), `CHECKPOINT`)
	tenant, _ := admin.FindTenant(c.await(rig.Healthy), "app")
	c.awaitCollected(tenant)
	c.run("tenant", "set", "app", "retention=18000d", "work_mem=5MB", "access=hostssl all all 127.0.0.0/8")

	// The slots are counted because a volume whose lineage is misread loses them.
	want := contents{Postgres: tenant.PostgresVersion, Query: `SELECT concat_ws(' ', current_setting('work_mem'),
		(SELECT count(*) FROM pg_replication_slots), (SELECT md5(string_agg(id || md5(noise), ',' ORDER BY id)) FROM wide),
		count(*), md5(string_agg(t::text, ',' ORDER BY id))) FROM items t`}
	c.sql(`UPDATE items SET text = 'past' WHERE id % 5 = 0`)
	time.Sleep(10 * drill.ClockError)
	want.Past, want.PastAt = c.sql(want.Query), c.status().Time
	time.Sleep(10 * drill.ClockError)
	c.sql(`UPDATE items SET text = 'before the branch' WHERE id % 7 = 0`)
	c.run("branch", "create", "app/child")
	c.run("switchover", "app")
	write := func(statements string) map[string]string {
		sums := map[string]string{}
		for _, branch := range []string{"app/main", "app/child"} {
			sums[branch] = c.query(c.run("url", branch), strings.ReplaceAll(statements, "BRANCH", branch), want.Query)
		}
		return sums
	}
	want.Uploaded = write(`UPDATE items SET text = 'uploaded in BRANCH' WHERE id % 11 = 0; DELETE FROM items WHERE id % 13 = 0`)
	time.Sleep(2 * timing.Fast().Heartbeat) // The status is as old as the primary's last report.
	for branch := range want.Uploaded {
		written, _ := admin.FindBranch(c.status(), branch)
		c.await(func(status api.Status) bool {
			now, _ := admin.FindBranch(status, branch)
			return now.Uploaded >= written.Commit
		})
	}
	c.healthy()

	faults.BucketDown = true
	c.must(faulty.Set(faultFile, faults))
	c.sql(`SELECT pg_create_physical_replication_slot('kept')`)
	want.Committed = write(`INSERT INTO items SELECT g, 'only in the log of BRANCH' FROM generate_series(10001, 10500) g`)
	c.KillAll()
	text, err := json.MarshalIndent(want, "", "\t")
	c.must(err, os.WriteFile(filepath.Join(c.dir, contentsFile), text, 0o600))
	c.pack(archive)
}

// awaitCollected waits until each shard's index in the bucket has a run that retention has rewritten.
func (c *cluster) awaitCollected(tenant api.TenantStatus) {
	b, err := bucket.Open(c.t.Context(), c.bucketDir())
	c.must(err)
	for i, status := range tenant.Shards {
		shard := id.Shard{Tenant: tenant.ID, Index: uint16(i), Count: uint16(len(tenant.Shards))}
		c.eventually("collection", func() bool {
			index, err := ledger.Load(c.t.Context(), b, shard, status.Generation, api.IndexName{})
			return err == nil && len(index.Layers()) > 0 && index.Branches[0].Runs[0].Collected
		})
	}
}

// pack archives the shell's directory, without logs, keys and what the computes left.
func (s shell) pack(archive string) {
	var compressed bytes.Buffer
	// The window spans all files, since the journals and the layers repeat each other.
	plain, err := zstd.NewWriter(&compressed, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(128<<20))
	s.must(err)
	files := tar.NewWriter(plain)
	paths, _ := rig.FilesUnder(s.dir, "")
	for _, path := range paths {
		header := &tar.Header{Name: strings.TrimPrefix(path, s.dir+"/"), Mode: 0o600}
		if strings.HasSuffix(path, ".log") || strings.Contains(header.Name, "/compute/") {
			continue
		}
		data, err := os.ReadFile(path)
		s.must(err)
		if strings.HasSuffix(path, ".pem") {
			data = nil
		}
		require.False(s.t, bytes.Contains(data, []byte("PRIVATE KEY")), path)
		if used := bytes.TrimRight(data, "\x00"); len(data)-len(used) > 64<<10 {
			header.PAXRecords, data = map[string]string{fullSize: strconv.Itoa(len(data))}, used
		}
		header.Size = int64(len(data))
		s.must(files.WriteHeader(header))
		_, err = files.Write(data)
		s.must(err)
	}
	s.must(files.Close(), plain.Close(), os.WriteFile(archive, compressed.Bytes(), 0o644))
}
