package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/node/admin"
)

const atHelp = `a time: 2027-01-02T15:04:05Z, as psql prints a timestamptz, or "10m ago"`

func newBranchCommand() *cobra.Command {
	return group("branch", "Make writable copies of a tenant, at now or at an earlier moment", newBranchCreateCommand(), newBranchListCommand(), newBranchDeleteCommand())
}

func momentOf(cmd *cobra.Command) admin.Moment {
	if !cmd.Flags().Changed("at") {
		return nil
	}
	text, _ := cmd.Flags().GetString("at")
	return func(now time.Time) (time.Time, error) { return parseMoment(text, now) }
}

func newBranchCreateCommand() *cobra.Command {
	var from string
	cmd := administer("create TENANT/NAME", "Make a branch without copying data; clients are held until it has started", cobra.ExactArgs(1), func(s session, args []string) error {
		tenant, name := catalog.SplitName(args[0])
		if !strings.Contains(args[0], "/") {
			return fmt.Errorf("name the branch with its tenant, as in app/%s", tenant)
		}
		branch, err := s.CreateBranch(s.ctx, args[0], strings.TrimPrefix(catalog.CleanName(from), tenant+"/"), momentOf(s.cmd))
		if err != nil {
			return err
		}
		return tell(s, branch, "Made %s/%s as of %s. Connect with: psql \"$(holdfast url %s/%s)\"", tenant, name, describeTime(branch.Forked), tenant, name)
	})
	cmd.Flags().StringVar(&from, "from", catalog.MainBranch, "the branch to start from")
	cmd.Flags().String("at", "", atHelp+" (default: now)")
	return cmd
}

// listedBranch is a branch with its tenant.
type listedBranch struct {
	Tenant string `json:"tenant"`
	api.BranchStatus
}

func newBranchListCommand() *cobra.Command {
	return administer("list [TENANT]", "List branches", cobra.MaximumNArgs(1), func(s session, args []string) error {
		tenants, err := s.tenants(args)
		if err != nil {
			return err
		}
		listed := []listedBranch{}
		var rows []table.Row
		for _, tenant := range tenants {
			for _, b := range tenant.Branches {
				listed = append(listed, listedBranch{tenant.Name, b})
				rows = append(rows, table.Row{tenant.Name + "/" + b.Name, b.State, b.Port, cmp.Or(b.Parent, "-"), describeTime(b.Forked), describeTime(b.RestorableFrom)})
			}
		}
		return report(s.cmd, listed, func(out io.Writer) {
			printTable(out, table.Row{"Branch", "State", "Port", "From", "As of", "Restorable from"}, rows)
		})
	})
}

func newBranchDeleteCommand() *cobra.Command {
	return withYes(administer("delete TENANT/NAME", "Delete a branch", cobra.ExactArgs(1), func(s session, args []string) error {
		_, tenant, branch, err := s.Branch(s.ctx, args[0])
		name := tenant.Name + "/" + branch.Name
		if err == nil && branch.Name != catalog.MainBranch {
			err = confirm(s.cmd, fmt.Sprintf("Delete branch %s for good?", name))
		}
		if err == nil {
			err = s.Submit(s.ctx, api.Request{DeleteBranch: &api.DeleteBranch{Branch: name}})
		}
		if err != nil {
			return err
		}
		return tell(s, map[string]string{"deleted": name}, "Deleted %s.", name)
	}))
}

func newRestoreCommand() *cobra.Command {
	cmd := administer("restore BRANCH --at TIME", "Rewind a branch under the same URL, and keep what it replaces as a branch", cobra.ExactArgs(1), func(s session, args []string) error {
		kept, err := s.Restore(s.ctx, args[0], momentOf(s.cmd))
		if err != nil {
			return err
		}
		restored, err := s.awaitServing(args[0])
		if err != nil {
			return err
		}
		tenant, _ := catalog.SplitName(args[0])
		return tell(s, map[string]api.BranchStatus{"restored": restored, "kept": kept},
			"%s/%s is back at %s. What it replaced is the branch %s/%s.", tenant, restored.Name, describeTime(restored.Forked), tenant, kept.Name)
	})
	cmd.Flags().String("at", "", atHelp)
	_ = cmd.MarkFlagRequired("at") // The flag exists.
	return cmd
}

func newSwitchoverCommand() *cobra.Command {
	var to string
	cmd := administer("switchover BRANCH", "Move a primary by plan, or restart it", cobra.ExactArgs(1), func(s session, args []string) error {
		ctx, cancel := context.WithTimeout(s.ctx, startLimit)
		defer cancel()
		branch, err := s.Switchover(ctx, args[0], nodeName(to))
		if err != nil {
			return err
		}
		return tell(s, branch, "%s serves on %s (term %d).", catalog.CleanName(args[0]), branch.Primary, branch.Term)
	})
	cmd.Flags().StringVar(&to, "to", "", "the node to move to (default: the best other one)")
	return cmd
}
