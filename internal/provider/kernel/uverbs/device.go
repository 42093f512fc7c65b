//go:build linux && (amd64 || arm64)

// Package uverbs plays /dev/infiniband/uverbsN: it translates libibverbs'
// commands into the engine's control verbs.
package uverbs

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check"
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
	// ShowRegion is told the number of a new region, which an Unmapping will quote.
	ShowRegion(number uint64)
	// ShowDestroyed is told the handle of an object that the caller is about to free, and its offset there.
	ShowDestroyed(handle, at uint32)
	Site() check.Site
}

// A Host is what the verbs devices of a run share: the doorbell page, and the limits.
type Host struct {
	Calls *callfault.Set // may be nil

	added     int // devices
	explain   func(error)
	doorbells doorbells
	pinned    pinned
	closed    atomic.Bool
	poller    sync.WaitGroup
	checker   *check.Checker
	handles   atomic.Uint32 // the latest. No two contexts share one, so that an object on the wrong one is found out.
	serials   atomic.Uint32 // numbers contexts and objects, for `rdma resource`

	mu       sync.Mutex // never held in a call to the engine, whose tasks take it
	contexts map[process.FileID]*Context
	counts   [kinds]int
	remains  []remains
}

// NewHost returns a host with no devices. It tells explain if a library cannot be served at all.
func NewHost(doorbellPage *queue.DoorbellPage, checker *check.Checker, explain func(error)) *Host {
	h := &Host{explain: explain, checker: checker, contexts: map[process.FileID]*Context{}, doorbells: doorbells{page: doorbellPage, watched: checker.Watching()}}
	h.poller.Go(h.serveDoorbells)
	return h
}

// A Device is one verbs device.
type Device struct {
	*Host
	index   int
	engine  *engine.Device
	guid    [8]byte
	record  *check.Device
	removed atomic.Bool
}

// Add returns a new device that nobody has open.
func (h *Host) Add(e *engine.Device, guid [8]byte) (*Device, error) {
	e.ServeOtherProcesses(process.YieldCPU)
	record, err := h.checker.Add(e)
	h.added++
	return &Device{Host: h, index: h.added - 1, engine: e, guid: guid, record: record}, err
}

// Announce gives an event about the port or the device to everyone who has it open.
func (d *Device) Announce(kind qp.EventKind) {
	event := abi.AsyncEvent{UserHandle: abi.Port, Type: uint32(kind)}
	for _, c := range d.ownContexts() {
		if async := c.async.Load(); async != nil {
			async.Write(abi.Encode(event))
		}
	}
}

// Remove takes the device away, as a NIC's reset does. Its contexts get their last event, whoever waits
// for another is woken, and commands fail. The queues stay, so that flushed work can be polled.
func (d *Device) Remove() {
	d.removed.Store(true)
	d.Announce(qp.EventDeviceFatal)
	for _, c := range d.ownContexts() {
		c.mu.Lock()
		c.closePipes()
		c.mu.Unlock()
	}
}

// Removed reports whether Remove has been called.
func (d *Device) Removed() bool { return d.removed.Load() }

func (d *Device) ownContexts() []*Context {
	return slices.DeleteFunc(d.allContexts(), func(c *Context) bool { return c.device != d })
}

// maxContexts bounds the contexts of all processes together. Each must be watched for its end.
const maxContexts = 1024

// Open makes a context for a process, and lends its descriptor to give. The context lasts
// until every copy of the descriptor is closed and every ring unmapped.
func (d *Device) Open(pid int, give func(fd int) error) error {
	if d.Removed() {
		return unix.ENOENT
	}
	if len(d.allContexts()) >= maxContexts {
		return unix.ENFILE
	}
	arena, err := queue.NewArena()
	if err != nil {
		return err
	}
	c := newContext(d, arena, pid)
	if err := c.lend(give); err != nil {
		c.close()
		arena.Close()
		return err
	}
	d.mu.Lock()
	d.contexts[c.file] = c
	d.mu.Unlock()
	go func() {
		awaitUnlocked(arena.FD())
		c.close()
		arena.Close()
	}()
	return nil
}

var lockWaiters = make(process.Waiters, 8)

// awaitUnlocked has a thread wait for the lock, if one can be spared, and otherwise looks now and then.
func awaitUnlocked(fd int) {
	for unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		if !lockWaiters.Try(func() { _ = unix.Flock(fd, unix.LOCK_EX) }) {
			time.Sleep(100 * time.Millisecond)
		}
	}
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
func (h *Host) Context(file process.FileID) *Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.contexts[file]
}

func (h *Host) allContexts() []*Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.contexts))
}

// Close frees what every context holds.
func (h *Host) Close() {
	for _, c := range h.allContexts() {
		c.close()
	}
	h.closed.Store(true)
	h.doorbells.page.Wake()
	h.poller.Wait()
}
