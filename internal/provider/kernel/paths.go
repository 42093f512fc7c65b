//go:build linux && (amd64 || arm64)

package kernel

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
	"github.com/gorxe/gorxe/internal/provider/kernel/nldev"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
)

// A pathCall is a call about a file in the device's tree.
type pathCall struct {
	call
	path     string
	folder   int    // the descriptor that a relative path starts from
	next     uint64 // the argument after the path
	noFollow bool   // a link itself is meant
}

// onPath traps a call whose argument pathArg is a path. An argument before the path is
// a folder, and the filter leaves alone the paths that are relative to one.
func (k *Kernel) onPath(number, pathArg int, handle func(pathCall) (int, error)) trap {
	return onAnyPath(number, pathArg, func(c pathCall) (int, error) { return k.ifOurs(c, handle) })
}

func (k *Kernel) ifOurs(c pathCall, handle func(pathCall) (int, error)) (int, error) {
	if !sysfs.MayConcern(c.path) {
		return 0, errNotOurs
	}
	if !path.IsAbs(c.path) {
		folder, err := c.Folder(c.folder)
		if err != nil {
			return 0, errNotOurs
		}
		c.path = k.tree.Seen(folder) + "/" + c.path
	}
	name, ours := k.tree.Find(c.path)
	if !ours {
		return 0, errNotOurs
	}
	c.path = name
	return handle(c)
}

// onAnyPath is onPath for paths outside the tree too.
func onAnyPath(number, pathArg int, handle func(pathCall) (int, error)) trap {
	t := trap{number, when(), func(c call) (int, error) {
		name, err := c.ReadPath(c.Args[pathArg])
		if err != nil {
			return 0, errNotOurs
		}
		folder := unix.AT_FDCWD
		if pathArg > 0 {
			folder = int(int32(c.Args[0]))
		}
		return handle(pathCall{call: c, path: name, folder: folder, next: c.Args[pathArg+1]})
	}}
	if pathArg > 0 {
		t.when = when(seccomp.Equal(0, unix.AT_FDCWD&math.MaxUint32))
	}
	return t
}

// A statFunc writes what it finds at the address out.
type statFunc func(c pathCall, out uint64) (int, error)

// statAt traps a stat that takes a path, or else a descriptor and AT_EMPTY_PATH.
func (k *Kernel) statAt(number, flagsArg, outArg int, stat statFunc) trap {
	t := k.onPath(number, 1, func(c pathCall) (int, error) {
		c.noFollow = c.Args[flagsArg]&unix.AT_SYMLINK_NOFOLLOW != 0
		return stat(c, c.Args[outArg])
	})
	byPath, byDescriptor := t.handle, k.onDevice(outArg, stat)
	t.when = append(t.when, when(seccomp.Equal(flagsArg, unix.AT_EMPTY_PATH))...)
	t.handle = func(c call) (int, error) {
		if c.Args[flagsArg]&unix.AT_EMPTY_PATH != 0 && int32(c.Args[0]) != unix.AT_FDCWD {
			return byDescriptor(c)
		}
		return byPath(c)
	}
	return t
}

// onDevice turns a stat of an open device into a stat of its path. The result goes to argument outArg.
func (k *Kernel) onDevice(outArg int, stat statFunc) handler {
	return func(c call) (int, error) {
		file := c.file()
		if k.cm.Channel(file) != nil {
			return stat(pathCall{call: c, path: sysfs.CMPath}, c.Args[outArg])
		}
		if context := k.verbs.Context(file); context != nil && !context.Device().Removed() {
			i := slices.IndexFunc(k.devices, func(d nldev.Device) bool { return d.Verbs == context.Device() })
			return stat(pathCall{call: c, path: k.devices[i].VerbsPath()}, c.Args[outArg])
		}
		return 0, errNotOurs
	}
}

// opening traps a call that opens a file. That includes the library itself,
// which a program in a chroot or a mount namespace may not be able to see.
func (k *Kernel) opening(number, pathArg int) trap {
	return onAnyPath(number, pathArg, func(c pathCall) (int, error) {
		library := k.Interceptors.Library()
		if library == nil || !library.IsAt(c.path) {
			return k.ifOurs(c, k.open)
		}
		fd, err := library.Open()
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		return c.AddFile(fd, c.next&unix.O_CLOEXEC != 0)
	})
}

func (k *Kernel) open(c pathCall) (number int, err error) {
	flags := int(c.next)
	add := c.AddDevice
	give := func(fd int) error {
		if err := unix.SetNonblock(fd, flags&unix.O_NONBLOCK != 0); err != nil {
			return err
		}
		number, err = add(fd, flags&unix.O_CLOEXEC != 0)
		return err
	}
	switch device := k.deviceAt(c.path); {
	case flags&(unix.O_PATH|unix.O_DIRECTORY) != 0:
	case device != nil:
		err = device.Verbs.Open(c.PID(), give)
		return number, err
	case c.path == sysfs.CMPath:
		err = k.cm.Open(c.Site(), give)
		return number, err
	}
	if flags&unix.O_ACCMODE != unix.O_RDONLY {
		return 0, unix.EACCES
	}
	kept := flags & (unix.O_DIRECTORY | unix.O_NOFOLLOW)
	if flags&unix.O_PATH != 0 { // the filter cannot hand over such a descriptor, so it gets one that can be read
		kept &^= unix.O_NOFOLLOW
	}
	k.tree.Opening(c.path)
	if err := k.tree.ReadError(c.path); err != nil && flags&(unix.O_PATH|unix.O_DIRECTORY) == 0 {
		return 0, err
	}
	fd, err := unix.Open(k.tree.Locate(c.path), kept|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	add = c.AddFile
	err = give(fd)
	return number, err
}

// deviceAt returns the device whose verbs are opened through a path, or nil.
func (k *Kernel) deviceAt(name string) *nldev.Device {
	if i := slices.IndexFunc(k.devices, func(d nldev.Device) bool { return d.VerbsPath() == name }); i >= 0 {
		return &k.devices[i]
	}
	return nil
}

// realpath returns the length of the path that it writes: as the program sees it, or else where it really is.
func (k *Kernel) realpath(c pathCall) (int, error) {
	resolved, err := k.tree.Resolve(c.path)
	if err != nil {
		return 0, err
	}
	if c.Args[3] != 0 {
		k.tree.Opening(resolved)
		resolved = k.tree.Locate(resolved)
	}
	if uint64(len(resolved)) > c.Args[2] {
		return 0, unix.ENAMETOOLONG
	}
	return len(resolved), c.Write(c.next, []byte(resolved))
}

// readlink traps a call that takes a path, a buffer and its size.
func (k *Kernel) readlink(number, pathArg int) trap {
	return k.onPath(number, pathArg, func(c pathCall) (int, error) {
		target := make([]byte, min(max(int32(c.Args[pathArg+2]), 0), unix.PathMax))
		n, err := unix.Readlink(k.tree.Locate(c.path), target)
		if err != nil {
			return 0, err
		}
		return n, c.Write(c.next, target[:n])
	})
}

// deviceNumber returns that of a file of the tree that must look like a character device, or else 0.
func (k *Kernel) deviceNumber(name string) uint64 {
	if name == sysfs.CMPath {
		return sysfs.CMNumber
	}
	if device := k.deviceAt(name); device != nil {
		return device.VerbsNumber()
	}
	return 0
}

const deviceMode = unix.S_IFCHR | 0o666

func (c pathCall) statFlags() int {
	if c.noFollow {
		return unix.AT_SYMLINK_NOFOLLOW
	}
	return 0
}

func (k *Kernel) stat(c pathCall, out uint64) (int, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(unix.AT_FDCWD, k.tree.Locate(c.path), &st, c.statFlags()); err != nil {
		return 0, err
	}
	if number := k.deviceNumber(c.path); number != 0 {
		st.Mode = deviceMode
		st.Rdev = number
		st.Size = 0
	}
	return 0, c.Write(out, abi.Encode(st))
}

func (k *Kernel) statx(c pathCall, out uint64) (int, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, k.tree.Locate(c.path), c.statFlags(), unix.STATX_BASIC_STATS, &st); err != nil {
		return 0, err
	}
	if number := k.deviceNumber(c.path); number != 0 {
		st.Mode = deviceMode
		st.Rdev_major = unix.Major(number)
		st.Rdev_minor = unix.Minor(number)
		st.Size = 0
	}
	return 0, c.Write(out, abi.Encode(st))
}

func (k *Kernel) access(c pathCall) (int, error) {
	return 0, unix.Access(k.tree.Locate(c.path), uint32(c.next))
}

// statfs describes the host's file system in which the file would be.
func (k *Kernel) statfs(c pathCall) (int, error) {
	var st unix.Statfs_t
	top, _, _ := strings.Cut(c.path[1:], "/")
	if err := cmp.Or(unix.Access(k.tree.Locate(c.path), unix.F_OK), unix.Statfs("/"+top, &st)); err != nil {
		return 0, err
	}
	return 0, c.Write(c.next, abi.Encode(st))
}

// hasNone answers a request for what no file of the tree has, such as an extended attribute.
func (k *Kernel) hasNone(answer error) func(pathCall) (int, error) {
	return func(c pathCall) (int, error) { return 0, cmp.Or(unix.Access(k.tree.Locate(c.path), unix.F_OK), answer) }
}
