package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/rig"
	"holdfast/internal/node/admin"
)

// result is one run of pgbench.
type result struct {
	tps       float64
	mean, p99 time.Duration
}

var tpsLine = regexp.MustCompile(`tps = ([\d.]+)`)

// pgbench runs a workload for b.run, and samples its latencies.
func (b *bench) pgbench(url string, clients int, workload ...string) (r result) {
	prefix := filepath.Join(b.dir(), "latency")
	output := must(b.tools.Run(b.ctx, "pgbench", url, append(workload, "--no-vacuum", "--protocol=prepared", fmt.Sprint("--client=", clients), fmt.Sprint("--jobs=", min(clients, 2)),
		fmt.Sprint("--time=", int(b.run.Seconds())), "--log", "--sampling-rate=0.1", "--log-prefix="+prefix)...))
	var latencies []time.Duration
	for _, path := range must(filepath.Glob(prefix + "*")) {
		for line := range strings.Lines(string(must(os.ReadFile(path)))) {
			latencies = append(latencies, time.Duration(must(strconv.Atoi(strings.Fields(line)[2])))*time.Microsecond)
		}
	}
	slices.Sort(latencies)
	r.tps, r.p99 = must(strconv.ParseFloat(tpsLine.FindStringSubmatch(output)[1], 64)), latencies[len(latencies)*99/100]
	r.mean = time.Duration(float64(clients) * float64(time.Second) / r.tps)
	return r
}

func (r result) String() string { return fmt.Sprintf("%.0f/s, p99 %s", r.tps, millis(r.p99)) }

// contenders are the systems of one comparison, all running and taken in turn.
type contenders struct {
	*rig.Rig
	// direct and endpoint are Holdfast's URLs on its primary's node, and relayed one on another node.
	direct, endpoint, relayed string
	peer, limit               *plain
}

func (b *bench) contenders(flushTime time.Duration) contenders {
	var env []string
	c := contenders{Rig: b.cluster(rig.Options{Faulty: flushTime > 0})}
	if flushTime > 0 {
		env = b.slowFlushes(flushTime)
		check(c.SetFaults(faulty.Faults{FlushTime: flushTime}))
	}
	roles := must(c.AwaitApart(b.ctx))
	c.direct = must(c.Admin().URL(b.ctx, rig.Tenant, admin.URLOptions{Direct: true}))
	c.endpoint, c.relayed = c.Through(roles.Primary), c.Through(roles.Controller)
	c.peer, c.limit = b.startSynchronous(env), b.startPlain(env, "")
	return c
}

func (c contenders) all() []string { return []string{c.direct, c.peer.url, c.limit.url} }

// settle lets every system finish what the last run left, so that it does not weigh on the next.
func (b *bench) settle(c contenders) {
	for _, url := range c.all() {
		b.sql(url, `CHECKPOINT`)
	}
	b.until("the standbys", func() bool {
		return b.sql(c.peer.url, `SELECT bool_and(replay_lsn >= sent_lsn) FROM pg_stat_replication`) == "t"
	})
	unix.Sync()
}

func (b *bench) insertScript(c contenders) []string {
	for _, url := range c.all() {
		b.sql(url, `CREATE TABLE inserted (id bigserial PRIMARY KEY, value int, at timestamptz DEFAULT now())`)
	}
	return []string{"--file", b.write(filepath.Join(b.dir(), "insert.sql"), `INSERT INTO inserted (value) VALUES (:client_id)`)}
}

func (b *bench) commit() {
	header("Work", "Holdfast", "Peer", "Limit", "Against the peer")
	compare := func(c contenders, name string, clients int, workload []string, urls ...string) {
		if !b.wanted(name) {
			return
		}
		cells, results := []string{name, "", "", ""}, make([]result, len(urls))
		for i, url := range urls {
			b.settle(c)
			results[i] = b.pgbench(url, clients, workload...)
			if cells[1+i] = results[i].String(); clients == 1 {
				cells[1+i] = millis(results[i].mean)
			}
		}
		if clients == 1 {
			row(append(cells, ratio(results[0].mean, results[1].mean)+" the latency")...)
		} else {
			row(append(cells, ratio(results[0].tps, results[1].tps))...)
		}
	}
	check(b.scoped(func() {
		c := b.contenders(0)
		inserts, proxied := b.insertScript(c), c.peer.behindHAProxy()
		for _, url := range c.all() {
			b.initialize(url, 30)
		}
		for _, clients := range []int{8, 32} {
			for i, workload := range [][]string{nil, inserts} {
				name := fmt.Sprintf("%s, %d clients", []string{"TPC-B", "inserts"}[i], clients)
				compare(c, name, clients, workload, c.all()...)
				compare(c, name+", endpoint and HAProxy", clients, workload, c.endpoint, proxied)
			}
		}
		compare(c, "TPC-B, 8 clients, another node's endpoint and HAProxy", 8, nil, c.relayed, proxied)
		compare(c, "one client inserting", 1, inserts, c.all()...)
		if name := "cached reads, 8 clients"; b.wanted(name) {
			for _, url := range c.all() {
				// A read of a page that was updated has to prune it, and so to write.
				b.sql(url, `VACUUM pgbench_accounts`, `CREATE EXTENSION pg_prewarm`, `SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')`)
			}
			compare(c, name, 8, []string{"--select-only"}, c.direct, c.peer.url)
		}
		b.sysbench(c)
	}))
	if name := "one client inserting, 1 ms flushes"; b.wanted(name) {
		c := b.contenders(time.Millisecond)
		compare(c, name, 1, b.insertScript(c), c.all()...)
	}
}

var sysbenchLine = regexp.MustCompile(`transactions: +\d+ +\(([\d.]+) per`)

func (b *bench) sysbench(c contenders) {
	const name = "sysbench oltp_read_write, 8 threads"
	if !b.wanted(name) {
		return
	}
	var rates []float64
	for _, url := range []string{c.direct, c.peer.url} {
		conn := must(pgconn.Connect(b.ctx, url))
		address, config := must(netip.ParseAddrPort(conn.Conn().RemoteAddr().String())), must(pgconn.ParseConfig(url))
		check(conn.Close(b.ctx))
		var output []byte
		for _, step := range []string{"prepare", "run"} {
			b.settle(c)
			command := exec.CommandContext(b.ctx, "sysbench", "oltp_read_write", "--db-driver=pgsql", "--pgsql-user=postgres", "--pgsql-db=postgres", "--pgsql-host="+address.Addr().String(),
				fmt.Sprint("--pgsql-port=", address.Port()), "--tables=4", "--table-size=100000", "--threads=8", fmt.Sprint("--time=", int(b.run.Seconds())), step)
			command.Env = append(os.Environ(), "PGPASSWORD="+config.Password)
			output = must(command.Output())
		}
		rates = append(rates, must(strconv.ParseFloat(string(sysbenchLine.FindSubmatch(output)[1]), 64)))
	}
	row(name, fmt.Sprintf("%.0f/s", rates[0]), fmt.Sprintf("%.0f/s", rates[1]), "", ratio(rates[0], rates[1]))
}

func (b *bench) bulk() {
	c := b.contenders(0)
	header("Work", "Holdfast", "Peer", "Limit", "Speed against the peer")
	steps := []struct {
		name    string
		prepare []string
		do      func(url string)
	}{
		{"bulk load, scale 30", nil, func(url string) { must(b.tools.Run(b.ctx, "pgbench", url, "-iq", "--scale=30", "--init-steps=dtg")) }},
		{"index build", nil, func(url string) { must(b.tools.Run(b.ctx, "pgbench", url, "-iq", "--init-steps=p")) }},
		{"vacuum after deleting a tenth", []string{`ALTER TABLE pgbench_accounts SET (autovacuum_enabled = off)`, `DELETE FROM pgbench_accounts WHERE aid % 10 = 0`},
			func(url string) { b.sql(url, `VACUUM pgbench_accounts`) }},
	}
	times := make([][3][]time.Duration, len(steps))
	for range min(b.trials, 3) {
		for s, step := range steps {
			for i, url := range c.all() {
				b.sql(url, append(step.prepare, `SELECT 1`)...)
				b.settle(c)
				times[s][i] = append(times[s][i], timed(func() { step.do(url) }))
			}
		}
	}
	for s, step := range steps {
		ours, peer := median(times[s][0]), median(times[s][1])
		row(step.name, seconds(ours), seconds(peer), seconds(median(times[s][2])), ratio(peer, ours))
	}
	b.coldScan(c)
}

// coldScan restarts both servers, and has the kernel forget the local one's files.
func (b *bench) coldScan(c contenders) {
	const scan = `SELECT sum(abalance) FROM pgbench_accounts`
	var ours, local []time.Duration
	for range min(b.trials, 3) {
		b.settle(c)
		must(c.Admin().Switchover(b.ctx, rig.Tenant, must(c.AwaitHealthy(b.ctx)).Primary))
		ours = append(ours, timed(func() { b.sql(c.direct, scan) }))
		c.limit.kill()
		c.limit.start()
		c.limit.await()
		for _, path := range must(filepath.Glob(filepath.Join(c.limit.data, "base", "*", "*"))) {
			file := must(os.Open(path))
			check(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
		}
		local = append(local, timed(func() { b.sql(c.limit.url, scan) }))
	}
	row("cold scan of 384 MB, against a local one", seconds(median(ours)), "", seconds(median(local)), ratio(median(local), median(ours)))
}
