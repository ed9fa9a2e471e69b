package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/probe"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
)

// load runs pgbench, at the chosen rate or else saturating, until stop is called.
func (b *bench) load(url string) (stop func()) {
	arguments := []string{"--client=8", "--jobs=2"}
	if b.rate > 0 {
		arguments = append(arguments, fmt.Sprint("--rate=", b.rate))
	}
	return b.tools.Load(b.ctx, url, arguments...)
}

// watched is a system under load and the probe.
type watched struct {
	*bench
	*probe.Probe
	url string
	// aim starts the load again, at another URL.
	aim func(url string)
}

func (b *bench) watch(url string) watched {
	stop := func() {}
	aim := func(url string) {
		stop()
		stop = b.load(url)
	}
	aim(url)
	b.later(func() { stop() })
	w := watched{b, probe.Start(must(probe.NewPostgres(b.ctx, url))), url, aim}
	b.later(w.Stop)
	return w
}

func (w watched) awaitCommit() {
	ctx, cancel := context.WithTimeout(w.ctx, 5*time.Minute)
	defer cancel()
	check(w.AwaitCommit(ctx))
}

// warmUp ends at a random moment of the checkpoint cycle.
func (w watched) warmUp() {
	w.awaitCommit()
	w.sleep(2*time.Second + rand.N(3*time.Second))
}

// outage injects a fault, and watches until commits have resumed and for at least linger.
func (w watched) outage(linger time.Duration, inject func()) time.Duration {
	from := time.Now()
	inject()
	w.sleep(200 * time.Millisecond)
	w.awaitCommit()
	w.sleep(time.Until(from.Add(linger)))
	w.awaitCommit()
	return w.Ledger().Outage(from, time.Now())
}

func (w watched) lost() string { return fmt.Sprint(len(must(w.Lost(w.ctx)))) }

// transactions counts pgbench's commits between two moments.
func (w watched) transactions(from, to time.Time) float64 {
	const layout = "2006-01-02 15:04:05.000"
	return must(strconv.ParseFloat(w.sql(w.url, fmt.Sprintf(`SELECT count(*) FROM pgbench_history WHERE mtime BETWEEN '%s' AND '%s'`, from.UTC().Format(layout), to.UTC().Format(layout))), 64))
}

func outageHeader(more ...string) {
	header(append([]string{"Lost", "Trials", "Median", "Best", "Worst", "Commits lost"}, more...)...)
}

func (w watched) report(name string, outages []time.Duration, more ...string) {
	row(append([]string{name, fmt.Sprint(len(outages)), seconds(median(outages)), seconds(slices.Min(outages)), seconds(slices.Max(outages)), w.lost()}, more...)...)
}

// scenario is one row: whose node is lost, and how.
type scenario struct {
	name   string
	victim func(*bench, *rig.Rig) id.Node
}

func roleOf(pick func(rig.Roles) id.Node) func(*bench, *rig.Rig) id.Node {
	return func(b *bench, r *rig.Rig) id.Node { return pick(must(r.AwaitApart(b.ctx))) }
}

var primaryNode = scenario{"primary's node", roleOf(func(roles rig.Roles) id.Node { return roles.Primary })}

func (b *bench) failover() {
	outageHeader("Throughput in the 5th second")
	check(b.scoped(func() {
		r := b.cluster(rig.Options{})
		b.initialize(r.URL, 30)
		w := b.watch(r.URL)
		w.strike(r, primaryNode, "", b.trials)
		w.strike(r, scenario{"controller and a safekeeper", roleOf(func(roles rig.Roles) id.Node { return roles.Controller })}, "", min(b.trials, 5))
		w.switchOver(r)
	}))
	for _, variant := range []string{"also the controller", "scale 300", "20,000 tables", "1 ms between nodes"} {
		if name := primaryNode.name + ", " + variant; b.wanted(name+", SIGKILL") || b.wanted(name+", SIGSTOP") {
			check(b.scoped(func() { b.failoverVariant(variant) }))
		}
	}
}

func (b *bench) failoverVariant(name string) {
	var options rig.Options
	chosen, scale := primaryNode, 30
	switch name {
	case "also the controller":
		// The heaviest voter wins every election, and never hands over to a lighter one.
		options.Cluster.Configure = func(name id.Node, config *node.Config) { config.Weight = map[id.Node]uint8{"n1": 2, "n2": 1}[name] }
		chosen.victim = func(b *bench, r *rig.Rig) id.Node {
			for {
				roles := must(r.AwaitHealthy(b.ctx))
				if roles.Primary == roles.Controller && roles.Attached != roles.Primary {
					return roles.Primary
				}
				if roles.Primary != roles.Controller {
					must(r.Admin().Switchover(b.ctx, rig.Tenant, roles.Controller))
				}
				b.sleep(time.Second)
			}
		}
	case "scale 300":
		scale = 300
	case "1 ms between nodes":
		options.Faulty, options.Cluster.Env = true, []string{faulty.RoundTripVariable + "=1ms"}
	}
	r := b.cluster(options)
	b.initialize(r.URL, scale)
	if name == "20,000 tables" {
		b.sql(r.URL, `DO $$BEGIN FOR i IN 1..20000 LOOP EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i); IF i % 500 = 0 THEN COMMIT; END IF; END LOOP; END$$`)
	}
	b.watch(r.URL).strike(r, chosen, ", "+name, min(b.trials, 5))
}

func (w watched) strike(r *rig.Rig, s scenario, suffix string, trials int) {
	for _, how := range []struct {
		name     string
		do, undo func(id.Node) error
	}{{"SIGKILL", r.Kill, r.Start}, {"SIGSTOP", r.Freeze, r.Thaw}} {
		name := s.name + suffix + ", " + how.name
		if !w.wanted(name) {
			continue
		}
		var outages []time.Duration
		var recovered []float64
		for range trials {
			url := r.URL
			if victim := s.victim(w.bench, r); how.name == "SIGSTOP" {
				// pgbench has no time-out, so it would wait at a frozen endpoint until the thaw.
				url = r.Through(r.Others(victim)[0])
			}
			w.aim(url)
			w.warmUp()
			victim, at := s.victim(w.bench, r), time.Now()
			outages = append(outages, w.outage(5*time.Second, func() { check(how.do(victim)) }))
			check(how.undo(victim))
			recovered = append(recovered, w.transactions(at.Add(4*time.Second), at.Add(5*time.Second))/w.transactions(at.Add(-2*time.Second), at)*2)
		}
		w.report(name, outages, fmt.Sprintf("%.0f%%", 100*median(recovered)))
	}
}

func (w watched) switchOver(r *rig.Rig) {
	const name = "nothing: planned switchover"
	if !w.wanted(name) {
		return
	}
	var outages []time.Duration
	for range min(w.trials, 10) {
		must(r.AwaitHealthy(w.ctx))
		w.warmUp()
		outages = append(outages, w.outage(0, func() { must(r.Admin().Switchover(w.ctx, rig.Tenant, "")) }))
	}
	w.report(name, outages, "")
}
