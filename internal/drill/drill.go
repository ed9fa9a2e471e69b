// Package drill starts a scratch cluster, runs checked traffic, and injects faults one after another.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/compute"
	"holdfast/internal/devcluster"
	"holdfast/internal/drill/netns"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/timing"
)

// Options describe a drill.
type Options struct {
	// Seed picks the faults, their targets and their pauses.
	Seed uint64
	// It goes on until Duration has passed and at least Faults have been injected.
	Duration time.Duration
	Faults   int
	// StorageOnly drills bare pages, which needs neither FUSE nor PostgreSQL.
	StorageOnly bool
	Shards      int
	// Timing, Bucket, PostgresBin and Executable default as in `holdfast dev`.
	Timing, Bucket, PostgresBin, Executable string
	// OnStart and OnFault, if set, hear of the progress.
	OnStart func(note string)
	OnFault func(Outcome)
}

// Outcome is what clients felt of one fault.
type Outcome struct {
	// At is the time since the first fault.
	At     time.Duration `json:"at"`
	Fault  string        `json:"fault"`
	Outage time.Duration `json:"outage"`
	Lost   int           `json:"lost"`
	// Timeline says, for each TimelineStep from just before the fault, whether a commit was acknowledged.
	Timeline []bool `json:"timeline"`
}

// TimelineStep and timelineSteps shape an Outcome's timeline.
const (
	TimelineStep  = 125 * time.Millisecond
	timelineSteps = 32
)

// Report is the result of a drill.
type Report struct {
	Seed     uint64    `json:"seed"`
	Faults   []Outcome `json:"faults"`
	Verdicts []Verdict `json:"checks"`
	// Evidence is the directory that keeps the nodes' logs and data after a violation.
	Evidence string `json:"evidence,omitempty"`
}

// Passed reports whether every check held.
func (r Report) Passed() bool {
	return !slices.ContainsFunc(r.Verdicts, func(v Verdict) bool { return v.Violation != "" })
}

type drill struct {
	*rig.Rig
	options Options
	timing  timing.Settings
	random  *rand.Rand
	traffic *Traffic
}

// Run runs a drill. An error means that it could not be carried out; what it finds is in the report.
func Run(ctx context.Context, options Options) (report Report, err error) {
	d := &drill{options: options, random: rand.New(rand.NewPCG(options.Seed, 0))}
	d.options.Shards = cmp.Or(options.Shards, 1)
	if err := d.start(ctx); err != nil {
		return report, err
	}
	defer func() {
		d.traffic.Stop()
		err = errors.Join(err, d.Close())
	}()
	usable := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return f.needsNamespaces && d.Network == nil || f.needsSQL && options.StorageOnly
	})
	report.Seed = options.Seed
	recovery := Verdict{Check: "every fault heals unattended"}
	for begun := time.Now(); recovery.Violation == "" && (time.Since(begun) < options.Duration || len(report.Faults) < options.Faults); {
		next := usable[d.random.IntN(len(usable))]
		if len(report.Faults) < len(usable) {
			next = usable[len(report.Faults)]
		}
		outcome, err := d.strike(ctx, next, begun)
		if ctx.Err() != nil {
			return report, ctx.Err()
		} else if err != nil {
			recovery.Violation = fmt.Sprintf("%s: %v", outcome.Fault, err)
		}
		if report.Faults, recovery.Covered = append(report.Faults, outcome), recovery.Covered+1; options.OnFault != nil {
			options.OnFault(outcome)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*rig.Patience)
	defer cancel()
	report.Verdicts = append(d.traffic.Check(ctx), recovery, d.checkLogs())
	if !report.Passed() && !errors.Is(ctx.Err(), context.Canceled) {
		report.Evidence = d.Keep()
	}
	return report, nil
}

func (d *drill) start(ctx context.Context) (err error) {
	o := d.options
	if d.timing, err = (node.Config{Timing: o.Timing}).Settings(); err != nil {
		return err
	}
	tenant, tools, note := api.CreateTenant{Shards: o.Shards, PostgresVersion: api.NoPostgres, Retention: time.Minute}, rig.Tools(""), "Storage only: bare pages, without FUSE or PostgreSQL."
	if !o.StorageOnly {
		installations, err := compute.Check(o.PostgresBin)
		if err != nil {
			return fmt.Errorf("%w\n--storage-only needs neither FUSE nor PostgreSQL", err)
		}
		tenant.PostgresVersion, tools, note = installations[0].Version, rig.Tools(installations[0].Bin), fmt.Sprintf("PostgreSQL %d.", installations[0].Version)
	}
	lack := netns.Available()
	if lack != nil {
		note += fmt.Sprintf(" No partitions: %v.", lack)
	}
	// A bucket on loopback is out of reach from other namespaces.
	if lack == nil && strings.Contains(o.Bucket, "://") {
		lack, note = errors.ErrUnsupported, note+" No partitions: the nodes need this machine's network to reach the bucket."
	}
	d.Rig, err = rig.Start(ctx, rig.Options{
		Tenant: tenant, Namespaces: lack == nil, Faulty: true,
		Cluster: devcluster.Options{Bucket: o.Bucket, Executable: o.Executable, Configure: func(_ id.Node, config *node.Config) {
			// Small caches and quick uploads make eviction, compaction and collection part of every drill.
			config.Timing, config.PostgresBin, config.UploadEvery = o.Timing, o.PostgresBin, node.Duration(2*time.Second)
			config.SharedBuffers, config.ComputeCache, config.PageserverDisk = 64<<20, 16<<20, 256<<20
		}},
	})
	if err != nil {
		return err
	}
	if o.OnStart != nil {
		o.OnStart(note)
	}
	if o.StorageOnly {
		var credentials api.Credentials
		credentials, err = d.Admin().Credentials(ctx, rig.Tenant)
		d.traffic = StartPages(credentials)
	} else {
		d.traffic, err = StartSQL(ctx, d.URL, tools)
	}
	if err != nil {
		return errors.Join(err, d.Close())
	}
	return nil
}

func (d *drill) awaitCommit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience/2)
	defer cancel()
	if err := d.traffic.AwaitCommit(ctx); err != nil {
		return fmt.Errorf("%w\n%s", err, d.LogTails())
	}
	return nil
}

func (d *drill) strike(ctx context.Context, f fault, begun time.Time) (outcome Outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*rig.Patience)
	defer cancel()
	roles, err := d.AwaitHealthy(ctx)
	if err = cmp.Or(err, d.awaitCommit(ctx)); err != nil {
		return Outcome{Fault: "before " + f.name}, err
	}
	nodes := map[string]id.Node{"primary": roles.Primary, "pageserver": roles.Attached, "controller": roles.Controller}
	s := &strike{d, ctx, cmp.Or(nodes[f.target], d.Names()[d.random.IntN(len(d.Names()))])}
	held := slices.DeleteFunc([]string{"primary", "pageserver", "controller"}, func(role string) bool { return nodes[role] != s.node })
	outcome.Fault = fmt.Sprintf("%s %s (%s)", f.name, s.node, cmp.Or(strings.Join(held, ", "), "safekeeper"))
	if pick := d.random.IntN(2 * len(chores)); pick < len(chores) && !d.options.StorageOnly {
		outcome.Fault += " during " + chores[pick].name
		defer chores[pick].start(d.traffic.Target)()
	}
	s.pause(2*TimelineStep, 4*TimelineStep)
	from := time.Now()
	err = steps(func() error { return f.inject(s) }, func() error { _, err := d.AwaitHealthy(ctx); return err }, func() error { return d.awaitCommit(ctx) })
	to, ledger := time.Now(), d.traffic.Ledger()
	outcome.At, outcome.Outage = from.Sub(begun), ledger.Outage(from, to)
	for at := from.Add(-2 * TimelineStep); at.Before(to) && len(outcome.Timeline) < timelineSteps; at = at.Add(TimelineStep) {
		outcome.Timeline = append(outcome.Timeline, ledger.Any(at, at.Add(TimelineStep)))
	}
	if err != nil {
		return outcome, err
	}
	lost, err := d.traffic.LostSince(ctx, from.Add(-time.Minute))
	outcome.Lost = len(lost)
	return outcome, err
}

var crashSigns = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)(.*\n){1,40}`)

func (d *drill) checkLogs() Verdict {
	verdict := Verdict{Check: "no process crashed"}
	for _, name := range d.Names() {
		log, _ := os.ReadFile(d.LogPath(name))
		verdict.Covered, verdict.Violation = verdict.Covered+1, cmp.Or(verdict.Violation, string(crashSigns.Find(log)))
	}
	return verdict
}
