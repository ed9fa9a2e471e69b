package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // Content-MD5 is the integrity check that every S3 implementation accepts.
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
)

const (
	// An attempt that waits answerTimeout to connect, or for its answer to begin, is repeated on another
	// connection. The whole call has callTimeout, plus the time that its bytes take at slowestRate.
	answerTimeout = 10 * time.Second
	callTimeout   = 30 * time.Second
	slowestRate   = 1 << 20 // bytes a second
	maxAttempts   = 4
	maxBackoff    = 2 * time.Second
	idleConns     = 64
)

type s3Bucket struct {
	client *s3.Client
	name   string
	// prefix is empty or ends with a slash.
	prefix string
}

// s3Settings are the parameters of an s3:// URL.
type s3Settings struct {
	endpoint, region               string
	pathStyle, instanceCredentials bool
}

func parseS3Settings(rawQuery string) (s3Settings, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return s3Settings{}, errors.New("malformed parameters; write them as ?endpoint=URL&region=NAME")
	}
	settings := s3Settings{endpoint: query.Get("endpoint"), region: query.Get("region"), pathStyle: query.Has("endpoint")}
	switches := map[string]*bool{"path-style": &settings.pathStyle, "instance-credentials": &settings.instanceCredentials}
	for name := range query {
		if value, ok := switches[name]; ok {
			if *value, err = strconv.ParseBool(query.Get(name)); err != nil {
				return settings, fmt.Errorf("%s is %q; write true or false", name, query.Get(name))
			}
		} else if name != "endpoint" && name != "region" {
			return settings, fmt.Errorf("unknown parameter %q; use endpoint, region, path-style or instance-credentials", name)
		}
	}
	if query.Has("endpoint") {
		endpoint, err := url.Parse(settings.endpoint)
		if err != nil || endpoint.Host == "" || endpoint.User != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
			return settings, errors.New("the endpoint must look like https://host:port")
		}
	}
	return settings, nil
}

func openS3(ctx context.Context, location *url.URL) (Bucket, error) {
	if location.Host == "" {
		return nil, errors.New("open bucket: the URL names no bucket; write s3://bucket/prefix")
	}
	b := &s3Bucket{name: location.Host}
	if prefix := strings.Trim(location.Path, "/"); prefix != "" {
		b.prefix = prefix + "/"
	}
	settings, err := parseS3Settings(location.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("open bucket %v: %w", b, err)
	}
	metadata := imds.ClientDisabled
	if settings.instanceCredentials {
		metadata = imds.ClientDefaultEnableState
	}
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(settings.region), config.WithDefaultRegion("us-east-1"),
		config.WithEC2IMDSClientEnableState(metadata), config.WithHTTPClient(newHTTPClient()), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("open bucket %v: %w", b, err)
	}
	b.client = s3.NewFromConfig(loaded, func(options *s3.Options) {
		if settings.endpoint != "" {
			options.BaseEndpoint = &settings.endpoint
		}
		options.UsePathStyle = settings.pathStyle
		// Not every implementation takes the SDK's default trailing checksums.
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		// S3 asks for a retry when two conditional writes of one key overlap.
		options.Retryer = retry.AddWithErrorCodes(retry.NewStandard(func(retries *retry.StandardOptions) {
			retries.MaxAttempts, retries.MaxBackoff, retries.RateLimiter = maxAttempts, maxBackoff, ratelimit.None
		}), "ConditionalRequestConflict")
	})
	return b, nil
}

func newHTTPClient() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithDialerOptions(func(d *net.Dialer) {
		d.Timeout = answerTimeout
	}).WithTransportOptions(func(t *http.Transport) {
		t.ResponseHeaderTimeout = answerTimeout
		t.MaxIdleConnsPerHost = idleConns
		// HTTP/2 keeps a connection that timed out, and would send every retry down the same dead one.
		t.ForceAttemptHTTP2, t.TLSClientConfig.NextProtos = false, nil
	})
}

func (b *s3Bucket) String() string { return "s3://" + b.name + "/" + b.prefix }

func timeoutFor(size int64) time.Duration {
	return callTimeout + time.Duration(size/slowestRate)*time.Second
}

func errorCode(err error) string {
	if apiError, ok := errors.AsType[smithy.APIError](err); ok {
		return apiError.ErrorCode()
	}
	return ""
}

// explain names the call that failed, and puts S3's error codes in this package's terms.
func (b *s3Bucket) explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	switch errorCode(err) {
	case "NoSuchKey":
		err = ErrNotFound
	case "InvalidRange":
		err = ErrRange
	case "NoSuchBucket":
		err = errors.New("the bucket does not exist; create it first")
	case "PermanentRedirect":
		err = errors.New("the bucket is in another region; name that with ?region=NAME")
	}
	return fmt.Errorf("%s %s in %v: %w", verb, key, b, err)
}

// get reads an object, or a range of it, into the buffer that bufferFor gives for its length.
func (b *s3Bucket) get(ctx context.Context, key string, byteRange *string, bufferFor func(length int64) ([]byte, error)) error {
	if err := checkKey(key); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(callTimeout, func() { cancel(context.DeadlineExceeded) })
	defer deadline.Stop()
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: new(b.prefix + key), Range: byteRange})
	if err != nil {
		return b.explain("get", key, cmp.Or(context.Cause(ctx), err)) // The SDK would call the deadline a cancellation.
	}
	defer object.Body.Close()
	if object.ContentLength == nil {
		return b.explain("get", key, errors.New("the answer has no length"))
	}
	buffer, err := bufferFor(*object.ContentLength)
	if err == nil {
		deadline.Reset(timeoutFor(*object.ContentLength))
		_, err = io.ReadFull(object.Body, buffer)
	}
	return b.explain("get", key, err)
}

func (b *s3Bucket) Get(ctx context.Context, key string) (data []byte, err error) {
	err = b.get(ctx, key, nil, func(length int64) ([]byte, error) {
		if length < 0 || length > MaxObjectSize {
			return nil, errTooLarge(key, length)
		}
		data = make([]byte, length)
		return data, nil
	})
	return data, err
}

func (b *s3Bucket) GetRange(ctx context.Context, key string, offset int64, into []byte) error {
	if len(into) == 0 {
		return checkKey(key) // HTTP has no empty range.
	}
	byteRange := fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(into))-1)
	return b.get(ctx, key, &byteRange, func(length int64) ([]byte, error) {
		if length != int64(len(into)) {
			return nil, ErrRange
		}
		return into, nil
	})
}

func (b *s3Bucket) Put(ctx context.Context, key string, data []byte) error {
	if err := checkPut(key, data); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, timeoutFor(int64(len(data))))
	defer cancel()
	digest := md5.Sum(data) //nolint:gosec // See the import.
	_, err := b.client.PutObject(limited, &s3.PutObjectInput{
		Bucket: &b.name, Key: new(b.prefix + key), Body: bytes.NewReader(data),
		IfNoneMatch: new("*"), ContentMD5: new(base64.StdEncoding.EncodeToString(digest[:])),
	})
	if errorCode(err) == "PreconditionFailed" {
		return compareExisting(ctx, b, key, data)
	}
	return b.explain("put", key, err)
}

func (b *s3Bucket) Delete(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: new(b.prefix + key)})
	if errorCode(err) == "NoSuchKey" {
		return nil // S3 itself reports success, but not every implementation does.
	}
	return b.explain("delete", key, err)
}

func (b *s3Bucket) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: new(b.prefix + prefix)})
		for last := ""; pages.HasMorePages(); {
			limited, cancel := context.WithTimeout(ctx, callTimeout)
			page, err := pages.NextPage(limited)
			cancel()
			if err == nil {
				last, err = checkPage(page, last)
			}
			if err != nil {
				yield(Object{}, b.explain("list", prefix, err))
				return
			}
			for _, listed := range page.Contents {
				if !yield(Object{Key: strings.TrimPrefix(aws.ToString(listed.Key), b.prefix), Size: aws.ToInt64(listed.Size)}, nil) {
					return
				}
			}
		}
	}
}

// checkPage returns the last key so far. Callers take that for the newest, so a listing that is out of
// order, as those of S3's directory buckets are, or that the SDK would end early, must fail.
func checkPage(page *s3.ListObjectsV2Output, last string) (string, error) {
	for _, listed := range page.Contents {
		key := aws.ToString(listed.Key)
		if key < last {
			return "", errors.New("the store does not list keys in order; use a general purpose bucket")
		}
		last = key
	}
	if aws.ToBool(page.IsTruncated) && aws.ToString(page.NextContinuationToken) == "" {
		return "", errors.New("the store cut the listing short; it must support ListObjectsV2")
	}
	return last, nil
}
