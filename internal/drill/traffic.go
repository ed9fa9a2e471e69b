package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"holdfast/internal/drill/check"
	"holdfast/internal/drill/probe"
	"holdfast/internal/timing"
)

// Traffic is checked work that goes on through faults.
type Traffic struct {
	*probe.Probe
	stop    context.CancelFunc
	clients sync.WaitGroup
	// final has the checks that apply to this kind of traffic.
	final []namedCheck
	// Target is nil for traffic of bare pages.
	Target *probe.Postgres

	mu      sync.Mutex
	history []check.Operation
	values  int64
}

// Verdict is the outcome of one check.
type Verdict struct {
	Check string `json:"check"`
	// Covered counts what it judged.
	Covered   int    `json:"covered"`
	Violation string `json:"violation,omitempty"`
}

type namedCheck struct {
	name string
	run  func(context.Context) (covered int, err error)
}

const (
	registerCount = 4
	// clientLimit is long enough to get an answer from a primary that has just woken up.
	clientLimit = 3 * time.Second
)

// registerSession is one connection to a few registers.
type registerSession interface {
	read(ctx context.Context, register int) (int64, error)
	write(ctx context.Context, register int, value int64) error
	io.Closer
}

func ignore(error) {}

func startTraffic(target probe.Target, connect func(context.Context, int) (registerSession, error)) (*Traffic, context.Context) {
	ctx, stop := context.WithCancel(context.Background())
	t := &Traffic{Probe: probe.Start(target), stop: stop}
	for client := range 3 {
		// One client at each host only reads: a write would block it at a deposed primary.
		for _, writes := range []bool{false, true} {
			t.clients.Go(func() {
				probe.Repeat(ctx, client, clientLimit, connect, func(ctx context.Context, s registerSession) error { return t.useRegister(ctx, s, writes) }, ignore)
			})
		}
	}
	t.final = []namedCheck{{"acknowledged commits are present", func(ctx context.Context) (int, error) {
		lost, err := t.Lost(ctx)
		if len(lost) > 0 {
			err = fmt.Errorf("%d are lost; the first was acknowledged at %v", len(lost), lost[0].Acknowledged)
		}
		return len(t.Ledger()), err
	}}, {"registers are linearizable", func(context.Context) (int, error) { return len(t.history), check.Linearizable(t.history) }}}
	return t, ctx
}

func (t *Traffic) useRegister(ctx context.Context, session registerSession, writes bool) (err error) {
	timing.Sleep(ctx, 10*time.Millisecond)
	operation := check.Operation{Register: rand.IntN(registerCount), Write: writes, Begun: time.Now()}
	if writes {
		operation.Value = t.nextValue()
		err = session.write(ctx, operation.Register, operation.Value)
	} else if operation.Value, err = session.read(ctx, operation.Register); err != nil {
		return err
	}
	if err == nil {
		operation.Ended = time.Now()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.history = append(t.history, operation)
	return err
}

func (t *Traffic) nextValue() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.values++
	return t.values
}

// Stop ends the traffic.
func (t *Traffic) Stop() {
	t.Probe.Stop()
	t.stop()
	t.clients.Wait()
}

// Check stops the traffic and judges it. A check that had nothing to judge fails.
func (t *Traffic) Check(ctx context.Context) (verdicts []Verdict) {
	t.Stop()
	for _, c := range t.final {
		covered, err := c.run(ctx)
		if err == nil && covered == 0 {
			err = errors.New("there was nothing to check")
		}
		verdict := Verdict{Check: c.name, Covered: covered}
		if err != nil {
			verdict.Violation = err.Error()
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}
