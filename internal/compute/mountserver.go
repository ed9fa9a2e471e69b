package compute

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/child"
	"holdfast/internal/compute/pagedisk"
	"holdfast/internal/id"
	"holdfast/internal/mount"
	"holdfast/internal/pageclient"
	"holdfast/internal/pki"
	"holdfast/internal/postgres"
	"holdfast/internal/redolog"
	"holdfast/internal/timing"
	"holdfast/internal/volume"
	"holdfast/internal/wire"
)

// MountCommand is the hidden command that must call RunMount.
const MountCommand = "mount-server"

// mountServer is the child process of one term. A commit goes from the kernel through its volume
// and log writer to the safekeepers, and meets no other process on the way.
type mountServer struct {
	node  *child.Channel[mountStatus, mountOrder]
	order atomic.Pointer[mountOrder]
	log   *redolog.Log
	pages *pageclient.Client
	// volume is set once it is open.
	volume             atomic.Pointer[volume.Volume]
	statusDue, headDue chan struct{}

	mu     sync.Mutex
	status mountStatus
}

// RunMount serves one term's volume for the node that started it. It ends only by exiting, which
// aborts the mount: after a failure PostgreSQL must get no answer at all (rule 14).
func RunMount() error {
	// Every change takes the volume's lock anyway, and a second thread would be woken for each hand-off.
	runtime.GOMAXPROCS(1)
	node, _, err := child.Attach[mountStatus, mountOrder](0)
	if err != nil {
		return err
	}
	order, err := node.Receive()
	if err != nil {
		return err
	}
	credentials, err := pki.Parse(order.Credentials)
	if err != nil {
		return err
	}
	s := &mountServer{node: node, statusDue: make(chan struct{}, 1), headDue: make(chan struct{}, 1)}
	s.order.Store(&order)
	s.connect(credentials, order)
	go s.keepReporting(order.Timing)
	go s.keepAnsweringHeads()
	go func() {
		if err := s.serve(order); err != nil {
			s.fail(err)
		}
	}()
	for next := order; err == nil; next, err = node.Receive() {
		s.obey(next)
		_ = credentials.Renew(next.Credentials) // The node has checked them.
	}
	return nil
}

func (s *mountServer) connect(credentials *pki.Credentials, order mountOrder) {
	assigned := order.Assignment
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil)).With("branch", assigned.Name, "term", assigned.Term)
	mesh := wire.NewMesh(wire.Config{Credentials: credentials, Timing: order.Timing, Logger: logger, Resolve: func(node id.Node) (string, bool) {
		address, known := s.order.Load().Addresses[node]
		return address, known
	}})
	var toldAdmitAt, toldUntil timing.Instant
	s.log = redolog.Open(mesh, redolog.LogConfig{
		Log: assigned.Branch.Log(), Term: assigned.Term, Incarnation: id.Incarnation(rand.Uint64()),
		Origin: assigned.Origin, Founders: assigned.Founders, Contacts: assigned.Contacts, Timing: order.Timing,
		Clock: func() timing.Stamp { return s.order.Load().Clock.Stamp(timing.Now()) },
		OnLease: func(admitAt, until timing.Instant) {
			if admitAt != toldAdmitAt || until.Sub(toldUntil) > order.Timing.Heartbeat/2 {
				toldAdmitAt, toldUntil = admitAt, until
				raise(s.statusDue)
			}
		},
	})
	s.pages = pageclient.New(mesh, pageclient.Config{Branch: assigned.Branch, Timing: order.Timing, Logger: logger})
}

func (s *mountServer) obey(order mountOrder) {
	before := s.order.Swap(&order)
	s.pages.SetRoutes(order.Assignment.Pageservers)
	s.log.Reconfigure(order.Assignment.Members)
	s.log.Trim(order.Assignment.Uploaded)
	if v := s.volume.Load(); v != nil {
		v.SetUploaded(order.Assignment.Uploaded)
	}
	if order.Heads > before.Heads {
		raise(s.headDue)
	}
	if order.Release && !before.Release {
		s.log.Release()
		s.update(func(status *mountStatus) { status.Released = true })
	}
}

func (s *mountServer) serve(order mountOrder) error {
	ctx := context.Background()
	start, err := s.log.Ready(ctx)
	if err == nil && order.Assignment.Duty != api.Fence {
		err = s.serveVolume(ctx, order, start)
	}
	if err != nil {
		return err
	}
	s.update(func(status *mountStatus) { status.Ready = true })
	return nil
}

func (s *mountServer) serveVolume(ctx context.Context, order mountOrder, start id.Position) error {
	v, err := volume.Open(ctx, volume.Options{
		Log: s.log, Pages: s.pages, Position: start, CacheBytes: order.CacheBytes, Scratch: postgres.IsScratch, ScratchDir: order.ScratchDir,
	})
	if err != nil {
		return err
	}
	v.SetUploaded(order.Assignment.Uploaded)
	s.volume.Store(v)
	if order.Assignment.PostgresVersion == api.NoPostgres {
		return pagedisk.Serve(relayAddress(order.Host, &order.Assignment), order.Assignment.Password, v, s.fail)
	}
	wait, err := mount.Mount(order.Dir, v, mount.Options{UID: order.Account.UID, GID: order.Account.GID, Direct: postgres.IsWAL, Fatal: s.fail})
	if err == nil {
		go func() {
			wait()
			s.fail(errors.New("its volume was unmounted"))
		}()
	}
	return err
}

func (s *mountServer) keepAnsweringHeads() {
	for range s.headDue {
		heads := s.order.Load().Heads
		end := s.log.Status().End
		if err := s.log.Publish(end); err != nil {
			s.fail(err)
		}
		s.update(func(status *mountStatus) { status.Heads, status.Head = heads, end })
	}
}

func (s *mountServer) update(apply func(*mountStatus)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply(&s.status)
	raise(s.statusDue)
}

func (s *mountServer) keepReporting(settings timing.Settings) {
	for quiet := time.NewTimer(settings.Heartbeat); ; quiet.Reset(2 * settings.Heartbeat) {
		select {
		case <-s.statusDue:
		case <-quiet.C:
		case <-s.log.Done():
			s.fail(s.log.Err())
		}
		s.mu.Lock()
		status := s.status
		s.mu.Unlock()
		status.WriterStatus, status.Stalls = s.log.Status(), s.pages.Stalls()
		_ = s.node.Send(status) // If the node is gone, Receive says so too.
	}
}

func (s *mountServer) fail(cause error) {
	_ = s.node.Send(mountStatus{Failure: cause.Error()}) // The node sees the exit in any case.
	os.Exit(1)
}
