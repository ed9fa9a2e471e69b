package cli

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/drill"
	"holdfast/internal/timing"
)

func newDrillCommand() *cobra.Command {
	var options drill.Options
	duration := new(time.Minute)
	cmd := &cobra.Command{
		Use: "drill", Short: "Break a scratch cluster under checked traffic, and show each outage", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("seed") {
				options.Seed = rand.Uint64N(1_000_000)
			}
			options.Duration, options.Bucket, options.PostgresBin = *duration, absolute(options.Bucket), absolute(options.PostgresBin)
			if out := cmd.OutOrStdout(); !wantsJSON(cmd) {
				options.OnStart = func(note string) {
					fmt.Fprintf(out, "Drill with seed %d on three nodes. %s\n\n%7s  %7s  %4s  %-32s  %s\n", options.Seed, note, "AT", "OUTAGE", "LOST", "COMMITS, "+drill.TimelineStep.String()+" A MARK", "FAULT")
				}
				options.OnFault = func(outcome drill.Outcome) { printOutcome(out, outcome) }
			}
			result, err := drill.Run(cmd.Context(), options)
			if err != nil {
				return err
			}
			if !result.Passed() {
				err = errReported
			}
			return cmp.Or(report(cmd, result, func(out io.Writer) {
				fmt.Fprintln(out)
				for _, verdict := range result.Verdicts {
					if verdict.Violation == "" {
						fmt.Fprintf(out, "ok    %s (%d checked)\n", verdict.Check, verdict.Covered)
					} else {
						fmt.Fprintf(out, "FAIL  %s: %s\n", verdict.Check, verdict.Violation)
					}
				}
				if result.Evidence != "" {
					fmt.Fprintf(out, "\nThe nodes' logs and data are kept in %s\n", result.Evidence)
				}
			}), err)
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&options.Seed, "seed", 0, "picks the faults and their targets (default: random)")
	flags.Var(timingFlag{&duration}, "duration", "how long to go on")
	flags.IntVar(&options.Faults, "faults", 0, "go on until at least so many faults")
	flags.BoolVar(&options.StorageOnly, "storage-only", false, "drill bare pages, which needs neither FUSE nor PostgreSQL")
	flags.IntVar(&options.Shards, "shards", 1, "number of shards")
	flags.StringVar(&options.Timing, "timing", "", "time-outs: "+strings.Join(timing.PresetNames(), ", "))
	flags.StringVar(&options.Bucket, "bucket", "", "an unused s3://bucket/prefix, whose objects are left behind (default: a scratch directory)")
	flags.StringVar(&options.PostgresBin, "pg-bin", os.Getenv("HOLDFAST_PG_BIN"), "directory of PostgreSQL's programs")
	addJSONFlag(cmd)
	return cmd
}

func printOutcome(out io.Writer, outcome drill.Outcome) {
	var timeline strings.Builder
	for _, committed := range outcome.Timeline {
		timeline.WriteString(map[bool]string{true: "#", false: "."}[committed])
	}
	fmt.Fprintf(out, "%5.0f s  %5.2f s  %4d  %-32s  %s\n", outcome.At.Seconds(), outcome.Outage.Seconds(), outcome.Lost, timeline.String(), outcome.Fault)
}
