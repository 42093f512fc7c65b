//go:build linux && (amd64 || arm64)

package seccomp

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

// A Listener receives the calls that a filter hands over.
type Listener struct {
	file *os.File // keeps the number from being reused while a call is being answered
	conn syscall.RawConn
}

// NewListener takes over a listener's descriptor.
func NewListener(fd int) *Listener {
	l := &Listener{file: os.NewFile(uintptr(fd), "seccomp")}
	l.conn, _ = l.file.SyscallConn() // fails only for a nil file
	return l
}

// Install filters the calling thread, and whatever it later starts, for good.
// The caller must have locked its goroutine to the thread and never unlock it.
func Install(filter []unix.SockFilter) (*Listener, error) {
	fd, errno := addFilter(filter)
	if errno == unix.EACCES {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return nil, errs.WithFix(fmt.Errorf("setting no_new_privs: %w", err), "allow prctl in the sandbox's profile")
		}
		fd, errno = addFilter(filter)
	}
	switch errno {
	case 0:
		return NewListener(fd), nil
	case unix.EBUSY:
		return nil, errs.WithFix(errors.New("another seccomp listener supervises this process, and Linux allows only one"),
			"run outside that sandbox (on WSL2, turn off mirrored networking)")
	case unix.EINVAL:
		return nil, errs.WithFix(errors.New("this kernel lacks killable seccomp notifications"), "use Linux 5.19 or later")
	}
	return nil, errs.WithFix(fmt.Errorf("installing a seccomp filter: %w", errno),
		"use a kernel with CONFIG_SECCOMP_FILTER and allow the seccomp call in the sandbox's profile")
}

func addFilter(filter []unix.SockFilter) (int, unix.Errno) {
	// Without WAIT_KILLABLE_RECV a signal would restart a call that the
	// supervisor had already carried out. SPEC_ALLOW keeps the kernel from
	// taking the filter for a sandbox and slowing the program down.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
		unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	return int(fd), errno
}

// Probe reports why Install would fail, if it would.
func Probe() error {
	result := make(chan error)
	var try func()
	try = func() {
		runtime.LockOSThread() // the thread, and its filter, end with the goroutine
		if unix.Gettid() == unix.Getpid() {
			// But not the main thread. Holding it here makes the second attempt take another.
			done := make(chan struct{})
			go func() { defer close(done); try() }()
			<-done
			runtime.UnlockOSThread()
			return
		}
		l, err := Install(Compile(nil))
		if err == nil {
			err = l.file.Close()
		}
		result <- err
	}
	go try()
	return <-result
}

// longestWait is how long one call may keep the others waiting.
const longestWait = 10 * time.Millisecond

// Serve passes each call to handle, until no process is left under the filter, and then calls done.
// Most calls are quick, and are handled on the spot. When one is not, such as a
// read of memory that a FUSE server must supply, another goroutine takes over.
func (l *Listener) Serve(handle func(*Call), done func()) {
	for {
		call, err := l.receive()
		if err != nil {
			l.file.Close()
			done()
			return
		}
		call.takeover = time.AfterFunc(longestWait, func() { l.Serve(handle, done) })
		handle(call)
		if call.steppedAside || !call.takeover.Stop() {
			return
		}
	}
}

// A Call is a system call whose thread is waiting for an answer. It must get
// exactly one, from Return, Fail or Continue.
type Call struct {
	Thread int
	Number int
	Args   [6]uint64

	listener     *Listener
	id           uint64
	takeover     *time.Timer
	steppedAside bool
}

// StepAside lets other calls be served at once, because this one is going to wait.
func (c *Call) StepAside() {
	if !c.steppedAside && c.takeover.Stop() {
		c.takeover.Reset(0)
	}
	c.steppedAside = true
}

func (l *Listener) receive() (*Call, error) {
	for {
		if err := l.await(); err != nil {
			return nil, err
		}
		var n struct { // seccomp_notif
			id     uint64
			thread uint32
			_      uint32
			number int32
			_      uint32
			_      uint64
			args   [6]uint64
		}
		_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n))
		if !errors.Is(err, unix.ENOENT) { // or else the caller was interrupted first
			return &Call{Thread: int(n.thread), Number: int(n.number), Args: n.args, listener: l, id: n.id}, err
		}
	}
}

var busyListeners = make(process.Waiters, 2)

// await waits for a call. Only poll tells when the last process has gone. There may be a listener for each
// of hundreds of programs, so only a few that have just had a call wait in threads of their own.
func (l *Listener) await() error {
	const busyMilliseconds = 10
	state := []unix.PollFd{{Events: unix.POLLIN}}
	poll := func(timeout int) (ready bool) {
		_, _ = unix.Poll(state, timeout)
		return state[0].Revents&^unix.POLLERR != 0 // that only says that a signal interrupted the poll
	}
	err := l.conn.Control(func(fd uintptr) {
		state[0].Fd = int32(fd)
		ready := false
		busyListeners.Try(func() { ready = poll(busyMilliseconds) })
		for !ready && !poll(0) {
			idle().await(int(fd))
		}
	})
	if err == nil && state[0].Revents&unix.POLLIN == 0 {
		return os.ErrClosed
	}
	return err
}

// Return makes the call succeed with a value.
func (c *Call) Return(value int) { c.answer(int64(value), 0, 0) }

// Fail makes the call fail.
func (c *Call) Fail(errno unix.Errno) { c.answer(0, -int32(errno), 0) }

// Continue lets the kernel carry out the call after all.
func (c *Call) Continue() { c.answer(0, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE) }

func (c *Call) answer(value int64, errno int32, flags uint32) {
	response := struct { // seccomp_notif_resp
		id    uint64
		value int64
		errno int32
		flags uint32
	}{c.id, value, errno, flags}
	// This fails only if the caller was killed, and then nobody is waiting.
	_, _ = c.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response))
}

// Waiting reports whether the caller is still alive and unanswered.
func (c *Call) Waiting() bool {
	_, err := c.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id))
	return err == nil
}

// LowestFD asks AddFD for the lowest free number, as open does.
const LowestFD = -1

// AddFD gives the caller a copy of our descriptor fd, numbered as, and returns
// its number there. Whatever had that number is closed.
func (c *Call) AddFD(fd, as int, closeOnExec bool) (int, error) {
	request := struct { // seccomp_notif_addfd
		id                        uint64
		flags, fd, as, targetFlag uint32
	}{id: c.id, fd: uint32(fd)}
	if as != LowestFD {
		request.flags = unix.SECCOMP_ADDFD_FLAG_SETFD
		request.as = uint32(as)
	}
	if closeOnExec {
		request.targetFlag = unix.O_CLOEXEC
	}
	return c.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
}

func (l *Listener) ioctl(request uintptr, arg unsafe.Pointer) (int, error) {
	result, errno := uintptr(0), unix.EINTR
	if err := l.conn.Control(func(fd uintptr) {
		for errno == unix.EINTR {
			result, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg))
		}
	}); err != nil {
		return 0, err
	}
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}
