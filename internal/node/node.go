// Package node turns a configuration file into a running member of a cluster: it joins, starts the
// roles and the agent that steers them, and serves the admin API.
//
// A directory serves one process at a time, and one node of one cluster for good. A node that
// cannot read the cluster's marker in the bucket does not join.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/compute"
	"holdfast/internal/controller"
	"holdfast/internal/controller/agent"
	"holdfast/internal/disk"
	"holdfast/internal/endpoint"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
	"holdfast/internal/node/charter"
	"holdfast/internal/node/dirlock"
	"holdfast/internal/nowait"
	"holdfast/internal/pageserver"
	"holdfast/internal/pki"
	"holdfast/internal/safekeeper"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Run runs the node of a resolved configuration until ctx ends.
func Run(ctx context.Context, config Config, machine Machine, logger *slog.Logger) error {
	n := &node{machine: machine, config: config, logger: logger, changed: make(chan struct{}, 1), skeletons: make(chan skeleton, 1)}
	defer n.stop()
	nowait.PrepareToBlock()
	for _, step := range []func(context.Context) error{
		n.prepare, n.startMesh, n.startSafekeeper, n.join, n.startPageserver, n.startCompute, n.startAgent,
	} {
		if err := step(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("start the node at %s: %w", config.Address, err)
		}
	}
	logger.Info("running", "node", n.name, "address", config.Address)
	<-ctx.Done()
	logger.Info("handing work over")
	n.handOver()
	logger.Info("stopping")
	return nil
}

// maxHandOver bounds a planned stop. What is left after it fails over as usual.
const maxHandOver = 30 * time.Second

// handOver has the controller move the node's work away, while clients turn to the other endpoints.
func (n *node) handOver() {
	ctx, cancel := context.WithTimeout(context.Background(), maxHandOver)
	defer cancel()
	n.runner.Do(func(a *agent.Agent, _ timing.Instant) { a.Stop() })
	if n.endpoint != nil {
		n.endpoint.Drain(ctx)
	}
	for done := false; !done && ctx.Err() == nil; {
		// Also lets nodes that were told to stop together learn that of each other.
		time.Sleep(n.settings.Heartbeat)
		n.runner.Do(func(a *agent.Agent, now timing.Instant) { done = a.HandedOver(now) })
	}
}

type node struct {
	config  Config
	machine Machine
	logger  *slog.Logger

	name        id.Node
	settings    timing.Settings
	credentials *pki.Credentials
	bucket      bucket.Bucket
	joiner      joiner
	membership  membership
	addresses   *addressBook
	clock       atomic.Pointer[clockReading]
	copyIsStale atomic.Bool
	mesh        *wire.Mesh
	// server is what PostgreSQL shows its clients.
	server *pki.Credentials
	// The roles that the node lacks are nil.
	pageserver *pageserver.Pageserver
	compute    *compute.Compute
	endpoint   *endpoint.Endpoint
	// clients counts the endpoint's connections.
	clients atomic.Int64
	// agent collects the roles as they start.
	agent  agent.Config
	runner *wire.Runner[*agent.Agent]
	// changed says that a role has something to report.
	changed   chan struct{}
	skeletons chan skeleton
	// undo has a way to stop each thing that has started.
	undo []func()
}

// clockReading is the agent's latest word on the cluster clock.
type clockReading struct {
	offset  timing.Offset
	trusted bool
}

func (n *node) stop() {
	for _, undo := range slices.Backward(n.undo) {
		undo()
	}
}

func (n *node) onStop(undo func()) { n.undo = append(n.undo, undo) }

// background runs work until the node stops.
func (n *node) background(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	n.onStop(func() { cancel(); running.Wait() })
}

// offer leaves the newest value in a channel of one. It has one caller at a time.
func offer[Value any](latest chan Value, value Value) {
	select {
	case <-latest:
	default:
	}
	latest <- value
}

func (n *node) onChange() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

func (n *node) roleLogger(role api.Role) *slog.Logger { return n.logger.With("role", role) }

// prepare takes the directory and checks that the node belongs to the cluster.
func (n *node) prepare(ctx context.Context) (err error) {
	if n.settings, err = n.config.Settings(); err != nil {
		return err
	}
	if n.credentials, err = pki.Load(n.config.Credentials); err != nil {
		return err
	}
	who := n.credentials.Identity()
	if who.Role != pki.NodeRole {
		return fmt.Errorf("%s holds credentials for the role %q; a node needs its own, from `holdfast node add`", n.config.Credentials, who.Role)
	}
	n.name = id.Node(who.Name)

	if err := os.MkdirAll(n.config.Dir, 0o700); err != nil {
		return err
	}
	if n.config, err = n.config.sized(); err != nil {
		return err
	}
	lock, err := dirlock.Acquire(n.config.Dir)
	if errors.Is(err, dirlock.ErrHeld) {
		return fmt.Errorf("%w; is the node already running?", err)
	} else if err != nil {
		return err
	}
	n.onStop(func() { _ = lock.Close() })

	if n.bucket, err = bucket.Open(ctx, n.config.Bucket); err != nil {
		return err
	}
	n.bucket = n.machine.Bucket(n.bucket)
	n.joiner = joiner{node: n.name, cluster: charter.FingerprintOf(n.credentials), dir: n.config.Dir, bucket: n.bucket, logger: n.logger}
	n.membership, err = n.joiner.admit(ctx)
	// Until the voters are heard, the system clock is the best guess, but nothing is collected by it.
	n.clock.Store(&clockReading{offset: timing.Offset(n.machine.Now().UnixNano() - int64(timing.Now()))})
	return err
}

func (n *node) startMesh(context.Context) error {
	listener, err := n.machine.Listen(n.config.bindAddress())
	if err != nil {
		return err
	}
	n.addresses = openAddressBook(n.config.Dir, overlay(n.config.Peers, map[id.Node]string{n.name: n.config.Address}))
	n.background(func(ctx context.Context) { n.addresses.keepSaved(ctx, n.logger) })

	n.mesh = wire.NewMesh(wire.Config{Credentials: n.credentials, Resolve: n.addresses.resolve, Timing: n.settings, Logger: n.logger})
	n.mesh.Serve(listener)
	n.onStop(n.mesh.Close)
	return nil
}

func (n *node) startSafekeeper(context.Context) error {
	if !n.config.Has(api.SafekeeperRole) {
		return nil
	}
	path := n.config.RoleDir(api.SafekeeperRole)
	dir, err := disk.OpenDir(path)
	if err != nil {
		return err
	}
	role, err := safekeeper.Start(n.mesh, safekeeper.Options{
		Dir: n.machine.Disk(dir), Timing: n.settings, Logger: n.roleLogger(api.SafekeeperRole), Relaying: func() bool { return n.clients.Load() > 0 },
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	n.agent.Safekeeper, n.agent.Identity.Disk = role, role.Disk()
	n.onStop(role.Close)
	return nil
}

func (n *node) join(ctx context.Context) error {
	return n.joiner.learnFounders(ctx, &n.membership, n.agent.Identity.Disk)
}

func (n *node) startPageserver(context.Context) error {
	if !n.config.Has(api.PageserverRole) {
		return nil
	}
	role, err := pageserver.Start(n.mesh, pageserver.Options{
		Dir: n.config.RoleDir(api.PageserverRole), Bucket: n.bucket, WriteFile: n.machine.WriteFile,
		DiskBytes: int64(n.config.PageserverDisk), MemoryBytes: int64(n.config.PageserverMemory),
		Clock: func() (timing.Stamp, bool) {
			reading := n.clock.Load()
			return reading.offset.Stamp(timing.Now()), reading.trusted
		},
		UploadEvery: time.Duration(n.config.UploadEvery), OnChange: n.onChange, Timing: n.settings, Logger: n.roleLogger(api.PageserverRole),
	})
	if err != nil {
		return err
	}
	n.agent.Pageserver, n.pageserver = role, role
	n.onStop(role.Close)
	return nil
}

// startCompute starts the endpoint too, which is a compute's only door.
func (n *node) startCompute(context.Context) (err error) {
	var gate endpoint.Gate
	if n.config.Has(api.ComputeRole) {
		if n.server, err = pki.Load(n.config.PostgresCredentials); err != nil {
			return err
		}
		n.compute, err = compute.Start(compute.Options{
			Dir: n.config.RoleDir(api.ComputeRole), Host: n.config.bindHost(), PostgresBin: n.config.PostgresBin,
			CacheBytes: int64(n.config.ComputeCache), SharedBuffersBytes: int64(n.config.SharedBuffers),
			Credentials: n.credentials, Server: n.server, Addresses: n.addresses.all, Clock: func() timing.Offset { return n.clock.Load().offset },
			OnChange: n.onChange, Timing: n.settings, Logger: n.roleLogger(api.ComputeRole),
		})
		if err != nil {
			return err
		}
		n.agent.Compute, gate = n.compute, n.compute
		n.onStop(n.compute.Close)
	}
	if n.config.Has(api.EndpointRole) {
		n.endpoint = endpoint.Start(n.mesh, endpoint.Options{Host: n.config.bindHost(), Gate: gate, Clients: &n.clients, Timing: n.settings, Logger: n.roleLogger(api.EndpointRole)})
		n.agent.Endpoint, n.agent.Identity.EndpointHost = n.endpoint, n.config.Host()
		n.onStop(n.endpoint.Close)
	}
	return nil
}

// startAgent starts the admin API too, which the agent answers.
func (n *node) startAgent(context.Context) error {
	config := n.agent
	config.Config = controller.Config{
		Self: n.name, Founders: n.membership.Founders, Contacts: slices.Sorted(maps.Keys(n.addresses.all())),
		BasePort: n.membership.Marker.BasePort, Seed: n.membership.Seed, Timing: n.settings,
		Grace: cmp.Or(time.Duration(n.config.ReplaceAfter), 120*n.settings.OfflineAfter), SnapshotBytes: 1 << 20,
		Random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), Logger: n.logger,
	}
	identity := &config.Identity
	identity.Incarnation, identity.PID = id.Incarnation(rand.Uint64()), os.Getpid()
	identity.Address, identity.Zone, identity.Weight = n.config.Address, n.config.Zone, int(n.config.Weight)
	identity.Roles = slices.DeleteFunc(allRoles(), func(role api.Role) bool { return !n.config.Has(role) })
	config.SystemClock = func() timing.Stamp { return timing.StampOf(n.machine.Now()) }
	config.OnClock = func(offset timing.Offset, trusted bool) { n.clock.Store(&clockReading{offset, trusted}) }
	config.OnCatalog, config.Alerts = n.noteCatalog, n.alerts
	n.runner = wire.Run(n.mesh, wire.Agent, agent.Messages, func(env wire.Env) *agent.Agent { return agent.New(env, config, timing.Now()) })
	n.onStop(n.runner.Close)
	n.background(n.keepPoking)
	n.background(n.keepCatalogCopied)
	n.background(n.keepCredentialsFresh)
	n.onStop(admin.Serve(n.mesh.Streams(admin.Protocol, pki.AdminRole, pki.MonitorRole), service{n}, n.metrics(), n.logger))
	return nil
}
