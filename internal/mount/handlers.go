package mount

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"holdfast/internal/change"
	"holdfast/internal/id"
	"holdfast/internal/volume"
)

// forever is how long the kernel may trust names and attributes: every change goes through it.
const forever = 24 * time.Hour

// fileSystem translates requests. A node's number is its file's. No handler heeds an interrupt,
// because parts of PostgreSQL do not retry after one.
type fileSystem struct {
	fuse.RawFileSystem
	volume  *volume.Volume
	options Options
	// writesDirectly is set once a direct file has been opened for writing.
	writesDirectly atomic.Bool
	listings
}

func newFileSystem(v *volume.Volume, options Options) *fileSystem {
	return &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), volume: v, options: options}
}

func (s *fileSystem) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno, refused := errors.AsType[syscall.Errno](err)
	if !refused {
		s.options.Fatal(err)
	}
	return fuse.Status(errno)
}

func (s *fileSystem) describe(file volume.Attributes, out *fuse.Attr) {
	*out = fuse.Attr{
		Ino: uint64(file.Number), Mode: file.Mode, Nlink: 1, Size: uint64(file.Size), Blocks: uint64(file.Size+511) / 512,
		Blksize: change.PageSize, Uid: s.options.UID, Gid: s.options.GID,
		Atime: uint64(file.Modified), Mtime: uint64(file.Modified), Ctime: uint64(file.Modified),
	}
}

func (s *fileSystem) enter(file volume.Attributes, out *fuse.EntryOut) {
	out.NodeId = uint64(file.Number)
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(forever)
	s.describe(file, &out.Attr)
}

func (s *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	file, err := s.volume.Lookup(id.File(in.NodeId), name)
	if s.enter(file, out); errors.Is(err, syscall.ENOENT) {
		return fuse.OK // With no node, the kernel remembers that the name is free.
	}
	return s.status(err)
}

func (s *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return s.stat(in.NodeId, out)
}

func (s *fileSystem) stat(node uint64, out *fuse.AttrOut) fuse.Status {
	file, err := s.volume.Stat(id.File(node))
	s.describe(file, &out.Attr)
	out.SetTimeout(forever)
	return s.status(err)
}

func (s *fileSystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	var err error
	if size, set := in.GetSize(); set {
		err = s.volume.Truncate(id.File(in.NodeId), int64(size))
	}
	if mode, set := in.GetMode(); set && err == nil {
		err = s.volume.Chmod(id.File(in.NodeId), mode)
	}
	if err != nil {
		return s.status(err)
	}
	return s.stat(in.NodeId, out)
}

func (s *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	dir, err := s.volume.Create(id.File(in.NodeId), name, syscall.S_IFDIR|in.Mode&0o7777)
	s.enter(dir, out)
	return s.status(err)
}

func (s *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	file, err := s.volume.Create(id.File(in.NodeId), name, syscall.S_IFREG|in.Mode&0o7777)
	if err != nil {
		return s.status(err)
	}
	s.enter(file, &out.EntryOut)
	return s.open(file.Number, in.Flags, &out.OpenOut)
}

func (s *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return s.open(id.File(in.NodeId), in.Flags, out)
}

func (s *fileSystem) open(file id.File, flags uint32, out *fuse.OpenOut) fuse.Status {
	path, err := s.volume.Hold(file)
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	if s.options.Direct(path) {
		if flags&syscall.O_ACCMODE != syscall.O_RDONLY {
			s.writesDirectly.Store(true)
		}
		if s.writesDirectly.Load() {
			out.OpenFlags = fuse.FOPEN_DIRECT_IO
		}
	}
	return s.status(err)
}

func (s *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	s.status(s.volume.Release(id.File(in.NodeId)))
}

// Flush is refused once, after which the kernel stops asking at every close. It still writes the
// file back then, and with the write-back cache not even FOPEN_NOFLUSH prevents that.
func (*fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (s *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	n, err := s.volume.ReadAt(id.File(in.NodeId), buf[:in.Size], int64(in.Offset))
	return fuse.ReadResultData(buf[:n]), s.status(err)
}

// Write honours O_DSYNC itself, because no FSYNC follows a direct write.
func (s *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	durable := in.Flags&syscall.O_DSYNC != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0
	return uint32(len(data)), s.status(s.volume.WriteAt(id.File(in.NodeId), data, int64(in.Offset), durable))
}

func (s *fileSystem) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	return s.status(s.volume.Sync())
}

func (s *fileSystem) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	return s.status(s.volume.Sync())
}

// Fallocate only extends a file: a volume has no space to reserve.
func (s *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if in.Mode != 0 {
		return fuse.ENOTSUP
	}
	file, err := s.volume.Stat(id.File(in.NodeId))
	if size := int64(in.Offset + in.Length); err == nil && size > file.Size {
		err = s.volume.Truncate(file.Number, size)
	}
	return s.status(err)
}

func (s *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.status(s.volume.Remove(id.File(in.NodeId), name, false))
}

func (s *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.status(s.volume.Remove(id.File(in.NodeId), name, true))
}

func (s *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if in.Flags != 0 {
		return fuse.EINVAL
	}
	return s.status(s.volume.Rename(id.File(in.NodeId), from, id.File(in.Newdir), to))
}

// Symlink is refused, because a link could lead to data that is not replicated, such as a tablespace.
func (*fileSystem) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (*fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const blocks = 1 << 37 // a pebibyte, for programs that check for space
	*out = fuse.StatfsOut{Blocks: blocks, Bfree: blocks, Bavail: blocks, Bsize: change.PageSize, Frsize: change.PageSize, NameLen: volume.MaxName}
	return fuse.OK
}
