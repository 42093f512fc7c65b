//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// DevicePermissions marks the pipe or memory file that stands in for an open
// device, so that the preloaded library can tell it from any real file.
const DevicePermissions = 0o1606

// A FileID identifies a pipe, or a memory file with a name of its own, whatever
// descriptor it is behind. It is the text of the descriptor's link in /proc,
// because reading that, unlike a stat, never waits for a file system.
type FileID string

// IDOf identifies one of our own descriptors.
func IDOf(fd int) (FileID, error) { return readID(ownPath(fd)) }

// File identifies the thread's descriptor fd. The error is ENOENT if it is not open.
func (t Thread) File(fd int) (FileID, error) { return readID(t.path("fd/" + strconv.Itoa(fd))) }

// Folder returns the path of the folder that the thread's descriptor fd has open, or with AT_FDCWD of its own.
func (t Thread) Folder(fd int) (string, error) {
	if fd == unix.AT_FDCWD {
		return os.Readlink(t.path("cwd"))
	}
	return os.Readlink(t.path("fd/" + strconv.Itoa(fd)))
}

// Socket returns the inode and the mode of the thread's descriptor fd, or zeros if that is no socket.
func (t Thread) Socket(fd int) (inode uint64, mode uint32) {
	var st unix.Stat_t
	if id, _ := t.File(fd); strings.HasPrefix(string(id), "socket:") {
		_ = unix.Stat(t.path("fd/"+strconv.Itoa(fd)), &st)
	}
	return st.Ino, st.Mode
}

func readID(link string) (FileID, error) {
	var text [64]byte // ours are shorter
	n, err := unix.Readlink(link, text[:])
	return FileID(text[:max(n, 0)]), err
}

// Reopen opens the file behind one of our own descriptors afresh. Unlike a
// duplicate, the result has its own offset, flags and locks.
func Reopen(fd, flags int) (int, error) { return unix.Open(ownPath(fd), flags|unix.O_CLOEXEC, 0) }

// ownPath returns a path to the file behind one of our own descriptors.
func ownPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Nonblocking reports whether the thread's descriptor fd has O_NONBLOCK set.
func (t Thread) Nonblocking(fd int) bool {
	return t.readFields("fdinfo/"+strconv.Itoa(fd)).number("flags", 8)&unix.O_NONBLOCK != 0
}

// Descriptors returns the numbers of the thread's open descriptors.
func (t Thread) Descriptors() []int { return numbersIn(t.path("fd")) }

// numbersIn lists a folder of /proc whose entries are numbered.
func numbersIn(path string) (numbers []int) {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // what could be read is all there is
	for _, name := range names {
		number, _ := strconv.Atoi(name)
		numbers = append(numbers, number)
	}
	return numbers
}
