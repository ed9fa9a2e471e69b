// Package netns makes network namespaces on a bridge of their own, and cuts the links between them.
// They have no route to anywhere else, and their addresses are in the range reserved for benchmarks.
package netns

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
)

// Network is a bridge, on which this process's own namespace is host 254.
type Network struct {
	name   string
	subnet int
	hosts  int
}

// Available says what keeps this process from making namespaces, or nil.
func Available() error {
	if os.Geteuid() != 0 {
		return errors.New("network namespaces need root")
	}
	name := fmt.Sprint("hfprobe", rand.Uint64())
	return ip("netns add "+name, "netns delete "+name)
}

func ip(commands ...string) error {
	batch := exec.Command("ip", "-force", "-batch", "-")
	batch.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := batch.CombinedOutput(); err != nil {
		return fmt.Errorf("ip (from the package iproute2): %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// New makes hosts 1 to count.
func New(count int) (*Network, error) {
	n := &Network{hosts: count}
	// Making the bridge is what claims a subnet.
	err := errors.New("no attempt")
	for attempt := 0; err != nil && attempt < 20; attempt++ {
		n.subnet = rand.IntN(512)
		n.name = fmt.Sprint("hf", n.subnet)
		err = ip("link add " + n.name + " type bridge")
	}
	if err != nil {
		return nil, err
	}
	err = ip(fmt.Sprintf("address add %s/24 dev %s", n.Address(254), n.name), "link set "+n.name+" up")
	for host := 1; host <= count && err == nil; host++ {
		space := n.space(host)
		err = cmp.Or(
			ip("netns add "+space, fmt.Sprintf("link add %s type veth peer name eth0 netns %[1]s", space), fmt.Sprintf("link set %s master %s up", space, n.name)),
			n.in(host, "address", "add", n.Address(host)+"/24", "dev", "eth0"),
			n.in(host, "link", "set", "eth0", "up"), n.in(host, "link", "set", "lo", "up"))
	}
	if err != nil {
		_ = n.Close() // Parts of it may not exist.
		return nil, err
	}
	return n, nil
}

func (n *Network) space(host int) string { return fmt.Sprintf("%s-%d", n.name, host) }

// Address returns a host's address.
func (n *Network) Address(host int) string {
	return fmt.Sprintf("198.%d.%d.%d", 18+n.subnet/256, n.subnet%256, host)
}

// Launcher returns the command that runs another on a host.
func (n *Network) Launcher(host int) []string { return []string{"ip", "netns", "exec", n.space(host)} }

func (n *Network) in(host int, arguments ...string) error {
	if output, err := exec.Command("ip", append([]string{"-n", n.space(host)}, arguments...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", strings.Join(arguments, " "), err, bytes.TrimSpace(output))
	}
	return nil
}

// Cut silently loses all that one host sends to another, by addressing it to a card that nobody has.
func (n *Network) Cut(from, to int) error {
	return n.in(from, "neighbour", "replace", n.Address(to), "lladdr", "02:00:00:00:00:00", "nud", "permanent", "dev", "eth0")
}

// Heal undoes every Cut.
func (n *Network) Heal() (err error) {
	for host := 1; host <= n.hosts; host++ {
		err = errors.Join(err, n.in(host, "neighbour", "flush", "dev", "eth0", "nud", "permanent"))
	}
	return err
}

// Close removes the network. Nothing may be sending to it any more.
func (n *Network) Close() error {
	var commands []string
	for host := 1; host <= n.hosts; host++ {
		commands = append(commands, "link delete "+n.space(host), "netns delete "+n.space(host))
	}
	return ip(append(commands, "link delete "+n.name)...)
}
