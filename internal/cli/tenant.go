package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

func newTenantCommand() *cobra.Command {
	return group("tenant", "Create, configure, import, export and delete PostgreSQL clusters",
		newTenantCreateCommand(), newTenantListCommand(), newTenantDeleteCommand(), newTenantSetCommand(), newImportCommand(), newExportCommand())
}

// tenantShape holds the flags that a new tenant takes, whether it is created or imported.
type tenantShape struct {
	shards, safekeepers int
	retention           *time.Duration
}

func (t *tenantShape) addFlags(cmd *cobra.Command) {
	cmd.Flags().IntVar(&t.shards, "shards", 1, "number of parts over which its pages are striped")
	cmd.Flags().IntVar(&t.safekeepers, "safekeepers", 0, "1, 3, 5 or 7 copies of each log (default: as many as there are voters)")
	cmd.Flags().Var(timingFlag{&t.retention}, "retention", "how much history to keep (default 7d)")
}

func (t *tenantShape) request(name string) (api.CreateTenant, error) {
	request := api.CreateTenant{Name: name, Shards: t.shards, Safekeepers: t.safekeepers}
	if t.retention != nil {
		request.Retention = *t.retention
	}
	if t.shards < 1 {
		return request, fmt.Errorf("a tenant has at least one shard, not %d", t.shards)
	}
	return request, nil
}

func newTenantCreateCommand() *cobra.Command {
	var shape tenantShape
	var version int
	cmd := administer("create NAME", "Make a tenant, and wait until it serves", cobra.ExactArgs(1), func(s session, args []string) error {
		request, err := shape.request(args[0])
		if request.PostgresVersion = version; err == nil && version < 0 {
			err = fmt.Errorf("%d is not a version of PostgreSQL", version)
		}
		if err == nil {
			err = s.awaitController()
		}
		if err == nil {
			err = s.CreateTenant(s.ctx, request)
		}
		if err != nil {
			return err
		}
		return s.tellServing(args[0])
	})
	shape.addFlags(cmd)
	cmd.Flags().IntVar(&version, "postgres", 0, "major version of PostgreSQL (default: the newest that most nodes have)")
	return cmd
}

// awaitController lets a cluster that has only just started gather its nodes.
func (s session) awaitController() error {
	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	_, err := s.Await(ctx, func(status api.Status) bool {
		return status.Controller != "" && !slices.ContainsFunc(status.Nodes, func(n api.NodeStatus) bool { return n.State == api.WarmingUp })
	})
	return err
}

func (s session) tellServing(name string) error {
	branch, err := s.awaitServing(name)
	if err != nil {
		return err
	}
	name = catalog.CleanName(name)
	return tell(s, branch, "%s serves on %s. Connect with: psql \"$(holdfast url %s)\"", name, branch.Primary, name)
}

func newTenantListCommand() *cobra.Command {
	return administer("list", "List the tenants", cobra.NoArgs, func(s session, _ []string) error {
		status, err := s.Status(s.ctx)
		if err != nil {
			return err
		}
		return report(s.cmd, status.Tenants, func(out io.Writer) {
			var rows []table.Row
			for _, tenant := range status.Tenants {
				rows = append(rows, table.Row{tenant.Name, tenant.PostgresVersion, len(tenant.Shards), tenant.Safekeepers, len(tenant.Branches), describeSpan(tenant.Retention)})
			}
			printTable(out, table.Row{"Tenant", "PostgreSQL", "Shards", "Safekeepers", "Branches", "Retention"}, rows)
		})
	})
}

func describeSpan(span time.Duration) string {
	text, _ := node.Duration(span).MarshalText()
	return string(text)
}

// tenantOnly refuses a branch's name where that could be taken to limit a command to the branch.
func tenantOnly(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name a tenant")
	}
	return catalog.CheckName("tenant", catalog.CleanName(args[0]))
}

func newTenantDeleteCommand() *cobra.Command {
	return withYes(administer("delete NAME", "Delete a tenant with all its history", cobra.MatchAll(cobra.ExactArgs(1), tenantOnly), func(s session, args []string) error {
		_, tenant, _, err := s.Branch(s.ctx, args[0])
		if err == nil && len(tenant.Branches) == 1 {
			err = confirm(s.cmd, fmt.Sprintf("Delete tenant %s and all its history for good?", tenant.Name))
		} else if err == nil {
			err = fmt.Errorf("tenant %s still has %s; delete those first", tenant.Name, english.Plural(len(tenant.Branches)-1, "other branch", "other branches"))
		}
		if err == nil {
			err = s.Submit(s.ctx, api.Request{DeleteTenant: &api.DeleteTenant{Name: tenant.Name}})
		}
		if err != nil {
			return err
		}
		return tell(s, map[string]string{"deleted": tenant.Name}, "Deleted %s.", tenant.Name)
	}))
}

func newTenantSetCommand() *cobra.Command {
	cmd := administer("set NAME [KEY=VALUE]...", "Change a tenant's settings, or show them", tenantOnly, func(s session, args []string) error {
		change, err := parseSettings(args[0], args[1:])
		if err == nil && len(args) > 1 {
			err = s.SetTenant(s.ctx, change)
		}
		if err != nil {
			return err
		}
		_, tenant, _, err := s.Branch(s.ctx, args[0])
		if err == nil && len(args) > 1 {
			tenant, err = s.awaitSettings(tenant)
		}
		if err != nil {
			return err
		}
		return report(s.cmd, tenant, func(out io.Writer) { printSettings(out, tenant) })
	})
	cmd.Long = `Change a tenant's settings. A key is one of PostgreSQL's parameters, or:

  retention     how much history to keep, such as 36h or 14d
  safekeepers   1, 3, 5 or 7
  access        rules parted by semicolons, each "[host|hostssl] DATABASES USERS ADDRESS [METHOD]"

An empty value resets a parameter; '' sets it to the empty string. Setting or resetting
one also undoes an earlier ALTER SYSTEM of it.`
	cmd.Example = `  holdfast tenant set app work_mem=64MB retention=14d
  holdfast tenant set app access='shop web 10.1.0.0/16; all,replication postgres 10.9.0.7'
  holdfast tenant set app shared_preload_libraries=`
	return cmd
}

func parseSettings(tenant string, pairs []string) (api.SetTenant, error) {
	change := api.SetTenant{Name: tenant}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value); !found {
			return change, fmt.Errorf("%.80q is not KEY=VALUE", pair)
		}
		var err error
		switch key {
		case "retention":
			change.Retention, err = timing.ParseSpan(value)
		case "safekeepers":
			if change.Safekeepers, _ = strconv.Atoi(value); change.Safekeepers < 1 {
				err = fmt.Errorf("%.20q is not 1, 3, 5 or 7", value)
			}
		case "access":
			change.Access = new([]api.AccessRule)
			*change.Access, err = api.ParseAccess(value)
		default:
			change.Parameters = append(change.Parameters, api.Parameter{Name: key, Value: postgres.Unquote(value), Reset: value == ""})
		}
		if err != nil {
			return change, fmt.Errorf("%s: %w", key, err)
		}
	}
	return change, nil
}

// awaitSettings gives the branches that serve a moment to reload.
func (s session) awaitSettings(tenant api.TenantStatus) (api.TenantStatus, error) {
	ctx, cancel := context.WithTimeout(s.ctx, 15*time.Second)
	defer cancel()
	_, _ = s.Await(ctx, func(status api.Status) bool { // Those that have not reloaded are listed.
		tenant, _ = admin.FindTenant(status, tenant.Name)
		return !slices.ContainsFunc(tenant.Branches, func(b api.BranchStatus) bool { return b.Serving && b.Applied < tenant.Settings.Version })
	})
	return tenant, s.ctx.Err()
}

func printSettings(out io.Writer, tenant api.TenantStatus) {
	rows := []table.Row{{"retention", describeSpan(tenant.Retention)}, {"safekeepers", tenant.Safekeepers}}
	for _, rule := range tenant.Settings.Access {
		rows = append(rows, table.Row{"access", rule})
	}
	for _, parameter := range tenant.Settings.Parameters {
		if !parameter.Reset {
			rows = append(rows, table.Row{parameter.Name, printable(parameter.Value)})
		}
	}
	printTable(out, table.Row{"Setting", "Value"}, rows)
	for _, branch := range tenant.Branches {
		if name := tenant.Name + "/" + branch.Name; len(branch.PendingRestart) > 0 {
			fmt.Fprintf(out, "%s needs a restart for %s: holdfast switchover %s\n", name, strings.Join(branch.PendingRestart, ", "), name)
		} else if branch.Applied < tenant.Settings.Version {
			fmt.Fprintf(out, "%s (%s) has yet to take these settings up\n", name, branch.State)
		}
	}
}
