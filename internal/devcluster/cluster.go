// Package devcluster runs a cluster of real processes on this machine, and does to its nodes what
// can happen to a machine. It serves `holdfast dev`, the tests, the drill and the benchmarks.
//
// One process at a time owns a cluster's directory. It is the parent of every node, and they die
// with it; what a killed owner leaves behind, the next one clears away. A fault takes a node's
// whole process tree.
package devcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"holdfast/internal/api"
	"holdfast/internal/id"
	"holdfast/internal/node"
	"holdfast/internal/node/admin"
	"holdfast/internal/node/charter"
	"holdfast/internal/node/clusterdir"
	"holdfast/internal/node/dirlock"
)

// Options say where a cluster is and how to run it.
type Options struct {
	Dir string

	// Nodes, Port and Bucket shape a new cluster. They default to three identical nodes,
	// DefaultPort, and a directory within Dir. Branches take the ports above Port.
	Nodes  []NodeSpec
	Port   uint16
	Bucket string

	// Configure may change a node's configuration, when it is made and at every Open.
	Configure func(name id.Node, config *node.Config)
	// Executable is the holdfast program. It defaults to the running one.
	Executable string
	// Env is added to the nodes' environment.
	Env []string
	// Launcher returns a command that a node's own is appended to, such as "ip netns exec NAME".
	// It must replace itself with the node.
	Launcher func(name id.Node) []string
	// OnExit hears of a node that ends without being told to. It must not call the cluster.
	OnExit func(name id.Node, cause error)
}

// Cluster is an open cluster. Its methods may be called from any goroutine.
type Cluster struct {
	options Options
	dir     clusterdir.Dir
	lock    io.Closer

	mu       sync.Mutex
	machines map[id.Node]*machine
	client   *admin.Client
}

// Open takes the cluster in a directory, and makes it if there is none. No node runs yet.
func Open(ctx context.Context, options Options) (*Cluster, error) {
	path, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	if options.Executable == "" {
		if options.Executable, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	if options.Configure == nil {
		options.Configure = func(id.Node, *node.Config) {}
	}
	c := &Cluster{options: options, dir: clusterdir.Dir(path), machines: map[id.Node]*machine{}}
	if err := c.dir.Prepare(); err != nil {
		return nil, err
	}
	if c.lock, err = dirlock.Acquire(path); err != nil {
		return nil, err
	}
	if _, err = c.dir.Nodes(); errors.Is(err, clusterdir.ErrNoCluster) {
		err = c.create(ctx)
	} else if err == nil {
		err = c.reconfigure()
	}
	if err == nil {
		err = c.refresh()
	}
	if err == nil {
		err = c.each((*machine).clear)
	}
	if err != nil {
		return nil, errors.Join(err, c.lock.Close())
	}
	return c, nil
}

func (c *Cluster) create(ctx context.Context) error {
	specs := c.options.Nodes
	if specs == nil {
		specs = Identical(3)
	}
	port := cmp.Or(c.options.Port, DefaultPort)
	nodes := clusterdir.Nodes{}
	for i, spec := range specs {
		if spec.Host == "" {
			spec.Host = loopback(i + 1)
			// A cluster keeps its ports for good, so a taken one must be found now.
			if err := checkFree(spec.Host, port, 3); err != nil {
				return fmt.Errorf("%w; choose other ports with --port", err)
			}
		}
		config := node.Config{Address: hostPort(spec.Host, port), Roles: spec.Roles, Bucket: cmp.Or(c.options.Bucket, "../../bucket")}
		c.options.Configure(spec.Name, &config)
		nodes[spec.Name] = config
	}
	return c.dir.Create(ctx, nodes, port+1, charter.Claim)
}

func (c *Cluster) reconfigure() error {
	nodes, err := c.dir.Nodes()
	if err != nil {
		return err
	}
	for name, before := range nodes {
		config := before
		c.options.Configure(name, &config)
		// An untouched file keeps its owner's comments.
		if reflect.DeepEqual(config, before) {
			continue
		}
		if err := config.Check(); err != nil {
			return err
		}
		if err := node.WriteConfig(c.dir.ConfigPath(name), config); err != nil {
			return err
		}
	}
	return nil
}

// refresh takes in the nodes that were added to the directory.
func (c *Cluster) refresh() error {
	nodes, err := c.dir.Nodes()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := len(c.machines)
	for name, config := range nodes {
		if c.machines[name] == nil {
			c.machines[name] = &machine{name: name, cluster: c, config: config.Resolved(c.dir.NodeDir(name))}
		}
	}
	if len(c.machines) == known {
		return nil
	}
	client, err := c.dir.Client()
	if err != nil {
		return err
	}
	if c.client != nil {
		c.client.Close()
	}
	c.client = client
	return nil
}

// Dir returns the cluster's directory.
func (c *Cluster) Dir() clusterdir.Dir { return c.dir }

// Admin returns a client for the nodes that the cluster has now.
func (c *Cluster) Admin() *admin.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.client
}

// Names returns the nodes' names in order.
func (c *Cluster) Names() []id.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.machines))
}

// Config returns a node's configuration, with absolute paths.
func (c *Cluster) Config(name id.Node) (config node.Config, err error) {
	err = c.with(name, func(m *machine) error { config = m.config; return nil })
	return config, err
}

// LogPath returns the file that a node's output goes to.
func (c *Cluster) LogPath(name id.Node) string { return filepath.Join(c.dir.NodeDir(name), "node.log") }

// Start starts a node, which may have been added to the directory since Open.
func (c *Cluster) Start(name id.Node) error {
	if err := c.refresh(); err != nil {
		return err
	}
	return c.with(name, (*machine).start)
}

// StartAll starts every node that is not running.
func (c *Cluster) StartAll() error {
	return c.each(func(m *machine) error {
		if m.running() {
			return nil
		}
		return m.start()
	})
}

// Kill ends a node as a power cut would. Its dead mounts stay until its next start.
func (c *Cluster) Kill(name id.Node) error { return c.with(name, (*machine).kill) }

// Freeze stops a node as if its machine hung: connections stay open, and nothing answers.
func (c *Cluster) Freeze(name id.Node) error { return c.with(name, (*machine).freeze) }

// Thaw lets a frozen node go on.
func (c *Cluster) Thaw(name id.Node) error { return c.with(name, (*machine).thaw) }

// Stop shuts a node down, if it runs, and leaves no process or mount of it.
func (c *Cluster) Stop(name id.Node) error { return c.with(name, (*machine).stop) }

// Wipe deletes what the given roles of a stopped node keep on disk, or without roles all its data.
func (c *Cluster) Wipe(name id.Node, roles ...api.Role) error {
	return c.with(name, func(m *machine) error { return m.wipe(roles) })
}

// Close stops every node and releases the directory. The data stays.
func (c *Cluster) Close() error {
	err := c.each((*machine).stop)
	c.Admin().Close()
	return errors.Join(err, c.lock.Close())
}

// AwaitNodes waits until there is a controller, and it knows every node of the directory as active.
func (c *Cluster) AwaitNodes(ctx context.Context) (api.Status, error) {
	nodes, err := c.dir.Nodes()
	if err != nil {
		return api.Status{}, err
	}
	return c.Admin().Await(ctx, func(status api.Status) bool {
		return status.Controller != "" && !slices.ContainsFunc(nodes.Names(), func(name id.Node) bool {
			found, _ := admin.FindNode(status, name)
			return found.State != api.Active || !found.Answered
		})
	})
}

// with runs an action while it has a machine to itself.
func (c *Cluster) with(name id.Node, action func(*machine) error) error {
	c.mu.Lock()
	m := c.machines[name]
	c.mu.Unlock()
	if m == nil {
		return fmt.Errorf("no node %q; the cluster has %v", name, c.Names())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return action(m)
}

// each runs an action on all machines at once.
func (c *Cluster) each(action func(*machine) error) error {
	names := c.Names()
	errs := make([]error, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() { errs[i] = c.with(name, action) })
	}
	group.Wait()
	return errors.Join(errs...)
}
