package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/compute"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/dashboard"
	"holdfast/internal/devcluster"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/node/clusterdir"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

type devOptions struct {
	dir, timing, bucket, postgresBin string
	port                             uint16
	split                            bool
}

func newDevCommand() *cobra.Command {
	var options devOptions
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a three-node cluster on this machine, in the foreground", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	flags := cmd.Flags()
	cmd.PersistentFlags().StringVar(&options.dir, "dir", "", "where the cluster keeps its data (default: as --cluster)")
	flags.Uint16Var(&options.port, "port", devcluster.DefaultPort, "the nodes' port; branches take those above it")
	flags.BoolVar(&options.split, "split", false, "give pageservers and computes nodes of their own")
	flags.StringVar(&options.timing, "timing", "", "time-outs: "+strings.Join(timing.PresetNames(), ", "))
	flags.StringVar(&options.bucket, "bucket", "", "s3://bucket/prefix or a directory (default: within --dir)")
	flags.StringVar(&options.postgresBin, "pg-bin", os.Getenv("HOLDFAST_PG_BIN"), "directory of PostgreSQL's programs")
	for _, action := range []struct {
		name  devcluster.Action
		short string
	}{
		{devcluster.Kill, "Kill a node and all its processes"}, {devcluster.Freeze, "Stop a node as if its machine hung"},
		{devcluster.Thaw, "Let a frozen node go on"}, {devcluster.Start, "Start a node that is not running"},
	} {
		cmd.AddCommand(&cobra.Command{Use: string(action.name) + " NODE", Short: action.short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := options.directory(cmd)
			if err != nil {
				return err
			}
			return devcluster.Send(string(dir), devcluster.Order{Action: action.name, Node: nodeName(args[0])})
		}})
	}
	return cmd
}

func (o *devOptions) directory(cmd *cobra.Command) (clusterdir.Dir, error) {
	if o.dir == "" {
		return clusterDir(cmd)
	}
	dir, err := filepath.Abs(o.dir)
	return clusterdir.Dir(dir), err
}

// absolute resolves a path, or a bucket that is one, which the nodes will read from elsewhere.
func absolute(path string) string {
	if resolved, err := filepath.Abs(path); err == nil && path != "" && !strings.Contains(path, "://") {
		return resolved
	}
	return path
}

// checkShape refuses a cluster of other hosts, and the flags that only a new cluster can follow if
// this one is otherwise.
func (o *devOptions) checkShape(cmd *cobra.Command, dir clusterdir.Dir, nodes clusterdir.Nodes) error {
	first := nodes.Names()[0]
	config := nodes[first].Resolved(dir.NodeDir(first))
	if !net.ParseIP(config.Host()).IsLoopback() {
		return fmt.Errorf("the cluster in %s runs at %s, which is no loopback address; choose another --dir", dir, config.Host())
	}
	for flag, same := range map[string]bool{
		"port":   config.Port() == o.port,
		"split":  (len(config.Roles) > 0) == o.split,
		"bucket": config.Bucket == absolute(o.bucket),
	} {
		if cmd.Flags().Changed(flag) && !same {
			return fmt.Errorf("the cluster in %s was made with another --%s; leave that out, or choose another --dir", dir, flag)
		}
	}
	return nil
}

func (o *devOptions) run(cmd *cobra.Command) error {
	dir, err := o.directory(cmd)
	if err != nil {
		return err
	}
	postgresBin := absolute(o.postgresBin)
	existing, _ := dir.Nodes()
	if len(existing) > 0 {
		postgresBin = cmp.Or(postgresBin, existing[existing.Names()[0]].PostgresBin)
		err = o.checkShape(cmd, dir, existing)
	}
	installations, lack := compute.Check(postgresBin)
	if lack != nil {
		lack = fmt.Errorf("%w\n`holdfast drill --storage-only` needs neither FUSE nor PostgreSQL", lack)
	}
	if err = cmp.Or(err, lack); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	console := &console{out: cmd.OutOrStdout()}
	var started atomic.Bool
	options := devcluster.Options{
		Dir: string(dir), Port: o.port, Bucket: absolute(o.bucket),
		Configure: func(_ id.Node, config *node.Config) {
			config.Timing, config.PostgresBin = cmp.Or(o.timing, config.Timing), cmp.Or(postgresBin, config.PostgresBin)
		},
		OnExit: func(name id.Node, cause error) {
			if !started.Load() {
				fail(cause)
				return
			}
			console.note(time.Now(), fmt.Sprintf("%v; `holdfast dev start %s` starts it again", cause, name))
		},
	}
	if o.split {
		options.Nodes = devcluster.Split()
	}
	cluster, err := devcluster.Open(ctx, options)
	if err != nil {
		return err
	}
	err = runDev(ctx, cluster, console, installations[0], func() { started.Store(true) })
	if cmd.Context().Err() != nil {
		err = nil
		console.note(time.Now(), "stopping; the data stays in "+string(dir))
	}
	return errors.Join(err, cluster.Close())
}

// firstStartMark is made once the tenant app exists, so that deleting that tenant is for good.
const firstStartMark = "initialized"

func runDev(ctx context.Context, cluster *devcluster.Cluster, console *console, installation postgres.Installation, started func()) error {
	if err := cluster.StartAll(); err != nil {
		return err
	}
	status, err := cluster.AwaitNodes(ctx)
	if err != nil {
		return err
	}
	started()
	dir := cluster.Dir()
	client, err := dir.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	mark := filepath.Join(string(dir), firstStartMark)
	_, hasApp := admin.FindTenant(status, "app")
	if _, err := os.Stat(mark); err != nil && !hasApp {
		if err := client.CreateTenant(ctx, api.CreateTenant{Name: "app"}); err != nil {
			return err
		}
		hasApp = true
	}
	link, stop, err := dashboard.Serve("127.0.0.1:0", client)
	if err = cmp.Or(err, os.WriteFile(mark, nil, 0o600)); err != nil {
		return err
	}
	defer stop()
	console.printf("Holdfast runs %s in %s.\n\n", catalog.JoinNodes(cluster.Names()), dir)
	if hasApp {
		if err := greet(ctx, client, console, installation); err != nil {
			return err
		}
	}
	prefix := "holdfast"
	if usual, _ := devcluster.DefaultDir(); usual != string(dir) {
		prefix += " --cluster " + shellQuote(string(dir))
	}
	console.printf("  dashboard  %s\n  status     %s status\n  break it   %s dev kill %s\n\nCtrl-C stops it.\n", link, prefix, prefix, cluster.Names()[1])

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	past, _ := client.Events(ctx, 0)
	watching.Go(func() {
		followEvents(ctx, client, lastSequence(past), func(event api.Event) { console.note(event.Time, describeEvent(event)) })
	})
	return cluster.TakeOrders(ctx, func(order devcluster.Order) { console.note(time.Now(), fmt.Sprintf("%s %s", order.Action, order.Node)) })
}

// greet prints how to reach the tenant app, once that serves or has had its time.
func greet(ctx context.Context, client *admin.Client, console *console, installation postgres.Installation) error {
	starting, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := client.AwaitServing(starting, "app", 0); err != nil && ctx.Err() == nil {
		console.printf("  app does not serve yet: %v\n", err)
	}
	url, err := client.URL(ctx, "app", admin.URLOptions{})
	psql := "psql"
	if _, missing := exec.LookPath(psql); missing != nil {
		psql = shellQuote(installation.Program(psql))
	}
	if err == nil {
		console.printf("  %s %s\n\n", psql, shellQuote(url))
	}
	return err
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// console lets several goroutines print whole lines.
type console struct {
	mu  sync.Mutex
	out io.Writer
}

func (c *console) printf(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintf(c.out, format, args...)
}

func (c *console) note(at time.Time, text string) {
	c.printf("%s  %s\n", at.Local().Format("15:04:05.000"), text)
}
