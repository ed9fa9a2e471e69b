package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/id"
	"holdfast/internal/layer"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/redolog"
	"holdfast/internal/simnet"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// pageserver models the pageserver role around the real ledger. Its layers are empty objects: what
// matters here is which exist, and which stretch of log they stand for.
type pageserver struct {
	*node
	self      *simnet.Process
	follower  *redolog.Follower
	locations []*location
}

// location is one shard, in one mode under one generation.
type location struct {
	api.ShardAssignment
	on     *pageserver
	ledger *ledger.Ledger
	// branches is empty until an index is loaded.
	branches []*branch
	upload   api.Upload
	// busy says that it waits for the bucket.
	busy, over, swept bool
	workAt            timing.Instant
}

type branch struct {
	ledger.Branch
	ingested id.Position
	caughtUp bool
	sources  []id.Node
	ticket   redolog.Ticket
}

func newPageserver(n *node) *pageserver {
	p := &pageserver{node: n}
	_, p.self = simnet.Spawn(n.host, wire.Pageserver, func(env wire.Env, _ timing.Instant) *pageserver {
		p.follower = redolog.NewFollower(env, n.timing)
		return p
	})
	return p
}

func (l *location) serves() bool { return l.Mode == api.Attached || l.Mode == api.Outgoing }

func (p *pageserver) location(shard id.Shard) *location {
	if at := slices.IndexFunc(p.locations, func(l *location) bool { return l.Shard == shard }); at >= 0 {
		return p.locations[at]
	}
	return nil
}

func (p *pageserver) Assign(assignment api.PageserverAssignment) {
	var kept []*location
	for _, assigned := range assignment.Shards {
		l := p.location(assigned.Shard)
		if l == nil || l.Generation != assigned.Generation || assigned.Mode == api.Secondary {
			l = &location{on: p}
			p.oracle.attaching(p.node, assigned)
		}
		l.ShardAssignment = assigned
		l.follow()
		kept = append(kept, l)
	}
	for _, l := range p.locations {
		if l.over = !slices.Contains(kept, l); l.over {
			for _, b := range l.branches {
				p.follower.Cancel(b.ticket)
			}
		}
	}
	p.locations = kept
	p.self.Wake()
}

func (p *pageserver) Report() (report api.PageserverReport) {
	for _, l := range p.locations {
		behind := slices.ContainsFunc(l.branches, func(b *branch) bool { return !b.caughtUp && len(b.sources) > 0 })
		report.Shards = append(report.Shards, api.ShardReport{
			Shard: l.Shard, Mode: l.Mode, Generation: l.Generation, Upload: l.upload, Ready: !l.serves() || l.ledger != nil && !behind,
		})
	}
	return report
}

func (p *pageserver) Step(now timing.Instant, from wire.Addr, message wire.Message) {
	read, isRead := message.(*api.PageRead)
	if !isRead {
		p.follower.Step(now, from, message)
		return
	}
	reply := &api.PageReply{Number: read.Number, Outcome: api.PagesUnavailable}
	if l := p.location(read.Shard); l != nil && l.serves() {
		if b := l.branch(read.Branch); b == nil {
			reply.Outcome = api.PagesBusy
		} else if reply.Outcome, reply.Ingested = api.PagesBehind, b.ingested; b.ingested >= read.Written {
			reply.Outcome = api.PagesServed
		}
	}
	p.self.Send(from, reply)
}

func (p *pageserver) Tick(now timing.Instant) timing.Instant {
	next := timing.Never
	for _, l := range p.locations {
		if l.busy || !l.serves() {
			continue
		}
		if now >= l.workAt {
			l.workAt = now.Add(p.Between(p.timing.Heartbeat, 8*p.timing.Heartbeat))
			l.work()
		}
		next = min(next, l.workAt)
	}
	return min(next, p.follower.Tick(now))
}

func (l *location) branch(number id.Branch) *branch {
	if at := slices.IndexFunc(l.branches, func(b *branch) bool { return b.ID == number }); at >= 0 {
		return l.branches[at]
	}
	return nil
}

// follow makes the branches those of the assignment.
func (l *location) follow() {
	if l.ledger == nil {
		return
	}
	var kept []*branch
	for _, source := range l.Branches {
		b := l.branch(source.Branch)
		if b == nil {
			b, l.workAt = &branch{ID: source.Branch, Parent: source.Parent, Origin: source.Origin, ingested: source.Origin}, 0
		}
		if kept = append(kept, b); !slices.Equal(b.sources, source.Safekeepers) {
			b.sources = source.Safekeepers
			l.ingest(b)
		}
	}
	for _, b := range l.branches {
		if !slices.Contains(kept, b) {
			l.on.follower.Cancel(b.ticket)
		}
	}
	l.branches = kept
}

func (l *location) ingest(b *branch) {
	l.on.follower.Cancel(b.ticket)
	request := redolog.Request{Log: b.ID.Log(), From: b.ingested, Shard: l.Shard, Sources: b.sources, NoWait: !b.caughtUp}
	b.ticket = l.on.follower.Fetch(request, func(_ timing.Instant, batch redolog.Batch) {
		if b.ingested < batch.Floor && batch.Next == b.ingested {
			l.on.oracle.foundTrimmed(l, b)
			return
		}
		if b.ingested = batch.Next; !b.caughtUp && batch.Next >= batch.Commit {
			b.caughtUp = true
			l.on.poke()
		}
		l.ingest(b)
	})
}

// inBucket makes requests away from the machine, one after another, and then calls done unless one failed.
func (l *location) inBucket(done func(), requests ...func(context.Context, bucket.Bucket) error) {
	if l.busy = len(requests) > 0; !l.busy {
		done()
		return
	}
	var err error
	l.on.self.Offload(func() { err = requests[0](context.Background(), l.on.bucket) }, func(now timing.Instant) {
		if l.busy = false; err != nil {
			l.workAt = now.Add(l.on.timing.Tst)
		} else if !l.over {
			l.inBucket(done, requests[1:]...)
		}
	})
}

func (l *location) work() {
	if l.ledger == nil {
		l.load()
	} else if l.Mode == api.Attached {
		l.publish()
	}
}

func (l *location) load() {
	var index *ledger.Index
	shard, generation, validated := l.Shard, l.Generation, l.Validated
	l.inBucket(func() {
		if index.Name.Compare(validated) > 0 {
			l.on.count("an attachment started from an index that was never validated")
		}
		for _, stored := range index.Branches {
			l.branches = append(l.branches, &branch{Branch: stored, ingested: stored.End()})
		}
		l.ledger, l.workAt = ledger.New(index, generation), 0
		l.follow()
	}, func(ctx context.Context, b bucket.Bucket) (err error) {
		index, err = ledger.Load(ctx, b, shard, generation, validated)
		return err
	})
}

// publish deletes what it may, makes a run of what is new, sometimes merges all runs, and stores an index.
func (l *location) publish() {
	var requests []func(context.Context, bucket.Bucket) error
	for _, key := range l.ledger.Deletable(l.Validated) {
		requests = append(requests, func(ctx context.Context, b bucket.Bucket) error { return b.Delete(ctx, key) })
	}
	if !l.swept && l.Validated.Generation == l.Generation {
		l.swept, requests = true, append(requests, l.sweep)
	}
	var next []ledger.Branch
	for _, b := range l.branches {
		stored := b.Branch
		if merge := len(b.Runs) > 0 && l.on.Chance(0.5); merge || b.ingested > b.End() {
			run := layer.Run{Start: b.End(), End: b.ingested, Layers: []layer.Info{{Name: l.ledger.NameLayer()}}}
			if merge {
				run.Start, stored.Runs = b.Origin, nil
			}
			key, content := ledger.LayerKey(l.Shard, run.Layers[0].Name), fmt.Append(nil, l.on.unique())
			stored.Runs, requests = append(slices.Clip(stored.Runs), run), append(requests, func(ctx context.Context, b bucket.Bucket) error { return b.Put(ctx, key, content) })
		}
		next = append(next, stored)
	}
	l.inBucket(func() { l.store(next) }, requests...)
}

func (l *location) store(next []ledger.Branch) {
	for _, stored := range next {
		if b := l.branch(stored.ID); b != nil {
			b.Branch = stored
		}
	}
	var upload api.Upload
	index := l.ledger.Next(next, nil)
	l.inBucket(func() {
		if l.upload = upload; l.on.oracle.catalog.Shard(l.Shard).Generation > l.Generation {
			l.on.count("a replaced attachment stored an index")
		}
		l.on.poke()
	}, func(ctx context.Context, b bucket.Bucket) (err error) {
		upload, err = ledger.Store(ctx, b, index)
		return err
	})
}

func (l *location) sweep(ctx context.Context, b bucket.Bucket) error {
	index, err := ledger.Read(ctx, b, l.Shard, l.Validated)
	if err != nil {
		return err
	}
	leftovers, err := ledger.Leftovers(ctx, b, index)
	for _, object := range leftovers {
		err = cmp.Or(err, b.Delete(ctx, object.Key))
	}
	return err
}
