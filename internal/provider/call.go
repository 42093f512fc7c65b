//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/errno"
	"github.com/gorxe/gorxe/internal/provider/preload"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/ucma"
)

// A call is a system call whose thread is waiting for an answer.
type call struct {
	process.Thread
	front
	number    int
	args      [6]uint64
	registers stack.Registers // known only to the library
}

// A front is the way that a call came: through the library or through the filter.
// The handlers are the same for both.
type front interface {
	// Each call gets one of these three answers.
	Return(value int)
	Fail(unix.Errno)
	Continue()

	// addFile gives the caller a copy of our descriptor, and returns its number there.
	addFile(fd int, closeOnExec bool) (int, error)
	// addDevice is addFile for a descriptor whose writes must come to us.
	addDevice(fd int, closeOnExec bool) (int, error)
	// waitForCM calls write, and again after each event for as long as the caller should wait for one.
	waitForCM(channel *ucma.Channel, write func() error) error
	// ShowContext implements uverbs.Caller.
	ShowContext(addr uint64)
}

// GiveFD implements uverbs.Caller.
func (c *call) GiveFD(fd int) (int, error) { return c.addFile(fd, true) }

// Site implements uverbs.Caller and ucma.Caller.
func (c *call) Site() check.Site { return check.Site{Thread: c.Thread, Registers: c.registers} }

// file identifies the descriptor in the first argument. Numbers get reused, so
// nothing is remembered. A bad one gives an ID that matches no file.
func (c *call) file() process.FileID {
	id, _ := c.File(int(int32(c.args[0])))
	return id
}

// errNotOurs is a handler's way to leave a call to the real kernel.
var errNotOurs = errors.New("not about the RDMA device")

// serve answers a call.
func (k *kernel) serve(c *call) {
	switch result, err := k.dispatch(c); {
	case err == nil:
		c.Return(result)
	case errors.Is(err, errNotOurs):
		c.Continue()
	default:
		c.Fail(errno.Of(err))
	}
}

func (k *kernel) dispatch(c *call) (result int, err error) {
	defer func() {
		// A fault of ours in one call must not take the device from every process.
		if p := recover(); p != nil {
			fmt.Fprintf(os.Stderr, "gorxe run: internal error in system call %d; please report it: %v\n%s", c.number, p, debug.Stack())
			err = unix.EIO
		}
	}()
	handle, ok := k.handlers[c.number]
	if !ok {
		return 0, errNotOurs
	}
	return handle(c)
}

// libraryFront is the front of a call that the preloaded library has forwarded.
type libraryFront struct{ *preload.Call }

func (k *kernel) serveLibrary(c *preload.Call) {
	k.serve(&call{c.Thread, libraryFront{c}, c.Number, c.Args, c.Registers})
}

func (f libraryFront) addFile(fd int, closeOnExec bool) (int, error) { return f.AddFD(fd, closeOnExec) }
func (f libraryFront) addDevice(fd int, closeOnExec bool) (int, error) {
	return f.AddFD(fd, closeOnExec)
}

// The library does its own waiting.
func (libraryFront) waitForCM(_ *ucma.Channel, write func() error) error { return write() }
