package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/bucket"
	"holdfast/internal/devcluster"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/node/charter"
	"holdfast/internal/node/clusterdir"
	"holdfast/internal/timing"
)

const nodeSyntax = "NAME=HOST[:PORT][@ZONE]"

// parseNode reads nodeSyntax.
func parseNode(text string, port uint16) (id.Node, node.Config, error) {
	name, rest, named := strings.Cut(strings.TrimSpace(text), "=")
	address, zone, _ := strings.Cut(rest, "@")
	if !named || address == "" {
		return "", node.Config{}, fmt.Errorf("%.80q is not %s, as in db1=10.0.0.1", text, nodeSyntax)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(int(port)))
	}
	return nodeName(name), node.Config{Address: address, Zone: zone}, nil
}

// founding holds the flags of the two commands that make a cluster.
type founding struct {
	bucket, timing, postgresBin string
	port                        uint16
}

func (f *founding) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.bucket, "bucket", "", "s3://bucket/prefix, or a directory that every node shares")
	cmd.Flags().Uint16Var(&f.port, "port", devcluster.DefaultPort, "the nodes' port; branches take those above it")
	cmd.Flags().StringVar(&f.timing, "timing", "", "time-outs: "+strings.Join(timing.PresetNames(), ", "))
	cmd.Flags().StringVar(&f.postgresBin, "pg-bin", "", "directory of PostgreSQL's programs on the nodes, if not a usual one")
	_ = cmd.MarkFlagRequired("bucket") // The flag exists.
	addJSONFlag(cmd)
}

// founded is what making a cluster reports.
type founded struct {
	Cluster  string              `json:"cluster"`
	Bundles  map[id.Node]string  `json:"bundles"`
	Branches []charter.Recovered `json:"branches,omitempty"`
}

func (f *founding) found(cmd *cobra.Command, specs []string, claim func(context.Context, bucket.Bucket, charter.Marker) error) (founded, error) {
	if chosenDir(cmd) == "" {
		return founded{}, errors.New("name a new directory for the cluster's keys with --cluster")
	}
	nodes, addresses, highestPort := clusterdir.Nodes{}, map[string]bool{}, f.port
	for _, spec := range specs {
		name, config, err := parseNode(spec, f.port)
		if _, taken := nodes[name]; err == nil && (taken || addresses[config.Host()]) {
			err = fmt.Errorf("%s: each node needs a name and a host of its own", spec)
		}
		if err != nil {
			return founded{}, err
		}
		config.Bucket, config.Timing, config.PostgresBin = absolute(f.bucket), f.timing, f.postgresBin
		nodes[name], addresses[config.Host()], highestPort = config, true, max(highestPort, config.Port())
	}
	dir, err := clusterDir(cmd)
	if err == nil {
		err = dir.Prepare()
	}
	if err == nil {
		err = dir.Create(cmd.Context(), nodes, highestPort+1, claim)
	}
	result := founded{Cluster: string(dir), Bundles: map[id.Node]string{}}
	for name := range nodes {
		result.Bundles[name] = dir.NodeDir(name)
	}
	return result, err
}

func (f founded) print(out io.Writer) {
	for _, branch := range f.Branches {
		switch {
		case branch.Importing:
			fmt.Fprintf(out, "%s does not come back: it was being imported. Its objects stay in the bucket.\n", branch.Branch)
		case branch.Time.IsZero():
			fmt.Fprintf(out, "%s comes back empty: none of it had reached the bucket.\n", branch.Branch)
		default:
			fmt.Fprintf(out, "%s comes back as of %s.\n", branch.Branch, admin.FormatTime(branch.Time))
		}
	}
	fmt.Fprintf(out, "The cluster's keys are in %s; keep it safe.\nCopy each bundle to /etc/holdfast on its host, and start `holdfast node run` there:\n", f.Cluster)
	for _, name := range slices.Sorted(maps.Keys(f.Bundles)) {
		fmt.Fprintf(out, "  %s  %s\n", name, f.Bundles[name])
	}
}

func newInitCommand() *cobra.Command {
	var f founding
	cmd := &cobra.Command{
		Use: "init --cluster DIR --bucket URL " + nodeSyntax + "...", Short: "Make a cluster's authority, node bundles and admin credentials", Args: cobra.MinimumNArgs(1),
		Example: "  holdfast init --cluster prod --bucket s3://acme/holdfast db1=10.0.0.1 db2=10.0.0.2 db3=10.0.0.3",
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := f.found(cmd, args, charter.Claim)
			if err != nil {
				return err
			}
			return report(cmd, result, result.print)
		},
	}
	f.addFlags(cmd)
	return cmd
}

func newRecoverCommand() *cobra.Command {
	var f founding
	cmd := withYes(&cobra.Command{
		Use: "recover --cluster DIR --bucket URL " + nodeSyntax + "...", Short: "Make a new cluster from the bucket of one that is lost", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var branches []charter.Recovered
			result, err := f.found(cmd, args, func(ctx context.Context, b bucket.Bucket, marker charter.Marker) (err error) {
				if err = confirm(cmd, fmt.Sprintf("Take %v over? Its old cluster can never start again, and commits that only that has are lost.", b)); err == nil {
					branches, err = charter.Recover(ctx, b, marker)
				}
				return err
			})
			if result.Branches = branches; err != nil {
				return err
			}
			return report(cmd, result, result.print)
		},
	})
	f.addFlags(cmd)
	return cmd
}
