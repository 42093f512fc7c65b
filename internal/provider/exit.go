//go:build linux && (amd64 || arm64)

package provider

import (
	"cmp"
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Exit is how a program ended.
type Exit syscall.WaitStatus

func exitWith(status int) Exit { return Exit(status << 8) }

// describe ends a sentence about the program.
func (e Exit) describe() string {
	const timedOut = 124
	name := func(s syscall.Signal) string {
		return fmt.Sprintf("%s (%v)", cmp.Or(unix.SignalName(s), "a signal"), s)
	}
	status := syscall.WaitStatus(e)
	if status.Signaled() {
		return "was killed by " + name(status.Signal())
	}
	text := fmt.Sprint("exited with status ", status.ExitStatus())
	if signal := syscall.Signal(status.ExitStatus() - 128); unix.SignalName(signal) != "" {
		text += ", which a shell gives for a command that was killed by " + name(signal)
	} else if status.ExitStatus() == timedOut {
		text += ", which timeout(1) gives for a command that it has ended"
	}
	return text
}

// interrupted reports whether SIGINT or SIGTERM killed the program, or as a shell's status says, a child of it.
func (e Exit) interrupted() bool {
	signal := syscall.WaitStatus(e).Signal()
	if status := syscall.WaitStatus(e).ExitStatus(); status > 128 {
		signal = syscall.Signal(status - 128)
	}
	return signal == syscall.SIGINT || signal == syscall.SIGTERM
}

// Mirror returns the program's exit status. If a signal killed the program,
// it kills this process too, for a shell treats that differently from any status.
func (e Exit) Mirror() int {
	status := syscall.WaitStatus(e)
	if !status.Signaled() {
		return status.ExitStatus()
	}
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // or our core would replace the program's
	// The os/signal package cannot restore a default action.
	var defaultAction [4]uint64
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(status.Signal()), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), status.Signal())
	return 128 + int(status.Signal()) // a container's first process survives that
}
