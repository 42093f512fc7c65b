//go:build linux && (amd64 || arm64)

package intercept

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A filterCall is a call that the seccomp filter has trapped.
type filterCall struct {
	*seccomp.Call
	slots *slots
}

// serveFilter answers a filter's calls for as long as any process is under it.
func (i *Interceptors) serveFilter(listener *seccomp.Listener, passing func() bool) {
	process.ReturnDescriptors(-1) // the connection that brought it had taken one to spare
	listener.Serve(func(c *seccomp.Call) {
		if c.Number == unix.SYS_PRCTL {
			outwait(passing)
			c.Continue()
			return
		}
		i.config.Serve(&Call{Thread: process.Thread(c.Thread), interceptor: filterCall{c, i.slots}, Number: c.Number, Args: c.Args})
	}, func() { process.ReturnDescriptors(1) })
}

// outwait holds back a child that asks for a signal at its parent's death. To Linux, its parent is the
// thread that the library made to spawn it, until that has gone. A debugger may keep the thread for longer.
func outwait(passing func() bool) {
	for deadline := time.Now().Add(5 * time.Second); passing() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func (f filterCall) AddFile(fd int, closeOnExec bool) (int, error) {
	return f.AddFD(fd, seccomp.LowestFD, closeOnExec)
}

func (f filterCall) AddDevice(fd int, closeOnExec bool) (int, error) {
	return f.slots.place(f.Call, fd, closeOnExec)
}

func (filterCall) ShowContext(uint64)        {}
func (filterCall) ShowRegion(uint64)         {}
func (filterCall) ShowDestroyed(_, _ uint32) {}
func (filterCall) ShowDestroyedID(uint64)    {}

const (
	// Looks for a signal grow further apart, which trades the delay of its
	// handler against the cost of idling.
	firstLook, idleLook = 20 * time.Millisecond, 200 * time.Millisecond
	// errRestart is the kernel's ERESTARTSYS. On the way to a signal handler it becomes
	// EINTR or a restart of the call, as SA_RESTART says. With no signal the program would see it.
	errRestart = unix.Errno(512)
)

// Await ends the wait when the thread has a signal to handle. Only fatal signals
// end its wait for us, and nothing announces the others, so it looks now and then.
func (f filterCall) Await(watch Watcher, try func() error) error {
	thread := process.Thread(f.Thread)
	events, stop := watch(f.Waiting)
	defer stop()
	err := try()
	if !errors.Is(err, unix.EAGAIN) || thread.Nonblocking(int(int32(f.Args[0]))) {
		return err
	}
	f.StepAside()
	for interval := firstLook; errors.Is(err, unix.EAGAIN); interval = min(2*interval, idleLook) {
		posted := false
		select {
		case <-events:
			posted = true
		case <-time.After(interval):
		}
		switch {
		case !f.Waiting(), !posted && thread.Interrupted():
			return errRestart
		case posted:
			err = try()
		}
	}
	return err
}
