package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/drill/faulty"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
)

const defaultConfig = "/etc/holdfast/node.toml"

func newNodeCommand() *cobra.Command {
	return group("node", "Run, add, drain, fill and remove nodes", newNodeRunCommand(), newNodeAddCommand(), newNodeRemoveCommand(), newNodeRenewCommand(),
		newPolicyCommand("drain", "Move a node's shards, primaries and leadership away, then pause it", api.Draining),
		newPolicyCommand("fill", "Give a node its share of the work again", api.Filling),
		newPolicyCommand("pause", "Let a node keep its work, but give it no more", api.Paused))
}

// readNodeConfig reads a file, which the environment overrides, which flags override.
func readNodeConfig(cmd *cobra.Command, path string) (node.Config, error) {
	config, err := node.ReadConfig(path)
	if err != nil {
		return config, err
	}
	config = config.Resolved(filepath.Dir(absolute(path)))
	for _, key := range node.Keys() {
		source := "HOLDFAST_" + strings.ToUpper(key)
		value := os.Getenv(source)
		if flag := cmd.Flags().Lookup(strings.ReplaceAll(key, "_", "-")); flag != nil && flag.Changed {
			source, value = "--"+flag.Name, flag.Value.String()
		}
		if value != "" {
			if err := config.Set(key, value); err != nil {
				return config, fmt.Errorf("%s: %w", source, err)
			}
		}
	}
	return config.Resolved(absolute(".")), config.Check()
}

func newNodeRunCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{Use: "run", Short: "Run a node until SIGTERM, which hands its work over first", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		config, err := readNodeConfig(cmd, path)
		if err != nil {
			return err
		}
		return node.Run(cmd.Context(), config, faulty.Machine(), slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: config.LogLevel})))
	}}
	cmd.Flags().StringVar(&path, "config", defaultConfig, "the node's configuration file")
	for _, key := range node.Keys() {
		cmd.Flags().String(strings.ReplaceAll(key, "_", "-"), "", fmt.Sprintf("overrides %s, as does $HOLDFAST_%s", key, strings.ToUpper(key)))
	}
	return cmd
}

func newNodeAddCommand() *cobra.Command {
	var roles string
	cmd := administer("add "+nodeSyntax, "Announce a new node, and make its bundle", cobra.ExactArgs(1), func(s session, args []string) error {
		nodes, err := s.dir.Nodes()
		if err != nil {
			return err
		}
		name, config, err := parseNode(args[0], nodes[nodes.Names()[0]].Port())
		if err == nil && roles != "" {
			err = config.Set("roles", roles)
		}
		if err == nil {
			err = s.dir.AddNode(s.ctx, s.Client, name, config)
		}
		if err != nil {
			return err
		}
		return tell(s, map[string]string{"bundle": s.dir.NodeDir(name)},
			"Copy %s to /etc/holdfast on %s, and start `holdfast node run` there.\nFor verify-full through it, also copy each other node's new postgres.pem to that node.",
			s.dir.NodeDir(name), config.Host())
	})
	cmd.Flags().StringVar(&roles, "roles", "", "some of controller,safekeeper,pageserver,compute,endpoint (default: all)")
	return cmd
}

func newNodeRenewCommand() *cobra.Command {
	return administer("renew", "Issue every certificate again", cobra.NoArgs, func(s session, _ []string) error {
		if err := s.dir.Renew(); err != nil {
			return err
		}
		return tell(s, map[string]string{"cluster": string(s.dir)}, "Copy each bundle's node.pem and postgres.pem to its node, which takes them up while it runs.")
	})
}

func newPolicyCommand(verb, short string, policy api.Policy) *cobra.Command {
	return administer(verb+" NODE", short, cobra.ExactArgs(1), func(s session, args []string) error {
		name := nodeName(args[0])
		if err := s.Submit(s.ctx, api.Request{SetPolicy: &api.SetPolicy{Name: name, Policy: policy}}); err != nil {
			return err
		}
		node, err := s.followPolicy(name)
		if err != nil {
			return err
		}
		return tell(s, node, "Node %s has %s and %s, and is %s.", name,
			english.Plural(node.Primaries, "primary", "primaries"), english.Plural(node.Attached, "attached shard", ""), node.Policy)
	})
}

func newNodeRemoveCommand() *cobra.Command {
	return administer("remove NODE", "Move everything off a node, its copies of logs too, and forget it", cobra.ExactArgs(1), func(s session, args []string) error {
		name := nodeName(args[0])
		if err := s.Submit(s.ctx, api.Request{RemoveNode: &api.RemoveNode{Name: name}}); err != nil {
			// After an interrupted command the cluster has forgotten the node, but the directory has not.
			refusal, refused := errors.AsType[*api.Refusal](err)
			if _, unlisted := os.Stat(s.dir.ConfigPath(name)); unlisted != nil || !refused || refusal.Code != api.NotFound {
				return err
			}
		}
		node, err := s.followPolicy(name)
		if err == nil && node.Name != "" {
			err = fmt.Errorf("node %s was given another policy meanwhile: %s", name, node.Policy)
		}
		if err == nil {
			err = s.dir.Forget(name)
		}
		if err != nil {
			return err
		}
		return tell(s, map[string]id.Node{"removed": name}, "Node %s is removed. Stop it; its data is no longer needed.", name)
	})
}

// followPolicy shows a node's progress until its policy has run its course. Interrupting that stops only the showing.
func (s session) followPolicy(name id.Node) (node api.NodeStatus, err error) {
	bar := newProgress(s.cmd, string(name), false)
	defer bar.finish()
	_, err = s.Await(s.ctx, func(status api.Status) bool {
		if node, _ = admin.FindNode(status, name); node.Progress != nil {
			bar.show(string(node.Policy), int64(node.Progress.Done), int64(node.Progress.Total))
		}
		return status.Controller != "" && node.Progress == nil
	})
	return node, err
}
