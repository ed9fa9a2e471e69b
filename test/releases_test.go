package test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"holdfast/internal/codec"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/need"
	"holdfast/internal/node"
	"holdfast/internal/node/clusterdir"
	"holdfast/internal/pki"
	"holdfast/internal/postgres"
)

const (
	// An archive in releasesDir is a cluster's directory with its bucket, and contentsFile. It is
	// never changed or made again.
	releasesDir, archiveSuffix = "testdata/releases", ".tar.zst"
	contentsFile               = "contents.json"
	// fullSize is the PAX record of a file that is archived without the zeros at its end.
	fullSize = "HOLDFAST.size"

	// The catalog has the nodes' addresses, so a stored cluster runs only at these. Nothing else in
	// the tests takes them.
	storedNetwork, storedPort = "127.0.74.", 7480
)

// contents says what a stored cluster holds.
type contents struct {
	Postgres int
	// Query sums up a branch. The other fields are its results.
	Query string
	// Committed and Uploaded have each branch as the logs and as the bucket have it.
	Committed, Uploaded map[string]string
	// Past has the tenant's first branch at the moment PastAt.
	Past   string
	PastAt time.Time
}

func TestWhatEachReleaseStoredOpens(t *testing.T) {
	t.Parallel()
	need.FUSE(t)
	if *storeAs != "" {
		t.Run("store", func(t *testing.T) { storeRelease(t, filepath.Join(releasesDir, *storeAs+archiveSuffix)) })
	}
	archives, _ := filepath.Glob(filepath.Join(releasesDir, "*"+archiveSuffix))
	require.NotEmpty(t, archives)
	for _, archive := range archives {
		release := strings.TrimSuffix(filepath.Base(archive), archiveSuffix)
		t.Run(release+"/nodes", func(t *testing.T) {
			stored, want := unpack(t, archive)
			bin := postgresOfVersion(t, want.Postgres)
			stored.replaceAuthority()
			stored.takeStoredAddresses()
			c := stored.open(bin, devcluster.Options{Configure: func(_ id.Node, config *node.Config) { config.PostgresBin = bin }})
			c.expect(want, want.Committed)
		})
		t.Run(release+"/bucket", func(t *testing.T) {
			stored, want := unpack(t, archive)
			bin, fresh := postgresOfVersion(t, want.Postgres), shell{t, need.OpenDir(t)}
			fresh.run("recover", "--yes", "--bucket", filepath.Join(stored.dir, "bucket"), "--port", freePort(t), "--pg-bin", bin, "r1=127.0.0.1")
			fresh.open(bin, devcluster.Options{}).expect(want, want.Uploaded)
		})
	}
}

// expect checks that the cluster has each branch as given, the history, and a sound bucket.
func (c *cluster) expect(want contents, branches map[string]string) {
	c.healthy()
	require.NotEmpty(c.t, branches)
	for branch, sum := range branches {
		url := c.run("url", branch)
		require.Equal(c.t, sum, c.query(url, want.Query), branch)
		c.must(c.tools.Verify(c.t.Context(), url))
	}
	c.run("branch", "create", "app/past", "--at", want.PastAt.Format(time.RFC3339Nano))
	require.Equal(c.t, want.Past, c.query(c.run("url", "app/past"), want.Query))
	c.run("scrub")
}

// open starts the cluster in the shell's directory.
func (s shell) open(bin string, options devcluster.Options) *cluster {
	options.Dir, options.Executable = s.dir, holdfast
	opened, err := devcluster.Open(s.t.Context(), options)
	s.must(err)
	c := &cluster{&rig.Rig{Cluster: opened}, s, rig.Tools(bin)}
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Log(c.LogTails())
		}
		s.must(c.Close())
	})
	s.must(c.StartAll())
	return c
}

// postgresOfVersion needs a major version, since no other opens a data directory.
func postgresOfVersion(t *testing.T, version int) string {
	bin := need.Postgres(t)
	if found, err := postgres.Find(bin); err == nil && found[0].Version == version {
		return bin
	}
	return filepath.Dir(need.Program(t, fmt.Sprintf("/usr/lib/postgresql/%d/bin/postgres", version)))
}

// takeStoredAddresses waits for any other run of this test on the machine. A port serves as the lock.
func (s shell) takeStoredAddresses() {
	s.eventually("the stored cluster's addresses", func() bool {
		lock, err := net.Listen("tcp", fmt.Sprintf("%s1:%d", storedNetwork, storedPort-1))
		if err == nil {
			s.t.Cleanup(func() { _ = lock.Close() })
		}
		return err == nil
	})
}

// replaceAuthority gives an archived cluster the keys that it lacks. A cluster is known by its
// authority's hash, so that is replaced where it is stored. It is done on the bytes, because
// decoding and encoding would turn an old format into today's.
func (s shell) replaceAuthority() {
	certificate, err := os.ReadFile(filepath.Join(s.dir, "ca.crt"))
	s.must(err)
	authority, err := pki.NewAuthority()
	s.must(err)
	s.must(authority.Save(filepath.Join(s.dir, "authority.pem")))
	before, after := sha256.Sum256(certificate), sha256.Sum256(authority.Credentials().AuthorityPEM())

	markers, _ := rig.FilesUnder(s.dir, "/marker")
	memberships, _ := rig.FilesUnder(s.dir, "/membership")
	for _, path := range append(markers, memberships...) {
		sealed, err := os.ReadFile(path)
		s.must(err)
		require.Equal(s.t, 1, bytes.Count(sealed, before[:]), path)
		require.Equal(s.t, codec.Checksum(sealed[4:]), binary.LittleEndian.Uint32(sealed), path)
		sealed = bytes.Replace(sealed, before[:], after[:], 1)
		binary.LittleEndian.PutUint32(sealed, codec.Checksum(sealed[4:]))
		s.must(os.WriteFile(path, sealed, 0o600))
	}
	s.must(clusterdir.Dir(s.dir).Renew())
}

// unpack puts an archive's files in a new directory.
func unpack(t *testing.T, archive string) (s shell, want contents) {
	s = shell{t, need.OpenDir(t)}
	compressed, err := os.ReadFile(archive)
	s.must(err)
	plain, err := zstd.NewReader(bytes.NewReader(compressed))
	s.must(err)
	defer plain.Close()
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		s.must(err)
		path := filepath.Join(s.dir, header.Name)
		data, err := io.ReadAll(files)
		s.must(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
		if text, cut := header.PAXRecords[fullSize]; cut {
			size, err := strconv.ParseInt(text, 10, 64)
			s.must(err, os.Truncate(path, size))
		}
	}
	text, err := os.ReadFile(filepath.Join(s.dir, contentsFile))
	s.must(err, json.Unmarshal(text, &want))
	return s, want
}
