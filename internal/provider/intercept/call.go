//go:build linux && (amd64 || arm64)

package intercept

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/intercept/preload"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Call is a system call whose thread is waiting for an answer.
type Call struct {
	process.Thread
	interceptor
	Number    int
	Args      [6]uint64
	Registers stack.Registers // known only to the library
}

// An interceptor is what caught a call, and carries the answer back: the library or the filter.
type interceptor interface {
	// Each call gets one of these three answers.
	Return(value int)
	Fail(unix.Errno)
	Continue()

	// AddFile gives the caller a copy of our descriptor, and returns its number there.
	AddFile(fd int, closeOnExec bool) (int, error)
	// AddDevice is AddFile for a descriptor whose writes must come to us.
	AddDevice(fd int, closeOnExec bool) (int, error)
	// Await calls try, and again after each event for as long as try gives EAGAIN and the caller should wait.
	Await(watch Watcher, try func() error) error
	// ShowContext tells the library where the caller has an ibv_context of the device.
	ShowContext(addr uint64)
	// ShowRegion tells it that the caller has a new region.
	ShowRegion(number uint64)
	// ShowDestroyed and ShowDestroyedID tell it what the caller is about to free.
	ShowDestroyed(handle, at uint32)
	ShowDestroyedID(addr uint64)
}

// A Watcher starts to watch for events, on behalf of a caller that is there for as long as waiting reports true.
type Watcher func(waiting func() bool) (posted <-chan struct{}, stop func())

// A libraryCall is a call that the preloaded library has forwarded.
type libraryCall struct{ *preload.Call }

func (c libraryCall) AddDevice(fd int, closeOnExec bool) (int, error) {
	return c.AddFile(fd, closeOnExec)
}

// Await tries once, because the library does its own waiting.
func (libraryCall) Await(_ Watcher, try func() error) error { return try() }
