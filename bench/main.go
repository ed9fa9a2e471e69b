// Bench measures Holdfast beside its peers, in one run on one machine, and prints Markdown tables.
//
//	make bench ARGS='-trials 20 failover'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/compute"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

// bench is one run. Its helpers panic with a failure, so that a suite reads as a procedure.
type bench struct {
	ctx      context.Context
	holdfast string
	tools    rig.Tools
	account  postgres.Account
	trials   int
	rate     int
	run      time.Duration
	only     *regexp.Regexp
	cleanups []func()
}

type failure struct{ error }

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

var suites = []struct {
	name string
	run  func(*bench)
}{
	{"failover", (*bench).failover}, {"peers", (*bench).peers}, {"steady", (*bench).steady}, {"shards", (*bench).shards},
	{"commit", (*bench).commit}, {"bulk", (*bench).bulk}, {"page", (*bench).page}, {"branch", (*bench).branch}, {"footprint", (*bench).footprint},
}

func main() {
	b := &bench{}
	flag.IntVar(&b.trials, "trials", 5, "trials of each failure")
	flag.DurationVar(&b.run, "run", time.Minute, "length of each throughput run")
	flag.IntVar(&b.rate, "rate", 0, "transactions a second of the background load (default: saturating)")
	only := flag.String("only", "", "measure only the rows whose names match this pattern")
	flag.Parse()
	if os.Getenv(echoVariable) != "" {
		echo()
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b.ctx = ctx
	err := b.scoped(func() {
		b.only, b.holdfast, b.account = must(regexp.Compile(*only)), must(filepath.Abs("bin/holdfast")), must(postgres.FindAccount())
		b.tools = rig.Tools(must(compute.Check(os.Getenv("HOLDFAST_PG_BIN")))[0].Bin)
		for _, suite := range suites {
			if flag.NArg() == 0 || slices.Contains(flag.Args(), suite.name) {
				fmt.Printf("\n### %s\n", suite.name)
				check(b.scoped(func() { suite.run(b) }))
			}
		}
	})
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// scoped runs work, then undoes all that it started, and returns its failure.
func (b *bench) scoped(work func()) (err error) {
	outer := b.cleanups
	b.cleanups = nil
	defer func() {
		cause := recover()
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		b.cleanups = outer
		if failed, ok := cause.(failure); ok {
			err = failed
		} else if cause != nil {
			panic(cause)
		}
	}()
	work()
	return nil
}

func (b *bench) later(cleanup func()) { b.cleanups = append(b.cleanups, cleanup) }

func (b *bench) wanted(row string) bool { return b.only.MatchString(row) }

func (b *bench) sleep(d time.Duration) {
	timing.Sleep(b.ctx, d)
	check(b.ctx.Err())
}

func (b *bench) until(what string, condition func() bool) {
	for giveUpAt := time.Now().Add(5 * time.Minute); !condition(); b.sleep(100 * time.Millisecond) {
		if time.Now().After(giveUpAt) {
			check(fmt.Errorf("waited in vain for %s", what))
		}
	}
}

func timed(work func()) time.Duration {
	begun := time.Now()
	work()
	return time.Since(begun)
}

// sharedBuffers is PostgreSQL's memory in every system.
const sharedBuffers = 512 << 20

// cluster starts Holdfast with its defaults, apart from PostgreSQL's memory.
func (b *bench) cluster(options rig.Options) *rig.Rig {
	configure := options.Cluster.Configure
	options.Cluster.Executable, options.Cluster.Configure = b.holdfast, func(name id.Node, config *node.Config) {
		if config.PostgresBin, config.SharedBuffers = string(b.tools), sharedBuffers; configure != nil {
			configure(name, config)
		}
	}
	r := must(rig.Start(b.ctx, options))
	b.later(func() {
		if err := r.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
	})
	return r
}

func (b *bench) trySQL(url string, statements ...string) (string, error) {
	arguments := []string{"-XAtq", "-v", "ON_ERROR_STOP=1"}
	for _, statement := range statements {
		arguments = append(arguments, "-c", statement)
	}
	output, err := b.tools.Run(b.ctx, "psql", url, arguments...)
	return strings.TrimSpace(output), err
}

func (b *bench) sql(url string, statements ...string) string {
	return must(b.trySQL(url, statements...))
}

func (b *bench) initialize(url string, scale int) {
	must(b.tools.Run(b.ctx, "pgbench", url, "--initialize", "--quiet", fmt.Sprint("--scale=", scale)))
}

func header(columns ...string) {
	fmt.Printf("\n| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func millis(d time.Duration) string { return fmt.Sprintf("%.3g ms", d.Seconds()*1000) }

func ratio[Number float64 | time.Duration](ours, theirs Number) string {
	return fmt.Sprintf("%.2f×", float64(ours)/float64(theirs))
}

func median[T float64 | time.Duration](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
