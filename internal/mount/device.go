package mount

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	typeName   = "holdfast"
	fsType     = "fuse." + typeName
	devicePath = "/dev/fuse"
	readAhead  = 8 * maxTransfer
)

// Available says what keeps this process from mounting, or nil.
func Available() error {
	opened, err := os.OpenFile(devicePath, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("FUSE is missing: there is no /dev/fuse; run `modprobe fuse`, or give the container --device /dev/fuse --cap-add SYS_ADMIN")
	case err != nil:
		return fmt.Errorf("FUSE is out of reach: %w; let this user open it (chmod 666 /dev/fuse)", err)
	}
	_ = opened.Close()
	if _, err := exec.LookPath("fusermount3"); err != nil && os.Geteuid() != 0 {
		return errors.New("FUSE needs the program fusermount3; install the package fuse3")
	}
	return nil
}

// attach mounts dir, and returns the device that brings its requests, in non-blocking mode. No
// child inherits it, or the mount would outlive this process and hang.
func attach(dir string) (*os.File, error) {
	mount := attachAsUser
	if os.Geteuid() == 0 {
		mount = attachAsRoot
	}
	fd, err := mount(dir, fmt.Sprintf("default_permissions,max_read=%d", maxTransfer))
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), devicePath), nil
}

func attachAsRoot(dir, options string) (int, error) {
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open %s: %w", devicePath, err)
	}
	options += fmt.Sprintf(",allow_other,fd=%d,rootmode=%o,user_id=0,group_id=%d", fd, unix.S_IFDIR, os.Getegid())
	if err = unix.Mount(typeName, dir, fsType, unix.MS_NOSUID|unix.MS_NODEV, options); err == nil {
		return fd, nil
	}
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w; a container needs --cap-add SYS_ADMIN, and often an AppArmor exception", err)
	}
	return 0, errors.Join(err, unix.Close(fd))
}

// attachAsUser has fusermount3 mount, which passes the device back over a socket.
func attachAsUser(dir, options string) (int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(ends[0])
	theirs := os.NewFile(uintptr(ends[1]), "socket")
	defer theirs.Close()
	helper := exec.Command("fusermount3", "-o", options+",fsname="+typeName+",subtype="+typeName, "--", dir)
	helper.Env, helper.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	if output, err := helper.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := unix.Recvmsg(ends[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil || length != len(control) {
		return 0, errors.Join(errors.New("fusermount3 passed no device"), err)
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil {
		return 0, err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil {
		return 0, err
	}
	return fds[0], nil
}

// widenReadAhead lets the kernel keep several full requests of a scan in flight, not 128 KiB. Only
// root may, and without it scans are merely slower.
func widenReadAhead(dir string) {
	parent, _ := filepath.EvalSymlinks(filepath.Dir(dir))
	mounts, _ := volumesBelow(filepath.Join(parent, filepath.Base(dir)))
	for _, mounted := range mounts {
		_ = os.WriteFile(fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", mounted.Major, mounted.Minor), fmt.Append(nil, readAhead>>10), 0)
	}
}

// volumesBelow lists the volumes that are mounted at or below dir, without touching them.
func volumesBelow(dir string) ([]*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	return slices.DeleteFunc(mounts, func(mounted *mountinfo.Info) bool { return mounted.FSType != fsType }), err
}

// Unmount detaches a mount, even one that is dead or in use.
func Unmount(dir string) error {
	if os.Geteuid() == 0 {
		return os.NewSyscallError("unmount "+dir, unix.Unmount(dir, unix.MNT_DETACH))
	}
	if output, err := exec.Command("fusermount3", "-u", "-z", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("unmount %s: %w: %s", dir, err, bytes.TrimSpace(output))
	}
	return nil
}

// UnmountAll detaches every volume that is mounted below dir, a path without symbolic links.
func UnmountAll(dir string) error {
	mounts, err := volumesBelow(dir)
	for _, mounted := range mounts {
		err = errors.Join(err, Unmount(mounted.Mountpoint))
	}
	return err
}
