package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// stagingDir holds objects while they are written. No key starts with a dot.
	stagingDir = ".staging"
	// abandonedAfter is the age at which a staged file is taken to be a dead process's.
	abandonedAfter = time.Hour
)

// directory keeps each object as a file. Several processes may share one.
type directory struct {
	root string
	puts *semaphore.Weighted
	// made is set once the staging directory is known to have existed. Only a first Put makes it:
	// if opening did, a bucket that has vanished would return, empty, for all who have it open.
	made atomic.Bool
}

// parallelPuts is low because more would only spin on the lock of the staging directory.
const parallelPuts = 4

func openDirectory(root string) (Bucket, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, fmt.Errorf("open bucket: %w", err)
	}
	staging := filepath.Join(root, stagingDir)
	staged, err := os.ReadDir(staging)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("open bucket: %w", err)
	}
	d := &directory{root: root, puts: semaphore.NewWeighted(parallelPuts)}
	d.made.Store(err == nil)
	for _, entry := range staged {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(staging, entry.Name())) // The next Open tries again.
		}
	}
	return d, nil
}

func (d *directory) String() string { return d.root }

func (d *directory) path(key string) string { return filepath.Join(d.root, key) }

// absent tells a missing object from a missing bucket, such as one whose file system is not
// mounted. The latter is an outage, and must not read as an empty bucket.
func (d *directory) absent(err error) bool {
	if !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if !d.made.Load() {
		return true
	}
	_, err = os.Stat(d.path(stagingDir))
	return err == nil
}

func (d *directory) open(ctx context.Context, key string) (*os.File, error) {
	if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
		return nil, err
	}
	file, err := os.Open(d.path(key))
	if d.absent(err) {
		return nil, fmt.Errorf("get %s from %v: %w", key, d, ErrNotFound)
	}
	return file, err
}

func (d *directory) Get(ctx context.Context, key string) ([]byte, error) {
	file, err := d.open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > MaxObjectSize {
		return nil, errTooLarge(key, info.Size())
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

func (d *directory) GetRange(ctx context.Context, key string, offset int64, into []byte) error {
	file, err := d.open(ctx, key)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.ReadAt(into, offset); errors.Is(err, io.EOF) {
		return fmt.Errorf("get %s from %v: %w", key, d, ErrRange)
	}
	return err
}

func (d *directory) Put(ctx context.Context, key string, data []byte) error {
	if err := errors.Join(ctx.Err(), checkPut(key, data)); err != nil {
		return err
	}
	if err := d.puts.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.puts.Release(1)
	if !d.made.Load() {
		if err := os.MkdirAll(d.path(stagingDir), 0o700); err != nil {
			return err
		}
		d.made.Store(true)
	}
	staged, err := os.CreateTemp(d.path(stagingDir), "")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = staged.Write(data)
	if err := errors.Join(err, staged.Sync(), staged.Close()); err != nil {
		return err
	}
	if err := os.MkdirAll(d.path(path.Dir(key)), 0o700); err != nil {
		return err
	}
	// Unlike a rename, a link fails if the name is taken.
	if err = os.Link(staged.Name(), d.path(key)); errors.Is(err, fs.ErrExist) {
		err = compareExisting(ctx, d, key, data)
	}
	// Whoever made the name or the directories above it may have died before flushing them.
	for dir := key; err == nil && dir != "."; {
		dir = path.Dir(dir)
		err = syncDir(d.path(dir))
	}
	return err
}

func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (d *directory) Delete(ctx context.Context, key string) error {
	if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
		return err
	}
	if err := os.Remove(d.path(key)); !d.absent(err) {
		return err
	}
	return nil
}

func (d *directory) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		objects, err := d.list(ctx, prefix)
		if err != nil {
			yield(Object{}, fmt.Errorf("list %s in %v: %w", prefix, d, err))
			return
		}
		for _, object := range objects {
			if !yield(object, nil) {
				return
			}
		}
	}
}

func (d *directory) list(ctx context.Context, prefix string) ([]Object, error) {
	var objects []Object
	err := fs.WalkDir(os.DirFS(d.root), path.Dir(prefix), func(key string, entry fs.DirEntry, err error) error {
		switch {
		case d.absent(err):
			return nil
		case err != nil:
			return err
		case key == stagingDir:
			return fs.SkipDir
		case entry.IsDir() || !strings.HasPrefix(key, prefix):
			return nil
		}
		info, err := entry.Info()
		if err == nil {
			objects = append(objects, Object{Key: key, Size: info.Size()})
		} else if !d.absent(err) {
			return err
		}
		return nil
	})
	slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	return objects, errors.Join(err, ctx.Err())
}
