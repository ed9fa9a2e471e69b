package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
)

func newMigrateCommand() *cobra.Command {
	var to string
	var index int
	cmd := administer("migrate TENANT", "Move a shard to another pageserver while it serves", cobra.MatchAll(cobra.ExactArgs(1), tenantOnly), func(s session, args []string) error {
		if err := s.Submit(s.ctx, api.Request{MigrateShard: &api.MigrateShard{Tenant: args[0], Shard: index, To: nodeName(to)}}); err != nil {
			return err
		}
		var shard api.ShardStatus
		if _, err := s.Await(s.ctx, func(status api.Status) bool {
			if tenant, _ := admin.FindTenant(status, catalog.CleanName(args[0])); index < len(tenant.Shards) {
				shard = tenant.Shards[index]
			}
			return shard.MigratingTo == ""
		}); err != nil {
			return err
		}
		if to != "" && shard.Attached != nodeName(to) {
			return fmt.Errorf("the migration was given up, and shard %d is on %s; `holdfast events` says why", index, shard.Attached)
		}
		return tell(s, shard, "Shard %d is attached on %s (generation %d).", index, shard.Attached, shard.Generation)
	})
	cmd.Flags().IntVar(&index, "shard", 0, "which shard")
	cmd.Flags().StringVar(&to, "to", "", "the node to move to (default: the best other one)")
	return cmd
}

type scrubbed struct {
	Tenant string `json:"tenant"`
	Shard  int    `json:"shard"`
	api.ScrubReport
}

func newScrubCommand() *cobra.Command {
	return administer("scrub [TENANT]", "Check every object in the bucket, and remove those that nothing refers to", cobra.MaximumNArgs(1), func(s session, args []string) error {
		tenants, err := s.tenants(args)
		if err != nil {
			return err
		}
		var results []scrubbed
		for _, tenant := range tenants {
			for index := range tenant.Shards {
				found, failure := s.Scrub(s.ctx, id.Shard{Tenant: tenant.ID, Index: uint16(index), Count: uint16(len(tenant.Shards))})
				if failure != nil {
					return fmt.Errorf("scrub shard %d of %s: %w", index, tenant.Name, failure)
				}
				if results = append(results, scrubbed{tenant.Name, index, found}); len(found.Missing)+len(found.Damaged) > 0 {
					err = errReported
				}
			}
		}
		return cmp.Or(reportEach(s.cmd, results, false, func(out io.Writer, r scrubbed) {
			fmt.Fprintf(out, "%s/%d: %d layers, %s; %d missing, %d damaged, %d removed\n",
				r.Tenant, r.Shard, r.Layers, humanize.IBytes(uint64(r.Bytes)), len(r.Missing), len(r.Damaged), r.Removed)
			for _, object := range slices.Concat(r.Missing, r.Damaged) {
				fmt.Fprintln(out, "  !", object)
			}
		}), err)
	})
}
