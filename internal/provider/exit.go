//go:build linux && (amd64 || arm64)

package provider

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Exit is how a program ended.
type Exit syscall.WaitStatus

func exitWith(status int) Exit { return Exit(status << 8) }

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
