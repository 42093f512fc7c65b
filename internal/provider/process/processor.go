//go:build linux && (amd64 || arm64)

package process

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// YieldCPU lets any thread that waits for this processor run first.
func YieldCPU() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// ChangeCPU moves the calling thread to another of those that it may use, if there is one. It may move again.
func ChangeCPU() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	var current uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&current)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	others.Clear(int(current))
	if unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // it has just accepted a part of them
	}
}
