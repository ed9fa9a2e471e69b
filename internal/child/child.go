// Package child runs part of a node in a process of its own: this same executable, under a hidden
// command. Parent and child exchange typed messages over a private socket, so nothing secret is
// ever in arguments or the environment, and each learns at once when the other is gone.
package child

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// channelDescriptor is where a child finds its socket. The files given to Start follow it.
const channelDescriptor = 3

// Channel is one end of the socket between a parent and its child. Both run the same executable,
// so its encoding needs no version.
type Channel[Sent, Received any] struct {
	conn    net.Conn
	decoder *gob.Decoder

	sending sync.Mutex
	encoder *gob.Encoder
}

func newChannel[Sent, Received any](socket *os.File) (*Channel[Sent, Received], error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return &Channel[Sent, Received]{conn: conn, decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}, nil
}

// Send blocks while the other side does not read, and fails once it is gone.
func (c *Channel[Sent, Received]) Send(message Sent) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.encoder.Encode(message)
}

// Receive waits for the next message, and fails once the other side is gone.
func (c *Channel[Sent, Received]) Receive() (Received, error) {
	var message Received
	err := c.decoder.Decode(&message)
	return message, err
}

// Close hangs up.
func (c *Channel[Sent, Received]) Close() { _ = c.conn.Close() }

// Process is a child as its parent sees it.
type Process[Sent, Received any] struct {
	*Channel[Sent, Received]
	command *exec.Cmd
	done    chan struct{}
}

// Start runs the hidden command. The kernel sends it onOrphaned if this process dies.
func Start[Sent, Received any](command string, onOrphaned syscall.Signal, files ...*os.File) (*Process[Sent, Received], error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", command, err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "channel")
	defer theirs.Close()
	channel, err := newChannel[Sent, Received](os.NewFile(uintptr(pair[0]), "channel"))
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", command, err)
	}
	p := &Process[Sent, Received]{Channel: channel, done: make(chan struct{}), command: &exec.Cmd{
		// This path still names the running release after an upgrade has replaced its file.
		Path:       "/proc/self/exe",
		Args:       []string{os.Args[0], command},
		Dir:        "/",
		Stderr:     os.Stderr,
		ExtraFiles: append([]*os.File{theirs}, files...),
		// In a session of its own it is spared the terminal's signals: the parent ends it in order.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Pdeathsig: onOrphaned},
	}}
	started := make(chan error)
	go p.parent(started)
	if err := <-started; err != nil {
		channel.Close()
		return nil, fmt.Errorf("start %s: %w", command, err)
	}
	return p, nil
}

const usualTimerSlack = 50 * time.Microsecond

// parent keeps the forking thread for as long as the child lives, because the kernel signals a
// child when that thread ends, not when the process does.
func (p *Process[Sent, Received]) parent(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.done)
	// This thread may have inherited more from the runtime's monitor: see nowait.PrepareToBlock.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usualTimerSlack), 0, 0, 0)
	err := p.command.Start()
	started <- err
	if err == nil {
		_ = p.command.Wait() // Wait reports how it ended.
	}
}

// PID returns the child's process number.
func (p *Process[Sent, Received]) PID() int { return p.command.Process.Pid }

// Signal signals the child, unless it has ended.
func (p *Process[Sent, Received]) Signal(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

// Done is closed when the child has ended.
func (p *Process[Sent, Received]) Done() <-chan struct{} { return p.done }

// Wait waits for the child's end and says what it was.
func (p *Process[Sent, Received]) Wait() *os.ProcessState {
	<-p.done
	return p.command.ProcessState
}

// Attach is called by the child. It returns its end of the channel and the first count files that
// Start was given, none of which the child's own children inherit.
func Attach[Sent, Received any](count int) (*Channel[Sent, Received], []*os.File, error) {
	if kind, err := syscall.GetsockoptInt(channelDescriptor, syscall.SOL_SOCKET, syscall.SO_TYPE); err != nil || kind != syscall.SOCK_STREAM {
		return nil, nil, errors.New("this command is run by a Holdfast node, not by hand")
	}
	files := make([]*os.File, 1+count)
	for i := range files {
		syscall.CloseOnExec(channelDescriptor + i)
		files[i] = os.NewFile(uintptr(channelDescriptor+i), "inherited")
	}
	// A service manager may ask the whole tree to stop; only the node acts on that. The signals are
	// caught, since a program that the child starts would inherit their being ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	// Process lists would otherwise show it as "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	channel, err := newChannel[Sent, Received](files[0])
	return channel, files[1:], err
}
