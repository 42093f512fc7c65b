//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/seccomp"
	"github.com/gorxe/gorxe/internal/provider/ucma"
)

// filterFront is the front of a call that the seccomp filter has trapped.
type filterFront struct {
	*seccomp.Call
	slots *slots
}

// serveFilter answers a filter's calls for as long as any process is under it.
func (k *kernel) serveFilter(listener *seccomp.Listener) {
	listener.Serve(func(c *seccomp.Call) {
		k.serve(&call{Thread: process.Thread(c.Thread), front: filterFront{c, k.slots}, number: c.Number, args: c.Args})
	})
}

func (f filterFront) addFile(fd int, closeOnExec bool) (int, error) {
	return f.AddFD(fd, seccomp.LowestFD, closeOnExec)
}

func (f filterFront) addDevice(fd int, closeOnExec bool) (int, error) {
	return f.slots.place(f.Call, fd, closeOnExec)
}

func (filterFront) ShowContext(uint64) {}

const (
	// Looks for a signal grow further apart, which trades the delay of its
	// handler against the cost of idling.
	firstLook, idleLook = 20 * time.Millisecond, 200 * time.Millisecond
	// errRestart is the kernel's ERESTARTSYS. On the way to a signal handler it becomes
	// EINTR or a restart of the call, as SA_RESTART says. With no signal the program would see it.
	errRestart = unix.Errno(512)
)

// waitForCM ends the wait when the thread has a signal to handle. Only fatal signals
// end its wait for us, and nothing announces the others, so it looks now and then.
func (f filterFront) waitForCM(channel *ucma.Channel, write func() error) error {
	watch, thread := channel.Watch(f.Waiting), process.Thread(f.Thread)
	defer watch.Stop()
	err := write()
	if !errors.Is(err, unix.EAGAIN) || thread.Nonblocking(int(int32(f.Args[0]))) {
		return err
	}
	f.StepAside()
	for interval := firstLook; errors.Is(err, unix.EAGAIN); interval = min(2*interval, idleLook) {
		posted := false
		select {
		case <-watch.Posted():
			posted = true
		case <-time.After(interval):
		}
		switch {
		case !f.Waiting(), !posted && thread.Interrupted():
			return errRestart
		case posted:
			err = write()
		}
	}
	return err
}
