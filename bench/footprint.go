package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"holdfast/internal/api"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
)

// usage is what a node's processes have used. Memory and descriptors leave PostgreSQL's own out.
type usage struct {
	cpu             time.Duration
	written, memory uint64
	descriptors     int
}

func (b *bench) usage(r *rig.Rig) []usage {
	var all []usage
	for _, node := range must(r.Admin().Status(b.ctx)).Nodes {
		var used usage
		for _, pid := range must(devcluster.Descendants(node.PID)) {
			process, err := procfs.NewProc(pid)
			if err != nil {
				continue
			}
			stat, _ := process.Stat()
			io, _ := process.IO()
			used.cpu, used.written = used.cpu+time.Duration(stat.CPUTime()*float64(time.Second)), used.written+io.WriteBytes
			if status, _ := process.NewStatus(); stat.Comm != "postgres" {
				descriptors, _ := process.FileDescriptorsLen()
				used.memory, used.descriptors = used.memory+status.RssAnon, used.descriptors+descriptors
			}
		}
		all = append(all, used)
	}
	return all
}

func (b *bench) footprint() {
	const computeCache, pageserverMemory = 64 << 20, 64 << 20
	r := b.cluster(rig.Options{Cluster: devcluster.Options{Configure: func(_ id.Node, config *node.Config) {
		config.ComputeCache, config.PageserverMemory = computeCache, pageserverMemory
	}}})
	header("Footprint of the busiest node", "Value")
	b.sleep(45 * time.Second) // The first layer is uploaded meanwhile.
	before := b.usage(r)
	b.sleep(b.run / 2)
	var idle usage
	for i, after := range b.usage(r) {
		idle.cpu, idle.written = max(idle.cpu, after.cpu-before[i].cpu), max(idle.written, after.written-before[i].written)
	}
	row("idle: share of a core", fmt.Sprintf("%.1f%%", 100*idle.cpu.Seconds()/(b.run/2).Seconds()))
	row(fmt.Sprintf("idle: written in %v", b.run/2), humanize.IBytes(idle.written))
	for _, scale := range []int{10, 100} {
		b.initialize(r.URL, scale)
		stop := b.load(r.URL)
		var peak uint64
		for end := time.Now().Add(b.run / 3); time.Now().Before(end); b.sleep(time.Second) {
			for _, used := range b.usage(r) {
				peak = max(peak, used.memory)
			}
		}
		stop()
		row(fmt.Sprintf("peak memory at scale %d, with caches of 64 MiB each", scale), humanize.IBytes(peak))
	}
	b.commands(r)
}

// commands times the command line, on one tenant and then with a thousand more shards and twenty more branches.
func (b *bench) commands(r *rig.Rig) {
	lines := []string{
		"status", "events", "url app", "logs app", "tenant list", "branch list", "tenant set app work_mem=8MB", "doctor", "timing",
		"branch create app/timed", "branch delete app/timed --yes", "tenant create timed", "tenant delete timed --yes", "switchover app", "migrate app",
	}
	times := make([][]string, len(lines))
	for _, large := range []bool{false, true} {
		if large {
			b.addIdleShards(r, 1000)
			for i := range 20 {
				b.cli(r, "branch", "create", fmt.Sprint("app/b", i))
			}
		}
		for i, line := range lines {
			must(r.Await(b.ctx, func(status api.Status) bool { return status.Serving && status.Tenants[0].Shards[0].MigratingTo == "" }))
			times[i] = append(times[i], fmt.Sprint(timed(func() { b.cli(r, strings.Fields(line)...) }).Milliseconds(), " ms"))
		}
	}
	header("Command", "1 shard, 1 branch", "1,001 shards, 37 branches")
	for i, line := range lines {
		row(append([]string{"`" + line + "`"}, times[i]...)...)
	}
}
