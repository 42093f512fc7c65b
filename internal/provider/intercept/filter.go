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
	leave func() // gives up its place in process.Work
}

// serveFilter answers a filter's calls for as long as any process is under it.
func (i *Interceptors) serveFilter(listener *seccomp.Listener, spawnerLives func() bool) {
	process.ReturnDescriptors(-1) // the connection that brought it had taken one to spare
	listener.Serve(func(c *seccomp.Call) {
		if c.Number == unix.SYS_PRCTL {
			awaitSpawnerExit(spawnerLives)
			c.Continue()
			return
		}
		leave := process.Work.Enter()
		defer leave()
		i.config.Serve(&Call{Thread: process.Thread(c.Thread), interceptor: filterCall{c, i.slots, leave}, Number: c.Number, Args: c.Args})
	}, func() { process.ReturnDescriptors(1) })
}

// awaitSpawnerExit holds back a child that asks for a signal at its parent's death. To Linux, its parent is the
// short-lived thread that the library made to spawn it, until that has ended. A debugger may keep the thread for
// longer.
func awaitSpawnerExit(spawnerLives func() bool) {
	for deadline := time.Now().Add(5 * time.Second); spawnerLives() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func (c filterCall) AddFile(fd int, closeOnExec bool) (int, error) {
	return c.AddFD(fd, seccomp.LowestFD, closeOnExec)
}

func (c filterCall) AddDevice(fd int, closeOnExec bool) (int, error) {
	return c.slots.place(c.Call, fd, closeOnExec)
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
func (c filterCall) Await(watch Watcher, try func() error) error {
	thread := process.Thread(c.Thread)
	events, stop := watch(c.Waiting)
	defer stop()
	err := try()
	if !errors.Is(err, unix.EAGAIN) || thread.Nonblocking(int(int32(c.Args[0]))) {
		return err
	}
	c.StepAside()
	c.leave()
	for interval := firstLook; errors.Is(err, unix.EAGAIN); interval = min(2*interval, idleLook) {
		posted := false
		select {
		case <-events:
			posted = true
		case <-time.After(interval):
		}
		leave := process.Work.Enter()
		switch {
		case !c.Waiting(), !posted && thread.Interrupted():
			err = errRestart
		case posted:
			err = try()
		}
		leave()
	}
	return err
}
