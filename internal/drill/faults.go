package drill

import (
	"cmp"
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/api"
	"holdfast/internal/drill/faulty"
	"holdfast/internal/drill/rig"
	"holdfast/internal/id"
	"holdfast/internal/node/admin"
	"holdfast/internal/timing"
)

// fault is one kind of thing that is done to a healthy cluster. It undoes itself.
type fault struct {
	name string
	// target is the role whose node it strikes; without one, the seed picks.
	target                    string
	needsNamespaces, needsSQL bool
	inject                    func(*strike) error
}

// strike is one fault in progress.
type strike struct {
	*drill
	ctx  context.Context
	node id.Node
}

// faults begins with those that a short drill should show.
var faults = []fault{
	{name: "kill", target: "primary", inject: (*strike).kill},
	{name: "freeze", target: "primary", inject: (*strike).freeze},
	{name: "kill", target: "pageserver", inject: (*strike).kill},
	{name: "kill", target: "controller", inject: (*strike).kill},
	{name: "switch over from", target: "primary", inject: (*strike).switchOver},
	{name: "cut off", target: "primary", needsNamespaces: true, inject: (*strike).isolate},
	{name: "kill all, starting with", inject: (*strike).killAll},
	{name: "hang the disk of", inject: (*strike).hangDisk},
	{name: "wipe", inject: (*strike).wipe},
	{name: "branch and restore, killing", needsSQL: true, inject: (*strike).branchAndRestore},
	{name: "kill, and its successor in recovery:", target: "primary", inject: (*strike).killTwice},
	{name: "fill the disk of", inject: (*strike).fillDisk},
	{name: "step the clock of, and kill the controller:", inject: (*strike).stepClock},
	{name: "take the bucket away, and kill", inject: (*strike).loseBucket},
	{name: "cut one direction of a link of", needsNamespaces: true, inject: (*strike).cutOneWay},
	{name: "cut off", needsNamespaces: true, inject: (*strike).isolate},
	{name: "migrate a shard, killing", inject: (*strike).migrate},
	{name: "freeze", inject: (*strike).freeze},
	{name: "kill", inject: (*strike).kill},
}

// last lets a fault last until commits have resumed without its end, and a little longer.
func (s *strike) last() error {
	timing.Sleep(s.ctx, 2*s.timing.Heartbeat)
	if err := s.awaitCommit(s.ctx); err != nil {
		return err
	}
	s.pause(2*s.timing.OfflineAfter, 3*s.timing.OfflineAfter)
	return s.awaitCommit(s.ctx)
}

func (s *strike) pause(least, most time.Duration) {
	timing.Sleep(s.ctx, least+time.Duration(s.random.Int64N(int64(most-least))))
}

// steps runs each step until one fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func on(action func(id.Node) error, node id.Node) func() error {
	return func() error { return action(node) }
}

// kill also loses what the node had written but not flushed.
func (s *strike) kill() error { return steps(on(s.Kill, s.node), s.last, on(s.Start, s.node)) }

func (s *strike) freeze() error { return steps(on(s.Freeze, s.node), s.last, on(s.Thaw, s.node)) }

func (s *strike) isolate() error { return steps(on(s.Isolate, s.node), s.last, s.Network.Heal) }

func (s *strike) wipe() error {
	return steps(on(s.Kill, s.node), func() error { return s.Wipe(s.node) }, s.last, on(s.Start, s.node))
}

func (s *strike) cutOneWay() error {
	others := s.Others(s.node)
	return cmp.Or(s.Cut(s.node, others[s.random.IntN(len(others))]), steps(s.last, s.Network.Heal))
}

func (s *strike) hangDisk() error {
	if err := s.SetFaults(faulty.Faults{DiskHangs: true}, s.node); err != nil {
		return err
	}
	_, err := s.Await(s.ctx, func(status api.Status) bool { node, _ := admin.FindNode(status, s.node); return len(node.Faults) > 0 })
	return cmp.Or(err, s.last(), s.SetFaults(faulty.Faults{}, s.node))
}

// fillDisk lasts until the pageserver has had to write. The safekeeper may live on its reserve.
func (s *strike) fillDisk() error {
	return cmp.Or(s.SetFaults(faulty.Faults{DiskFull: true}, s.node), s.last(), s.last(), s.SetFaults(faulty.Faults{}, s.node))
}

func (s *strike) switchOver() error {
	_, err := s.Admin().Switchover(s.ctx, rig.Tenant, "")
	return err
}

func (s *strike) killAll() error {
	s.KillAll()
	for _, node := range append([]id.Node{s.node}, s.Others(s.node)...) {
		if err := s.Start(node); err != nil {
			return err
		}
		s.pause(0, s.timing.OfflineAfter)
	}
	return nil
}

func (s *strike) killTwice() error {
	if err := s.Kill(s.node); err != nil {
		return err
	}
	status, err := s.Await(s.ctx, func(status api.Status) bool { return rig.RolesOf(status).Primary != s.node })
	if err != nil {
		return err
	}
	s.pause(0, s.timing.OfflineAfter)
	successor := rig.RolesOf(status).Primary
	return steps(on(s.Kill, successor), on(s.Start, s.node), s.last, on(s.Start, successor))
}

func (s *strike) stepClock() error {
	stepped := s.node
	if err := s.SetFaults(faulty.Faults{ClockAhead: time.Duration(1-2*s.random.IntN(2)) * time.Hour}, stepped); err != nil {
		return err
	}
	status, err := s.Await(s.ctx, func(status api.Status) bool { return len(status.Alerts) > 0 && status.Controller != "" })
	s.node = status.Controller
	return cmp.Or(err, s.kill(), s.SetFaults(faulty.Faults{}, stepped))
}

// loseBucket does not wait for commits meanwhile: a new attachment has to read its index.
func (s *strike) loseBucket() error {
	return steps(
		func() error { return s.SetFaults(faulty.Faults{BucketDown: true}) }, s.last, on(s.Kill, s.node),
		func() error { s.pause(0, 2*s.timing.OfflineAfter); return s.SetFaults(faulty.Faults{}) }, s.last, on(s.Start, s.node))
}

func (s *strike) migrate() error {
	request := api.Request{MigrateShard: &api.MigrateShard{Tenant: rig.Tenant, Shard: s.random.IntN(s.options.Shards)}}
	// The controller may just have begun to move that shard itself.
	if err := s.Admin().Submit(s.ctx, request); err != nil && !strings.Contains(err.Error(), "already moving") {
		return err
	}
	s.pause(0, s.timing.Heartbeat)
	return s.kill()
}

// branchAndRestore makes a branch and rewinds it while a node is killed. Each time it must have
// every commit acknowledged before its moment, and none begun after.
func (s *strike) branchAndRestore() error {
	const name = rig.Tenant + "/drill"
	var killing errgroup.Group
	earlier, delay := time.Now(), time.Duration(s.random.Int64N(int64(2*s.timing.OfflineAfter)))
	s.pause(s.timing.Heartbeat, 2*s.timing.Heartbeat)
	later := time.Now()
	killing.Go(func() error { timing.Sleep(s.ctx, delay); return s.Kill(s.node) })
	_, err := s.Admin().CreateBranch(s.ctx, name, "main", func(time.Time) (time.Time, error) { return later, nil })
	if err == nil {
		err = s.traffic.CheckMoment(s.ctx, s.Admin(), name, later)
	}
	var kept api.BranchStatus
	if err == nil {
		kept, err = s.Admin().Restore(s.ctx, name, func(time.Time) (time.Time, error) { return earlier, nil })
	}
	if err == nil {
		err = s.traffic.CheckMoment(s.ctx, s.Admin(), name, earlier)
	}
	if err = cmp.Or(killing.Wait(), err); err != nil {
		return err
	}
	for _, branch := range []string{rig.Tenant + "/" + kept.Name, name} {
		err = cmp.Or(err, s.Admin().Submit(s.ctx, api.Request{DeleteBranch: &api.DeleteBranch{Branch: branch}}))
	}
	return cmp.Or(err, s.Start(s.node))
}
