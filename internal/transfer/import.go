// Package transfer moves whole databases into and out of a cluster. It runs on the administrator's
// machine, which relays an import's files and write-ahead log: so only that machine needs to reach
// the source, and the slot that it holds there is a temporary one that ends with it.
package transfer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/node/admin"
	"holdfast/internal/postgres"
	"holdfast/internal/timing"
)

// ImportOptions describe an import.
type ImportOptions struct {
	Tenant api.CreateTenant
	// From is a stopped data directory, or the URL of a running server.
	From        string
	PostgresBin string
	// Control is the socket at which to wait for CutOver. Without one, a running server is cut over
	// as soon as it has been caught up with.
	Control  string
	Progress Progress
	Notice   func(string)
}

// source is a PostgreSQL that can be imported.
type source interface {
	// survey finds out what it needs, and refuses what cannot be brought in.
	survey(context.Context) (survey, error)
	// send delivers all its files.
	send(context.Context, *uploader) error
	close()
}

// keepAliveEvery is how often the controller hears that the import is alive.
const keepAliveEvery = 3 * time.Second

// Import makes a tenant from an existing PostgreSQL. If it fails or is killed, the tenant is deleted.
func Import(ctx context.Context, client *admin.Client, options ImportOptions) error {
	var from source = &directory{ImportOptions: options}
	if strings.Contains(options.From, "://") || strings.Contains(options.From, "host=") {
		from = &server{ImportOptions: options}
	}
	defer from.close()
	found, err := from.survey(ctx)
	if err != nil {
		return err
	}
	configuration, err := found.adapt(ctx, client, options.Notice)
	if err != nil {
		return err
	}
	request := options.Tenant
	request.Import, request.PostgresVersion, request.Libraries, request.Access = true, found.version, found.libraries, found.access
	if err := client.CreateTenant(ctx, request); err != nil {
		return err
	}
	u := &uploader{client: client, tenant: request.Name, configuration: configuration}
	if err = u.keepingAlive(ctx, func(ctx context.Context) error { return from.send(ctx, u) }); err == nil {
		// Once this is asked, it may take effect whatever the answer, so nothing is undone after it.
		return u.advance(context.WithoutCancel(ctx), api.Serve)
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if u.advance(undoing, api.Receive) == nil { // Otherwise the name may be another tenant's by now.
		_ = client.Submit(undoing, api.Request{DeleteTenant: &api.DeleteTenant{Name: request.Name}}) // The controller would, later.
	}
	return err
}

const (
	batchBytes = 4 << 20
	batchParts = 512
)

// uploader sends files to the tenant's primary in batches.
type uploader struct {
	client *admin.Client
	tenant string
	// configuration has the files that take the place of the source's.
	configuration map[string]string
	parts         []api.FilePart
	bytes         int
}

func (u *uploader) advance(ctx context.Context, duty api.Duty) error {
	return u.client.Submit(ctx, api.Request{AdvanceImport: &api.AdvanceImport{Name: u.tenant, Duty: duty}})
}

func (u *uploader) keepingAlive(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer cancel()
	keeper.Go(func() {
		for timing.Sleep(ctx, keepAliveEvery) {
			_ = u.advance(ctx, api.Receive) // If the tenant is gone, the next batch says so.
		}
	})
	return work(ctx)
}

func (u *uploader) add(ctx context.Context, part api.FilePart) error {
	if u.parts, u.bytes = append(u.parts, part), u.bytes+len(part.Data); u.bytes < batchBytes && len(u.parts) < batchParts {
		return nil
	}
	return u.flush(ctx)
}

func (u *uploader) flush(ctx context.Context) error {
	parts := u.parts
	if u.parts, u.bytes = nil, 0; len(parts) == 0 {
		return nil
	}
	return u.client.Send(ctx, u.tenant, parts)
}

// addFile sends one of the source's files, unless it is one that stays behind.
func (u *uploader) addFile(ctx context.Context, path string, size int64, content io.Reader) error {
	if _, replaced := u.configuration[path]; replaced || postgres.IsScratch(postgres.DataDir+"/"+path) {
		return nil
	}
	return u.addContent(ctx, path, size, content)
}

func (u *uploader) addContent(ctx context.Context, path string, size int64, content io.Reader) error {
	for offset := int64(0); offset < size || offset == 0; offset += batchBytes {
		data := make([]byte, min(size-offset, batchBytes))
		if _, err := io.ReadFull(content, data); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		if err := u.add(ctx, api.FilePart{Path: path, Size: size, Offset: offset, Data: data}); err != nil {
			return err
		}
	}
	return nil
}

// begin makes the data directory, with its configuration.
func (u *uploader) begin(ctx context.Context) error {
	err := u.add(ctx, api.FilePart{Path: ".", Dir: true})
	for path, text := range u.configuration {
		err = cmp.Or(err, u.addContent(ctx, path, int64(len(text)), strings.NewReader(text)))
	}
	return err
}
