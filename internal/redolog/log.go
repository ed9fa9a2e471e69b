package redolog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/id"
	"holdfast/internal/timing"
	"holdfast/internal/wire"
)

// Window is how many uncommitted bytes a Log holds before Append waits.
const Window = 32 << 20

var (
	// ErrFenced means that another writer has taken the log over.
	ErrFenced = errors.New("fenced")
	// ErrClosed means that the Log was closed.
	ErrClosed = errors.New("log closed")
)

// LogConfig is what Open needs.
type LogConfig struct {
	WriterConfig
	// Clock reads the cluster clock.
	Clock func() timing.Stamp
	// OnLease, if set, is told each change of the span in which reads may be answered, before any
	// flush that the same acknowledgement completes returns. It must not block.
	OnLease func(admitAt, until timing.Instant)
}

// Log is a Writer on the real network, for goroutines that wait. Its methods fail only once it is
// fenced or closed; without a majority they wait.
type Log struct {
	runner *wire.Runner[*waitingWriter]
	clock  func() timing.Stamp
	ended  context.Context
	end    context.CancelCauseFunc
}

// waitingWriter wakes the goroutines that wait for a writer's progress.
type waitingWriter struct {
	*Writer
	waiters []waiter
	onLease func(admitAt, until timing.Instant)
	told    [2]timing.Instant
	end     context.CancelCauseFunc
}

type waiter struct {
	commit id.Position
	wake   chan struct{}
}

func (w *waitingWriter) Tick(now timing.Instant) timing.Instant {
	next := w.Writer.Tick(now)
	w.tellLease()
	if w.phase == Fenced {
		w.end(fmt.Errorf("%w: term %d of log %d gave way to term %d", ErrFenced, w.config.Term, w.config.Log, w.fencedBy))
	}
	w.waiters = slices.DeleteFunc(w.waiters, func(waiting waiter) bool {
		if !w.reached(waiting.commit) {
			return false
		}
		close(waiting.wake)
		return true
	})
	return next
}

func (w *waitingWriter) tellLease() {
	if admitAt, until := w.lease(); w.onLease != nil && w.told != [2]timing.Instant{admitAt, until} {
		w.told = [2]timing.Instant{admitAt, until}
		w.onLease(admitAt, until)
	}
}

func (w *waitingWriter) reached(commit id.Position) bool {
	return w.phase == Writing && w.commit >= commit
}

// waitFor returns a channel that closes when commit is reached, or nil if it has been.
func (w *waitingWriter) waitFor(commit id.Position) chan struct{} {
	if w.reached(commit) {
		return nil
	}
	wake := make(chan struct{})
	w.waiters = append(w.waiters, waiter{commit, wake})
	return wake
}

// Open starts taking a log over.
func Open(mesh *wire.Mesh, config LogConfig) *Log {
	l := &Log{clock: config.Clock}
	config.Time = config.Clock()
	l.ended, l.end = context.WithCancelCause(context.Background())
	service := wire.Service(fmt.Sprintf("writer-%d-%d-%x", config.Log, config.Term, config.Incarnation))
	l.runner = wire.Run(mesh, service, Messages, func(env wire.Env) *waitingWriter {
		return &waitingWriter{Writer: NewWriter(env, config.WriterConfig, timing.Now()), onLease: config.OnLease, end: l.end}
	})
	return l
}

// Ready waits until the takeover is done, and returns the end of the start-working record.
func (l *Log) Ready(ctx context.Context) (id.Position, error) {
	if err := l.await(ctx, func(w *waitingWriter) chan struct{} { return w.waitFor(0) }); err != nil {
		return 0, err
	}
	return l.Status().Start, nil
}

// Append copies payload into a new entry and returns its end. It waits while the window is full.
func (l *Log) Append(payload []byte) (id.Position, error) {
	if len(payload) > MaxPayload {
		return 0, fmt.Errorf("append of %d bytes; the limit is %d", len(payload), MaxPayload)
	}
	var end id.Position
	for end == 0 {
		err := l.await(context.Background(), func(w *waitingWriter) chan struct{} {
			room := w.waitFor(max(w.tail.end(), Window) - Window)
			if room == nil && l.Err() == nil {
				end = w.Append(l.clock(), payload)
			}
			return room
		})
		if err != nil {
			return 0, err
		}
	}
	return end, nil
}

// Flush waits until a majority has the whole log up to position on disk.
func (l *Log) Flush(position id.Position) error {
	return l.await(context.Background(), func(w *waitingWriter) chan struct{} {
		if position > w.sendable {
			w.Send()
		}
		return w.waitFor(position)
	})
}

// Publish is Flush, and also lets readers have those entries without delay.
func (l *Log) Publish(position id.Position) error {
	return l.await(context.Background(), func(w *waitingWriter) chan struct{} {
		if position > w.published {
			w.Publish()
		}
		return w.waitFor(position)
	})
}

// await runs begin as a step of the writer, then waits for the channel that it returns, if any.
func (l *Log) await(ctx context.Context, begin func(*waitingWriter) chan struct{}) error {
	var wake chan struct{}
	l.runner.Do(func(w *waitingWriter, _ timing.Instant) { wake = begin(w) })
	if wake == nil {
		return l.Err()
	}
	select {
	case <-wake:
		return nil
	case <-l.ended.Done():
		return l.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Trim is Writer.Trim.
func (l *Log) Trim(position id.Position) {
	l.runner.Do(func(w *waitingWriter, _ timing.Instant) { w.Trim(position) })
}

// Reconfigure is Writer.Reconfigure.
func (l *Log) Reconfigure(members []id.Member) {
	l.runner.Do(func(w *waitingWriter, _ timing.Instant) { w.Reconfigure(members) })
}

// Release is Writer.Release. OnLease hears of it before any replica does.
func (l *Log) Release() {
	l.runner.Do(func(w *waitingWriter, _ timing.Instant) {
		w.released = true
		w.tellLease()
		w.Release()
	})
}

// Status is Writer.Status.
func (l *Log) Status() (status WriterStatus) {
	l.runner.Do(func(w *waitingWriter, now timing.Instant) { status = w.Status(now) })
	return status
}

// Done is closed when the log is fenced or closed.
func (l *Log) Done() <-chan struct{} { return l.ended.Done() }

// Err says why Done is closed, or is nil.
func (l *Log) Err() error { return context.Cause(l.ended) }

// Close stops the writer. Entries that were not flushed may or may not survive.
func (l *Log) Close() {
	l.end(ErrClosed)
	l.runner.Close()
}
