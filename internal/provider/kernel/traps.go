//go:build linux && (amd64 || arm64)

package kernel

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/intercept"
	"github.com/gorxe/gorxe/internal/provider/intercept/preload"
	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
)

// A handler carries out a call, or returns errNotOurs.
type handler func(call) (int, error)

// A trap is one system call that we answer.
type trap struct {
	number int
	// when lists the cases in which the filter hands it over.
	when   []intercept.Rule
	handle handler
}

func when(conditions ...seccomp.Condition) []intercept.Rule {
	return []intercept.Rule{{When: conditions}}
}

func whenDevice(conditions ...seccomp.Condition) []intercept.Rule {
	return []intercept.Rule{{When: conditions, OnDevice: true}}
}

func (k *Kernel) traps() []trap {
	return append(k.legacyTraps(),
		k.opening(unix.SYS_OPENAT, 1),
		k.statAt(sysFstatat, 3, 2, k.stat),
		k.statAt(unix.SYS_STATX, 2, 4, k.statx),
		trap{unix.SYS_FSTAT, when(), k.onDevice(1, k.stat)},
		k.onPath(unix.SYS_FACCESSAT, 1, k.access),
		k.onPath(unix.SYS_FACCESSAT2, 1, k.access),
		k.readlink(unix.SYS_READLINKAT, 1),
		k.onPath(unix.SYS_GETXATTR, 0, k.hasNone(unix.ENODATA)),
		k.onPath(unix.SYS_LGETXATTR, 0, k.hasNone(unix.ENODATA)),
		k.onPath(unix.SYS_LISTXATTR, 0, k.hasNone(nil)),
		k.onPath(unix.SYS_LLISTXATTR, 0, k.hasNone(nil)),
		k.onPath(unix.SYS_STATFS, 0, k.statfs),
		trap{preload.CallRealpath, nil, k.onPath(0, 0, k.realpath).handle},
		trap{preload.CallUnmapping, nil, k.noteUnmapping},

		trap{unix.SYS_IOCTL, when(seccomp.Equal(1, abi.VerbsIoctl)), k.ioctl},
		trap{unix.SYS_WRITE, whenDevice(), k.write},
		trap{unix.SYS_SOCKET, when(seccomp.Equal(0, unix.AF_NETLINK), seccomp.Equal(2, unix.NETLINK_RDMA)), k.openNetlink},
		trap{unix.SYS_SENDTO, whenDevice(seccomp.Equal(5, unix.SizeofSockaddrNetlink)), k.sendNetlink},
		trap{unix.SYS_SENDMSG, whenDevice(), k.sendNetlink},
	)
}

func (k *Kernel) noteUnmapping(c call) (int, error) {
	u := uverbs.Unmapping{Site: c.Site(), Start: c.Args[0], End: c.Args[0] + c.Args[1], Newest: c.Args[2], Done: c.Args[3] == preload.HaveUnmapped}
	switch c.Args[3] {
	case preload.AboutToDetach:
		u.End = c.SegmentEnd(u.Start)
	case preload.AboutToRemap:
		return k.verbs.Remap(c.PID(), u), nil
	case preload.HaveDiscarded, preload.HaveRemoved:
		return k.verbs.Discard(c.PID(), u, c.Args[3] == preload.HaveRemoved), nil
	}
	return k.verbs.Unmap(c.PID(), u), nil
}

func (k *Kernel) ioctl(c call) (int, error) {
	file := c.file()
	context := k.verbs.Context(file)
	if context == nil {
		k.checkIoctlAfterClose(c, file)
		return 0, errNotOurs
	}
	return 0, context.Ioctl(c, c.Args[2])
}

func (k *Kernel) write(c call) (int, error) {
	file := c.file()
	addr, length := c.Args[1], int(c.Args[2])
	if context := k.verbs.Context(file); context != nil {
		return length, context.Write(c, addr, length)
	}
	if channel := k.cm.Channel(file); channel != nil {
		return length, c.Await(channel.Watch, func() error { return channel.Write(c, addr, length) })
	}
	k.checkWriteAfterClose(c, addr, length)
	return 0, errNotOurs
}
