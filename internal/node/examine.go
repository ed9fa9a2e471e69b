package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/api"
	"holdfast/internal/bucket"
	"holdfast/internal/controller/agent"
	"holdfast/internal/id"
	"holdfast/internal/mount"
	"holdfast/internal/node/charter"
	"holdfast/internal/pki"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

const examineTimeout = 10 * time.Second

func finding(check, good string, err error) api.Finding {
	if err != nil {
		return api.Finding{Check: check, Detail: err.Error()}
	}
	return api.Finding{Check: check, OK: true, Detail: good}
}

// ExamineMachine checks what a compute needs.
func ExamineMachine(postgresBin string) []api.Finding {
	installations, err := postgres.Find(postgresBin)
	var versions []string
	for _, found := range installations {
		versions = append(versions, fmt.Sprintf("%d in %s", found.Version, found.Bin))
	}
	_, accountErr := postgres.FindAccount()
	return []api.Finding{finding("fuse", "can mount", mount.Available()), finding("postgres", strings.Join(versions, ", "), cmp.Or(err, accountErr))}
}

// Examine checks all that a resolved configuration needs of its machine and its bucket.
func Examine(ctx context.Context, config Config) (findings []api.Finding) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	if config.Has(api.ComputeRole) {
		findings = ExamineMachine(config.PostgresBin)
	}
	if config.Has(api.SafekeeperRole) {
		findings = append(findings, examineDisk(config))
	}
	return append(findings, examineBucket(ctx, config))
}

// ExaminePort checks, before a node's start, that it could listen.
func ExaminePort(config Config) api.Finding {
	listener, err := net.Listen("tcp", config.bindAddress())
	if err != nil {
		return finding("port", "", fmt.Errorf("%w; unless the node is running, free the port or correct address and listen", err))
	}
	return finding("port", config.Address+" is free", listener.Close())
}

func examineDisk(config Config) api.Finding {
	took, err := flushTime(config.Dir)
	if settings, _ := config.Settings(); err == nil && took > settings.Tst {
		err = fmt.Errorf("a flush takes %v, and every commit waits for one; put dir on a faster disk", took)
	}
	return finding("flush", fmt.Sprintf("%v a flush", took), err)
}

// flushTime returns the median time of a small durable write.
func flushTime(dir string) (time.Duration, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	file, err := os.CreateTemp(dir, "flush-")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	times := make([]time.Duration, 15)
	for i := range times {
		begun := time.Now()
		if _, err := file.WriteAt(make([]byte, 4096), 0); cmp.Or(err, unix.Fdatasync(int(file.Fd()))) != nil {
			return 0, fmt.Errorf("cannot write durably in %s; check the disk and its free space", dir)
		}
		times[i] = time.Since(begun)
	}
	slices.Sort(times)
	return times[len(times)/2].Round(time.Microsecond), nil
}

func examineBucket(ctx context.Context, config Config) api.Finding {
	begun := time.Now()
	b, err := bucket.Open(ctx, config.Bucket)
	var credentials *pki.Credentials
	if err == nil {
		credentials, err = pki.Load(config.Credentials)
	}
	if err == nil {
		_, err = charter.Find(ctx, b, charter.FingerprintOf(credentials))
	}
	if err == nil {
		err = bucket.Exercise(ctx, b)
	}
	if err != nil {
		err = fmt.Errorf("%w; check the URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and the right to get, put, list and delete", err)
	}
	return finding("bucket", fmt.Sprintf("%v works (%v for all kinds of request)", b, time.Since(begun).Round(time.Millisecond)), err)
}

// examinePeers checks this node's own links, which a status could get around through a relay.
func (n *node) examinePeers(ctx context.Context) api.Finding {
	var addresses map[id.Node]string
	n.runner.Do(func(a *agent.Agent, _ timing.Instant) { addresses = a.Catalog().Addresses() })
	var slowest time.Duration
	var failure error
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		begun := time.Now()
		conn, err := (&net.Dialer{Timeout: n.settings.OfflineAfter}).DialContext(ctx, "tcp", addresses[name])
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("cannot reach %s: %w; start it, or open that port between the nodes", name, err))
			continue
		}
		slowest = max(slowest, time.Since(begun).Round(time.Microsecond))
		_ = conn.Close()
	}
	if failure == nil && slowest > n.settings.Retry() {
		failure = fmt.Errorf("a round trip takes %v, more than 2 x tst; use timing = \"relaxed\"", slowest)
	}
	return finding("peers", fmt.Sprintf("the slowest round trip takes %v", slowest), failure)
}
