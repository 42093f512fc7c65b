//go:build linux && (amd64 || arm64)

package seccomp

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An idleSet waits for many listeners in one thread. In Go's own poller they would stay, and wake it at every call.
type idleSet struct {
	epoll int
	wakes sync.Map // a channel for each descriptor
}

var idle = sync.OnceValue(func() *idleSet {
	s := new(idleSet)
	var err error
	if s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err == nil {
		go s.run()
	}
	return s
})

func (s *idleSet) run() {
	for events := make([]unix.EpollEvent, 64); ; {
		n, _ := unix.EpollWait(s.epoll, events, -1) // it fails only for a signal
		for _, event := range events[:max(n, 0)] {
			wake, _ := s.wakes.LoadAndDelete(int(event.Fd))
			close(wake.(chan struct{}))
		}
	}
}

// await returns once fd may be ready.
func (s *idleSet) await(fd int) {
	wake := make(chan struct{})
	s.wakes.Store(fd, wake)
	if unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(fd)}) != nil {
		time.Sleep(time.Millisecond)
		return
	}
	<-wake
	_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, fd, nil) // it has just been added
}
