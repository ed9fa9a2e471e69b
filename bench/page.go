package main

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/api"
	"holdfast/internal/change"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
	"holdfast/internal/pageclient"
	"holdfast/internal/pki"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// page reads a table's pages at random from a pageserver's layers, in turn with bare exchanges of as
// many bytes. Both are answered by another process, and asked on one thread, as a mount asks.
func (b *bench) page() {
	r := b.cluster(rig.Options{})
	b.sql(r.URL, `CREATE TABLE hashes AS SELECT g, md5(g::text) || md5((-g)::text) AS text FROM generate_series(1, 1000000) g`, `VACUUM hashes`, `CHECKPOINT`)
	read, exchange := b.pageReader(r, "hashes"), b.bareExchange()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const batch = 5000
	var ours, bare []time.Duration
	for range 4 * b.trials {
		ours, bare = append(ours, meanOf(batch, read)), append(bare, meanOf(batch, exchange))
	}
	header("Page read", "Bare exchange of 8 KiB", "Against it")
	row(millis(median(ours)), millis(median(bare)), ratio(median(ours), median(bare))+" the time")
}

func meanOf(count int, work func()) time.Duration {
	return timed(func() {
		for range count {
			work()
		}
	}) / time.Duration(count)
}

// pageReader returns a function that reads one of a table's pages, in the name of the primary's node.
func (b *bench) pageReader(r *rig.Rig, table string) func() {
	var file unix.Stat_t
	check(unix.Stat(b.sql(r.URL, fmt.Sprintf(`SELECT current_setting('data_directory') || '/' || pg_relation_filepath('%s')`, table)), &file))
	b.sleep(time.Second) // The status is as old as the primary's last report.
	status := must(r.Await(b.ctx, rig.Healthy))
	roles := rig.RolesOf(status)
	branch, _ := admin.FindBranch(status, rig.Tenant)
	mesh := wire.NewMesh(wire.Config{
		Credentials: must(pki.Load(must(r.Config(roles.Primary)).Credentials)), Timing: timing.Fast(), Logger: slog.Default(),
		Resolve: func(node id.Node) (string, bool) { config, err := r.Config(node); return config.Address, err == nil },
	})
	b.later(mesh.Close)
	client := pageclient.New(mesh, pageclient.Config{Branch: branch.ID, Timing: timing.Fast(), Logger: slog.Default()})
	client.SetRoutes([]api.ShardRoute{{Shard: id.Shard{Tenant: status.Tenants[0].ID, Count: 1}, Nodes: []id.Node{roles.Attached}}})
	page := make([]byte, change.PageSize)
	return func() {
		key := id.Page{File: id.File(file.Ino), Block: id.Block(rand.Int64N(file.Size / change.PageSize))}
		check(client.Read(b.ctx, branch.Commit, pageclient.Page{Key: key, Written: branch.Commit, Into: page}))
		if len(change.TrimZeros(page)) == 0 {
			check(fmt.Errorf("page %v is empty", key))
		}
	}
}

// echoVariable makes this program the far end of the bare exchange, on its standard input.
const echoVariable = "HOLDFAST_BENCH_ECHO"

func echo() {
	conn := must(net.FileConn(os.Stdin))
	for page := make([]byte, change.PageSize); ; {
		if _, err := conn.Read(page); err != nil {
			return
		}
		must(conn.Write(page))
	}
}

func (b *bench) bareExchange() func() {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	near, far := must(net.Dial("tcp", listener.Addr().String())), must(listener.AcceptTCP())
	defer far.Close()
	input := must(far.File())
	defer input.Close()
	server := exec.Command(must(os.Executable()))
	server.Env, server.Stdin = append(os.Environ(), echoVariable+"=1"), input
	check(server.Start())
	b.later(func() { _, _ = near.Close(), server.Wait() })
	page := make([]byte, change.PageSize)
	return func() {
		must(near.Write(page[:32]))
		must(io.ReadFull(near, page))
	}
}
