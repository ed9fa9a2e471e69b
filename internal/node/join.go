package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"holdfast/internal/bucket"
	"holdfast/internal/codec"
	"holdfast/internal/controller/catalog"
	"holdfast/internal/id"
	"holdfast/internal/node/charter"
)

const (
	// membershipFile is the node's copy of the marker and the founders, a codec.Format.
	membershipFile = "membership"
	// joinPatience is how long a new node waits for the bucket, and recheckPatience how long a
	// member does before it starts without.
	joinPatience    = 30 * time.Second
	recheckPatience = time.Second
	founderPoll     = 20 * time.Millisecond
)

var membershipFormat = codec.Format[membership]{Magic: "HFNM", Version: 1}

// membership is what a node keeps from joining, so that it can restart while the bucket is away.
type membership struct {
	Node     id.Node        `cbor:"1,keyasint"`
	Marker   charter.Marker `cbor:"2,keyasint"`
	Founders []id.Member    `cbor:"3,keyasint"`
	// Bucket is where the node last found the marker.
	Bucket string `cbor:"4,keyasint"`
	// Seed is the catalog that a recovered cluster starts with.
	Seed *catalog.State `cbor:"5,keyasint,omitempty"`
}

// joiner makes a node a member of its cluster.
type joiner struct {
	node    id.Node
	cluster charter.Fingerprint
	dir     string
	bucket  bucket.Bucket
	logger  *slog.Logger
}

// admit checks that the directory, the credentials and the bucket belong together. It comes before
// anything else touches the directory. The result lacks Founders if the node is new.
func (j joiner) admit(ctx context.Context) (membership, error) {
	path := filepath.Join(j.dir, membershipFile)
	sealed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		marker, err := j.readMarker(ctx, joinPatience)
		return membership{Node: j.node, Marker: marker, Bucket: j.bucket.String()}, err
	}
	if err != nil {
		return membership{}, err
	}
	known, err := membershipFormat.Open(sealed)
	switch {
	case err != nil:
		return known, fmt.Errorf("%s: %w; remove it, and the node reads it from the bucket again", path, err)
	case known.Marker.Cluster != j.cluster:
		return known, fmt.Errorf("%s holds the data of another cluster; give this node a directory of its own", j.dir)
	case known.Node != j.node:
		return known, fmt.Errorf("%s holds the data of node %s; give this node a directory of its own", j.dir, known.Node)
	case known.Bucket != j.bucket.String():
		if err := j.recheck(ctx, known, joinPatience); err != nil {
			return known, err
		}
		known.Bucket = j.bucket.String()
		return known, j.remember(known)
	}
	err = j.recheck(ctx, known, recheckPatience)
	if err != nil && !errors.Is(err, charter.ErrWrongBucket) {
		j.logger.Warn("starting without the bucket", "error", err)
		return known, nil
	}
	return known, err
}

// recheck refuses a member of an earlier epoch, even if the recovery kept its cluster's authority.
func (j joiner) recheck(ctx context.Context, known membership, patience time.Duration) error {
	marker, err := j.readMarker(ctx, patience)
	if err == nil && marker.Epoch != known.Marker.Epoch {
		return charter.ErrSuperseded
	}
	return err
}

func (j joiner) readMarker(ctx context.Context, patience time.Duration) (charter.Marker, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return charter.Find(ctx, j.bucket, j.cluster)
}

// learnFounders completes a new node's membership. It offers disk if the node is a founder, and
// waits until every founder has started once.
func (j joiner) learnFounders(ctx context.Context, m *membership, disk id.Disk) error {
	if m.Founders != nil {
		return nil
	}
	if disk != 0 && slices.Contains(m.Marker.Founders, j.node) {
		err := m.Marker.OfferFounder(ctx, j.bucket, id.Member{Node: j.node, Disk: disk})
		if errors.Is(err, bucket.ErrExists) {
			j.logger.Warn("this node founded the cluster with another disk; it joins as a new member")
		} else if err != nil {
			return fmt.Errorf("record the founder's disk: %w", err)
		}
	}
	for _, name := range m.Marker.Founders {
		founder, err := j.awaitFounder(ctx, m.Marker, name)
		if err != nil {
			return fmt.Errorf("learn the disk of founder %s: %w", name, err)
		}
		m.Founders = append(m.Founders, founder)
	}
	var err error
	if m.Seed, err = m.Marker.Seed(ctx, j.bucket); err != nil {
		return err
	}
	return j.remember(*m)
}

func (j joiner) awaitFounder(ctx context.Context, marker charter.Marker, name id.Node) (id.Member, error) {
	for wait := founderPoll; ; wait = min(wait+founderPoll, time.Second) {
		if founder, err := marker.Founder(ctx, j.bucket, name); !errors.Is(err, bucket.ErrNotFound) {
			return founder, err
		}
		if wait == founderPoll {
			j.logger.Info("waiting for a founder's first start", "founder", name)
		}
		select {
		case <-ctx.Done():
			return id.Member{}, ctx.Err()
		case <-time.After(wait):
		}
	}
}

func (j joiner) remember(m membership) error {
	return renameio.WriteFile(filepath.Join(j.dir, membershipFile), membershipFormat.Seal(m), 0o600)
}
