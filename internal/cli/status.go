package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/node/admin"
)

func newStatusCommand() *cobra.Command {
	return administer("status", "Show whether the cluster serves, what it can still lose, and what lags", cobra.NoArgs, func(s session, _ []string) error {
		status, err := s.Status(s.ctx)
		if err == nil {
			err = report(s.cmd, status, func(out io.Writer) { printStatus(out, status) })
		}
		if err == nil && !status.Serving {
			return errReported
		}
		return err
	})
}

func printStatus(out io.Writer, status api.Status) {
	verdict := "Healthy"
	switch {
	case !status.Serving:
		verdict = "NOT SERVING"
	case len(status.Problems)+len(status.Alerts) > 0:
		verdict = "Serving, with warnings"
	}
	fmt.Fprintf(out, "%s. Can lose %s. Controller: %s.\n", verdict, english.Plural(status.Tolerates, "more node", ""), cmp.Or(status.Controller, "none"))
	for _, line := range slices.Concat(status.Problems, status.Alerts) {
		fmt.Fprintln(out, "  !", line)
	}
	var nodes, branches, shards []table.Row
	for _, node := range status.Nodes {
		state := string(node.State)
		if node.Policy != api.Normal {
			state += ", " + string(node.Policy)
		}
		if node.Progress != nil {
			state += fmt.Sprintf(" %d/%d", node.Progress.Done, node.Progress.Total)
		}
		nodes = append(nodes, table.Row{node.Name, state, cmp.Or(node.Zone, "-"), node.Address, node.Primaries, node.Attached, node.Secondaries, node.Logs})
	}
	for _, tenant := range status.Tenants {
		for _, branch := range tenant.Branches {
			branches = append(branches, table.Row{
				tenant.Name + "/" + branch.Name, branch.State, cmp.Or(branch.Primary, "-"), branch.Term, describeReplicas(branch),
				humanize.IBytes(branch.Behind(branch.Ingested)), humanize.IBytes(branch.Behind(branch.Uploaded)), describeTime(branch.RestorableFrom),
			})
		}
		for _, shard := range tenant.Shards {
			shards = append(shards, table.Row{fmt.Sprintf("%s/%d", tenant.Name, shard.Index), describeAttached(shard), shard.Generation, describeSecondaries(shard)})
		}
	}
	printSection(out, table.Row{"Node", "State", "Zone", "Address", "Primaries", "Attached", "Secondaries", "Logs"}, nodes)
	printSection(out, table.Row{"Branch", "State", "Primary", "Term", "Safekeepers", "Page lag", "Bucket lag", "Restorable from"}, branches)
	if len(shards) > maxShardsShown {
		defer fmt.Fprintf(out, "... and %d more shards; --json lists all\n", len(shards)-maxShardsShown)
	}
	printSection(out, table.Row{"Shard", "Attached", "Generation", "Secondaries"}, shards[:min(len(shards), maxShardsShown)])
}

const (
	maxShardsShown = 24
	// notableLag is more than a replica that keeps up is ever behind by.
	notableLag = 4 << 20
)

func printSection(out io.Writer, header table.Row, rows []table.Row) {
	if len(rows) > 0 {
		fmt.Fprintln(out)
		printTable(out, header, rows)
	}
}

func describeTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return admin.FormatTime(t)
}

func describeReplicas(branch api.BranchStatus) string {
	var parts []string
	for _, name := range branch.Safekeepers {
		part := string(name)
		if at := slices.IndexFunc(branch.Replicas, func(r api.ReplicaStatus) bool { return r.Node == name }); at < 0 {
			part += "(?)"
		} else if lag := branch.Behind(branch.Replicas[at].End); lag > notableLag {
			part += "(-" + strings.ReplaceAll(humanize.IBytes(lag), " ", "") + ")"
		}
		parts = append(parts, part)
	}
	if len(branch.WantedSafekeepers) > 0 {
		parts = append(parts, "->", catalog.JoinNodes(branch.WantedSafekeepers))
	}
	return strings.Join(parts, " ")
}

func describeAttached(shard api.ShardStatus) string {
	switch {
	case shard.MigratingTo != "":
		return "moving to " + string(shard.MigratingTo)
	case !shard.Ready:
		return string(shard.Attached) + " (not ready)"
	}
	return string(shard.Attached)
}

func describeSecondaries(shard api.ShardStatus) string {
	var parts []string
	for _, name := range shard.Secondaries {
		warmth := "away"
		if at := slices.IndexFunc(shard.Locations, func(l api.LocationStatus) bool { return l.Node == name }); at >= 0 {
			warmth = fmt.Sprintf("%d%% warm", shard.Locations[at].Warmth())
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", name, warmth))
	}
	return cmp.Or(strings.Join(parts, ", "), "-")
}
