//go:build unix

package output

import (
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// inherited returns a copy of the descriptor through which we were given the named file to write
// to, or nil. Opening /dev/stdout anew would write over a log from its start, and fails on a socket.
func inherited(name string) *os.File {
	var named unix.Stat_t
	if unix.Stat(name, &named) != nil {
		return nil
	}
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		var given unix.Stat_t
		if unix.Fstat(fd, &given) != nil || given.Dev != named.Dev || given.Ino != named.Ino {
			continue
		}
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0) // all that we opened ourselves is close-on-exec
		mode, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if flags&unix.FD_CLOEXEC != 0 || mode&unix.O_ACCMODE == unix.O_RDONLY {
			continue
		}
		if copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			return os.NewFile(uintptr(copied), name)
		}
	}
	return nil
}

// claim reports false if another File, in any process, has the same file open.
func claim(file *os.File) bool {
	return !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// nameless reports whether an open file has been removed.
func nameless(info os.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink == 0 }
