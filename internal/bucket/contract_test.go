package bucket_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"holdfast/internal/bucket"
)

func open(t *testing.T, location string) bucket.Bucket {
	b, err := bucket.Open(t.Context(), location)
	require.NoError(t, err)
	return b
}

// contract is what both kinds of bucket promise.
func contract(t *testing.T, b bucket.Bucket) {
	ctx := t.Context()
	_, err := b.Get(ctx, "a/none")
	require.ErrorIs(t, err, bucket.ErrNotFound)
	require.ErrorIs(t, b.GetRange(ctx, "a/none", 0, make([]byte, 1)), bucket.ErrNotFound)
	require.NoError(t, b.Delete(ctx, "a/none"))
	require.Error(t, b.Put(ctx, "../outside", nil))

	require.NoError(t, b.Put(ctx, "a/one", []byte("contents")))
	require.NoError(t, b.Put(ctx, "a/one", []byte("contents")), "a repeat")
	require.ErrorIs(t, b.Put(ctx, "a/one", []byte("other")), bucket.ErrExists)
	part := make([]byte, 4)
	require.NoError(t, b.GetRange(ctx, "a/one", 3, part))
	require.Equal(t, "tent", string(part))
	require.ErrorIs(t, b.GetRange(ctx, "a/one", 6, part), bucket.ErrRange)
	require.ErrorIs(t, b.GetRange(ctx, "a/one", 60, part), bucket.ErrRange)
	require.NoError(t, b.Delete(ctx, "a/one"))
	_, err = b.Get(ctx, "a/one")
	require.ErrorIs(t, err, bucket.ErrNotFound)
	require.NoError(t, bucket.Exercise(ctx, b))

	// More than one page of an S3 listing, and one key that only one of many racers may get.
	var group errgroup.Group
	var want []bucket.Object
	var winners atomic.Int32
	group.SetLimit(16)
	for i := range 1100 {
		want = append(want, bucket.Object{Key: fmt.Sprintf("many/%04d", i), Size: 1})
		group.Go(func() error {
			if i < 16 && b.Put(ctx, "many-other", []byte{byte(i)}) == nil {
				winners.Add(1)
			}
			return b.Put(ctx, fmt.Sprintf("many/%04d", i), []byte{1})
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 1, winners.Load())
	var listed []bucket.Object
	for object, err := range b.List(ctx, "many/") {
		require.NoError(t, err)
		listed = append(listed, object)
	}
	require.Equal(t, want, listed)
}

func TestDirectory(t *testing.T) { contract(t, open(t, t.TempDir())) }

func TestAVanishedDirectoryIsAnOutageAndNotAnEmptyBucket(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bucket")
	maker := open(t, dir)
	require.NoError(t, maker.Put(t.Context(), "key", nil))
	user := open(t, dir)
	require.NoError(t, os.RemoveAll(dir))
	open(t, dir) // The doctor does, during the outage.
	for _, b := range []bucket.Bucket{maker, user} {
		_, err := b.Get(t.Context(), "key")
		require.Error(t, err)
		require.NotErrorIs(t, err, bucket.ErrNotFound)
		require.Error(t, b.Put(t.Context(), "other", nil))
	}
}

// fakeS3 returns a bucket that handler serves, over TLS and with HTTP/2 on offer.
func fakeS3(t *testing.T, handler http.HandlerFunc) bucket.Bucket {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	authority := filepath.Join(t.TempDir(), "authority.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", authority)
	t.Setenv("AWS_ACCESS_KEY_ID", "key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	return open(t, "s3://bucket/prefix?endpoint="+server.URL)
}

func TestS3RequestsDoNotShareAConnection(t *testing.T) {
	b := fakeS3(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) })
	protocol, err := b.Get(t.Context(), "key")
	require.NoError(t, err)
	require.Equal(t, "HTTP/1.1", string(protocol))
}

func TestAnS3ListingThatWouldHideTheLastKeyFails(t *testing.T) {
	for want, listing := range map[string]string{
		"in order": "<Contents><Key>prefix/b</Key></Contents><Contents><Key>prefix/a</Key></Contents>",
		"short":    "<Contents><Key>prefix/a</Key></Contents><IsTruncated>true</IsTruncated>",
	} {
		b := fakeS3(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", listing)
		})
		var last error
		for _, err := range b.List(t.Context(), "") {
			last = err
		}
		require.ErrorContains(t, last, want)
	}
}

func TestS3RetriesWhatS3SaysToRetry(t *testing.T) {
	var requests atomic.Int32
	b := fakeS3(t, func(w http.ResponseWriter, _ *http.Request) {
		if n := requests.Add(1); n <= 2 {
			w.WriteHeader([]int{http.StatusServiceUnavailable, http.StatusConflict}[n-1])
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", []string{"SlowDown", "ConditionalRequestConflict"}[n-1])
		}
	})
	require.NoError(t, b.Put(t.Context(), "key", []byte("x")))
	require.EqualValues(t, 3, requests.Load())
}

func TestBadLocationsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, location := range []string{"", "gs://bucket", "s3:///prefix", "s3://key:hunter2@bucket", "s3://bucket?endpont=x", "s3://bucket?endpoint=host"} {
		_, err := bucket.Open(t.Context(), location)
		require.Error(t, err, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
