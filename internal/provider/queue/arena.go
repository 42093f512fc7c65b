//go:build linux && (amd64 || arm64)

// Package queue holds the rings that the rxe provider library shares with the
// kernel, and offers them to the engine as work queues and completion sinks.
//
// The program can write anything to this memory at any time. So sizes and our
// own indexes are kept privately, its indexes are masked, and an entry is
// copied before it is looked at.
package queue

import (
	"crypto/rand"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// An Arena is the sparse file behind one opening of the verbs device. The
// program maps its rings from it with no help from us.
type Arena struct {
	fd   int
	end  uint64              // of what has been handed out
	free map[uint32][]uint64 // offsets, by size
}

// NewArena returns an empty arena.
func NewArena() (*Arena, error) {
	if err := process.TakeDescriptors(1); err != nil {
		return nil, err
	}
	fd, err := newSharedFile("uverbs-" + rand.Text()) // its name identifies it
	if err != nil {
		process.ReturnDescriptors(1)
		return nil, err
	}
	return &Arena{fd: fd, free: map[uint32][]uint64{}}, nil
}

func newSharedFile(name string) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return 0, err
	}
	// Truncation would turn our next look at it into SIGBUS.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

// FD returns the file's descriptor.
func (a *Arena) FD() int { return a.fd }

// Close closes the file. Every ring must have been freed.
func (a *Arena) Close() {
	unix.Close(a.fd)
	process.ReturnDescriptors(1)
}

// leavesHeadroom reports whether mapping size more bytes leaves enough of `ulimit -v`
// for Go's heap and threads. A program can be told ENOMEM, but Go would end the process.
func leavesHeadroom(size int) bool {
	const headroom = 256 << 20
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return true
	}
	var pages uint64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &pages)
	// Small queues may go on for longer, so that a tight limit still allows some.
	return pages*uint64(os.Getpagesize())+uint64(size+min(headroom, 256*size)) <= limit.Cur
}

func outOfRoom() error {
	return process.RunShort(unix.ENOMEM, "memory for queues", "raise `ulimit -v`, `ulimit -f` or vm.max_map_count, or make smaller queues")
}

// allocate maps a fresh range of at least size bytes.
func (a *Arena) allocate(size int) ([]byte, abi.Mapping, error) {
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	if size > math.MaxUint32 {
		return nil, abi.Mapping{}, unix.ENOMEM
	}
	if !leavesHeadroom(size) {
		return nil, abi.Mapping{}, outOfRoom()
	}
	m := abi.Mapping{Size: uint32(size)}
	if len(a.free[m.Size]) == 0 {
		end := a.end + uint64(size)
		// Unlike ftruncate, this is content with a file that is already longer.
		if unix.Fallocate(a.fd, 0, int64(end)-1, 1) != nil {
			return nil, abi.Mapping{}, outOfRoom()
		}
		a.free[m.Size] = append(a.free[m.Size], a.end)
		a.end = end
	}
	last := len(a.free[m.Size]) - 1
	m.Offset = a.free[m.Size][last]
	mem, err := unix.Mmap(a.fd, int64(m.Offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, abi.Mapping{}, outOfRoom()
	}
	a.free[m.Size] = a.free[m.Size][:last]
	return mem, m, nil
}

func (a *Arena) release(mem []byte, m abi.Mapping) {
	_ = unix.Munmap(mem)                                                                                         // it is a whole mapping
	_ = unix.Fallocate(a.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(m.Offset), int64(m.Size)) // only memory is at stake
	a.free[m.Size] = append(a.free[m.Size], m.Offset)
}
