// Package cli is the holdfast command. Its commands parse, call and print; the work is elsewhere.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/compute"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/devcluster"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
	"holdfast/internal/node/clusterdir"
	"holdfast/internal/postgres"
)

// errReported ends a command that has already said what is wrong.
var errReported = errors.New("reported")

// Main runs the command line and returns the exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends a command that is slow to clean up.
	context.AfterFunc(ctx, stop)
	err := newRootCommand().ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "holdfast: interrupted")
	case !errors.Is(err, errReported):
		fmt.Fprintln(os.Stderr, "holdfast:", err)
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "holdfast", Short: "Keep PostgreSQL serving through the loss of any machine",
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	root.PersistentFlags().String("cluster", "", "directory that dev, init or recover made (default: $HOLDFAST_CLUSTER, or dev's)")
	root.AddCommand(
		newDevCommand(), newStatusCommand(), newEventsCommand(), newURLCommand(), newLogsCommand(), newDashboardCommand(),
		newTenantCommand(), newBranchCommand(), newRestoreCommand(), newSwitchoverCommand(), newMigrateCommand(), newScrubCommand(),
		newInitCommand(), newRecoverCommand(), newDoctorCommand(), newNodeCommand(), newTimingCommand(), newDrillCommand(),
		hidden(compute.MountCommand, compute.RunMount), hidden(postgres.SupervisorCommand, postgres.RunSupervisor),
	)
	return root
}

// version is the package's, which the Makefile sets.
var version = "unknown"

// hidden is a command that a node runs as a child of its own.
func hidden(name string, run func() error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, RunE: func(*cobra.Command, []string) error { return run() }}
}

// group is a command that only holds others, and refuses a word that is none of them.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// chosenDir returns the cluster's directory if the user has named one.
func chosenDir(cmd *cobra.Command) string {
	dir, _ := cmd.Flags().GetString("cluster")
	return cmp.Or(dir, os.Getenv("HOLDFAST_CLUSTER"))
}

func clusterDir(cmd *cobra.Command) (clusterdir.Dir, error) {
	dir, err := chosenDir(cmd), error(nil)
	if dir == "" {
		dir, err = devcluster.DefaultDir()
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	return clusterdir.Dir(dir), err
}

// session is a command's access to the cluster.
type session struct {
	*admin.Client
	cmd *cobra.Command
	ctx context.Context
	dir clusterdir.Dir
}

// administer returns a command that talks to a running cluster.
func administer(use, short string, args cobra.PositionalArgs, run func(s session, args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		dir, err := clusterDir(cmd)
		if err != nil {
			return err
		}
		client, err := dir.Client()
		if errors.Is(err, clusterdir.ErrNoCluster) {
			return fmt.Errorf("%w; start one with `holdfast dev`, or name its directory with --cluster", err)
		} else if err != nil {
			return err
		}
		defer client.Close()
		return run(session{client, cmd, cmd.Context(), dir}, args)
	}}
	addJSONFlag(cmd)
	return cmd
}

// tenants returns the tenant that a command's optional argument names, or else all.
func (s session) tenants(args []string) ([]api.TenantStatus, error) {
	if len(args) > 0 {
		_, tenant, _, err := s.Branch(s.ctx, args[0])
		return []api.TenantStatus{tenant}, err
	}
	status, err := s.Status(s.ctx)
	return status.Tenants, err
}

// startLimit is how long a command waits for a PostgreSQL to start. The start itself goes on.
const startLimit = 2 * time.Minute

func (s session) awaitServing(name string) (api.BranchStatus, error) {
	ctx, cancel := context.WithTimeoutCause(s.ctx, startLimit, fmt.Errorf("%s does not serve yet; `holdfast status` follows it", name))
	defer cancel()
	return s.AwaitServing(ctx, name, 0)
}

// tell reports one outcome: as JSON, or as a line.
func tell[T any](s session, value T, format string, args ...any) error {
	return report(s.cmd, value, func(out io.Writer) { fmt.Fprintf(out, format+"\n", args...) })
}

// confirm asks before something is destroyed, unless the command was given --yes.
func confirm(cmd *cobra.Command, question string) error {
	if yes, _ := cmd.Flags().GetBool("yes"); yes {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed; in a script, pass --yes")
}

func withYes(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask")
	return cmd
}

func nodeName(typed string) id.Node { return id.Node(catalog.CleanName(typed)) }
