// Package charter keeps what a bucket says about the cluster that owns it. Each object is a
// codec.Format, and none is ever changed:
//
//	cluster/EPOCH/marker            Marker          written when the cluster is made or recovered
//	cluster/EPOCH/founders/NAME     id.Member       written by each founder at its first start
//	cluster/EPOCH/catalog/POSITION  catalog.Record  the tenants and branches, for a recovery
//
// The bucket never overwrites, so two clusters cannot claim one epoch, and a founder that returns
// with an empty disk finds its old identity there and is a new member like any other (rule 5).
package charter

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"

	"holdfast/internal/bucket"
	"holdfast/internal/codec"
	"holdfast/internal/id"
	"holdfast/internal/pageserver/ledger"
	"holdfast/internal/pki"
)

var (
	markerFormat  = codec.Format[Marker]{Magic: "HFCM", Version: 1}
	founderFormat = codec.Format[id.Member]{Magic: "HFCF", Version: 1}
)

// ErrWrongBucket is an answer from the bucket, as opposed to an outage.
var ErrWrongBucket = errors.New("wrong bucket")

// ErrSuperseded is the ErrWrongBucket of a node whose epoch is over.
var ErrSuperseded = fmt.Errorf("%w: %w", ErrWrongBucket, ledger.ErrSuperseded)

// Fingerprint identifies a cluster: it is the hash of its authority's certificate.
type Fingerprint [sha256.Size]byte

// FingerprintOf returns the cluster that credentials belong to.
func FingerprintOf(credentials *pki.Credentials) Fingerprint {
	return sha256.Sum256(credentials.AuthorityPEM())
}

// Marker claims a bucket for one cluster, and holds what all of its nodes must agree on.
type Marker struct {
	Cluster Fingerprint `cbor:"1,keyasint"`
	// Founders are the catalog's first voters.
	Founders []id.Node `cbor:"2,keyasint"`
	// BasePort is the first branch's port.
	BasePort uint16   `cbor:"3,keyasint"`
	Epoch    id.Epoch `cbor:"4,keyasint,omitempty"`
}

func (m Marker) key(name string) string { return path.Join(path.Dir(ledger.OwnerKey(m.Epoch)), name) }

// Claim writes a cluster's marker. It refuses a bucket that has another.
func Claim(ctx context.Context, b bucket.Bucket, marker Marker) error {
	err := b.Put(ctx, ledger.OwnerKey(marker.Epoch), markerFormat.Seal(marker))
	if errors.Is(err, bucket.ErrExists) {
		return fmt.Errorf("%w: %v belongs to another cluster; give each cluster a prefix of its own, or use `holdfast recover`", ErrWrongBucket, b)
	}
	return err
}

// markers returns every epoch's marker, of which there is at least one.
func markers(ctx context.Context, b bucket.Bucket) ([]Marker, error) {
	var all []Marker
	for {
		key := ledger.OwnerKey(id.Epoch(len(all)))
		sealed, err := b.Get(ctx, key)
		switch {
		case errors.Is(err, bucket.ErrNotFound) && len(all) > 0:
			return all, nil
		case errors.Is(err, bucket.ErrNotFound):
			return nil, fmt.Errorf("%w: %v has no cluster marker; give the bucket that the cluster was made with", ErrWrongBucket, b)
		case err != nil:
			return nil, fmt.Errorf("read the cluster marker: %w", err)
		}
		marker, err := markerFormat.Open(sealed)
		if err != nil {
			return nil, fmt.Errorf("read %s in %v: %w", key, b, err)
		}
		all = append(all, marker)
	}
}

// Find returns the marker of a cluster that owns the bucket.
func Find(ctx context.Context, b bucket.Bucket, cluster Fingerprint) (Marker, error) {
	all, err := markers(ctx, b)
	switch {
	case err != nil:
		return Marker{}, err
	case all[len(all)-1].Cluster == cluster:
		// It may have earlier epochs too: each attempt at a recovery claims one.
		return all[len(all)-1], nil
	case slices.ContainsFunc(all, func(m Marker) bool { return m.Cluster == cluster }):
		return Marker{}, ErrSuperseded
	default:
		return Marker{}, fmt.Errorf("%w: %v belongs to another cluster than this node's credentials", ErrWrongBucket, b)
	}
}

// OfferFounder records a founder's disk, or returns bucket.ErrExists if it has recorded another.
func (m Marker) OfferFounder(ctx context.Context, b bucket.Bucket, founder id.Member) error {
	return b.Put(ctx, m.key("founders/"+string(founder.Node)), founderFormat.Seal(founder))
}

// Founder returns a founder's disk, or bucket.ErrNotFound until it has started once.
func (m Marker) Founder(ctx context.Context, b bucket.Bucket, name id.Node) (id.Member, error) {
	sealed, err := b.Get(ctx, m.key("founders/"+string(name)))
	if err != nil {
		return id.Member{}, err
	}
	return founderFormat.Open(sealed)
}
