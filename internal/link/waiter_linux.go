package link

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A waiter parks a goroutine until one of several descriptors is readable. Go's
// poller watches only the waiter's own epoll descriptor, and the sockets are in
// that just while someone waits. At other times, a packet wakes no thread.
type waiter struct {
	epoll       int
	file        *os.File
	conn        syscall.RawConn
	watched     atomic.Pointer[[]int]
	interrupted atomic.Bool

	// The rest belongs to the goroutine in Wait.
	failed bool
	check  func(uintptr) bool // readable, bound once so that Wait does not allocate
	events [1]unix.EpollEvent
}

func newWaiter() (*waiter, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	_ = unix.SetNonblock(fd, true) // makes os.NewFile hand it to Go's poller
	w := &waiter{epoll: fd, file: os.NewFile(uintptr(fd), "epoll")}
	w.conn, _ = w.file.SyscallConn() // fails only for a nil file
	w.check = w.readable
	w.watched.Store(new([]int))
	return w, nil
}

func (w *waiter) watch(fd int) {
	watched := append(slices.Clone(*w.watched.Load()), fd)
	w.watched.Store(&watched)
}

func (w *waiter) forget(fd int) {
	watched := slices.DeleteFunc(slices.Clone(*w.watched.Load()), func(other int) bool { return other == fd })
	w.watched.Store(&watched)
}

// Wait implements Link.
func (w *waiter) Wait(deadline time.Time) {
	// In this order, an Interrupt is either seen here or overrides the deadline.
	_ = w.file.SetReadDeadline(deadline)
	if w.interrupted.Swap(false) {
		return
	}
	watched := *w.watched.Load()
	w.control(unix.EPOLL_CTL_ADD, watched)
	if err := w.conn.Read(w.check); err != nil {
		w.interrupted.Store(false)
	}
	w.control(unix.EPOLL_CTL_DEL, watched)
}

func (w *waiter) readable(uintptr) bool {
	n, err := unix.EpollWait(w.epoll, w.events[:], 0)
	return n > 0 || err != nil || w.failed
}

func (w *waiter) control(op int, fds []int) {
	w.events[0] = unix.EpollEvent{Events: unix.EPOLLIN}
	w.failed = false
	for _, fd := range fds {
		// A socket may have been closed just now. If one cannot be watched, waiting could miss its packets.
		w.failed = unix.EpollCtl(w.epoll, op, fd, &w.events[0]) != nil || w.failed
	}
}

// Interrupt implements Link.
func (w *waiter) Interrupt() {
	w.interrupted.Store(true)
	_ = w.file.SetReadDeadline(time.Unix(1, 0))
}

func (w *waiter) close() error { return w.file.Close() }
