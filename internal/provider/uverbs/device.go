//go:build linux && (amd64 || arm64)

// Package uverbs plays /dev/infiniband/uverbs0: it translates libibverbs'
// commands into the engine's control verbs.
package uverbs

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/qp"
)

// A Caller is a thread that is waiting in a call on the device.
type Caller interface {
	Read(addr uint64, b []byte) error
	Write(addr uint64, b []byte) error
	Mapped(addr, length uint64, write bool) bool
	PID() int
	OpenSpace() (*process.Space, error)
	File(fd int) (process.FileID, error)
	GiveFD(fd int) (int, error)
	// ShowContext is told where the caller has the ibv_context of the call.
	ShowContext(addr uint64)
}

// A Device is the verbs device.
type Device struct {
	engine    *engine.Device
	guid      [8]byte
	explain   func(error)
	doorbells doorbells
	closed    atomic.Bool
	poller    sync.WaitGroup
	watchedDevice

	mu       sync.Mutex // never held in a call to the engine, whose tasks take it
	contexts map[process.FileID]*Context
	counts   [kinds]int
}

// New returns a device that nobody has open. It tells explain of each failure
// that its errno does not make plain.
func New(e *engine.Device, guid [8]byte, board *queue.Board, explain func(error)) *Device {
	d := &Device{engine: e, guid: guid, explain: explain, contexts: map[process.FileID]*Context{}, doorbells: doorbells{board: board}}
	d.poller.Go(d.serveBoard)
	e.WatchPort(func(kind qp.EventKind) {
		for _, c := range d.allContexts() {
			if async := c.async.Load(); async != nil {
				async.Write(abi.Encode(abi.AsyncEvent{UserHandle: abi.Port, Type: uint32(kind)}))
			}
		}
	})
	return d
}

// maxContexts bounds the contexts of all processes together. Each keeps a thread
// of ours waiting for its end, and Go aborts a process that has 10,000 threads.
const maxContexts = 1024

// Open makes a context and lends its descriptor to give. The context lasts
// until every copy of the descriptor is closed and every ring unmapped.
func (d *Device) Open(give func(fd int) error) error {
	if len(d.allContexts()) >= maxContexts {
		return unix.ENFILE
	}
	arena, err := queue.NewArena()
	if err != nil {
		return err
	}
	c := newContext(d, arena)
	if err := c.lend(give); err != nil {
		c.close()
		arena.Close()
		return err
	}
	d.mu.Lock()
	d.contexts[c.file] = c
	d.mu.Unlock()
	go func() {
		for unix.Flock(arena.FD(), unix.LOCK_EX) == unix.EINTR {
			continue
		}
		c.close()
		arena.Close()
	}()
	return nil
}

// lend opens the arena a second time for the program, and locks that opening.
// The kernel drops the lock when the last process lets go, however it ends.
func (c *Context) lend(give func(fd int) error) error {
	fd, err := process.Reopen(c.arena.FD(), unix.O_RDWR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if c.file, err = process.IDOf(fd); err != nil {
		return err
	}
	if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
		return err
	}
	// At this offset every write fails, which is how the preloaded library comes to look at it.
	if _, err := unix.Seek(fd, math.MaxInt64, unix.SEEK_SET); err != nil {
		return err
	}
	if err := unix.Fchmod(fd, process.DevicePermissions); err != nil {
		return err
	}
	return give(fd)
}

// Context returns the context that a file is, or nil.
func (d *Device) Context(file process.FileID) *Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.contexts[file]
}

func (d *Device) allContexts() []*Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.contexts))
}

// Close frees what every context holds.
func (d *Device) Close() {
	for _, c := range d.allContexts() {
		c.close()
	}
	d.closed.Store(true)
	d.doorbells.board.Wake()
	d.poller.Wait()
}
